"""What all analog parts of a PyTorch model have in common."""

from copy import deepcopy
from typing import Any

import torch

from hwnoise.core.arrays import Seed
from hwnoise.torch.bookkeeping import ClipCount, Shots, share_clipped


class SiteModule(torch.nn.Module):
    """A place where hardware acts. It has no parameters, so nothing of it is stored with the weights."""

    def __init__(self, rng: Seed, hardware: Any = None) -> None:
        super().__init__()
        self.shots, self.count, self.hardware = Shots(rng), ClipCount(), hardware
        self.quiet = False
        """Whether it passes values on without noise."""
        self._prepared: dict[Any, Any] = {}  # all that follows from the settings

    carries = True
    """Whether the device carries activations. If not, it multiplies."""
    noise: Any
    readings: int

    @property
    def clipped(self) -> float:
        """The fraction of all values so far that met an end of a range."""
        return share_clipped([self.count])

    def rewind(self) -> None:
        """Start the counts again, and the draws of a seeded site."""
        self.shots.rewind()
        self.count = ClipCount()

    def program(self, number: int | None = None) -> None:
        """Write the weights again, if the device holds any."""

    def clean(self, *arguments: Any) -> torch.Tensor:
        """What `forward` gives on perfect hardware."""
        raise NotImplementedError

    @property
    def needs_data(self) -> bool:
        """Whether it has ranges that must be taken from data."""
        raise NotImplementedError

    def full_scale(self, clean: torch.Tensor) -> float:
        return float(clean.max() - clean.min())

    def watcher(self) -> "Watcher":
        raise NotImplementedError

    def saved_ranges(self) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def load_ranges(self, saved: dict[str, torch.Tensor]) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_prepared": {}}  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> "SiteModule":
        memo[id(self.hardware)] = self.hardware  # there is only one bench
        memo[id(self)] = copy = type(self).__new__(type(self))
        copy.__setstate__(deepcopy(self.__getstate__(), memo))  # type: ignore[no-untyped-call]
        return copy


class Watcher:
    """Sees the clean values that pass a site, and then sets its ranges."""

    values = 0
    """How many it has seen."""

    def see(self, *arguments: Any) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        raise NotImplementedError


def is_frozen() -> bool:
    """Noise is never stored with the weights, and a trace or an export would freeze one draw of it."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting()  # type: ignore[attr-defined,no-untyped-call]


def on_host(tensor: torch.Tensor) -> Any:
    """As a numpy array of float32 or float64."""
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()
