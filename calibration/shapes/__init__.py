"""Noise that is not Gaussian, and detectors that reshape it: whether the data call for each, and its size."""
