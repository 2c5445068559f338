"""What the values of a set point say: each pattern's drive, and which may be the dark."""

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.units import to_one_unit, unit_base


def drive_of(values: FloatArray, name: str, unit: str, options: ReadOptions, notes: list[str]) -> FloatArray | None:
    """As (pattern, drive), from set points of that shape.

    Fractions are drives as they stand. Volts, watts and amperes are divided by their range, which includes zero.
    """
    if not np.isfinite(values).all() or len(values) < 2:
        return None
    linear, linear_unit = to_one_unit(values, [unit], [])
    if (linear == 0).all(axis=1).any() and options.dark is None and options.dark_level is None:
        notes.append(f"{name} has the level 0. If the light was off there, --dark-level 0 makes it the dark.")
    low, high = min(float(linear.min()), 0.0), max(float(linear.max()), 0.0)
    if options.drive is not None or low == high:
        return None
    if unit_base(unit) in ("V", "W", "A"):
        notes.append(f"{name} is the drive: 0 is {low:g} and 1 is {high:g} {linear_unit}. --drive sets another.")
        return np.asarray((linear - low) / (high - low))
    return values if not unit and low == 0 and high <= 1 and (values % 1).any() else None
