"""The similarity network: neurons that answer to the angle between their input and a stored vector."""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, IntArray, Seed, finite_array, generator, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.base import Analog, Gradients, Layer, Shape
from hwnoise.networks.network import Network

MAX_DEPTH, MAX_REFERENCES, MAX_NOISY_VALUES = 1000, 1 << 14, 1 << 29


@dataclass(frozen=True, eq=False, repr=False)
class Similarity(Layer):
    """cos^(2n + 1) of the angle between the input and each column of w (in, out). An input of zeros gives 0."""

    w: FloatArray
    _: KW_ONLY
    n: int = 20

    def __post_init__(self) -> None:
        object.__setattr__(self, "w", finite_array(self.w, "Similarity's w", ["in", "out"]))
        object.__setattr__(self, "n", whole_number(self.n, "n", 0))
        if (blank := np.flatnonzero(~self.w.any(axis=0))).size:
            raise InputError(f"stored vector {blank[0]} is all zero, so it has no direction")

    def output_shape(self, shape: Shape) -> Shape:
        if shape != self.w.shape[:1]:
            raise InputError(f"takes samples of shape ({len(self.w)},), not {shape}")
        return self.w.shape[1:]

    def forward(self, inputs: FloatArray) -> FloatArray:
        cosines = _directions(inputs)[0] @ _directions(self.w.T)[0].T.astype(inputs.dtype)
        return np.asarray(cosines * self._even_power(cosines))

    def backward(
        self, inputs: FloatArray, outputs: FloatArray, gradient: FloatArray, *, to_inputs: bool = True
    ) -> Gradients:
        (rows, row_lengths), (stored, stored_lengths) = _directions(inputs), _directions(self.w.T.astype(inputs.dtype))
        cosines = rows @ stored.T
        at_cosines = gradient * (2 * self.n + 1) * self._even_power(cosines)
        along = at_cosines * cosines
        at_stored = (at_cosines.T @ rows - along.sum(axis=0)[:, None] * stored) / stored_lengths
        at_inputs = (at_cosines @ stored - along.sum(axis=1)[:, None] * rows) / row_lengths if to_inputs else None
        return Gradients(at_inputs, (at_stored.T,))

    def _even_power(self, cosines: FloatArray) -> FloatArray:
        return np.asarray(np.minimum(cosines * cosines, 1) ** self.n)


def _directions(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Unit rows, and their lengths (row, 1). A row of zeros stays so, and counts as infinitely long."""
    # Responses of 1e-30 are usual, and their squares would underflow.
    sizes = np.abs(rows) @ np.ones((rows.shape[1], 1), rows.dtype)
    blank = sizes == 0
    sizes[blank] = np.inf
    scaled = rows / sizes
    lengths = np.sqrt(np.einsum("ri,ri->r", scaled, scaled))[:, None] + blank
    return scaled / lengths, sizes * lengths


def similarity_network(references: ArrayLike, depth: int = 3, *, n: int = 20) -> Network:
    """`depth` analog layers of `Similarity`, with one output for each of the `references` (reference, component).

    The first layer stores the references. Each further one stores the responses of the layer before it to them.
    """
    stored: FloatArray = finite_array(references, "references", ["reference", "component"]).astype(np.float64)
    layers: list[Layer] = []
    if whole_number(depth, "depth") > MAX_DEPTH or len(stored) > MAX_REFERENCES:
        raise InputError(f"the limits are a depth of {MAX_DEPTH} and {MAX_REFERENCES:,} references")
    for _ in range(depth):
        layer = Similarity(stored.T, n=n)
        layers += [layer, Analog()]
        stored = layer.forward(stored)
    return Network(layers)


def noisy_references(
    references: ArrayLike, level: float, repeats: int = 1, *, rng: Seed = None
) -> tuple[FloatArray, IntArray]:
    """`repeats` copies of each reference s as s (1 + level · U), with U uniform in -1..1 and new for each component.

    Gives the copies (reference × repeat, component), and the number of the reference behind each.
    """
    clean, repeats = (
        finite_array(references, "references", ["reference", "component"]),
        whole_number(repeats, "repeats"),
    )
    if not (reach := float(finite_array(level, "level", []))) >= 0:
        raise InputError(f"level cannot be negative, but is {level}")
    shape = len(clean) * repeats, clean.shape[1]
    if math.prod(shape) > MAX_NOISY_VALUES:
        raise InputError(f"{repeats:,} repeats make more than the limit of {MAX_NOISY_VALUES:,} values")
    labels = np.repeat(np.arange(len(clean)), repeats)
    return clean[labels] * generator(rng).uniform(1 - reach, 1 + reach, shape), labels
