"""Tables of products with known truth: how often the intervals hold it, and how often plain noise gets further parts.

python -m validation.measured_products [TRIALS]
"""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table


def trial(rng, collinear):
    rows, inputs, outputs = int(10 ** rng.uniform(2.7, 3.7)), rng.integers(4, 40), rng.integers(1, 20)
    x, w = rng.random((rows, inputs)), rng.uniform(-1, 1, (inputs, outputs))
    if collinear:
        x = 0.1 * x + rng.random((rows, 3)) @ rng.random((3, inputs)) / 3
        x = x[np.argsort(x[:, 0])]
    programming_sd, noise = rng.uniform(0.01, 0.1), rng.uniform(0.005, 0.1)
    mixing = np.linalg.cholesky(np.where(np.eye(outputs), 1, rng.uniform(0, 0.9)))
    y = x @ (w + programming_sd * np.abs(w).max() * rng.normal(size=w.shape))
    y += noise * rng.normal(size=y.shape) @ mixing.T
    cal = hn.calibrate(hn.Products(y, inputs=x, weights=w))
    # A held-out row also has the error of the fitted map.
    residual = noise * np.sqrt(rows / (rows - inputs - 1) / y.var(axis=0).mean())
    truth = {"residual_error": residual, "programming_sd": programming_sd, "read_sd": 0.0}
    held = [cal.estimates[name].low <= value <= cal.estimates[name].high for name, value in truth.items()]
    return [*held, bool(cal.findings or cal.problems)]


if __name__ == "__main__":
    trials, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 200, np.random.default_rng(0)
    rows = [
        [name, *(f"{share:.0%}" for share in np.mean([trial(rng, collinear) for _ in range(trials)], axis=0))]
        for name, collinear in (("independent inputs", False), ("collinear, sorted inputs", True))
    ]
    print_table([f"{trials} tables", "`residual_error`", "`programming_sd`", "`read_sd`", "False findings"], rows)
