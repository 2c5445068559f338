"""Assertions on noisy readings. Where the claim is true, each fails at most `false_alarm_rate` of the time.

That rate holds over all patterns and channels of one call together, however the channels are correlated. It needs
repeats that are independent, so no drift, and noise that is near Gaussian.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hwnoise.core.arrays import BoolArray, FloatArray, finite_array, real_array
from hwnoise.core.calibration import Hardware, model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.tile import Tile
from hwnoise.networks import Run

_RATE = 1e-4


def assert_mean(
    readings: ArrayLike, expected: ArrayLike, *, tolerance: float = 0.0, false_alarm_rate: float = _RATE
) -> None:
    """The true mean of `readings` (..., repeat, channel) is within `tolerance` of `expected` (..., channel)."""
    __tracebackhide__ = True
    values = _readings(readings)
    mean, repeats = values.mean(axis=-2), values.shape[-2]
    wanted = _spread(expected, mean.shape)
    quantile = -special.stdtrit(repeats - 1, _rate(false_alarm_rate) / (2 * mean.size))
    reach = quantile * values.std(axis=-2, ddof=1) / np.sqrt(repeats) + _share(tolerance) + _rounding(readings)
    _require_within("mean", mean, wanted - reach, wanted + reach, false_alarm_rate)


def assert_variance(
    readings: ArrayLike,
    expected: ArrayLike,
    *,
    tolerance: float = 0.0,
    at_most: bool = False,
    false_alarm_rate: float = _RATE,
) -> None:
    """The true variance is within the fraction `tolerance` of `expected` (..., channel); or `at_most` that."""
    __tracebackhide__ = True
    values = _readings(readings)
    variance, freedom = values.var(axis=-2, ddof=1), values.shape[-2] - 1
    wanted, tail = _spread(expected, variance.shape), _rate(false_alarm_rate) / ((2 - at_most) * variance.size)
    rounding = _rounding(readings) ** 2
    low = 0.0 if at_most else (1 - _share(tolerance)) * 2 * special.gammaincinv(freedom / 2, tail) / freedom
    high = (1 + _share(tolerance)) * special.chdtri(freedom, tail) / freedom
    _require_within(
        "variance", variance, np.maximum(low * wanted - rounding, 0.0), high * wanted + rounding, false_alarm_rate
    )


def assert_noise(
    readings: ArrayLike,
    drive: ArrayLike,
    noise: Hardware,
    *,
    weights: ArrayLike | None = None,
    tolerance: float = 0.0,
    false_alarm_rate: float = _RATE,
) -> None:
    """`readings = device.measure(drive, repeats)` vary as the model says: in each channel, and in the channels' sum.

    The sum shows the correlated noise. A calibration is itself uncertain: allow for that with `tolerance`.
    A device that multiplies needs the `weights` that it was programmed with, and only its channels are judged.
    """
    __tracebackhide__ = True
    values, model = _readings(readings), model_of(noise)
    patterns = finite_array(drive, "drive", ["pattern", "drive"]).astype(np.float64)
    if values.ndim != 3 or len(values) != len(patterns):
        raise InputError(f"readings of shape {values.shape} are not (pattern, repeat, channel) for these drives")
    if isinstance(model, MatrixModel):
        if weights is None:
            raise InputError("the noise of a device that multiplies follows its weights: give them as weights=")
        held = finite_array(weights, "weights", ["drive", "channel"])
        if held.shape != (patterns.shape[1], values.shape[2]):
            raise InputError(f"weights of shape {held.shape} are not (drive, channel) for these drives and readings")
        tile = Tile(model.replace(inputs=model.inputs or len(held), outputs=model.outputs or held.shape[1]), rng=0)
        tile.program(held)
        assert_variance(readings, tile.variance(patterns), tolerance=tolerance, false_alarm_rate=false_alarm_rate)
        return
    model.require_width(values.shape[2])
    signals, rate = model.signal(patterns), _rate(false_alarm_rate) / 2
    step = np.ptp(model.clip) / (2**model.adc_bits - 1) if model.clip and model.adc_bits else 0.0
    assert_variance(readings, model.variance(signals) + step**2 / 12, tolerance=tolerance, false_alarm_rate=rate)
    if model.split_known:
        of_sum = [[model.covariance(signal).sum() + signal.size * step**2 / 12] for signal in signals]
        try:
            assert_variance(values.sum(axis=2, keepdims=True), of_sum, tolerance=tolerance, false_alarm_rate=rate)
        except AssertionError as error:
            raise AssertionError(f"the correlated noise differs: in the sum of the channels, {error}") from None


def assert_accuracy(result: Run, labels: ArrayLike, at_least: float, *, false_alarm_rate: float = _RATE) -> None:
    """The true accuracy of one shot, on the samples of this result of `run`, is `at_least` this fraction."""
    __tracebackhide__ = True
    if not isinstance(result, Run):
        raise InputError(f"result must come from run, not be {type(result).__name__}")
    if not 0 <= at_least <= 1:
        raise InputError(f"at_least must be a fraction from 0 to 1, not {at_least}")
    accuracy, shots = result.accuracy(labels).value, len(result.mean) * result.repeats
    # Samples of unequal difficulty scatter less than a binomial, so its tail is an upper bound (Hoeffding, 1956).
    if (chance := special.bdtr(round(accuracy * shots), shots, at_least)) <= _rate(false_alarm_rate):
        raise AssertionError(
            f"the accuracy is {accuracy:.2%} in {shots:,} shots, which {at_least:.2%} gives with a chance of "
            f"{chance:.2g} (false-alarm rate {false_alarm_rate:g})"
        )


def _readings(readings: ArrayLike) -> FloatArray:
    __tracebackhide__ = True
    values = real_array(readings, "readings").astype(np.float64)
    values = values.reshape(-1, 1) if values.ndim < 2 else values
    if values.shape[-2] < 2:
        raise InputError(f"readings need at least 2 repeats, as (..., repeat, channel), not the shape {values.shape}")
    if not np.isfinite(values).all():
        raise AssertionError(f"{np.count_nonzero(~np.isfinite(values))} readings are overloaded or missing")
    return values


def _rounding(readings: ArrayLike) -> float:
    values = finite_array(readings, "readings")
    return 4 * float(np.spacing(np.abs(values).max()))


def _spread(expected: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    values = finite_array(expected, "expected")
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise InputError(f"expected has the shape {values.shape}, but the readings give {shape}") from None


def _rate(rate: float) -> float:
    if not 0 < rate < 0.5:
        raise InputError(f"false_alarm_rate must lie between 0 and 0.5, not {rate}")
    return rate


def _share(tolerance: float) -> float:
    if not tolerance >= 0:
        raise InputError(f"tolerance cannot be negative, but is {tolerance}")
    return tolerance


def _require_within(name: str, found: FloatArray, low: FloatArray, high: FloatArray, rate: float) -> None:
    __tracebackhide__ = True
    outside: BoolArray = (found < low) | (found > high)
    if outside.any():
        index = tuple(np.argwhere(outside)[0].tolist())
        raise AssertionError(
            f"the {name} at {index} is {found[index]:.6g}, outside {low[index]:.6g} to {high[index]:.6g}; "
            f"{outside.sum()} of {outside.size} are outside (false-alarm rate {rate:g})"
        )
