"""Measured matrix products, and the model of them that a calibration holds."""
