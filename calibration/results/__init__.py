"""From a finished fit to what a user reads."""
