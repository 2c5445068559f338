"""What a run will ask of a device, and how long that takes."""

from dataclasses import dataclass

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device, Paced
from hwnoise.core.plan import Plan

_TIMED_PATTERNS = 64


@dataclass(frozen=True)
class LayerPlan:
    """What a run will ask of the device for one analog layer."""

    index: int
    name: str
    neurons: int
    tiles: int
    patterns: int
    repeats: int
    drive: FloatArray
    """For the clean activations, as (pattern, drive). In later layers, noise will move them within 0..1."""
    clipped: float
    duration_s: float | None
    """None for a device that cannot tell."""
    writes: int = 0
    """How many times weights are written. With read-back it is the most."""


def duration_of(device: Device, drive: FloatArray, patterns: int, repeats: int, writes: int = 0) -> float | None:
    if not isinstance(device, Paced):
        return None
    some = drive[:_TIMED_PATTERNS]
    measuring_s = device.duration_s(Plan(patterns=some, repeats=max(repeats, 2))) * patterns / len(some)
    return measuring_s + (writes and writes * float(getattr(device, "program_s", 0.0)))
