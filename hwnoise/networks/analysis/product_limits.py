"""How few bits and photons a device that multiplies needs, how much it may err, and how old its weights may get."""

import bisect
import math
from collections.abc import Callable, Mapping
from typing import Any

from hwnoise.core.calibration import Model
from hwnoise.core.noise.by_weight import rms, times
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.networks.analysis.crossing import largest

Models = Mapping[str, Model]
BITS = ("input_bits", "weight_bits", "output_bits")
_MOST_BITS = 16
_HOUR_S, _AGE_STEPS = 3600.0, 7  # factors of 8, which reach 240 years


def with_setting(models: Models, name: str, value: float | None) -> dict[str, Model]:
    """With this field of each `MatrixModel` set. A noise that depends on the weight keeps its shape, at this rms."""

    def changes(model: MatrixModel) -> dict[str, Any]:
        if name == "photons_per_multiply":  # in place of any fixed light
            return {name: value, "shot": 0.0, "output": model.output and model.output.replace(shot=0.0)}
        own = getattr(model, name)
        return {name: times(own, value / rms(own)) if isinstance(own, tuple) and any(own) and value else value}

    return {
        site: model.replace(**changes(model)) if isinstance(model, MatrixModel) else model
        for site, model in models.items()
    }


def product_limits(models: Models, margin: Callable[[Models], float]) -> dict[str, float | None]:
    """`Tolerance.limits`. `margin` is by how much the goal is beaten under some models."""
    products = [model for model in models.values() if isinstance(model, MatrixModel)]

    def at(name: str, value: float | None) -> float:
        return margin(with_setting(models, name, value))

    def fewest_bits(name: str) -> int | None:
        bits = 1 + bisect.bisect_left(range(1, _MOST_BITS + 1), True, key=lambda bits: at(name, bits) > 0)
        return bits if bits <= _MOST_BITS else None

    def most(name: str, start: float, steps: int) -> float | None:
        return largest(lambda value: at(name, value), start, steps) if at(name, 0.0) > 0 else None

    found: dict[str, float | None] = {name: fewest_bits(name) for name in BITS}
    found["photons_per_multiply"] = found["joules_per_multiply"] = None
    if at("photons_per_multiply", None) > 0:
        dimmest = largest(lambda inverse: at("photons_per_multiply", 1 / inverse), 1.0)
        photons = 1 / dimmest if dimmest else math.inf
        found |= {"photons_per_multiply": photons, "joules_per_multiply": photons * products[0].photon_energy_j}
    found |= {name: most(name, 0.05, 4) for name in ("programming_sd", "read_sd")}
    if any(model.ageing for model in products):
        found["age_s"] = most("age_s", _HOUR_S, _AGE_STEPS)
    return found


def product_rows(limits: Mapping[str, float | None], model: MatrixModel) -> list[list[str]]:
    """Each limit in words, beside the model's own value."""
    rows = []
    for name, limit in limits.items():
        if name == "joules_per_multiply":
            now = model.photons_per_multiply and model.photons_per_multiply * model.photon_energy_j
        else:
            now = getattr(model, name)
        side = "at least" if name in BITS or name.endswith("multiply") else "at most"
        needs = "no value will do" if limit is None else "any" if math.isinf(limit) else f"{side} {limit:.3g}"
        rows.append([name, needs, "not set" if now is None else f"{rms(now):.3g}"])
    return rows
