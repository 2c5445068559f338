"""`simulate`, and its ways to spare draws."""
