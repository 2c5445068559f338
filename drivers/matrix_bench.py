"""A bench whose sources also set the weights of a matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.device import Snapshot, checked_weights
from hwnoise.core.errors import InputError
from hwnoise.drivers.bench import Bench, common
from hwnoise.drivers.parts import Detector, Source


class MatrixBench(Bench):
    """What `Bench(sources, detectors, weights=...)` gives: a `MatrixDevice`."""

    def __init__(
        self,
        sources: Source | Sequence[Source],
        detectors: Detector | Sequence[Detector],
        *,
        weights: Source | Sequence[Source],
        signed_weights: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(sources, detectors, weights=weights, **settings)
        self.signed_weights = signed_weights
        for source in self.weights:
            if not source.is_driven or source.dark is not None:
                raise InputError(f"{source.label} sets weights, so it cannot have hold, scan or dark")
        if (cells := sum(source.width for source in self.weights)) != self.drives * self.channels:
            raise InputError(
                f"the weights have {cells} channels, but {self.drives} drives and {self.channels} detector channels "
                f"need {self.drives * self.channels}: one for each pair, drive by drive"
            )

    def program(self, weights: ArrayLike) -> None:
        """Write every cell, also one whose weight has not changed. The weights hold until the bench is closed.

        Parameters
        ----------
        weights : array (drive, channel)
            In 0..1, or in -1..1 with `signed_weights`. That range spans the `limits` of the weight sources.
            If one is outside it, or NaN, nothing is written.
        """
        shares = checked_weights(weights, self).astype(np.float64).ravel()
        targets = self.layout.weight_levels((shares + 1) / 2 if self.signed_weights else shares)
        with self._measuring():
            self._stop_if_closing()
            for output, levels in targets.items():
                output.program(levels)
            self._settle(list(targets))
            self._confirm_sources()

    @property
    def program_s(self) -> float:
        """Roughly how long `program` takes at most. Does no I/O."""
        return self.layout.moving_s(
            {output: output.ramp_steps(output.low, output.high) for output in self.layout.cells}
        )

    def _described(self) -> Snapshot:
        snapshot, first = super()._described(), len(self.sources)
        instruments = list(snapshot.instruments)
        for index in range(first, first + len(self.weights)):
            settings = instruments[index].settings | {"signed_weights": self.signed_weights}
            instruments[index] = instruments[index].replace(settings=settings)
        return snapshot.replace(instruments=instruments, weight_bits=common([source.bits for source in self.weights]))
