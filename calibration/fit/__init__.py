"""The likelihood, and what follows from it."""
