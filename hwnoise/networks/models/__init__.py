"""Particular kinds of network, from the source papers."""
