"""How slow drift makes one run differ from the next."""

import math

import numpy as np

from hwnoise.core.estimate import Z_95
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.events import Spikes
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.terms import Mixed

_LAGS = 200
_LEAST_SHARE = 0.01  # of the whole noise's variance: a smaller change moves no accuracy by a tenth of a point


def run_axes(noise: NoiseModel, readings: int) -> list[tuple[NoiseModel, NoiseModel]]:
    """Pairs of models that runs of this length meet, 95% apart. Their effects add in quadrature.

    A source that all channels share keeps a mean over the run, which may help or harm. And a run sees few swings of
    any slow source, so the variance that it meets is a chi-square of few degrees of freedom. A drift that was still
    growing when it was measured may have grown further.
    """
    from scipy.special import chdtri

    lags, width = np.linspace(0, 1, _LAGS) ** 3 * readings, noise.width or 1
    typical = (np.mean(noise.span_ends(), axis=0) if noise.span else 1.0) + np.zeros(width)
    total, ones = float(noise.variance(typical).mean()), {term.name: 1.0 for term in noise.terms}
    lucky, unlucky, axes, spread = dict(ones), dict(ones), [], 0.0
    for term in noise.terms:
        if term.drift is None or not term.drift.wanders or not (variance := float(term.variance(typical).mean())):
            continue
        growth, drift = term.drift.lasting(readings)
        correlation = Drift(wanders=drift.wanders).correlation(lags + 1e-9)
        mean, square = (
            float(2 * np.trapezoid((1 - lags / readings) * correlation**n, lags) / readings) for n in (1, 2)
        )
        slow, sources = sum(wander.fraction for wander in drift.wanders), term.sources(width)
        if isinstance(term, Mixed) and sources == 1 and growth * mean * variance > _LEAST_SHARE * total:
            rest, size = noise.scaled(ones | {term.name: 1 - mean}), Z_95 * math.sqrt(growth * mean)
            reach = term.sample(np.ones(width), np.ones(1))
            steady = Spikes(
                rate=1,
                sizes=size,
                shared=True,
                follows_signal=bool(term.power),
                reach=reach if noise.width else reach[0],
            )
            low, high = (rest.replace(spikes=(*rest.spikes, steady.replace(sizes=sign * size))) for sign in (-1, 1))
            axes.append((low, high))
            slow, square, kept = slow - mean, square - mean**2, mean
        else:
            kept = 0.0
        freedom = max(slow**2 / max(square, 1e-12), 1.0) * sources  # Satterthwaite's rule
        least, most = chdtri(freedom, [0.975, 0.025]) / freedom - 1
        lucky[term.name] = max(1 - kept + slow * least, 0.0)
        unlucky[term.name] = max(growth * (1 - kept + slow * most), 1.0)
        spread += (unlucky[term.name] - lucky[term.name]) * variance
    return axes + ([(noise.scaled(lucky), noise.scaled(unlucky))] if spread > _LEAST_SHARE * total else [])
