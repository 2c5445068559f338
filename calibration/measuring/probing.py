"""The default probes: returns to the dark and to a reference pattern, and random patterns."""

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.probes import ProbePlan, Role

REFERENCE_LEVEL = 0.75
_RETURNS = 8
_PROBES_FOR_A_PATTERN = 4  # each costs a real bench its settling time
_LEAST_PROBES, _MOST_PROBES = 52, 320
_FEW_DRIVES = 32
_SET_TWICE = 6  # one random pattern in this many is set again later, after another one
_AT_ZERO, _AT_ONE = 0.06, 0.03  # activations pile up at the ends of their range


def random_patterns(count: int, drives: int, rng: np.random.Generator) -> FloatArray:
    """Patterns from dim to bright, in which each drive covers its whole range evenly (a Latin hypercube)."""
    brightness = 0.6 * rng.standard_normal((count, 1))
    ranks = (brightness + rng.standard_normal((count, drives))).argsort(axis=0).argsort(axis=0)
    even = (ranks + rng.random((count, drives))) / count
    return np.asarray(np.clip((even - _AT_ZERO) / (1 - _AT_ZERO - _AT_ONE), 0.0, 1.0))


def default_probes(drives: int, patterns: int, repeats: int, *, with_dark: bool) -> ProbePlan:
    """Probes spread evenly between the patterns, with no more readings than those and the dark have.

    Each reference follows a dark, so that hysteresis is the same each time. With many drives there are more probes, as
    each drive's crosstalk is one more unknown.
    """
    total = _PROBES_FOR_A_PATTERN * patterns if drives <= _FEW_DRIVES else 2 * drives + 64
    total = int(np.clip(total, _LEAST_PROBES, _MOST_PROBES))
    returns = np.unique(np.linspace(0, patterns - 1, _RETURNS).round().astype(np.int64))
    darks = returns[1:] if with_dark else returns[:0]  # the first reference follows the recording's own dark
    count = total - len(returns) - len(darks)

    rng = np.random.default_rng(0)  # fixed, so that two recordings of a device can be compared pattern by pattern
    again = count // (_SET_TWICE + 1)
    random = random_patterns(count - again, drives, rng)
    twice = rng.choice(len(random) - 3, again, replace=False)
    # Two settings later, so that drift has had little time, and hysteresis has had another history.
    random = np.insert(random, twice + 3, random[twice], axis=0)

    before = np.concatenate([darks, returns, np.arange(count) * patterns // count])
    role = np.repeat([Role.DARK, Role.REFERENCE, Role.RANDOM], [len(darks), len(returns), count])
    drive = np.concatenate([np.zeros((len(darks), drives)), np.full((len(returns), drives), REFERENCE_LEVEL), random])
    order = np.argsort(before, kind="stable")
    each = int(np.clip((patterns + 2 * with_dark) * repeats // total, 2, max(repeats // 4, 2)))
    return ProbePlan(drive=drive[order], role=role[order], before=before[order], repeats=each)
