"""How the studies write their numbers. What is missing because training diverged is called so."""

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.estimate import Estimate
from hwnoise.io.mnist import CREDIT, Mnist


def describe_digits(digits: Mnist) -> str:
    return f"Data: {len(digits.train_labels):,} training and {len(digits.test_labels):,} test images of {CREDIT}."


def spoken(name: str) -> str:
    return name.replace("_", " ")


def percent(over_seeds: ArrayLike) -> str:
    """The mean of fractions, in percent, with half of their range if there are several."""
    values = 100 * np.ravel(over_seeds)
    finite = values[np.isfinite(values)]
    if not finite.size:
        return "diverged"
    spread = f" ± {np.ptp(finite) / 2:.1f}" if finite.size > 1 else ""
    failed = f" ({values.size - finite.size} diverged)" if finite.size < values.size else ""
    return f"{finite.mean():.1f}{spread}{failed}"


def percent_interval(estimate: Estimate) -> str:
    return f"{percent(estimate.value)} ({percent(estimate.low)} to {percent(estimate.high)})"


def listed(over_seeds: ArrayLike) -> list[float | str]:
    """For JSON."""
    return [float(value) if np.isfinite(value) else "diverged" for value in np.ravel(over_seeds)]
