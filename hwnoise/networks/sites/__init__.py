"""The places in a network where hardware acts, and what is done there."""
