"""The model of a device that multiplies: one definition for the sampler, the estimator and the predictor."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise import matrix_presets
from hwnoise.core.noise.ageing import Ageing
from hwnoise.core.noise.by_weight import SizeByWeight, rms, times
from hwnoise.core.noise.model import MOST_CHANNELS, NoiseModel
from hwnoise.core.noise.response import Linear, Response, Table
from hwnoise.core.noise.terms import Term
from hwnoise.core.settings import Floats, NonNegative, Positive, Settings

Size = Annotated[int, Field(ge=1, le=MOST_CHANNELS)]
Bits = Annotated[int, Field(ge=1, le=32)]
Fraction = Annotated[float, Field(ge=0, le=1)]
_PLANCK_TIMES_LIGHT_SPEED = 1.98644586e-25  # J m
_OUTPUT = "output_"  # before the names of the readout's own terms
_CURVES = ("cell_response", "input_response")
_CELL_ARRAYS = ("cell_crosstalk", "cell_branch", "cell_gain", "cell_offset")
_WITHOUT: dict[str, dict[str, Any]] = {
    "input_bits": {"input_bits": None},
    "weight_bits": {"weight_bits": None},
    "output_bits": {"output_bits": None, "output_range": None},
    "cells": dict.fromkeys(_CURVES, Linear()) | dict.fromkeys(_CELL_ARRAYS),
}


class MatrixModel(Settings):
    """A device that does the matrix product, one tile at a time. For drives x and the weights G that its cells hold,

        y_j = Σ_i x_i G_ij + √(Σ_i x_i² read_sd²) u_j + √(shot · light_j) v_j

    with unit Gaussians that are new for each product. A full drive on the largest weight gives 1, and all sizes are in
    that unit. The whole path is:

        weights → `weight_bits` → `cell_response` → `cell_gain`, `cell_offset` → programming error → `ageing` → G
        drives → `input_bits` → `input_response` → y → the noise of `output` → `output_bits`

    By default each step does nothing.

    Examples
    --------
    >>> import hwnoise as hn
    >>> chip = hn.MatrixModel(inputs=256, outputs=256, programming_sd=0.05, read_sd=0.02, input_bits=8, output_bits=8)
    >>> [term.name for term in chip.terms]
    ['programming', 'read']
    """

    inputs: Size | None = None
    """The drives of one tile. A larger layer is cut, and its parts are added digitally. None: any layer fits."""
    outputs: Size | None = None
    """The channels of one tile."""
    encoding: Literal["differential", "offset", "signed"] = "differential"
    """Two cells for a weight; one cell, with the weights shifted to be positive; or one cell that can be negative."""
    balanced: bool = True
    """Whether a differential pair is subtracted before it is read. If not, its cells take two channels in a row."""
    signed_inputs: bool = True
    """If not, the positive and the negative part of an input take one product each. A `Device` takes no sign."""

    programming_sd: SizeByWeight = 0.0
    """Drawn when weights are written. One number, a function of the weight's size, or its values from 0 to 1."""
    read_sd: SizeByWeight = 0.0
    """Of each weight, drawn for each product. It may depend on the weight in the same way."""
    errors_by_cell: bool = False
    """Whether the idle cell of a balanced pair errs and ages too, and no cell falls below 0, as conductances do."""
    ageing: Ageing | None = None
    age_s: NonNegative = 0.0
    """The time since the weights were written."""

    input_bits: Bits | None = None
    """Positive values take 2^bits - 1 steps, and signed ones 2^bits - 2. So do the next two."""
    weight_bits: Bits | None = None
    output_bits: Bits | None = None
    """Of the ADC that reads each tile's partial sums."""
    output_range: Positive | None = None
    """The largest sum that the ADC takes. None: it is set for each layer, from the data."""

    photons_per_multiply: Positive | None = None
    """Detected, as the mean over a layer's multiplications and the data. The light is set for each layer to give it."""
    shot: NonNegative = 0.0
    """For light of a fixed power: the variance for each unit of light, which is 1 over its photons."""
    detection: Literal["intensity", "homodyne"] = "intensity"
    """An output's light is Σ |x G| over all its cells, or under homodyne detection Σ x²."""
    wavelength_m: Positive = 1.55e-6

    cell_response: Response = Field(default_factory=Linear)
    """From a cell's setting to its weight. A `Table` may hold a row for each cell, in the order (input, output).
    A cell of the "signed" encoding holds 2 f((w + 1) / 2) - 1."""
    cell_crosstalk: Floats | None = None
    """Heat that cells share, as a matrix C (to, from): for settings s in 0..1, the curves see √(C s²)."""
    cell_branch: Floats | None = None
    """(2, inputs, outputs): the ends between which each curve is used, as it sees them. None: its widest branch."""
    cell_gain: Floats | None = None
    """Each cell's known factor, in any shape that broadcasts to (inputs, outputs)."""
    cell_offset: Floats | None = None
    """What each cell is known to hold besides. A stuck cell has the gain 0, and its weight here."""
    input_response: Response = Field(default_factory=Linear)
    """From a drive to what the cells multiply."""
    cell_gain_sd: NonNegative = 0.0
    """The spread of the cells' unknown gains. It and the stuck cells are drawn once for a chip."""
    stuck_off: Fraction = 0.0
    """The share of cells that hold 0 whatever is written."""
    stuck_on: Fraction = 0.0
    output: NoiseModel | None = None
    """The readout. Its `gain` turns sums into readings, and its terms are in the units of those."""

    # How the device is used.
    undo: bool = True
    """Whether weights and drives are chosen to undo the known curves, gains and offsets."""
    ranges: Literal["least_error", "min_max", "per_sample"] = "least_error"
    """One input range for a layer, which errs least on the data or holds them all; or one for each vector."""
    column_scales: bool = False
    """Whether each output's weights are scaled to fill the cells' range, and not only the whole layer's."""
    averages: Annotated[int, Field(ge=1, le=1 << 16)] = 1
    """How many readings of each product are averaged."""
    copies: Annotated[int, Field(ge=1, le=256)] = 1
    """How many times each weight is written, to cells of its own. Their outputs are averaged."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.photons_per_multiply and self.shot:
            raise InputError("photons_per_multiply and shot both set the light: give one of them")
        if self.stuck_off + self.stuck_on > 1:
            raise InputError("stuck_off and stuck_on are shares of the cells, and cannot add up to more than 1")
        if self.channels_per_weight > (self.outputs or 2):
            raise InputError("a differential pair that is not balanced needs two outputs")
        tile = (self.inputs, self.outputs)
        for name in ("cell_gain", "cell_offset"):
            shape = () if (values := getattr(self, name)) is None else values.shape
            if len(shape) > 2 or any(size not in (1, of) for size, of in zip(shape[::-1], tile[::-1], strict=False)):
                raise InputError(f"{name} has the shape {shape}, but a tile has (inputs, outputs) = {tile}")
        cells = (self.inputs or 0) * (self.outputs or 0)
        for name, wanted in (("cell_crosstalk", (cells, cells)), ("cell_branch", (2, *tile))):
            if (values := getattr(self, name)) is not None and values.shape != wanted:
                raise InputError(f"{name} has the shape {values.shape}, but a tile of {tile} needs {wanted}")
        for name, count in zip(_CURVES, (cells, self.inputs), strict=True):
            curve = getattr(self, name)
            if isinstance(curve, Table) and curve.signal.ndim == 2 and len(curve.signal) != count:
                raise InputError(f"{name} has {len(curve.signal)} curves, which does not fit a tile of {tile}")
        if (output := self.output) is not None:
            if output.width not in (None, self.outputs):
                raise InputError(f"output has {output.width} channels, but a tile has outputs={self.outputs}")
            if not isinstance(output.response, Linear) or output.drive_noise or output.feeds is not None:
                raise InputError("output is the readout, and takes no response, drive_noise or feeds")
        return self

    @classmethod
    def phase_change(cls, **changes: Any) -> Self:
        """Phase-change memory: aihwkit's fit to Nandakumar et al. 2019, with its tiles, 8 bits and readout noise."""
        return cls(**matrix_presets.phase_change() | changes)

    @classmethod
    def resistive(cls, **changes: Any) -> Self:
        """Resistive memory 1 s after writing: CrossSim's fit to the programming error of Wan et al. 2022."""
        return cls(**matrix_presets.resistive() | changes)

    @classmethod
    def intensity(cls, **changes: Any) -> Self:
        """Incoherent light through a mask, at the 3.2 photons where Wang et al. 2022 measured 99% on MNIST."""
        return cls(**matrix_presets.intensity() | changes)

    @classmethod
    def homodyne(cls, **changes: Any) -> Self:
        """Coherent multiplication on balanced detectors, limited by shot noise as in Hamerly et al. 2019."""
        return cls(**matrix_presets.homodyne() | changes)

    @property
    def signed_weights(self) -> bool:
        """Whether a tile is written with weights in -1..1, and not 0..1."""
        return self.encoding == "signed" or (self.encoding == "differential" and self.balanced)

    @property
    def channels_per_weight(self) -> int:
        return 2 if self.encoding == "differential" and not self.balanced else 1

    @property
    def has_cell_map(self) -> bool:
        """Whether anything is known that `undo` can undo."""
        curved = any(not isinstance(getattr(self, name), Linear) for name in _CURVES)
        return curved or any(getattr(self, name) is not None for name in _CELL_ARRAYS)

    @property
    def photon_energy_j(self) -> float:
        return _PLANCK_TIMES_LIGHT_SPEED / self.wavelength_m

    @property
    def terms(self) -> tuple[Term, ...]:
        """The sources of noise that are present. Those of `output` have "output_" before their names."""
        return self._terms

    @functools.cached_property
    def _terms(self) -> tuple[Term, ...]:
        sizes = {
            "programming": rms(self.programming_sd) ** 2,
            "read": rms(self.read_sd) ** 2,
            "shot": 1 / self.photons_per_multiply if self.photons_per_multiply else self.shot,
            "ageing": float(self.ageing is not None),
            "cell_gains": self.cell_gain_sd**2,
            "stuck_cells": self.stuck_off + self.stuck_on,
        }
        readout = (replace(term, name=_OUTPUT + term.name) for term in (self.output.terms if self.output else ()))
        return (*(Term(name, size) for name, size in sizes.items() if size), *readout)

    def scaled(self, factors: float | Mapping[str, float]) -> Self:
        """Each term's variance times its factor; a term without one is switched off."""
        by_name = factors if isinstance(factors, Mapping) else {term.name: factors for term in self.terms}
        programming, read, shot, ageing, gains, stuck = (
            by_name.get(name, 0.0) for name in ("programming", "read", "shot", "ageing", "cell_gains", "stuck_cells")
        )
        stuck = min(stuck, (1 - 1e-12) / (self.stuck_off + self.stuck_on or 1.0))
        readout = {name.removeprefix(_OUTPUT): value for name, value in by_name.items() if name.startswith(_OUTPUT)}
        return self.replace(
            programming_sd=times(self.programming_sd, math.sqrt(programming)) if programming else 0.0,
            read_sd=times(self.read_sd, math.sqrt(read)) if read else 0.0,
            photons_per_multiply=self.photons_per_multiply / shot if self.photons_per_multiply and shot else None,
            shot=shot * self.shot,
            ageing=self.ageing.scaled(ageing) if self.ageing and ageing else None,
            cell_gain_sd=math.sqrt(gains) * self.cell_gain_sd,
            stuck_off=stuck * self.stuck_off,
            stuck_on=stuck * self.stuck_on,
            output=self.output and self.output.scaled(readout),
        )

    @property
    def limits(self) -> tuple[str, ...]:
        """What errs without being noise: the converters, cells that cannot reach a weight, and the readout's range."""
        present = {
            "input_bits": self.input_bits,
            "weight_bits": self.weight_bits,
            "output_bits": self.output_bits or self.output_range,
            "cells": self.has_cell_map,
            "output_limits": self.output is not None and self.output != self.output.without_limits(),
        }
        return tuple(name for name, value in present.items() if value)

    def without_limits(self, keep: Collection[str] = ()) -> Self:
        """With none of `limits` but those in `keep`."""
        changes: dict[str, Any] = {}
        for name in set(self.limits) - set(keep):
            changes |= _WITHOUT.get(name) or {"output": self.output and self.output.without_limits()}
        return self.replace(**changes)

    def extremes(self) -> tuple[Self, ...]:
        """The model itself; or, if the split of its readout's noise is unknown, one for each extreme of that."""
        if self.output is None or self.output.split_known:
            return (self,)
        return tuple(self.replace(output=extreme) for extreme in self.output.extremes())

    def error_axes(self, estimates: Mapping[str, Estimate | None]) -> list[tuple[Self, Self]]:
        """The models at both ends of the interval of each weight noise that `estimates` holds."""

        def at(name: str, end: float, value: float) -> Any:
            own = getattr(self, name)
            # The field may also hold what the calibration's model misses, so variances are added and not scaled.
            size = math.sqrt(max(rms(own) ** 2 + max(end, 0.0) ** 2 - value**2, 0.0))
            return self.replace(**{name: times(own, size / rms(own)) if rms(own) else size})

        found = {name: estimates.get(name) for name in ("programming_sd", "read_sd")}
        return [
            (at(name, each.low, each.value), at(name, each.high, each.value))
            for name, each in found.items()
            if each is not None and each.low < each.high < math.inf
        ]
