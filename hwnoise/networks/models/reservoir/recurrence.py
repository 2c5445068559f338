"""Steps a reservoir through time, many rows in one matrix product: noise settings, repeats, and parts of a series.

A driven reservoir forgets where it started. So a long series is cut into lanes that run side by side from a guess.
Each lane then runs again from the end of the one before it, with the same noise, until it meets its first run.
That gives the plain step-by-step run, to rounding. A reservoir that does not forget is run step by step.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.core.threads import one_blas_thread, split_over_threads
from hwnoise.networks.models.reservoir.sparse_product import sparse_product
from hwnoise.networks.models.reservoir.weights import Weights

Rows: TypeAlias = NDArray[np.float32]
Neurons: TypeAlias = Callable[[Rows, int], Rows]
"""From clean states (row, neuron) and the number of the first row, to what the hardware makes of them."""

_LANES, _LANE_VALUES = 48, 48_000  # enough to fill the matrix product, few enough to stay in the cache
_FEWEST_LANES, _SHORTEST_LANE = 4, 200
_CHECK_EVERY = 8
_ROUNDING = 1e-5  # how far apart float32 runs stay, at most
_DENSE_ROWS, _FEWEST_GROUPS_TO_SHARE = 128, 4


class Recurrence:
    """States have the shape (setting, row, neuron), with one `Neurons` for each setting."""

    def __init__(
        self, weights: Weights, input_weights: Rows, bias: Rows, leak: float, recirculate: bool, physical: bool
    ) -> None:
        from scipy.sparse import csr_array, vstack

        self._neurons, self._leak, self._recirculate = len(bias), np.float32(leak), recirculate
        self._physical = physical
        self._dense = isinstance(weights, np.ndarray)
        # The inputs and a constant 1 ride beside the state, so that a step is one product.
        parts: list[Any] = [weights, input_weights, bias[None]]
        if self._dense:
            self._matrix: Any = np.vstack(parts)
        else:
            columns = vstack([csr_array(part) for part in parts]).tocsc()
            self._matrix = columns.indptr.astype(np.int64), columns.indices.astype(np.int64), columns.data.astype("f")

    @np.errstate(over="ignore", invalid="ignore")  # `require_finite` names the cause
    def step(self, state: Rows, inputs: Rows, neurons: Sequence[Neurons], first_row: int, out: Rows) -> Rows:
        """Write what the neurons put out to `out`, and give the next state. `inputs` is (..., row, input)."""
        further = np.ones((*state.shape[:2], inputs.shape[-1] + 1), np.float32)
        further[..., :-1] = inputs
        fed: list[Any] = [np.ascontiguousarray(part).reshape(-1, part.shape[2]) for part in (state, further)]
        summed = np.hstack(fed) @ self._matrix if self._dense else sparse_product(*fed, *self._matrix)
        following: Rows = (summed if self._physical else np.tanh(summed, out=summed)).reshape(state.shape)
        for setting, noisy in enumerate(neurons if self._physical else ()):
            following[setting] = noisy(following[setting], first_row)
        if self._leak != 1:
            following *= self._leak
            following += (1 - self._leak) * state
        for setting, noisy in enumerate(neurons):
            out[setting] = emitted = following[setting] if self._physical else noisy(following[setting], first_row)
            if self._recirculate:
                following[setting] = emitted
        return following

    def drive(
        self, state: Rows, inputs: Rows, neurons: Sequence[Neurons], first_row: int, in_order: bool
    ) -> tuple[Rows, Rows, int]:
        """From states (setting, neuron) through `inputs` (step, input): the outputs (setting, step, neuron), the last
        states, and the next unused row. With `in_order`, the neurons see each step once, in the order of time.
        """
        steps, width = len(inputs), self._neurons
        lanes = min(steps // _SHORTEST_LANE, max(_LANES, _LANE_VALUES // width))
        length = steps if in_order or lanes < _FEWEST_LANES else -(-steps // lanes)
        lanes = -(-steps // length)
        padded = np.pad(inputs, ((0, lanes * length - steps), (0, 0)), "edge").reshape(lanes, length, -1)
        out = np.empty((len(neurons), lanes, length, width), np.float32)
        last = np.empty_like(state)
        together = max(1, (_DENSE_ROWS if self._dense else _LANES) // lanes)
        groups = [slice(start, start + together) for start in range(0, len(neurons), together)]

        def fill(start: int, stop: int) -> None:
            for group in groups[start:stop]:
                run = _Run(self, padded, neurons[group], first_row, out[group], (steps - 1) % length)
                if lanes == 1 or not run.side_by_side(state[group]):
                    run.in_turn(state[group])
                last[group] = run.last

        if len(groups) < _FEWEST_GROUPS_TO_SHARE:
            fill(0, len(groups))
        else:  # then the noise and the tanh run on all cores too, and not only the product
            with one_blas_thread():
                split_over_threads(fill, len(groups), out[0].size)
        require_finite(last)
        return out.reshape(len(neurons), -1, width)[:, :steps], last, first_row + lanes * length


def require_finite(state: Rows) -> None:
    if not np.isfinite(state).all():
        raise InputError("the reservoir's state overflows: its inputs, weights or noise are far too large")


class _Run:
    """Fills `out` (setting, lane, step, neuron). The series ends at `last_step` of the last lane."""

    last: Rows

    def __init__(
        self,
        recurrence: Recurrence,
        inputs: Rows,
        neurons: Sequence[Neurons],
        first_row: int,
        out: Rows,
        last_step: int,
    ) -> None:
        self._recurrence, self._inputs, self._neurons = recurrence, inputs, neurons
        self._first_row, self._out, self._last_step = first_row, out, last_step
        self._lanes, self._length = inputs.shape[:2]

    def _step(self, state: Rows, step: int, lanes: slice) -> Rows:
        row = self._first_row + step * self._lanes + lanes.start
        state = self._recurrence.step(state, self._inputs[lanes, step], self._neurons, row, self._out[:, lanes, step])
        if step == self._last_step:
            self.last = state[:, -1]
        return state

    def in_turn(self, start: Rows) -> None:
        state = start[:, None]
        for lane in range(self._lanes):
            for step in range(self._length):
                state = self._step(state, step, slice(lane, lane + 1))

    @np.errstate(over="ignore", invalid="ignore")
    def side_by_side(self, start: Rows) -> bool:
        """False if the passes do not approach each other quickly."""
        state = np.repeat(start[:, None], self._lanes, axis=1)
        earlier: dict[int, Rows] = {}
        gap = gap_before = np.inf
        while True:
            for step in range(self._length):
                state = self._step(state, step, slice(0, self._lanes))
                if step % _CHECK_EVERY:
                    continue
                if step in earlier:
                    # One more stretch after the runs first meet takes the seam down to rounding.
                    met = gap <= _ROUNDING
                    gap = float(np.abs(state - earlier[step]).max() / max(1.0, np.abs(state).max()))
                    if met and gap <= _ROUNDING:
                        return True
                earlier[step] = state
            if gap_before == np.inf:
                gap_before = 1.0
            elif gap < gap_before / 10:
                gap_before = gap
            else:
                return False
            state, gap = np.concatenate([start[:, None], state[:, :-1]], axis=1), np.inf
