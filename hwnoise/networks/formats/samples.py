"""Fits saved test data to a network."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import FileError, InputError
from hwnoise.io.atomic import PathLike
from hwnoise.io.datasets import read_dataset
from hwnoise.networks.layers.imported import Classes
from hwnoise.networks.network import Network
from hwnoise.networks.outputs import checked_labels

_log = logging.getLogger(__name__)


def class_numbers(net: Network, labels: ArrayLike) -> NDArray[Any]:
    """The output that stands for each label, by the classes of an imported classifier. Else the labels themselves."""
    given = np.asarray(labels)
    if not isinstance(classes := net.layers[0], Classes):
        return given
    numbers = {name: number for number, name in enumerate(classes.names)}
    names = (given.astype(str) if given.dtype.kind == "S" else given).ravel().tolist()
    if unknown := [name for name in names if name not in numbers]:
        raise InputError(f"the label {unknown[0]!r:.60} is none of the network's classes, {classes.names!r:.200}")
    return np.array([numbers[name] for name in names]).reshape(given.shape)


@dataclass(frozen=True)
class Samples:
    x: FloatArray
    labels: IntArray | None = None
    """Class numbers."""
    targets: FloatArray | None = None
    """The wanted outputs (sample, output) of a regression."""

    def thinned(self, count: int | None) -> "Samples":
        """At most this many, evenly spaced, since data sets are often sorted by class."""
        if count is None or count >= len(self.x):
            return self
        chosen = np.arange(count) * len(self.x) // count
        return Samples(**{name: values[chosen] for name, values in vars(self).items() if values is not None})


def read_samples(path: PathLike, net: Network) -> Samples:
    """An `.npz` data set, in the shape that the network takes."""
    data = read_dataset(path)
    try:
        x = _fitting(net, data.x)
        if x.min() == 0 and x.max() == 255:
            _log.warning(
                "%s runs from 0 to 255, and is used so: scale it first if the network was trained on 0..1", path
            )
        if data.labels is None:
            return Samples(x)
        outputs, rows = math.prod(net.shapes(x.shape[1:])[-1]), data.labels.reshape(len(x), -1)
        if rows.shape[1] == 1 and outputs > 1:
            return Samples(x, checked_labels(class_numbers(net, rows[:, 0]), len(x), outputs))
        if rows.shape[1] != outputs or rows.dtype.kind not in "fiub" or not np.isfinite(rows).all():
            raise InputError(f"labels of shape {data.labels.shape} are neither classes nor {outputs} finite outputs")
        if outputs > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            return Samples(x, rows.argmax(axis=1))
        return Samples(x, targets=rows.astype(np.float64))
    except InputError as error:
        raise FileError(f"{path} does not fit the network: {error}") from error


def _fitting(net: Network, x: FloatArray) -> FloatArray:
    """Tries only shapes that keep the order of the values, and that can mean one thing."""
    shapes = [x.shape[1:]] if x.ndim > 1 else []
    if sum(side > 1 for side in x.shape[1:]) < 3:
        shapes += [(math.prod(x.shape[1:]),), (1, *(side for side in x.shape[1:] if side > 1))]
    errors = []
    for shape in shapes:
        try:
            net.shapes(shape)
        except InputError as error:
            errors.append(error)
        else:
            return x.reshape(len(x), *shape)
    raise errors[0]
