"""The echo state network."""

import copy
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveInt

from hwnoise.core.arrays import FloatArray, Seed, finite_array, generator, whole_number
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.settings import Positive, Settings
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.io.atomic import PathLike
from hwnoise.networks.layers.base import Analog
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.models.reservoir.forecast import Forecast, as_series
from hwnoise.networks.models.reservoir.neurons import TANH_LAYER, NoisyNeurons, drifts, physical_on
from hwnoise.networks.models.reservoir.readout import Readout, fit_readout
from hwnoise.networks.models.reservoir.recurrence import Neurons, Recurrence, Rows, require_finite
from hwnoise.networks.models.reservoir.weights import checked_weights, random_weights, scaled_to

Noise: TypeAlias = NoiseModel | Calibration | None
_Share = Annotated[float, Field(gt=0, le=1)]
_BLOCK_VALUES = 1 << 25  # states that `fit` holds at once


class _Options(Settings):
    neurons: PositiveInt
    inputs: PositiveInt
    spectral_radius: Positive | None
    density: _Share
    leak: _Share


class EchoStateNetwork:
    """A fixed reservoir of noisy neurons with a trained linear readout. In float32, each step is

        x_t = (1 - leak) s + leak · tanh(u_t @ input_weights + s @ weights + bias),    y_t = noise(x_t),

    and the readout sees y_t. Under a model with a span, the neurons' range -1..1 is placed on the span.

    Parameters
    ----------
    neurons, inputs
        By default 1,000 and 1, or the shapes of the weights that are given.
    spectral_radius
        The weights are scaled to it. None leaves given weights as they are.
    density
        The share of the random weights that are not zero.
    weights
        Your own, as (from, to), dense or sparse.
    input_weights
        One number, or (input, neuron). By default uniform in -1..1.
    bias, leak
        As in the equation.
    recirculate
        Whether the state s is y_(t-1), as in hardware, or the clean x_(t-1).
    activation
        `hn.Physical()` puts the device's own response in the place of tanh. `fit` keeps the curves that it was
        given.
    rng
        A seed or a numpy Generator.

    Examples
    --------
    >>> import numpy as np
    >>> import hwnoise as hn
    >>> wave = np.sin(0.3 * np.arange(501))
    >>> esn = hn.EchoStateNetwork(50, spectral_radius=0.9, rng=0).fit(wave[:400], wave[1:401])
    >>> esn.open_loop(wave[400:500]).score(wave[401:]).median < 0.01
    True
    """

    def __init__(
        self,
        neurons: int | None = None,
        *,
        inputs: int | None = None,
        spectral_radius: float | None = 1.2,
        density: float = 1.0,
        weights: Any = None,
        input_weights: ArrayLike | None = None,
        bias: ArrayLike = 0.0,
        leak: float = 1.0,
        recirculate: bool = True,
        activation: Physical | None = None,
        rng: Seed = None,
    ) -> None:
        given = None if weights is None else checked_weights(weights)
        if neurons is None:
            neurons = 1000 if given is None else given.shape[0]
        if inputs is None:
            inputs = len(np.atleast_2d(finite_array(1.0 if input_weights is None else input_weights, "input_weights")))
        options = _Options(neurons=neurons, inputs=inputs, spectral_radius=spectral_radius, density=density, leak=leak)
        self.neurons, self.inputs, self.leak = options.neurons, options.inputs, options.leak
        if given is not None and given.shape[0] != neurons:
            raise InputError(f"weights of shape {given.shape} do not fit {neurons} neurons")

        random = generator(rng)
        self.weights = random_weights(self.neurons, options.density, random) if given is None else given
        if options.spectral_radius is not None:
            self.weights = scaled_to(self.weights, options.spectral_radius)
        shape = (self.inputs, self.neurons)
        if input_weights is None:
            input_weights = random.uniform(-1, 1, shape)
        self.input_weights, self.bias = _spread(input_weights, "input_weights", shape), _spread(bias, "bias", shape[1:])
        if not (activation is None or (isinstance(activation, Physical) and recirculate)):
            raise InputError("activation must be None for tanh, or hn.Physical(), whose readings always recirculate")
        self.recirculate, self.activation = recirculate, activation
        self.state: Rows = np.zeros(self.neurons, np.float32)
        """Where each run starts: at rest, or where `fit` ended."""
        self.readout: Readout | None = None

    def run(self, inputs: ArrayLike, noise: Noise | Sequence[Noise] = None, *, rng: Seed = None) -> Rows:
        """The neurons' noisy outputs (step, neuron) for inputs as (step,) or (step, input).

        With a list of noise settings they are stepped together, each with its own draws, as (setting, step, neuron).
        """
        many = isinstance(noise, Sequence) and not isinstance(noise, str)
        settings: Any = noise if many else [noise]
        if not settings:
            raise InputError("the list of noise settings is empty")
        neurons, in_order = self._neurons(settings, rng)
        start = np.tile(self.state, (len(neurons), 1))
        outputs = self._recurrence().drive(start, self._series(inputs), neurons, 0, in_order)[0]
        return outputs if many else outputs[0]

    def fit(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        noise: Noise = None,
        *,
        ridge: float = 1e-8,
        washout: int = 100,
        rng: Seed = None,
    ) -> Self:
        """A copy whose readout is fitted to `targets` under `noise`, leaving out the first `washout` steps.

        The copy's runs go on from the end of `inputs`.
        """
        series, wanted = self._series(inputs), as_series(targets, "targets", None)
        if len(wanted) != len(series):
            raise InputError(f"there are {len(wanted)} targets for {len(series)} inputs")
        if whole_number(washout, "washout", 0) > len(series) - 2:
            raise InputError(f"a washout of {washout} steps leaves too few of the {len(series)} inputs to fit")
        if not (penalty := float(finite_array(ridge, "ridge", []))) >= 0:
            raise InputError(f"ridge cannot be negative, but is {ridge}")
        fitted = self.on(noise)

        def blocks() -> Iterator[Rows]:
            skipped = washout
            for outputs, state in fitted._blocks(series, noise, rng):
                fitted.state = state
                yield outputs[skipped:]
                skipped = max(skipped - len(outputs), 0)

        fitted.readout = fit_readout(blocks(), wanted[washout:], penalty)
        return fitted

    def open_loop(self, inputs: ArrayLike, noise: Noise = None, *, repeats: int = 1, rng: Seed = None) -> Forecast:
        """One output for each input, `repeats` times with new noise."""
        readout, series, repeats = self._fitted(), self._series(inputs), whole_number(repeats, "repeats")
        if repeats == 1:
            blocks = self._blocks(series, noise, rng)
            return readout.forecast(np.concatenate([readout(outputs) for outputs, _ in blocks])[None])
        return readout.forecast(self._repeated(series, len(series), noise, repeats, rng))

    def closed_loop(
        self, inputs: ArrayLike, steps: int, noise: Noise = None, *, repeats: int = 1, rng: Seed = None
    ) -> Forecast:
        """The `steps` outputs that follow `inputs`: the first answers the last input, and each is then fed back."""
        readout, series = self._fitted(), self._series(inputs)
        if len(readout.b) != self.inputs:
            raise InputError(f"a closed loop needs as many outputs as inputs, not {len(readout.b)} and {self.inputs}")
        total = len(series) - 1 + whole_number(steps, "steps")
        return readout.forecast(self._repeated(series, total, noise, whole_number(repeats, "repeats"), rng)[:, -steps:])

    def on(self, noise: Noise) -> Self:
        """A copy whose physical neurons, if it has any, have the curves of this device."""
        placed = copy.copy(self)
        if self.activation is not None and noise is not None:
            placed.activation = physical_on(self.activation, noise_of(noise))
        return placed

    @property
    def layer(self) -> Analog:
        """The site that each step passes through."""
        return self.activation or TANH_LAYER

    def save(self, path: PathLike) -> None:
        """Write the weights, the state and the readout as a versioned `.npz` of plain arrays."""
        from hwnoise.networks.models.reservoir.storage import write_reservoir

        write_reservoir(self, path)

    def _blocks(self, series: Rows, noise: Noise, rng: Seed) -> Iterator[tuple[Rows, Rows]]:
        """The neurons' outputs for each stretch of `series`, and the state after it."""
        neurons, in_order = self._neurons([noise], rng)
        recurrence, state, row = self._recurrence(), self.state[None], 0
        steps = max(1, _BLOCK_VALUES // self.neurons)
        for start in range(0, len(series), steps):
            outputs, state, row = recurrence.drive(state, series[start : start + steps], neurons, row, in_order)
            yield outputs[0], state[0]

    def _repeated(self, series: Rows, steps: int, noise: Noise, repeats: int, rng: Seed) -> FloatArray:
        """Outputs (repeat, step, output). Past the end of `series` they are fed back."""
        readout, recurrence = self._fitted(), self._recurrence()
        # Repeats share one source of white noise, but each drifts by itself.
        apart = repeats if noise is not None and drifts(noise_of(noise)) else 1
        neurons, _ = self._neurons([noise] * apart, rng)
        state = np.tile(self.state, (apart, repeats // apart, 1))
        emitted, outputs = np.empty_like(state), np.empty((steps, *state.shape[:2], len(readout.b)))
        for step in range(steps):
            fed = series[step, None] if step < len(series) else outputs[step - 1]
            state = recurrence.step(state, fed, neurons, step * state.shape[1], emitted)
            outputs[step] = readout(emitted)
        require_finite(state)
        return outputs.reshape(steps, repeats, -1).swapaxes(0, 1)

    def _fitted(self) -> Readout:
        if self.readout is None:
            raise InputError("the network has no readout: use the network that fit returns")
        return self.readout

    def _series(self, inputs: ArrayLike) -> Rows:
        return as_series(inputs, "inputs", self.inputs).astype(np.float32)

    def _recurrence(self) -> Recurrence:
        return Recurrence(
            self.weights, self.input_weights, self.bias, self.leak, self.recirculate, self.activation is not None
        )

    def _neurons(self, settings: Sequence[Noise], rng: Seed) -> tuple[list[Neurons], bool]:
        """Those of each setting, and whether they must see the steps in the order of time."""
        key, models = new_key(rng), [NoiseModel() if noise is None else noise_of(noise) for noise in settings]
        neurons: list[Neurons] = [
            NoisyNeurons(self.on(model).layer, self.neurons, model, [key, index]) for index, model in enumerate(models)
        ]
        return neurons, any(map(drifts, models))

    def __repr__(self) -> str:
        return f"EchoStateNetwork({self.neurons} neurons, {'no readout' if self.readout is None else 'fitted'})"


def _spread(values: ArrayLike, name: str, shape: tuple[int, ...]) -> Rows:
    array = finite_array(values, name)
    if array.shape not in ((), shape, shape[-1:]):
        raise InputError(f"{name} must be one number or have the shape {shape}, not {array.shape}")
    return np.full(shape, array, np.float32)
