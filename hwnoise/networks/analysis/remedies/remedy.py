"""What can be done about noise, as settings."""

import math
from typing import Annotated, Self

from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hwnoise.core.arrays import Seed
from hwnoise.core.errors import InputError
from hwnoise.core.settings import Settings
from hwnoise.networks.layers.base import MAX_SHOTS
from hwnoise.networks.network import Network
from hwnoise.networks.sites.selection import Noise, Picks

_MAX_CHANNELS = 1 << 22


class Remedy(Settings):
    """Any mixture of remedies. By default it does nothing."""

    shots: Annotated[int, Field(ge=1, le=MAX_SHOTS)] = 1
    """Average this many consecutive readings."""
    copies: PositiveInt = 1
    """Put each neuron on this many channels, and pool them."""
    inverted: bool = False
    """Turn every second copy upside down, so that a shared offset cancels within each pair."""
    ghosts: NonNegativeInt = 0
    """Channels in each tile that get no input, and so show its shared offset."""
    references: NonNegativeInt = 0
    """Channels in each tile that are held at full signal, and so show its shared gain."""
    avoid: NonNegativeInt = 0
    """Leave out this many of the device's worst channels."""
    stretch: bool = False
    """Give each neuron the whole span, and clip its rarest values where that errs less."""
    solve_readout: bool = False
    """Solve the linear layers that follow again, for the least squared error under the noise's covariance."""
    retrain: bool = False
    """Train all weights under the noise, toward the original network's clean outputs."""
    layers: tuple[NonNegativeInt, ...] | None = None
    """The indices of the `Analog` layers to treat. None: all."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.inverted and self.copies % 2:
            raise InputError(f"inverted copies come in pairs, so copies must be even, not {self.copies}")
        return self

    def apply(
        self, net: Network, x: ArrayLike, noise: Noise | None = None, *, analog: Picks = None, rng: Seed = None
    ) -> Network:
        """The changed network, placed and fitted on `x` for this device. `rng` serves retraining only."""
        from hwnoise.networks.analysis.remedies.rebuilding import rebuilt

        return rebuilt(self, net, x, noise, analog, rng)

    def room(self, neurons: int, width: int | None) -> int:
        """How many copies of neurons one tile holds, on a device of this width."""
        if width is None:
            return neurons * self.copies
        room = width - self.avoid - self.ghosts - self.references
        room -= room % 2 if self.inverted else 0
        if room < 1:
            raise InputError(f"{self} leaves none of the device's {width} channels for the neurons")
        return room

    def needs(self, neurons: int, width: int | None) -> tuple[int, int]:
        """The channels and the tiles that a layer takes."""
        tiles = math.ceil(neurons * self.copies / self.room(neurons, width))
        channels = neurons * self.copies + tiles * (self.ghosts + self.references)
        if channels > max(_MAX_CHANNELS, neurons):
            raise InputError(f"{self} takes {channels:,} channels, and the limit is {_MAX_CHANNELS:,}")
        return channels, tiles

    def __str__(self) -> str:
        def counted(count: int, name: str) -> str:
            return f"{count} {name}{'s' * (count > 1)}" if count else ""

        parts = [
            f"{self.shots} shots" * (self.shots > 1),
            (counted(self.copies // 2, "inverted pair") if self.inverted else f"{self.copies} copies")
            * (self.copies > 1),
            counted(self.ghosts, "ghost"),
            counted(self.references, "reference"),
            f"avoid {counted(self.avoid, 'channel')}" * bool(self.avoid),
            "stretch" * self.stretch,
            "solve readout" * self.solve_readout,
            "retrain" * self.retrain,
        ]
        return " + ".join(filter(None, parts)) or "no remedy"
