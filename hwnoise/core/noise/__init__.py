"""The noise model, and what it is made of."""
