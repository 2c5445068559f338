"""The metric network: a nearest-exemplar classifier as three layers of neurons, with weights that are computed."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import BoolArray, FloatArray, IntArray, Seed, finite_array, generator, whole_number
from hwnoise.core.errors import InputError
from hwnoise.networks.layers.activations import Sigmoid, Threshold
from hwnoise.networks.layers.base import Analog, Dense, Flatten
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_labels

Form = Literal["sigmoid", "threshold"]

MAX_WEIGHTS, MAX_CLASSES = 1 << 28, 1000
_LEVEL = 150.5 / 255  # of the brightest value: above 150 in 8-bit images, safe from rounding
_UNIT = 100  # squared pixels of distance for each unit of a neuron's input
_CANDIDATES, _JUDGES, _PASSES = 150, 10_000, 4


class Exemplars:
    """Labelled images, as (exemplar, height, width) or (exemplar, 1, height, width), that stand for their classes.

    A pixel is lit if it is above `level`, by default 59% of the brightest. An image's distance to an exemplar sums,
    over its pixels, the squared way to the exemplar's nearest pixel of the same kind, lit or dark.
    """

    def __init__(self, images: ArrayLike, labels: ArrayLike, *, level: float | None = None) -> None:
        self.images, self.labels, self.level = _checked(images, labels, level)
        count, lit = len(self.images), self.images > self.level
        if count < 2:
            raise InputError("a metric network needs at least 2 exemplars")
        if count * (count - 1) * (lit[0].size + count) > MAX_WEIGHTS:
            raise InputError(f"{count} exemplars need more than the limit of {MAX_WEIGHTS:,} weights")
        if (plain := np.flatnonzero(~_has_both_kinds(lit))).size:
            raise InputError(f"exemplar {plain[0]} needs pixels both above and below the level {self.level:.3g}")
        self._distances = _distance_layer(lit)

    @classmethod
    def choose(
        cls, images: ArrayLike, labels: ArrayLike, per_class: int = 3, *, level: float | None = None, rng: Seed = None
    ) -> Self:
        """Those of the images that classify the others best.

        Each exemplar in turn gives way to the best of 150 candidates of its class, as judged on up to 10,000 images.
        """
        pictures, classes, level = _checked(images, labels, level)
        per_class, lit = whole_number(per_class, "per_class"), pictures > level
        order = generator(rng).permutation(len(lit))
        usable, judges = order[_has_both_kinds(lit)[order]], order[:_JUDGES]
        pools = {label: usable[classes[usable] == label][: max(_CANDIDATES, per_class)] for label in np.unique(classes)}
        for label, pool in pools.items():
            if len(pool) < per_class:
                raise InputError(f"class {label} has {len(pool)} images that are not blank, and needs {per_class}")
        start = np.concatenate([pool[:per_class] for pool in pools.values()])
        cls(pictures[start], classes[start], level=level)  # refuses too many before the search
        candidates = np.concatenate(list(pools.values()))
        rows = lit[judges].reshape(len(judges), -1).astype(np.float32)
        distances = np.ascontiguousarray(_distance_layer(lit[candidates]).forward(rows).T)
        first = np.flatnonzero(np.isin(candidates, start))
        chosen = candidates[_improved(first, distances, classes[candidates], classes[judges])]
        return cls(pictures[chosen], classes[chosen], level=level)

    def added(self, images: ArrayLike, labels: ArrayLike) -> Self:
        """These exemplars and further ones, whose classes may be new. Their `network` keeps all earlier weights."""
        more, classes, _ = _checked(images, labels, self.level)
        if more.shape[1:] != self.images.shape[1:]:
            raise InputError(f"the exemplars have {self.images.shape[1:]} pixels, not {more.shape[1:]}")
        return type(self)(np.concatenate([self.images, more]), np.append(self.labels, classes), level=self.level)

    def network(self, form: Form = "sigmoid") -> Network:
        """One analog neuron for each ordered pair of exemplars, which fires if the first is nearer; one for each
        exemplar, which fires if that won all its pairs; and one output for each class, the sum of its exemplars.
        """
        if form not in ("sigmoid", "threshold"):
            raise InputError(f"form must be 'sigmoid' or 'threshold', not {form!r}")
        count, (tables, constants) = len(self.labels), self._distances.parameters.values()
        classes = self.labels.max() + 1
        # In this order a new exemplar's pairs come after all earlier ones.
        later, earlier = np.tril_indices(count, -1)
        first, second = np.column_stack([earlier, later]).ravel(), np.column_stack([later, earlier]).ravel()
        # Distances are whole numbers, so half a unit gives a tie to the earlier exemplar and changes nothing else.
        margins = constants[second] - constants[first] + np.where(first < second, 0.5, -0.5).astype(np.float32)
        # A sigmoid never reaches 1, so its exemplar may fall two wins short.
        needed = count - (3.0 if form == "sigmoid" else 1.5)
        dense = [
            Dense((tables[:, second] - tables[:, first]) / _UNIT, margins / _UNIT),
            Dense(np.eye(count, dtype=np.float32)[first], np.full(count, -needed, np.float32)),
            Dense(np.eye(classes, dtype=np.float32)[self.labels], np.zeros(classes, np.float32)),
        ]
        fire = Sigmoid() if form == "sigmoid" else Threshold()
        return Network([Flatten(), Threshold(self.level), dense[0], fire, Analog(), dense[1], fire, Analog(), dense[2]])

    def __repr__(self) -> str:
        return f"Exemplars({len(self.labels)} images of {len(np.unique(self.labels))} classes)"


def _checked(images: ArrayLike, labels: ArrayLike, level: float | None) -> tuple[FloatArray, IntArray, float]:
    pictures = finite_array(images, "images")
    if pictures.ndim < 3 or pictures.shape[1:-2] not in ((), (1,)):
        raise InputError(f"images must have the shape (sample, height, width), with one channel, not {pictures.shape}")
    level = _LEVEL * float(pictures.max()) if level is None else float(finite_array(level, "level", []))
    return pictures.reshape(-1, *pictures.shape[-2:]), checked_labels(labels, len(pictures), MAX_CLASSES), level


def _has_both_kinds(lit: BoolArray) -> BoolArray:
    return np.asarray(lit.any(axis=(1, 2)) & ~lit.all(axis=(1, 2)))


def _distance_layer(lit: BoolArray) -> Dense:
    """From a flat image of 0 and 1 to its distances. Since dark is 1 − lit, the dark pixels need no inputs."""
    from scipy.ndimage import distance_transform_edt

    to_lit, to_dark = (
        np.rint(np.square([np.ravel(distance_transform_edt(image)) for image in others]), dtype=np.float32)
        for others in (~lit, lit)
    )
    return Dense((to_lit - to_dark).T, to_dark.sum(axis=1))


def _improved(chosen: NDArray[np.intp], distances: FloatArray, classes: IntArray, truth: IntArray) -> IntArray:
    """`chosen` holds rows of `distances` (candidate, judge). `classes` are the candidates', `truth` the judges'."""
    chosen = chosen.copy()
    for slot in np.tile(np.arange(len(chosen)), _PASSES):
        others, label = np.delete(chosen, slot), classes[chosen[slot]]
        rivals = np.setdiff1d(np.flatnonzero(classes == label), others)
        nearest = distances[others].argmin(axis=0)
        gain_if_taken = (truth == label).astype(np.float32) - (truth == classes[others][nearest])
        taken = distances[rivals] < distances[others[nearest], np.arange(len(truth))]
        chosen[slot] = rivals[np.argmax(taken @ gain_if_taken)]
    return chosen
