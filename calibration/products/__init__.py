"""Calibration of devices that multiply: from products that a lab already has, or from the device itself."""
