"""Matrix products that a lab has measured."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import finite_array, real_array
from hwnoise.core.errors import InputError

MOST_COLUMNS = 8192


def as_rows(values: ArrayLike, name: str, column: str) -> NDArray[Any]:
    """`values` as (row, column). A vector is one column."""
    array = real_array(values, name)
    return real_array(array[:, None] if array.ndim == 1 else array, name, ["row", column])


@dataclass(frozen=True, eq=False, repr=False)
class Products:
    """One reading of all outputs for each input, in the order in which they were taken.

    Parameters
    ----------
    measured
        The readings as (row, output), in any unit, with or without a sign. Rows with NaN or infinity are left out.
    inputs
        What was multiplied, as (row, input).
    weights
        The intended matrix as (input, output), if it is known. Its scale does not matter.
    ideal
        The exact products as (row, output), in place of inputs and weights. The weights may then differ by row.
    units
        Of the readings.
    notes
        What a reader assumed or left out.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> rng = np.random.default_rng(0)
    >>> x, w = rng.random((500, 8)), rng.normal(size=(8, 3))
    >>> hn.Products(x @ w + rng.normal(0, 0.01, (500, 3)), inputs=x, weights=w)
    Products(500 rows: 8 inputs × 3 outputs, with weights)
    """

    measured: NDArray[Any]
    _: KW_ONLY
    inputs: NDArray[Any] | None = None
    weights: NDArray[Any] | None = None
    ideal: NDArray[Any] | None = None
    units: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(measured=as_rows(self.measured, "measured", "output"), notes=tuple(self.notes))
        if self.inputs is None and self.ideal is None:
            raise InputError("measured products need what they are products of: give inputs, or the ideal outputs")
        for name, column in (("inputs", "input"), ("ideal", "output")):
            if (values := getattr(self, name)) is not None:
                vars(self)[name] = values = as_rows(values, name, column)
                if len(values) != self.rows:
                    turned = len(values.T) in self.measured.shape or len(values) == self.outputs
                    advice = "transpose what has a product in each column" if turned else "give one row for each"
                    raise InputError(f"{name} has {len(values):,} rows, but measured has {self.rows:,}: {advice}")
        if self.ideal is not None and self.ideal.shape[1] != self.outputs:
            raise InputError(f"ideal has {self.ideal.shape[1]} outputs, but measured has {self.outputs}")
        if (widest := max(self.outputs, 0 if self.inputs is None else self.inputs.shape[1])) > MOST_COLUMNS:
            raise InputError(f"a product may have {MOST_COLUMNS:,} inputs and outputs, not {widest:,}: is it a row?")
        if self.weights is not None:
            self._keep_weights(finite_array(as_rows(self.weights, "weights", "output"), "weights"))

    def _keep_weights(self, weights: NDArray[Any]) -> None:
        if self.inputs is None:
            raise InputError("weights need the inputs that they multiplied: give inputs, or only the ideal outputs")
        shape = (self.inputs.shape[1], self.outputs)
        if shape not in (weights.shape, weights.T.shape):
            raise InputError(f"weights has the shape {weights.shape}, but the data have (inputs, outputs) = {shape}")
        if not weights.any():
            raise InputError("the weights are all zero, so there is no product: leave them out if they are unknown")
        turned = ("The weights were given as (output, input), and were transposed.",) * (weights.shape != shape)
        vars(self).update(weights=weights.T if turned else weights, notes=(*self.notes, *turned))

    @property
    def rows(self) -> int:
        return len(self.measured)

    @property
    def outputs(self) -> int:
        return int(self.measured.shape[1])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` file, which `hn.read_products` and `hwnoise calibrate` read."""
        from hwnoise.io.products import write_products

        write_products(self, path)

    def __repr__(self) -> str:
        inputs = "" if self.inputs is None else f"{self.inputs.shape[1]} inputs × "
        known = ", with weights" * (self.weights is not None) + ", with ideal outputs" * (self.ideal is not None)
        return f"Products({self.rows} rows: {inputs}{self.outputs} outputs{known})"
