"""Plans, acquisition and estimation."""

from hwnoise.calibration.acquisition import acquire

__all__ = ["acquire"]
