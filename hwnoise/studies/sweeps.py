"""Runs a job over a grid of noise settings, here or on an executor."""

import functools
import importlib
import itertools
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import closing
from typing import TYPE_CHECKING, Any

from hwnoise.core.calibration import Hardware, Model, model_of
from hwnoise.core.errors import HwnoiseError, InputError
from hwnoise.core.noise.fingerprint import fingerprint
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.progress import progress_bar
from hwnoise.core.threads import one_blas_thread
from hwnoise.core.version import VERSION
from hwnoise.io.atomic import PathLike
from hwnoise.networks.training.trainer import DivergedError
from hwnoise.studies import journal
from hwnoise.studies.points import Label, Point, checked_axes, key_of, point_at
from hwnoise.studies.results import Result, gathered, plain_result, require_free_names, require_same_layout

if TYPE_CHECKING:
    import xarray as xr

Job = Callable[[Point], object]
Grid = Mapping[str, Mapping[str, Label]]
Finished = Generator[tuple[str, Result], None, None]


def sweep(
    job: Job,
    intensities: Iterable[float] | None = None,
    *,
    kinds: Iterable[str] | None = None,
    seeds: int | Iterable[int] = 1,
    axes: Mapping[str, Iterable[Label]] | None = None,
    noise: Hardware | None = None,
    executor: Executor | Any = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Call `job(point)` for each kind of noise, intensity D, label of any further `axes`, and seed.

    `point.noise` is `noise` (by default none) with that one term set to D.

    Parameters
    ----------
    job
        Returns a number, an array, an `Estimate`, a `DataArray`, or a dict of them. The result's variable `problem`
        says where training diverged or a result is None or not finite.
    intensities, kinds
        The values, and the terms that take them in turn. For a `MatrixModel`, a kind is any of its fields or a term of
        its `output`: by default `programming_sd` and `read_sd`.
    seeds
        How many times each point is repeated, or the labels of those repeats.
    axes
        Further labels by name. An axis that is named for a field of a `MatrixModel` sets that field.
    noise
        The model or calibration to start from.
    executor
        Any `concurrent.futures` executor or a Dask client. The numbers do not depend on it.
    out, resume
        Each finished point is added to the file `out`, from which `resume=True` goes on.
    progress
        Whether to show a bar.

    Examples
    --------
    >>> import hwnoise as hn
    >>> found = hn.sweep(lambda point: point.noise.input_bits, axes={"input_bits": [4, 8]}, noise=hn.MatrixModel())
    >>> found.sizes["input_bits"]
    2
    """
    if not callable(job):
        raise InputError(f"job must be a function of one point, not {type(job).__name__}")
    if resume and out is None:
        raise InputError("resume needs out, the file of the sweep to go on with")
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}")
    base = NoiseModel() if noise is None else model_of(noise)
    checked = checked_axes(kinds, intensities, seeds, axes or {}, base)
    every = (dict(zip(checked, labels, strict=True)) for labels in itertools.product(*checked.values()))
    grid = {key_of(labels): labels for labels in every}

    done = {} if out is None else journal.open_journal(out, _identity(job, base), resume)
    left = {key: labels for key, labels in grid.items() if key not in done}
    first = next((result["variables"] for result in done.values() if result["variables"]), {})
    with (
        progress_bar("Sweep", len(grid), progress, done=len(grid) - len(left)) as advance,
        closing(_results(job, base, left, executor)) as results,
    ):
        for key, result in results:
            if variables := result["variables"]:
                require_free_names(checked, variables)
                require_same_layout(first := first or variables, variables)
            if out is not None:
                journal.append(out, key, result)
            done[key] = result
            advance(1)
    return gathered(checked, [done[key] for key in grid]).assign_attrs(hwnoise_version=VERSION)


def _identity(job: Job, base: Model) -> dict[str, str]:
    while isinstance(job, functools.partial):
        job = job.func
    name = getattr(job, "__qualname__", type(job).__qualname__)
    return {"job": name, "noise": fingerprint(base)}


def _results(job: Job, base: Model, grid: Grid, executor: Any) -> Finished:
    """Each point as it finishes. After a failure those that have not started are dropped, but finished ones kept."""
    with one_blas_thread():
        if executor is None:
            yield from ((key, _run(job, base, labels)) for key, labels in grid.items())
        else:
            yield from (_on_dask if hasattr(executor, "get_executor") else _on_executor)(job, base, grid, executor)


def _on_executor(job: Job, base: Model, grid: Grid, executor: Executor) -> Finished:
    futures, failure = {}, None
    try:
        for key, labels in grid.items():
            futures[executor.submit(_run, job, base, labels)] = key
        for future in as_completed(futures):
            if failure := future.exception():
                break
            yield futures.pop(future), future.result()
    finally:
        started = [future for future in futures if not future.cancel()]
    yield from ((futures[future], future.result()) for future in as_completed(started) if not future.exception())
    if isinstance(failure, BrokenExecutor):
        raise HwnoiseError("the executor lost a worker and cannot go on: a sweep with `out` can resume") from failure
    if failure:
        raise failure


def _on_dask(job: Job, base: Model, grid: Grid, client: Any) -> Finished:
    """With Dask's own futures: its executor mishandles a result whose worker dies while it is being fetched."""
    distributed = importlib.import_module("distributed")
    # The job and its data travel once. Unlike scattered data, a task's result outlives a lost worker.
    sent = client.submit(functools.partial(_itself, job), pure=False)
    futures = {client.submit(_run, sent, base, labels, pure=False): key for key, labels in grid.items()}
    try:
        for future in distributed.as_completed(futures):
            yield futures.pop(future), future.result()
    except Exception:
        yield from ((key, future.result()) for future, key in futures.items() if future.status == "finished")
        raise
    finally:
        client.cancel(list(futures))


def _itself(job: Job) -> Job:
    return job


def _run(job: Job, base: Model, labels: Mapping[str, Label]) -> Result:
    try:
        with one_blas_thread():  # BLAS rounds differently on more threads
            return plain_result(job(point_at(labels, base)))
    except DivergedError as error:
        return Result(variables={}, problem=str(error))
    except Exception as error:
        error.add_note(f"at the sweep's point {dict(labels)}")
        raise
