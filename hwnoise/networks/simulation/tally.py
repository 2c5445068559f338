"""Running statistics of a network's outputs."""

import numpy as np
from numba import njit

from hwnoise.core.arrays import FloatArray
from hwnoise.networks.outputs import Distribution, Votes

PATIENCE_S = 3.0  # of one core: longer jobs show their progress


class Tally:
    """Running statistics of shots, in memory that does not grow with them. Threads may add different samples."""

    def __init__(self, samples: int, outputs: int) -> None:
        self._shots = np.zeros((samples, 1))
        self._mean, self._scatter, self._wins = np.zeros((3, samples, outputs))
        self._parts = self._shots, self._mean, self._scatter, self._wins

    def add(self, samples: slice, shots: FloatArray) -> None:
        """Shots as (sample, repeat, output)."""
        _count(np.ascontiguousarray(shots), *(part[samples] for part in self._parts))

    @property
    def repeats(self) -> int:
        return int(self._shots.min())

    def distribution(self, clipped: float) -> Distribution:
        """A copy of the statistics so far."""
        repeats, votes = self.repeats, Votes(self._wins / self._shots, self.repeats)
        variance = np.maximum(self._scatter, 0.0) / (repeats - 1) if repeats > 1 else None
        return Distribution(self._mean.copy(), variance, lambda: votes, "sampled", clipped, repeats)


@njit(cache=True, nogil=True, error_model="numpy")
def _count(shots: FloatArray, counts: FloatArray, mean: FloatArray, scatter: FloatArray, wins: FloatArray) -> None:
    """Sums are taken about the first shot, so that faint noise on a large output is not lost in rounding."""
    samples, repeats, outputs = shots.shape
    sums, squares = np.empty(outputs), np.empty(outputs)
    for sample in range(samples):
        rows = shots[sample]
        for output in range(outputs):
            sums[output] = squares[output] = 0.0
        for repeat in range(repeats):
            winner, top = 0, rows[repeat, 0]
            for output in range(outputs):
                value = rows[repeat, output]
                winner, top = (output if value > top else winner), (value if value > top else top)
                change = np.float64(value - rows[0, output])
                sums[output] += change
                squares[output] += change * change
            wins[sample, winner] += 1
        earlier = counts[sample, 0]
        share = repeats / (earlier + repeats)
        for output in range(outputs):
            drift = sums[output] / repeats
            step = rows[0, output] + drift - mean[sample, output]
            scatter[sample, output] += squares[output] - repeats * drift * drift + step * step * earlier * share
            mean[sample, output] += step * share
        counts[sample, 0] += repeats
