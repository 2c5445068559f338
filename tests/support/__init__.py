"""Fixtures and independent references."""
