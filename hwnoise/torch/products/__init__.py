"""Layers whose matrix product a device does."""
