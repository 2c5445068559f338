"""Running a reservoir with all four noises, beside reservoirpy. Usage: reservoirs.py [SCALE of the steps]

reservoirpy has no such noise, so it runs without any. It has no way to run several settings either, so it runs them
one after the other. Its slow numpy back end is timed on one, and multiplied.
"""

import sys

import jax.experimental.sparse
import numpy as np
import reservoirpy.jax.nodes
import reservoirpy.nodes
import scipy.sparse
from timing import best_seconds, print_table

import hwnoise as hn
from hwnoise.networks import mackey_glass
from hwnoise.studies import KINDS

PAPER = {"input_weights": 1}
# The name, the neurons, the steps, the noise settings, and the reservoir's options.
CASES = [
    ("dense", 1000, 20_000, 1, PAPER),
    ("1% density", 1000, 20_000, 1, PAPER | {"density": 0.01}),
    ("dense, 25 noise settings", 1000, 20_000, 25, PAPER),
    ("dense, random input weights", 300, 50_000, 1, {"spectral_radius": 0.9}),
    ("dense, leak 0.3", 2000, 5000, 1, {"leak": 0.3}),
    ("0.2% density", 5000, 10_000, 1, {"density": 0.002}),
    ("dense, chaotic, so step by step", 1000, 5000, 1, {"spectral_radius": 3, "input_weights": 0.1}),
]


def peer_seconds(esn, series, settings):
    """With numpy, then with JAX, on the same float32 weights."""
    sparse = scipy.sparse.issparse(esn.weights)
    weights = esn.weights.T.tocsr() if sparse else np.ascontiguousarray(esn.weights.T)
    for_jax = jax.experimental.sparse.BCOO.from_scipy_sparse(weights) if sparse else jax.numpy.asarray(weights)
    for nodes, matrix in ((reservoirpy.nodes, weights), (reservoirpy.jax.nodes, for_jax)):
        node = nodes.Reservoir(esn.neurons, W=matrix, Win=esn.input_weights.T, bias=0.0, lr=esn.leak, dtype=np.float32)
        runs = 1 if nodes is reservoirpy.nodes else settings
        seconds = best_seconds(lambda n=node, runs=runs: [np.asarray(n.run(series[:, None])) for _ in range(runs)], 2)
        yield seconds * settings / runs


def compare(name, neurons, steps, settings, options):
    esn, series = hn.EchoStateNetwork(neurons, rng=0, **options), mackey_glass(steps).astype(np.float32)
    noises = [hn.NoiseModel(**dict.fromkeys(KINDS, level)) for level in np.geomspace(1e-6, 1e-2, settings)]
    own = best_seconds(lambda: esn.run(series, noises, rng=0), 2)
    peers = list(peer_seconds(esn, series, settings))
    return name, neurons, steps, own, *peers, min(peers) / own


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    rows = [compare(name, neurons, round(scale * steps), *rest) for name, neurons, steps, *rest in CASES]
    header = ["Reservoir", "Neurons", "Steps", "hwnoise (s)", "reservoirpy, numpy (s)", "reservoirpy, JAX (s)"]
    print_table([*header, "Times as fast"], rows)
