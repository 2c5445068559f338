"""Readings made in plain numpy from the papers' formula, with their exact covariance. No hwnoise code makes them."""

import numpy as np

import hwnoise as hn

TERMS = (
    "additive_uncorrelated",
    "additive_correlated",
    "multiplicative_uncorrelated",
    "multiplicative_correlated",
    "shot",
)
TYPICAL = (1e-4, 2e-5, 1e-3, 3e-4, 0.0)


def readings(rng, signal, repeats, terms):
    """As (pattern, repeat, channel), for signals (pattern, channel) and the five terms in the order of TERMS."""
    own_offset, offset, own_gain, gain = np.sqrt(2 * np.array(terms[:4]))
    x = signal[:, None]
    each, shared = (len(signal), repeats, signal.shape[1]), (len(signal), repeats, 1)
    y = x * (1 + gain * rng.standard_normal(shared)) * (1 + own_gain * rng.standard_normal(each))
    return (
        y
        + offset * rng.standard_normal(shared)
        + np.sqrt(own_offset**2 + terms[4] * np.abs(x)) * rng.standard_normal(each)
    )


def recording(rng, signal, repeats, terms=TYPICAL, *, extra=None, **labels):
    """With as many dark readings as repeats. `extra(rng, signal, repeats)` gives further noise."""
    with_dark = np.vstack([np.zeros_like(signal[:1]), signal])
    y = readings(rng, with_dark, repeats, terms) + (extra(rng, with_dark, repeats) if extra else 0.0)
    return hn.Recording(y[1:], dark=y[0], **labels)


def covariance(x, terms):
    own_offset, offset, own_gain, gain = 2 * np.array(terms[:4])
    return offset + gain * np.outer(x, x) + np.diag(own_offset + own_gain * (1 + gain) * x**2 + terms[4] * np.abs(x))


def cramer_rao(signal, repeats, terms, fitted, *, means_known=True):
    """The least standard deviation of each fitted term, from dense matrices. The dark counts as one more pattern.

    If the means are not known, each pattern's offset and gain must be estimated too, and so must the dark level.
    """
    count, ones = len(fitted), np.ones(signal.shape[1])
    information = np.zeros((count + 1 + 2 * len(signal),) * 2)
    for pattern, x in enumerate((0 * ones, *signal)):
        at_truth = covariance(x, terms)
        inverse = np.linalg.inv(at_truth)
        # The covariance is linear in each single term, so a unit step gives its derivative exactly.
        slopes = [covariance(x, np.add(terms, np.eye(5)[k])) - at_truth for k in fitted]
        places, shifts = [*range(count), count], [0 * ones] * count + [ones]
        slopes.append(0 * at_truth)
        if pattern:
            places += [count + 2 * pattern - 1, count + 2 * pattern]
            shifts += [ones, x]
            slopes += [(covariance(x + 1e-6 * shift, terms) - at_truth) / 1e-6 for shift in (ones, x)]
        slopes, shifts = [inverse @ slope for slope in slopes], np.array(shifts)
        block = (repeats - 1) / 2 * np.array([[np.sum(a * b.T) for a in slopes] for b in slopes])
        information[np.ix_(places, places)] += block + repeats * shifts @ inverse @ shifts.T
    return np.sqrt(np.diag(np.linalg.inv(information[:count, :count] if means_known else information))[:count])


def slow_noise(rng, shape, correlation):
    """Unit variance, with this lag-1 correlation along axis 1."""
    series = rng.standard_normal(shape)
    for step in range(1, shape[1]):
        series[:, step] = correlation * series[:, step - 1] + np.sqrt(1 - correlation**2) * series[:, step]
    return series


class Structure:
    """Further noise: `additive` z + x · (`multiplicative` z), with mixing matrices as (channel, source)."""

    def __init__(self, additive=(), multiplicative=(), grid=None):
        self.additive, self.multiplicative, self.grid = list(additive), list(multiplicative), grid

    def __add__(self, other):
        return Structure(
            self.additive + other.additive, self.multiplicative + other.multiplicative, self.grid or other.grid
        )

    def _mixings(self, x):
        return self.additive + [x[:, None] * mixing for mixing in self.multiplicative]

    def __call__(self, rng, signal, repeats):
        return np.array(
            [sum(rng.standard_normal((repeats, m.shape[1])) @ m.T for m in self._mixings(x)) for x in signal]
        )

    def covariance(self, x):
        return sum(mixing @ mixing.T for mixing in self._mixings(x))


def structures(rng, channels):
    """Each kind of structure, about as strong as the TYPICAL terms, and two mixtures."""
    position = np.arange(channels)
    rows = 2 ** (int(np.log2(channels)) // 2)
    pixels = np.array(np.divmod(position, channels // rows))

    def blurred(distance):
        return 0.02 * np.linalg.cholesky(np.exp(-distance / 2))

    uneven = [np.diag(scale * rng.lognormal(0, 0.5, channels)) for scale in (0.02, 0.04)]
    kinds = {
        "per channel": Structure(uneven[:1], uneven[1:]),
        "additive modes": Structure([0.012 * rng.standard_normal((channels, 3))]),
        "multiplicative modes": Structure([], [0.03 * rng.standard_normal((channels, 2))]),
        "groups": Structure([0.02 * np.eye(4)[rng.permutation(position % 4)]]),
        "gain groups": Structure([], [0.04 * np.eye(channels // 8)[position // 8]]),
        "line": Structure([blurred(np.abs(position[:, None] - position))]),
        "grid": Structure([blurred(np.hypot(*(pixels[:, :, None] - pixels[:, None])))], grid=(rows, channels // rows)),
    }
    kinds["modes, groups, per channel"] = kinds["multiplicative modes"] + kinds["groups"] + kinds["per channel"]
    kinds["line, modes, per channel"] = kinds["line"] + kinds["additive modes"] + kinds["per channel"]
    return kinds
