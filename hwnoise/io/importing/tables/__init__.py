"""Tables of any origin: which columns are channels, and what the others say about them."""
