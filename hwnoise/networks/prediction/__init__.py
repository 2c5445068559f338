"""`predict`, and the moments that it carries through a network."""
