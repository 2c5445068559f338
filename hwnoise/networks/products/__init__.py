"""Layers whose product a device does."""
