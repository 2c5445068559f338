"""What to measure, and measuring it."""
