"""Networks and their data, to and from files and other libraries."""
