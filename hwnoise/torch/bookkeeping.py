"""What a layer remembers between calls. The replicas of `DataParallel` share it, each on a thread of its own."""

import threading
from typing import Any

import torch

from hwnoise.core.arrays import Seed
from hwnoise.emulator.sampling.streams import new_key

_LOCK = threading.Lock()


class Shots:
    """Numbers a layer's shots, so that no two meet the same draws. Without `rng` it follows torch's generator."""

    def __init__(self, rng: Seed = None) -> None:
        self.seeded, self.key = rng is not None, 0 if rng is None else new_key(rng)
        self._next = self._copies = 0

    def take(self, shots: int, draws_each: int) -> int:
        """The number of the first of these shots."""
        if not self.seeded:
            return int(torch.randint((1 << 58) // draws_each, (), device="cpu"))
        with _LOCK:
            self._next += shots
            return self._next - shots

    def rewind(self) -> None:
        self._next = 0

    def generator(self, device: torch.device) -> torch.Generator | None:
        """For one call's draws in torch's own operations. The meta device has no generators."""
        if not self.seeded or device.type == "meta":
            return None
        return torch.Generator(device).manual_seed(new_key([self.key, self.take(1, 1)]))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Shots":
        """`nn.TransformerEncoder` makes its layers by copying one, and each needs noise of its own."""
        self._copies += 1
        return Shots([self.key, self._copies] if self.seeded else None)


class ClipCount:
    """Counts stay on the device that made them, until they are asked for."""

    def __init__(self) -> None:
        self._clipped: dict[torch.device | None, Any] = {}
        self.values = 0

    def add(self, clipped: int | torch.Tensor, values: int) -> None:
        where = clipped.device if isinstance(clipped, torch.Tensor) else None
        with _LOCK:
            self._clipped[where] = self._clipped.get(where, 0) + clipped
            self.values += values

    @property
    def clipped(self) -> int:
        return sum(int(count) for where, count in self._clipped.items() if where is None or where.type != "meta")


def share_clipped(counts: list[ClipCount]) -> float:
    return sum(count.clipped for count in counts) / max(sum(count.values for count in counts), 1)
