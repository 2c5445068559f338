"""The writing of weights in torch's own operations, so that weights on a GPU stay there.

It follows `Layout`, `hold` and `Ageing.aged`, which work on numpy arrays. Tests hold both to the same statistics.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from hwnoise.core.noise.ageing import Ageing
from hwnoise.core.noise.by_weight import ByWeight
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import steps_to_one
from hwnoise.torch.native.constants import looked_up
from hwnoise.torch.products.host import HostProduct


class Written(NamedTuple):
    """One copy of a layer's weights on tiles. A weight is `scale` times what its cells hold, plus `offset`."""

    cells: torch.Tensor
    """(input, column). A pair that is not balanced takes two columns in a row."""
    light: torch.Tensor
    compensation: Any
    scale: torch.Tensor
    offset: torch.Tensor

    def combined(self, model: MatrixModel, sums: torch.Tensor, totals: Any) -> torch.Tensor:
        """Outputs (..., output) from sums (..., column), and the sums of the inputs."""
        if model.channels_per_weight == 2:
            sums = sums[..., ::2] - sums[..., 1::2]
        outputs: torch.Tensor = sums * (self.scale * self.compensation)
        return outputs + totals * self.offset if model.encoding == "offset" else outputs


def at_weight(setting: ByWeight, weights: torch.Tensor) -> Any:
    if not isinstance(setting, tuple):
        return setting
    return looked_up(torch.tensor(setting, dtype=weights.dtype, device=weights.device), weights.abs())


def written(model: MatrixModel, matrix: torch.Tensor, generator: torch.Generator | None) -> Written:
    """For a model that has no map of its cells."""
    axes = (0,) if model.column_scales else (0, 1)
    low, high = matrix.amin(axes), matrix.amax(axes)
    offset = low if model.encoding == "offset" else torch.zeros_like(low)
    size = high - low if model.encoding == "offset" else torch.maximum(high, -low)
    scale = torch.where(size > 0, size, 1.0)
    known = (matrix - offset) / scale
    if model.channels_per_weight == 2:
        known = torch.stack([known.relu(), (-known).relu()], 2).flatten(1)
    if steps := steps_to_one(model.weight_bits, signed=model.signed_weights):
        known = (known * steps).round() / steps

    balanced = model.encoding == "differential" and model.balanced
    in_pairs = balanced and (model.errors_by_cell or bool(model.stuck_on))
    wanted = torch.stack([known.relu(), (-known).relu()]) if in_pairs else known[None]
    erring = torch.stack([known >= 0, known < 0]) if in_pairs and not model.errors_by_cell else 1.0

    def normals() -> torch.Tensor:
        return torch.empty_like(wanted).normal_(generator=generator)

    luck = torch.empty_like(wanted).uniform_(generator=generator) if model.stuck_off + model.stuck_on else None

    def allowed(cells: torch.Tensor) -> torch.Tensor:
        cells = cells.relu() if model.errors_by_cell and model.encoding != "signed" else cells
        if luck is None:
            return cells
        cells = torch.where(luck >= 1 - model.stuck_on, torch.where(wanted < 0, -1.0, 1.0), cells)
        return torch.where(luck < model.stuck_off, 0.0, cells)

    def weights_of(cells: torch.Tensor) -> torch.Tensor:
        return cells[0] - cells[1] if in_pairs else cells[0]

    cells = wanted * (1 + model.cell_gain_sd * normals()) if model.cell_gain_sd else wanted
    if model.programming_sd:
        cells = cells + erring * at_weight(model.programming_sd, wanted) * normals()
    cells = fresh = allowed(cells)
    compensation: Any = 1.0
    if model.ageing is not None:
        cells = allowed(fresh + erring * (_aged(model.ageing, fresh, wanted, model.age_s, normals) - fresh))
        if model.ageing.compensated:
            now = weights_of(cells).abs().mean()
            compensation = torch.where(now > 0, weights_of(fresh).abs().mean() / now, 1.0)
    return Written(weights_of(cells), cells.abs().sum(0), compensation, scale, offset)


def _aged(
    ageing: Ageing, held: torch.Tensor, wanted: torch.Tensor, age_s: float, normals: Callable[[], torch.Tensor]
) -> torch.Tensor:
    log_time = math.log1p(age_s / ageing.reference_s)
    octaves = max(math.log((age_s + ageing.reference_s + ageing.read_s) / (2 * ageing.read_s)), 0.0)
    exponent = at_weight(ageing.exponent, wanted) + at_weight(ageing.exponent_sd, wanted) * normals()
    flicker = 1 + math.sqrt(octaves) * at_weight(ageing.flicker, held) * normals()
    moved = torch.where(wanted < 0, -log_time, log_time) * at_weight(ageing.shift, wanted)
    moved = moved + math.sqrt(log_time) * at_weight(ageing.walk_sd, wanted) * normals()
    return held * torch.exp(-log_time * exponent.abs()) * flicker + moved  # type: ignore[no-any-return]


def uploaded(host: HostProduct, like: torch.Tensor) -> list[Written]:
    """Each copy of weights that were written on the CPU."""
    held, layout, copies = host.chip.held, host.product.layout, host.product.model.copies

    def by_copy(values: Any, width: int) -> tuple[torch.Tensor, ...]:
        tensor = torch.as_tensor(values).to(like)
        return tensor.expand(*tensor.shape[:-1], width).chunk(copies, -1)

    light = abs(held.weights) if held.light is None else held.light
    parts = [by_copy(values, layout.columns) for values in (held.weights, light)]
    parts += [by_copy(values, layout.outputs * copies) for values in (layout.scale, layout.offset)]
    return [Written(cells, light, held.compensation, *rest) for cells, light, *rest in zip(*parts, strict=True)]
