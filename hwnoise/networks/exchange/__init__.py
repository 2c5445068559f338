"""Networks and their data, to and from other libraries."""
