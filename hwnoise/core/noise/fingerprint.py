"""A hash that tells whether a stored run or sweep was made with this model."""

import hashlib
from typing import Any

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
    return hashlib.sha256(to_json(_counted(model.model_dump(), model.model_dump(exclude_defaults=True)))).hexdigest()


def _counted(whole: Any, changed: Any) -> Any:
    if isinstance(whole, dict):
        given = changed or {}
        return {
            key: _counted(value, given.get(key)) for key, value in whole.items() if key in FIRST_FIELDS or key in given
        }
    if isinstance(whole, list | tuple) and whole and isinstance(whole[0], dict):
        return [_counted(*pair) for pair in zip(whole, changed, strict=True)]
    return whole
