"""A hash that tells whether a stored run or sweep was made with this model."""

import hashlib
from typing import Any

import numpy as np
from pydantic_core import to_json

from hwnoise.core.settings import Settings

# Fields that came later count only where they are set, so that a model keeps its hash from release to release.
FIRST_FIELDS = frozenset(
    """additive_uncorrelated additive_correlated multiplicative_uncorrelated multiplicative_correlated shot split_known
    additive_profile multiplicative_profile shot_profile structure drift feeds idle_drives drive_noise response gain
    crosstalk settle_readings dark_offset clip adc_bits channels span follows_signal kind intensity loadings labels
    intensities grid kernel wanders lines fraction memory_readings cycles_per_reading half_wave_drive phase_rad knee
    drive signal""".split()  # noqa: SIM905
)


def fingerprint(model: Settings) -> str:
    return hashlib.sha256(to_json(_counted(model))).hexdigest()


def _counted(value: Any) -> Any:
    if isinstance(value, Settings):
        changed = dict(value.__repr_args__())
        return {name: _counted(part) for name, part in value if name in FIRST_FIELDS or name in changed}
    if isinstance(value, dict):
        return {key: _counted(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return list(map(_counted, value))
    return value.tolist() if isinstance(value, np.ndarray) else value
