"""Linear codes for data and a noise model, whose covariance may depend on the code itself."""

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array, whole_number
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog, Dense
from hwnoise.networks.models.linear.codes import Components, LinearCode
from hwnoise.networks.network import Network
from hwnoise.networks.sites.analog_step import AnalogStep

MAX_WIDTH = 1 << 14
_ROUNDS, _BLOCK_ROWS = 4, 2048
_WITHIN_SPAN = 1 + 1e-5


def fit_code(
    x: ArrayLike,
    channels: int,
    noise: NoiseModel | Calibration,
    *,
    power: float | None = None,
    weight: float | None = None,
    pca: bool = False,
) -> LinearCode:
    """`best_code`, or else `pca_code`, for samples `x` (sample, input) on `channels` analog neurons.

    Under a model with a span, the values -1..1 fill the span, and the bound is by default that `x` stays within it.
    Where the noise follows the signal, R is its average for the code at hand, and the best of a few rounds is kept.
    """
    samples, channels, model = (
        finite_array(x, "x", ["sample", "input"]),
        whole_number(channels, "channels"),
        noise_of(noise),
    )
    if max(samples.shape[1], channels) > MAX_WIDTH:
        raise InputError(f"a code has a limit of {MAX_WIDTH:,} inputs and as many channels")
    mean, signal = _moments(samples)
    components, layer = Components(signal, channels), Analog(range=(-1.0, 1.0) if model.span else None)
    step = AnalogStep(layer, channels, model, rng=0)
    fills_span = model.span is not None and power is None and weight is None
    tried: list[tuple[LinearCode, float]] = []

    def on_device(code: LinearCode) -> LinearCode:
        values = Network([Dense(code.encoder, -mean @ code.encoder)])(samples).astype(np.float64)
        reach = float(np.abs(values).max()) if model.span else 0.0
        gain = 1 / reach if fills_span else 1.0
        code = LinearCode(gain * code.encoder, signal, step.covariance(gain * values), mean=mean, range=layer.range)
        tried.append((code, gain * reach))
        return code

    latest = on_device(components.plain(np.eye(channels), 1.0 if fills_span else power, weight))
    for _ in range(0 if pca else _ROUNDS):
        latest = on_device(components.best(latest.noise, latest.power if fills_span else power, weight))
    fitting = [code for code, reach in tried if reach <= _WITHIN_SPAN]
    if not fitting:
        raise InputError(
            f"at this bound the code reaches {min(reach for _, reach in tried):.3g} times the device's span: "
            "lower the bound, or leave it out to fill the span"
        )
    return min(fitting, key=lambda code: code.error)


def _moments(samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    mean, scatter = samples.mean(axis=0, dtype=np.float64), np.zeros((samples.shape[1],) * 2)
    for start in range(0, len(samples), _BLOCK_ROWS):
        centred = samples[start : start + _BLOCK_ROWS] - mean
        scatter += centred.T @ centred
    return mean, scatter / len(samples)
