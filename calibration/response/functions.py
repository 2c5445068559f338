"""Curves that follow a formula, fitted for each channel together with the crosstalk between the drives."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.response.pooling import CROSSTALK_SD
from hwnoise.calibration.response.smoothers import TINY, Points, Smoother
from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate

Formula = Callable[[FloatArray, FloatArray], FloatArray]
"""Signals (channel, point) for heats (channel, point) and parameters (channel, parameter)."""

_MOST_STEPS = 60


@dataclass(frozen=True)
class FormulaFit:
    parameters: FloatArray
    shares: FloatArray
    """As (to, from), with ones on the diagonal."""
    fitted: FloatArray
    misfit: FloatArray
    linearized: Smoother


def fit_formula(
    formula: Formula,
    points: Points,
    parameters: FloatArray,
    shares: FloatArray | None = None,
    steps: int = _MOST_STEPS,
    usual: tuple[FloatArray | float, FloatArray | float] = (0.0, CROSSTALK_SD),
) -> FormulaFit:
    """Levenberg-Marquardt. `points.drive` holds each drive's power. With `shares`, those are fitted too.

    `usual` is the mean and the standard deviation of the prior on the shares.
    """
    powers, count = points.drive, parameters.shape[1]
    others = None if shares is None else 1 - np.eye(len(shares))
    values = parameters if shares is None else np.concatenate([parameters, shares], axis=1)
    prior, centre = np.zeros((2, *values.shape))
    if others is not None:
        prior[:, count:] = others / usual[1] ** 2
        centre[:, count:] = usual[0]

    def heat(trial: FloatArray) -> FloatArray:
        return powers if shares is None else trial[:, count:] @ powers

    def cost(trial: FloatArray) -> tuple[FloatArray, FloatArray]:
        fitted = formula(heat(trial), trial[:, :count])
        return fitted, np.nan_to_num(
            points.misfit(fitted) + (prior * (trial - centre) ** 2).sum(axis=1), nan=np.inf, posinf=np.inf
        )

    def jacobian(trial: FloatArray, fitted: FloatArray) -> FloatArray:
        at, own = heat(trial), trial[:, :count]
        nudges = 1e-7 * np.maximum(
            np.abs(own), 1e-3 * np.abs(parameters) + 1e-9 * (parameters == 0) + 1e-2 * (own == 0)
        )
        columns = [
            (formula(at, own + nudges * row) - fitted) / nudges[:, [index]] for index, row in enumerate(np.eye(count))
        ]
        design = np.stack(columns, axis=-1)
        if others is not None:
            slope = (formula(at + 1e-7, own) - fitted) / 1e-7
            design = np.concatenate([design, slope[..., None] * powers.T * others[:, None]], axis=-1)
        return np.asarray(np.nan_to_num(design, posinf=0.0, neginf=0.0).clip(-1e100, 1e100))

    identity, damping = np.eye(values.shape[1]), np.full(len(values), 1e-2)
    with np.errstate(all="ignore"):
        fitted, least = cost(values)
        for _ in range(steps):
            design = jacobian(values, fitted)
            weighted = (design * points.weight[..., None]).mT
            normal = weighted @ design + prior[:, None] * identity
            scale = np.sqrt(np.einsum("cjj->cj", normal)) + TINY
            pull = (weighted @ np.nan_to_num(points.signal - fitted)[..., None])[..., 0] - prior * (values - centre)
            damped = normal / scale[:, None] / scale[..., None] + damping[:, None, None] * identity
            trial = values + np.linalg.solve(damped, (pull / scale)[..., None])[..., 0] / scale
            trial_fitted, trial_cost = cost(trial)
            better = trial_cost < least
            settled = np.where(better, least - trial_cost < 1e-4 * least, damping > 1e4)
            values, fitted = (np.where(better[:, None], *pair) for pair in ((trial, values), (trial_fitted, fitted)))
            least, damping = np.minimum(least, trial_cost), np.maximum(damping * np.where(better, 0.2, 6.0), 1e-9)
            if settled.all():
                break
        linearized = Smoother(jacobian(values, fitted), points.weight, prior[:, None] * identity)
    found = np.eye(0) if shares is None else values[:, count:]
    return FormulaFit(values[:, :count], found, fitted, least, linearized)


def resonance(heat: FloatArray, parameters: FloatArray) -> FloatArray:
    """The Airy function of a ring or a cavity: a Lorentzian that comes again each time `rate` · heat gains π."""
    base, height, centre, width, rate_squared = parameters.T[..., None]
    detuning = heat - centre
    phase = np.sqrt(np.abs(rate_squared)) * detuning
    return np.asarray(base + height / (1 + (np.sinc(phase / np.pi) * detuning / width) ** 2))


def resonance_starts(heat: FloatArray, points: Points) -> list[FloatArray]:
    """Guesses for `resonance`: a peak and a dip, each alone and repeating. `heat` is as `points.signal`."""
    signal = np.where(points.weight > 0, points.signal, np.nan)
    signal[points.counts == 0] = 0.0
    starts, channels = [], np.arange(len(points))
    for sign in (1.0, -1.0):
        base, top = sign * np.nanmin(sign * signal, axis=1), np.nanargmax(sign * signal, axis=1)
        height, centre = signal[channels, top] - base, heat[channels, top]
        high = sign * (signal - base[:, None]) > sign * height[:, None] / 2
        distance = np.abs(heat - centre[:, None])
        width = np.quantile(np.where(high | np.isnan(signal), 2.0, distance), 0.02, axis=1).clip(1e-3, 0.5)
        # Another stretch of high points, well away from this one, is the next resonance.
        apart = np.where(high & (distance > 3 * width[:, None]), distance, np.inf).min(axis=1) + width
        for period in (np.full(len(points), 6.0), np.minimum(apart, 1.5)):
            starts.append(np.stack([base, height, centre, width, (np.pi / period) ** 2], axis=1))
    return starts


@dataclass(frozen=True)
class UserFunction:
    """The `response` given to `calibrate`: a function of the drive, whose further parameters have defaults."""

    function: Callable[..., FloatArray]
    defaults: dict[str, float]

    @classmethod
    def of(cls, function: object) -> "UserFunction":
        example = "as in def ring(drive, centre=0.5, width=0.1)"
        if not callable(function):
            raise InputError(f"response must be a function, {example}, not {type(function).__name__}")
        defaults = {}
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            start = 1.0 if parameter.default is parameter.empty else parameter.default
            if isinstance(start, int | float | np.number) and not isinstance(start, bool):
                defaults[parameter.name] = float(start)
        if not defaults:
            raise InputError(f"response must take the drive, and then the numbers to fit, {example}")
        return cls(function, defaults)

    def formula(self, power: int) -> Formula:
        def signal(heat: FloatArray, parameters: FloatArray) -> FloatArray:
            heat = np.broadcast_to(heat, (len(parameters), heat.shape[1]))
            drive = np.maximum(heat.T, 0.0) ** (1 / power)
            try:
                found = self.function(drive, **dict(zip(self.defaults, parameters.T, strict=True)))
                return np.asarray(np.broadcast_to(found, drive.shape), np.float64).T
            except (TypeError, ValueError) as error:
                raise InputError(
                    "response must work on numpy arrays: it gets the drive as (pattern, channel) and each parameter as "
                    f"(channel,), and returns the signal above dark as (pattern, channel). It failed with: {error}"
                ) from error

        return signal

    def estimates(self, fit: FormulaFit, points: Points) -> dict[str, tuple[Estimate, ...]]:
        """Each channel's parameters. Their intervals widen by as much as the fit misses the means."""
        from scipy.special import stdtrit

        dof = np.maximum(points.counts - fit.linearized.leverage.sum(axis=1), 1.0)
        errors = np.sqrt(np.einsum("cjj->jc", fit.linearized.covariance) * np.maximum(fit.misfit / dof, 1.0))
        reach = np.minimum(errors * stdtrit(dof, 0.975), 1e100)
        return {
            name: tuple(Estimate(value, value - far, value + far) for value, far in zip(*row.tolist(), strict=True))
            for name, row in zip(
                self.defaults, np.stack([fit.parameters.T, reach[: len(self.defaults)]], 1), strict=True
            )
        }

    def starts(self, channels: int, count: int) -> list[FloatArray]:
        """The defaults, and then values scattered around them, since each channel's may lie elsewhere."""
        defaults = np.tile(list(self.defaults.values()), (channels, 1))
        rng = np.random.default_rng(0)  # fixed, so that one recording always gives one calibration
        shape = (count - 1, *defaults.shape)
        scattered = np.where(defaults, defaults * np.exp(0.6 * rng.standard_normal(shape)), rng.normal(0, 1, shape))
        return [defaults, *scattered]
