"""Plans, acquisition and estimation."""

from hwnoise.calibration.acquisition import acquire
from hwnoise.calibration.calibrating import calibrate
from hwnoise.calibration.timing.allan import AllanDeviation, allan_deviation

__all__ = ["AllanDeviation", "acquire", "allan_deviation", "calibrate"]
