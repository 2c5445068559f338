"""Where a calibration came from, and whether two sets of numbers were measured alike."""

import math

from pydantic import Field

from hwnoise.core.device import Snapshot
from hwnoise.core.settings import Positive, Settings

_SAME_WITHIN = 0.01  # instruments round a setting to their own steps


class Conditions(Settings):
    """What a D depends on, besides the hardware. None is unknown."""

    units: str | None = None
    bandwidth_hz: Positive | None = None
    integration_s: Positive | None = None

    def mismatches(self, other: "Conditions") -> list[str]:
        """In words, each condition that both state and that differs."""
        found = []
        if self.units and other.units and self.units != other.units:
            found.append(f"the unit is {other.units}, not {self.units}")
        for name, unit, ours, theirs in (
            ("bandwidth", "Hz", self.bandwidth_hz, other.bandwidth_hz),
            ("integration time", "s", self.integration_s, other.integration_s),
        ):
            if ours and theirs and not math.isclose(ours, theirs, rel_tol=_SAME_WITHIN):
                found.append(f"the {name} is {theirs:g} {unit}, not {ours:g} {unit}")
        return found


class Provenance(Conditions):
    """The recordings behind a calibration."""

    patterns: int = 0
    repeats: int = 0
    dark_repeats: int = 0
    runs: int = 1
    interval_s: Positive | None = None
    simultaneous: bool = True
    started_utc: str | None = None
    snapshot: Snapshot | None = None
    channel_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What the readers of the files assumed or left out."""
    data_hash: str | None = None
    """XXH3-128 of the readings and the dark readings."""
    versions: dict[str, str] = Field(default_factory=dict)
    """Of hwnoise, and of the libraries that did the arithmetic."""

    @property
    def virtual(self) -> bool:
        return bool(self.snapshot and self.snapshot.virtual)
