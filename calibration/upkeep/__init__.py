"""Staying calibrated: whether a calibration still holds, and fitting again what drifts."""
