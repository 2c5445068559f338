"""The error of the modelled covariance at one pattern, over that of the pattern's sample covariance."""

import sys

import numpy as np

import hwnoise as hn

from support.markdown import print_table
from support.synthetic import TYPICAL, covariance, recording, structures


def errors(kind, channels, seed=0, peers=True):
    """Mean Frobenius errors of hwnoise, Ledoit-Wolf and the best factor analysis, over the sample covariance's."""
    rng = np.random.default_rng(seed)
    structure, signal = structures(rng, channels)[kind], rng.random((16, channels))
    measured = recording(rng, signal, 500, extra=structure, grid=structure.grid)
    noise = hn.calibrate(measured).noise
    totals = 0.0
    for x, y in zip(signal[:3], measured.readings, strict=False):
        truth = covariance(x, TYPICAL) + structure.covariance(x)
        found = [np.linalg.norm(estimate - truth) for estimate in (np.cov(y.T), noise.covariance(x))]
        if peers:
            from sklearn.covariance import ledoit_wolf
            from sklearn.decomposition import FactorAnalysis

            # The peer is given the number of factors that suits it best, which takes knowing the truth.
            fits = (FactorAnalysis(count, random_state=0).fit(y / y.std()) for count in (1, 2, 3, 4, 5, 6, 8, 12, 16))
            found.append(np.linalg.norm(ledoit_wolf(y)[0] - truth))
            found.append(min(np.linalg.norm(fit.get_covariance() * y.var() - truth) for fit in fits))
        totals = totals + np.array(found)
    return totals[1:] / totals[0]


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [32, 128, 256]
    rows = [
        [kind, *(" / ".join(f"{ratio:.2f}" for ratio in errors(kind, channels)) for channels in sizes)]
        for kind in structures(np.random.default_rng(0), 32)
    ]
    print_table(["hwnoise / Ledoit-Wolf / factor analysis", *(f"{size} channels" for size in sizes)], rows)
