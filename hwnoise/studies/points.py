"""The grid of a sweep: its axes, and what the job gets at each point."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnoise.core.arrays import whole_number
from hwnoise.core.calibration import Model
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import TERMS, NoiseModel

KINDS = ("additive_uncorrelated", "multiplicative_uncorrelated", "additive_correlated", "multiplicative_correlated")
PRODUCT_KINDS = ("programming_sd", "read_sd")
MAX_POINTS = 1_000_000

Label = str | int | float
Axes = dict[str, list[Label]]


@dataclass(frozen=True)
class Point:
    """One setting of a sweep. `point["seed"]` gives its label on an axis."""

    labels: Mapping[str, Label]
    noise: Any
    """The `NoiseModel` or the `MatrixModel`."""
    rng: np.random.Generator
    """A stream of its own, fixed by the labels: other points, and where they run, change none of its draws."""

    def __getitem__(self, axis: str) -> Any:
        return self.labels[axis]


def with_intensity(base: NoiseModel, kind: str, intensity: float) -> NoiseModel:
    """`base` with one term set to `intensity`; or the four of `KINDS`, for the kind "all"."""
    if kind not in (*TERMS, "all"):
        raise InputError(f"unknown kind of noise {kind!r}: the kinds are {', '.join(TERMS)} and all")
    return base.replace(**dict.fromkeys(KINDS if kind == "all" else [kind], intensity))


def key_of(labels: Mapping[str, Label]) -> str:
    """The same text for the same labels, whatever the order of the axes, and for 1 as for 1.0."""
    plain = {
        axis: int(label) if isinstance(label, float) and label.is_integer() else label for axis, label in labels.items()
    }
    return json.dumps(plain, sort_keys=True)


def _model_at(labels: Mapping[str, Label], base: Model) -> Model:
    kind = str(labels["kind"]) if "kind" in labels else None
    if isinstance(base, NoiseModel):
        return base if kind is None else with_intensity(base, kind, float(labels["intensity"]))
    fields: dict[str, Any] = {axis: label for axis, label in labels.items() if axis in MatrixModel.model_fields}
    if kind in (*TERMS, "all") and kind not in MatrixModel.model_fields:
        fields["output"] = with_intensity(base.output or NoiseModel(), str(kind), float(labels["intensity"]))
    elif kind is not None:
        fields[kind] = labels["intensity"]
    if "photons_per_multiply" in fields:  # in place of any fixed light
        fields = {"shot": 0.0, "output": base.output and base.output.replace(shot=0.0)} | fields
    return base.replace(**fields)


def point_at(labels: Mapping[str, Label], base: Model) -> Point:
    digest = hashlib.sha256(key_of(labels).encode()).digest()
    return Point(labels, _model_at(labels, base), np.random.default_rng(int.from_bytes(digest)))


def checked_axes(
    kinds: Iterable[str] | None,
    intensities: Iterable[float] | None,
    seeds: int | Iterable[int],
    others: Mapping[str, Iterable[Label]],
    base: Model | None = None,
) -> Axes:
    if taken := {"kind", "intensity", "seed", "problem"} & set(others):
        raise InputError(f"axes cannot be named {min(taken)!r}: the sweep uses that name itself")
    if intensities is None and kinds is not None:
        raise InputError("a sweep over kinds of noise needs intensities")
    axes: dict[str, Iterable[Label]] = {}
    base = base or NoiseModel()
    if intensities is not None:
        usual = KINDS if isinstance(base, NoiseModel) else PRODUCT_KINDS
        axes = {"kind": usual if kinds is None else kinds, "intensity": intensities}
    axes |= {**others, "seed": seeds if isinstance(seeds, Iterable) else range(whole_number(seeds, "seeds"))}
    checked = {axis: _checked_labels(axis, labels) for axis, labels in axes.items()}
    if math.prod(map(len, checked.values())) > MAX_POINTS:
        raise InputError(f"the sweep has more than the limit of {MAX_POINTS:,} points")
    for kind, intensity in itertools.product(checked.get("kind", ()), checked.get("intensity", ())):
        _model_at({"kind": kind, "intensity": intensity}, base)
    for axis in set(others) & set(MatrixModel.model_fields) if isinstance(base, MatrixModel) else ():
        for label in checked[axis]:
            _model_at({axis: label}, base)
    return checked


def _checked_labels(axis: str, values: Iterable[Label]) -> list[Label]:
    many = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    labels: list[Any] = [
        value.item() if isinstance(value, np.generic) else value for value in itertools.islice(many, MAX_POINTS + 1)
    ]
    numbers = all(isinstance(label, int | float) and math.isfinite(label) for label in labels)
    if not labels or not (numbers or all(isinstance(label, str) for label in labels)):
        raise InputError(f"the axis {axis!r} needs labels that are all finite numbers or all text, not {labels!r:.60}")
    if len(set(labels)) < len(labels):
        raise InputError(f"the axis {axis!r} has a label twice")
    return labels
