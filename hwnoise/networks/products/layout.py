"""Puts a layer's weights on tiles: into the cells' range, and onto their rows and channels."""

import functools
import itertools
import math

import numpy as np

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.cells import reach, respond, rounded, settings_for

_DEAD = 0.1  # of the usual cell's range: a cell with less would take the whole layer's scale down with it


class Layout:
    """Weights (input, output) as `settings` (input, column), with a column for each copy and each cell that is read.

    The inputs are cut into even parts at `edges`, and column c is channel c % `usable` of tile c // `usable`. A weight
    is `scale` times what its cells hold, plus `offset`.
    """

    def __init__(self, weights: FloatArray, model: MatrixModel) -> None:
        self.model, (self.inputs, self.outputs), per_weight = model, weights.shape, model.channels_per_weight
        parts = math.ceil(self.inputs / (model.inputs or self.inputs))
        self.edges = np.arange(parts + 1) * self.inputs // parts
        self.parts = [slice(*ends) for ends in itertools.pairwise(self.edges.tolist())]
        self.columns = self.outputs * model.copies * per_weight
        self.shape = model.inputs or self.inputs, model.outputs or self.columns
        self.usable = self.shape[1] - self.shape[1] % per_weight
        self.across = math.ceil(self.columns / self.usable)

        weights = np.tile(weights, model.copies) if model.copies > 1 else weights
        self._axis = axis = 0 if model.column_scales else None
        low, high = weights.min(axis=axis), weights.max(axis=axis)
        self.offset = low if model.encoding == "offset" else np.zeros_like(low)
        size = high - low if model.encoding == "offset" else np.maximum(high, -low)
        self.scale = np.where(size > 0, size, 1.0).astype(weights.dtype)
        unit = np.ascontiguousarray((weights - self.offset if model.encoding == "offset" else weights) / self.scale)
        if not model.has_cell_map:
            self.settings = self.known = rounded(model, self._split(unit))
            """`known` is what the cells hold without any random error."""
            return
        wanted = self.on_tiles(self._within_reach(unit) if model.undo else self._split(unit))
        self.tiles = rounded(model, settings_for(model, wanted) if model.undo else wanted)
        self.settings, self.known = self.tiles[self._places], respond(model, self.tiles)[self._places]

    @functools.cached_property
    def tiles(self) -> FloatArray:
        """The settings of whole tiles, as (part, across, input, channel)."""
        return self.on_tiles(self.settings)

    @functools.cached_property
    def _places(self) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        part = np.repeat(np.arange(len(self.parts)), np.diff(self.edges))[:, None]
        across, channel = np.divmod(np.arange(self.columns), self.usable)
        return part, across, np.arange(self.inputs)[:, None] - self.edges[part], channel

    def on_tiles(self, values: FloatArray) -> FloatArray:
        tiles = np.zeros((len(self.parts), self.across, *self.shape))
        tiles[self._places] = values
        return tiles

    def _split(self, unit: FloatArray) -> FloatArray:
        if self.model.channels_per_weight == 1:
            return unit
        return np.stack([np.maximum(unit, 0), np.maximum(-unit, 0)], axis=2).reshape(self.inputs, -1)

    def _within_reach(self, unit: FloatArray) -> FloatArray:
        """The weights at the largest scale that every live cell can hold. Large weights are rare, so that is often
        well above what the weakest cell can. The partner of a stuck cell makes up for it as far as it can.
        """
        model, axis = self.model, self._axis
        low, high = (end[self._places[2:]] for end in reach(model, self.shape))
        least = _DEAD * np.median(high - low)
        live, base = high - low > least, np.zeros(())
        if model.signed_weights:
            room = np.where(unit > 0, high, -low) * live
        elif model.encoding == "offset":
            base = np.where(live, low, low.min()).max(axis=axis)
            room = (high - base) * live
        else:
            base = np.where(live, low, low.min()).reshape(*unit.shape, 2).max(axis=2)
            room = np.where(unit > 0, high[:, ::2] * live[:, ::2], high[:, 1::2] * live[:, 1::2]) - base
        fullest = np.divide(np.abs(unit), room, out=np.zeros(unit.shape), where=room > least / 2).max(axis=axis)
        factor = 1 / np.where(fullest > 0, fullest, 1.0)
        self.scale, unit = self.scale / factor, unit * factor
        if model.channels_per_weight == 1:
            self.offset = self.offset - base * self.scale
            return np.asarray(np.clip(base + unit, low, high))
        minus = np.clip(base + np.maximum(-unit, 0), low[:, 1::2], high[:, 1::2])
        plus = np.clip(minus + unit, low[:, ::2], high[:, ::2])
        minus = np.clip(plus - unit, low[:, 1::2], high[:, 1::2])
        return np.stack([plus, minus], axis=2).reshape(self.inputs, -1)

    @property
    def common_scale(self) -> float:
        """The part of `scale` that `combined` leaves to its caller, who can often apply it for free."""
        return 1.0 if np.ndim(self.scale) else float(self.scale)

    def combined(self, sums: FloatArray, totals: FloatArray | float | None) -> FloatArray:
        """Outputs (row, output, ...) from `common_scale` times the sums (row, column, ...), which it may overwrite.

        The offset encoding needs `totals` (row, 1, ...), the sums of the inputs.
        """
        by_output = (-1, *[1] * (sums.ndim - 2))
        if self.model.channels_per_weight == 2:
            sums = sums[:, ::2] - sums[:, 1::2]
        if np.ndim(self.scale):
            sums *= self.scale.reshape(by_output).astype(sums.dtype)
        if totals is not None:
            sums += totals * np.reshape(self.offset, by_output).astype(sums.dtype)
        if self.model.copies > 1:
            sums = sums.reshape(len(sums), self.model.copies, self.outputs, *sums.shape[2:]).mean(axis=1)
        return sums

    def combined_variance(self, variances: FloatArray) -> FloatArray:
        """(row, output), from those of independent sums (row, column)."""
        pairs = variances.reshape(len(variances), -1, self.model.channels_per_weight).sum(axis=2) * self.scale**2
        return np.asarray(pairs.reshape(len(pairs), -1, self.outputs).sum(axis=1) / self.model.copies**2)

    def weights_of(self, held: FloatArray) -> FloatArray:
        """What cells that hold these (input, column) stand for, as (input, output) in the layer's units."""
        return self.combined(held * self.common_scale, 1.0 if self.model.encoding == "offset" else None)
