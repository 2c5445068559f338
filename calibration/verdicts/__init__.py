"""Verdicts on calibrations: against limits, and against each other."""

from hwnoise.calibration.verdicts.checking import Check, check
from hwnoise.calibration.verdicts.comparing import Comparison, compare

__all__ = ["Check", "Comparison", "check", "compare"]
