"""Plans, acquisition and estimation."""

from hwnoise.calibration.acquisition import acquire
from hwnoise.calibration.calibrating import calibrate
from hwnoise.calibration.timing.allan import AllanDeviation, allan_deviation
from hwnoise.calibration.verdicts import Check, Comparison, check, compare

__all__ = ["AllanDeviation", "Check", "Comparison", "acquire", "allan_deviation", "calibrate", "check", "compare"]
