"""Recordings from other programs' files and objects."""
