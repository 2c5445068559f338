"""What jobs return: as plain data for workers and journals, and gathered into a labelled data set."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from hwnoise.core.arrays import real_array
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.studies.points import Axes

if TYPE_CHECKING:
    import xarray as xr


class StoredVariable(TypedDict):
    dims: list[str]
    coords: dict[str, list[Any]]
    data: Any


class Result(TypedDict):
    variables: dict[str, StoredVariable]
    problem: str


def plain_result(returned: object) -> Result:
    import xarray as xr

    named: dict[str, Any] = {}
    if returned is None:
        raise InputError("the job returned None, not real numbers. A result that may be None goes in a dict")
    for name, value in returned.items() if isinstance(returned, Mapping) else [("value", returned)]:
        if isinstance(value, Estimate):
            named |= {str(name): value.value, f"{name}_low": value.low, f"{name}_high": value.high}
        else:
            named[str(name)] = value
    variables, faults = {}, dict[str, list[str]]()
    for name, value in named.items():
        data = real_array(np.nan if value is None else value, f"the job's result {name!r}").astype(np.float64)
        dims, coords = [f"{name}_{axis}" for axis in range(data.ndim)], {}
        if isinstance(value, xr.DataArray):
            dims, coords = list(map(str, value.dims)), {str(dim): at.tolist() for dim, at in value.indexes.items()}
        variables[name] = StoredVariable(dims=dims, coords=coords, data=data)
        if not np.isfinite(data).all():
            faults.setdefault("no value" if value is None else "not finite", []).append(name)
    problem = "; ".join(f"{fault}: {', '.join(names)}" for fault, names in faults.items())
    return Result(variables=variables, problem=problem)


def gathered(axes: Axes, results: Sequence[Result]) -> "xr.Dataset":
    """`results` are in the order of the grid. A point with a problem may have no variables, and is NaN."""
    import xarray as xr

    grid = tuple(map(len, axes.values()))
    first = next((result["variables"] for result in results if result["variables"]), {})
    values = {name: np.full((len(results), *np.shape(variable["data"])), np.nan) for name, variable in first.items()}
    for index, result in enumerate(results):
        if result["variables"]:
            require_same_layout(first, result["variables"])
        for name, variable in result["variables"].items():
            values[name][index] = variable["data"]
    arrays: dict[str, Any] = {
        name: ([*axes, *first[name]["dims"]], array.reshape(grid + array.shape[1:])) for name, array in values.items()
    }
    arrays["problem"] = (list(axes), np.array([result["problem"] for result in results]).reshape(grid))
    inner = {dim: labels for variable in first.values() for dim, labels in variable["coords"].items()}
    return xr.Dataset(arrays, coords=axes | inner)


def require_free_names(axes: Axes, variables: Mapping[str, StoredVariable]) -> None:
    used = {*variables, *(dim for variable in variables.values() for dim in variable["dims"])}
    if taken := used & {*axes, "problem"}:
        raise InputError(f"the job's result cannot use the name {min(taken)!r}: the sweep uses it")


def require_same_layout(*results: Mapping[str, StoredVariable]) -> None:
    first, second = (
        {name: (np.shape(each["data"]), each["dims"], each["coords"]) for name, each in variables.items()}
        for variables in results
    )
    if first != second:
        raise InputError(f"the job must return the same names and shapes at each point, not {first} and {second}")
