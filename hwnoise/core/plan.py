"""What to measure."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from hwnoise.core.errors import InputError, LimitError
from hwnoise.core.probes import ProbePlan
from hwnoise.core.settings import Floats, Settings


class Plan(Settings):
    """Dark readings, then `repeats` readings of each pattern."""

    patterns: Floats | None = None
    """Drives as (pattern, drive), or as (pattern,) for the same level on every drive. None: the default patterns."""
    order: Literal["given", "balanced"] = "given"
    """With "balanced", `patterns` are reordered so that their level does not follow time."""
    repeats: Annotated[int, Field(ge=2)] = 200
    dark_repeats: NonNegativeInt | None = None
    """None: twice `repeats`, on a device that can go dark."""
    probes: bool | ProbePlan | None = None
    """Short bursts between the patterns: dark, reference and random. None: with the default patterns only."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.patterns is not None:
            if self.patterns.ndim not in (1, 2):
                raise InputError(f"patterns must have the shape (pattern, drive), not {self.patterns.shape}")
            if self.patterns.min() < 0 or self.patterns.max() > 1:
                raise LimitError(f"patterns run from {self.patterns.min()} to {self.patterns.max()}, outside 0..1")
        return self
