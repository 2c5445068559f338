"""What `calibrate` found."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Z_95, Estimate
from hwnoise.core.evidence import Evidence, RunSpread, TimeSplit, Timing
from hwnoise.core.held_out import HeldOut, Verification
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import TERMS, NoiseModel
from hwnoise.core.products.model import ProductEvidence, ProductModel
from hwnoise.core.provenance import Provenance
from hwnoise.core.settings import Floats, Settings

if TYPE_CHECKING:
    from hwnoise.core.device import Device
    from hwnoise.emulator import Emulator

# What the response misses is measured on random patterns. A network's patterns crowd elsewhere, and there its rms is
# taken to be known within this share.
_MISS_DOUBT = 0.5


class Problem(Settings):
    """A reason to doubt the estimates, and what to change."""

    code: str
    message: str


class Calibration(Settings):
    """A device's noise, as far as its recordings show it."""

    noise: NoiseModel
    estimates: dict[str, Estimate | None]
    """None where the data cannot give the estimate; a problem then says what to measure."""
    problems: tuple[Problem, ...] = ()
    term_covariance: Floats
    """The covariance of the errors of `noise`'s five terms, in the order of `TERMS`."""
    matrix: MatrixModel | None = None
    """Of a device that multiplies. `noise` is then that of its outputs."""
    products: ProductModel | None = None
    """Of measured `Products`: the map that the hardware really did, and the scatter about it."""
    product_evidence: ProductEvidence | None = None
    alternatives: tuple[NoiseModel, ...] = ()
    """Other models that fit the data as well as `noise` does. The interval of a prediction spans them."""
    findings: tuple[str, ...] = ()
    """In words, what `noise` holds beyond the five terms."""
    splits: dict[str, TimeSplit] = Field(default_factory=dict)
    """The slow and the white part of each estimate. Empty if the bursts are too short to tell."""
    timing: Timing | None = None
    repeatability: dict[str, RunSpread] = Field(default_factory=dict)
    """Empty for one recording."""
    held_out: HeldOut | None = None
    """How well the model did on patterns that it was not fitted to."""
    response_parameters: dict[str, tuple[Estimate, ...]] = Field(default_factory=dict)
    """Of the `response` function that was given to `calibrate`, for each channel."""
    evidence: Evidence = Field(default_factory=Evidence)
    provenance: Provenance = Field(default_factory=Provenance)

    def error_axes(self) -> Sequence[tuple["Model", "Model"]]:
        """The models at both 95% ends of each independent direction of error. Their effects add in quadrature."""
        if (matrix := self.matrix) is None:
            return self._noise_axes()
        of_outputs = [] if matrix.output is None else self._noise_axes()
        moved = [(matrix.replace(output=low), matrix.replace(output=high)) for low, high in of_outputs]
        return [*matrix.error_axes(self.estimates), *moved]

    def _noise_axes(self) -> list[tuple[NoiseModel, NoiseModel]]:
        values = np.array([getattr(self.noise, term) for term in TERMS])
        scale = np.sqrt(np.diag(self.term_covariance))
        divisor = np.where(scale > 0, scale, 1.0)
        variances, axes = np.linalg.eigh(self.term_covariance / np.outer(divisor, divisor))

        def moved(step: Floats) -> NoiseModel:
            return self.noise.replace(**dict(zip(TERMS, np.maximum(values + step, 0.0).tolist(), strict=True)))

        steps = (axes * Z_95 * np.sqrt(np.maximum(variances, 0.0)) * scale[:, None]).T[variances > 1e-9]
        return [*((moved(-step), moved(step)) for step in steps), *self._miss_axes()]

    def _miss_axes(self) -> list[tuple[NoiseModel, NoiseModel]]:
        misses = {name: miss for name in ("pattern_error", "setting_error") if (miss := getattr(self.noise, name))}
        low, high = (
            self.noise.replace(**{name: miss.scaled(factor**2) for name, miss in misses.items()})
            for factor in (1 - _MISS_DOUBT, 1 + _MISS_DOUBT)
        )
        return [(low, high)] if misses else []

    def sample(self, inputs: ArrayLike, repeats: int = 1, *, first_row: int = 0, rng: Seed = None) -> FloatArray:
        """What the hardware behind calibrated `Products` would read, as (sample, repeat, output).

        Parameters
        ----------
        inputs
            As (sample, input); or the ideal outputs, if the products had those in place of inputs.
        repeats
            Each is a pass of its own over the samples in their order, with a drift of its own.
        first_row
            The first sample's position in its batch, for offsets that repeat with that position.
        rng
            A seed or a numpy Generator.

        Examples
        --------
        >>> import numpy as np, hwnoise as hn
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
        >>> hn.calibrate(hn.Products(2 * x + 0.01 * noise, ideal=x)).sample(x[:5], repeats=100, rng=0).shape
        (5, 100, 3)
        """
        return self._product_model("sample").sample(inputs, repeats, first_row=first_row, rng=rng)

    def correct(self, measured: ArrayLike, *, first_row: int = 0) -> FloatArray:
        """The least-squares estimate of the ideal outputs, from readings of the hardware behind calibrated `Products`.

        Parameters
        ----------
        measured
            As (sample, output) or (sample, repeat, output). The result has the same shape.
        first_row
            The first sample's position in its batch, for offsets that repeat with that position.

        Examples
        --------
        >>> import numpy as np, hwnoise as hn
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
        >>> hn.calibrate(hn.Products(2 * x + 0.01 * noise, ideal=x)).correct([2.0, 4.0, 6.0]).round(1)
        array([1., 2., 3.])
        """
        return self._product_model("correct").correct(measured, first_row=first_row)

    def _product_model(self, method: str) -> ProductModel:
        if self.products is None:
            raise InputError(f"{method} needs a calibration of hn.Products: for a device, use cal.emulator() or hn.run")
        return self.products

    def verify(self, device: "Device", *, rng: Seed = None) -> Verification:
        """Set 16 random patterns within the span, and say whether the error is still what this calibration says.

        Parameters
        ----------
        device
            The device that was calibrated.
        rng
            A seed or a numpy Generator.

        Examples
        --------
        >>> import hwnoise as hn
        >>> device = hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-5), rng=0)
        >>> hn.calibrate(hn.acquire(device)).verify(device, rng=0).holds
        True
        """
        from hwnoise.calibration.upkeep.verifying import verify

        return verify(self, device, rng=rng)

    def refresh(self, device: "Device", *, rng: Seed = None) -> "Calibration":
        """A copy with each channel's dark level, gain and curve position fitted again, from about 340 readings.

        The noise terms and the crosstalk stay.

        Parameters
        ----------
        device
            The device that was calibrated.
        rng
            A seed or a numpy Generator.

        Examples
        --------
        >>> import hwnoise as hn
        >>> noise = hn.NoiseModel(additive_uncorrelated=1e-5)
        >>> cal = hn.calibrate(hn.acquire(hn.Emulator(4, noise, rng=0)))
        >>> aged = hn.Emulator(4, noise.replace(gain=0.9), rng=1)
        >>> cal.verify(aged, rng=0).holds, cal.refresh(aged, rng=0).verify(aged, rng=0).holds
        (False, True)
        """
        from hwnoise.calibration.upkeep.refreshing import refresh

        return refresh(self, device, rng=rng)

    def emulator(self, *, rng: Seed = None) -> "Emulator":
        """The device's twin."""
        from hwnoise.emulator import Emulator

        return Emulator(noise=self, rng=rng)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON."""
        from hwnoise.io import write_calibration

        write_calibration(self, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        network: Any = None,
        inputs: Any = None,
        labels: ArrayLike | None = None,
        analog: Any = None,
        metric: Any = None,
        ranges: str | None = None,
        export: str | os.PathLike[str] | None = None,
    ) -> None:
        """Write one HTML page that loads nothing else.

        Parameters
        ----------
        path
            The page to write.
        network, inputs, labels
            A network and its test data. The report then shows what the noise does to it.
        analog, metric, ranges
            As for `predict`.
        export
            A folder that gets the figures as SVG and PDF, and the tables as CSV.

        Examples
        --------
        >>> import hwnoise as hn
        >>> hn.calibrate(hn.acquire(hn.Emulator(2, hn.NoiseModel(shot=1e-3), rng=0))).report('report.html')
        """
        from hwnoise.report.calibration import write_report

        options = {"analog": analog, "metric": metric, "ranges": ranges, "export": export}
        write_report(self, path, network=network, inputs=inputs, labels=labels, **options)

    def _repr_html_(self) -> str:
        from hwnoise.report.calibration import summary_html

        return summary_html(self)

    def __str__(self) -> str:
        lines = [f"PROBLEM {problem.code}: {problem.message}" for problem in self.problems]
        for name, estimate in self.estimates.items():
            split = self.splits.get(name)
            slow = f"  (slow {split.slow:.4g}, white {split.white:.4g})" if split and split.slow else ""
            lines.append(f"{name:<28} {'not identifiable' if estimate is None else estimate}{slow}")
        for name, spread in self.repeatability.items():
            lines.append(f"{name:<28} spread between runs {spread.between:.2g}, within a run {spread.within:.2g}")
        return "\n".join([*lines, *self.findings])

    __repr__ = __str__


Model: TypeAlias = NoiseModel | MatrixModel
Hardware: TypeAlias = NoiseModel | MatrixModel | Calibration
"""What is known of a device's noise: a model, or the calibration that holds one."""


def model_of(source: Hardware) -> Model:
    if isinstance(source, Calibration):
        return source.matrix or source.noise
    if not isinstance(source, NoiseModel | MatrixModel):
        raise InputError(f"noise must be a NoiseModel or a Calibration, or a MatrixModel, not {type(source).__name__}")
    return source


def noise_of(source: Hardware) -> NoiseModel:
    """For where a device only carries values."""
    if isinstance(model := model_of(source), MatrixModel):
        raise InputError(
            "this takes the noise of a device that carries values, not of one that multiplies: "
            "give a NoiseModel, such as a MatrixModel's output or a calibration's noise"
        )
    return model
