import functools
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import hwnoise as hn
from hwnoise.networks.training.trainer import DivergedError


def measured(point):
    readings = hn.Emulator(8, point.noise, rng=point.rng).measure(np.full((1, 8), 0.5), 20_000)[0]
    return {"variance": readings.var(), "power": readings.ravel() @ readings.ravel()}


def drawn(point, calls=None, fail_at=None):
    if calls is not None:
        calls.append(point["seed"])
    if point["seed"] == fail_at:
        raise RuntimeError("the job broke")
    return point.rng.normal(size=3)


def dies_once(point, marker):
    if point["seed"] == 1:
        try:
            Path(marker).touch(exist_ok=False)
        except FileExistsError:
            pass
        else:
            os._exit(1)
    return measured(point)


def test_each_kind_gets_its_intensity():
    found = hn.sweep(measured, [1e-3, 1e-2], seeds=2)
    assert found.variance.dims == ("kind", "intensity", "seed")
    assert (found.problem == "").all()
    signal_power = xr.where(found.kind.str.startswith("additive"), 1.0, 0.25)
    assert_allclose(found.variance / (2 * found.intensity * signal_power), 1.0, rtol=0.05)


def test_other_terms_come_from_the_base_model():
    def terms(point):
        return [point.noise.shot, point.noise.additive_correlated, point.noise.multiplicative_uncorrelated]

    found = hn.sweep(terms, [0.5], kinds=["shot", "all"], noise=hn.NoiseModel(shot=2.0))
    assert found.value.squeeze().values.tolist() == [[0.5, 0, 0], [2.0, 0.5, 0.5]]


def test_adding_points_changes_no_other_draw():
    small = hn.sweep(drawn, [1], kinds="additive_correlated", seeds=[2])
    large = hn.sweep(drawn, np.array([0.5, 1.0]), seeds=3)
    assert_allclose(large.value.sel(kind="additive_correlated", intensity=1, seed=2), small.value.squeeze(), rtol=0)
    assert np.unique(large.value).size == large.value.size


def test_estimates_and_labelled_arrays_keep_their_labels(tmp_path):
    def job(point):
        curve = xr.DataArray([point["width"], 2.0], coords={"epoch": [1, 2]})
        return {"accuracy": hn.Estimate(0.5, 0.4, 0.7), "curve": curve}

    found = hn.sweep(job, axes={"width": [10, 20]}, out=tmp_path / "s.jsonl")
    assert found.curve.sel(width=20, epoch=1).item() == 20
    assert (found.accuracy_high == 0.7).all()
    xr.testing.assert_identical(hn.sweep(job, axes={"width": [10, 20]}, out=tmp_path / "s.jsonl", resume=True), found)
    found.to_netcdf(tmp_path / "s.nc", engine="h5netcdf")


def test_divergence_and_nan_are_named():
    def job(point):
        if point["seed"] == 0:
            raise DivergedError("training diverged")
        return np.nan if point["seed"] == 1 else 1.0

    assert hn.sweep(job, seeds=3).problem.values.tolist() == ["training diverged", "not finite: value", ""]


def test_resume_runs_only_what_is_missing(tmp_path):
    out, calls = tmp_path / "sweep.jsonl", []
    with pytest.raises(RuntimeError, match="the job broke") as raised:
        hn.sweep(functools.partial(drawn, fail_at=3), seeds=5, out=out)
    assert "'seed': 3" in raised.value.__notes__[0]
    out.write_bytes(out.read_bytes()[:-9])
    resumed = hn.sweep(functools.partial(drawn, calls=calls), seeds=6, out=out, resume=True)
    assert calls == [2, 3, 4, 5]
    xr.testing.assert_identical(resumed, hn.sweep(drawn, seeds=6))
    xr.testing.assert_identical(resumed, hn.sweep(drawn, seeds=6, out=out, resume=True))


def test_failure_on_an_executor_keeps_every_finished_point(tmp_path):
    out, first, second = tmp_path / "sweep.jsonl", [], []
    with ThreadPoolExecutor(2) as pool, pytest.raises(RuntimeError):
        hn.sweep(functools.partial(drawn, calls=first, fail_at=3), seeds=20, out=out, executor=pool)
    hn.sweep(functools.partial(drawn, calls=second), seeds=20, out=out, resume=True)
    assert set(first) & set(second) == {3}


def test_a_file_is_never_overwritten_or_mixed(tmp_path):
    out, other = tmp_path / "sweep.jsonl", tmp_path / "notes.txt"
    hn.sweep(drawn, out=out)
    other.write_text("my notes")
    before = out.read_bytes()
    for job, options, message in [
        (drawn, {"out": out}, "exists"),
        (measured, {"out": out, "resume": True}, "another job"),
        (drawn, {"out": out, "resume": True, "noise": hn.NoiseModel(shot=1)}, "another noise"),
        (drawn, {"out": other, "resume": True}, "not the journal"),
    ]:
        with pytest.raises(hn.FileError, match=message):
            hn.sweep(job, **options)
    assert (out.read_bytes(), other.read_text()) == (before, "my notes")


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        (drawn, {"intensities": [-1.0]}, "greater than or equal to 0"),
        (drawn, {"intensities": [0.1, 0.1]}, "twice"),
        (drawn, {"intensities": []}, "needs labels"),
        (drawn, {"intensities": [0.1], "kinds": ["pink"]}, "unknown kind"),
        (drawn, {"kinds": ["shot"]}, "needs intensities"),
        (drawn, {"axes": {"seed": [1]}}, "cannot be named"),
        (drawn, {"seeds": 10**12}, "limit"),
        (drawn, {"resume": True}, "needs out"),
        (drawn, {"executor": 4}, "executor must be"),
        (lambda point: None, {}, "real numbers"),
        (lambda point: {"seed": 1}, {}, "cannot use the name"),
        (lambda point: np.ones(point["seed"] + 1), {"seeds": 2}, "same names and shapes"),
    ],
)
def test_bad_request_names_its_cause(job, options, message):
    with pytest.raises(hn.InputError, match=message):
        hn.sweep(job, **options)


def test_threads_give_the_same_numbers_and_blas_is_left_as_it_was():
    alone = hn.sweep(measured, [0.1], seeds=2)
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        xr.testing.assert_identical(hn.sweep(measured, [0.1], seeds=2, executor=pool), alone)
    assert threadpool_info() == before


def test_broken_process_pool_is_reported_and_resumes(tmp_path):
    job, out = functools.partial(dies_once, marker=tmp_path / "died"), tmp_path / "sweep.jsonl"
    options = {"intensities": [0.1], "kinds": "all", "seeds": 3}
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(hn.HwnoiseError, match="lost a worker"):
        hn.sweep(job, executor=pool, out=out, **options)
    assert len(out.read_text().splitlines()) == 2
    xr.testing.assert_identical(hn.sweep(job, out=out, resume=True, **options), hn.sweep(measured, **options))


# Dask leaves the sockets and futures of a dead worker to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_dask_gives_the_same_numbers_after_losing_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    job = functools.partial(dies_once, marker=tmp_path / "died")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        # A cluster with no workers left waits for ever. Closing the client makes that a failure.
        watchdog = threading.Timer(120, client.close)
        watchdog.start()
        try:
            found = hn.sweep(job, [0.1], seeds=3, executor=client)
            through_executor = hn.sweep(measured, [0.1], seeds=3, executor=client.get_executor())
            with pytest.raises(RuntimeError, match="the job broke"):
                hn.sweep(functools.partial(drawn, fail_at=3), seeds=6, executor=client)
        finally:
            watchdog.cancel()
    assert (tmp_path / "died").exists()
    xr.testing.assert_identical(found, hn.sweep(measured, [0.1], seeds=3))
    xr.testing.assert_identical(found, through_executor)


def test_a_result_of_none_marks_its_point_and_the_sweep_goes_on():
    found = hn.sweep(lambda point: {"rmse": None if point["seed"] else 0.5}, seeds=2)
    assert found.problem.values.tolist() == ["", "no value: rmse"]
    assert found.rmse[0] == 0.5
