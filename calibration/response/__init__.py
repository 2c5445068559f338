"""From drive to signal."""
