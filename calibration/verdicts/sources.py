"""Calibrations given as objects or as files."""

import os

from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.provenance import Conditions
from hwnoise.io.atomic import PathLike
from hwnoise.io.importing.units import standard
from hwnoise.io.native.calibrations import load_calibration


def calibration_of(source: Calibration | PathLike) -> Calibration:
    if isinstance(source, str | os.PathLike):
        return load_calibration(source)
    if not isinstance(source, Calibration):
        raise InputError(f"a Calibration or the path of one is needed, not {type(source).__name__}")
    return source


def conditions_of(source: Conditions) -> Conditions:
    """With one spelling for each unit."""
    units = source.units and standard(source.units)
    return Conditions(units=units, bandwidth_hz=source.bandwidth_hz, integration_s=source.integration_s)


def unstated(stating: Conditions, silent: Conditions) -> list[str]:
    """The conditions that only the first states."""
    words = {"units": "unit", "bandwidth_hz": "bandwidth", "integration_s": "integration time"}
    return [word for name, word in words.items() if getattr(stating, name) and not getattr(silent, name)]
