"""Learns what channels share, and how they differ, beyond the five terms."""
