"""No save, and no second run, costs data that are on the disk."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hwnoise as hn
from hwnoise.io.atomic import sole_writer
from hwnoise.io.native import netcdf

VALUES = np.random.default_rng(0).normal(5, 1, (3, 40, 2))
CALIBRATION = hn.Calibration(noise=hn.NoiseModel(), estimates={}, term_covariance=np.eye(5))
SAVES = {
    "run.nc": lambda path: hn.Recording(VALUES).save(path, overwrite=True),
    "cal.json": CALIBRATION.save,
    "net.npz": hn.Network([hn.Dense(np.eye(2))]).save,
    "products.npz": hn.Products(VALUES[0], ideal=VALUES[1]).save,
    "esn.npz": lambda path: hn.EchoStateNetwork(4, rng=0).save(path),
}
OTHERS = {
    "raw.npz": lambda path: np.savez(path, readings=VALUES),
    "raw.csv": lambda path: np.savetxt(path, VALUES[0]),
    "page.html": lambda path: path.write_text("<!DOCTYPE html>"),
}


@pytest.mark.parametrize("saved", SAVES)
@pytest.mark.parametrize("existing", SAVES | OTHERS)
def test_a_save_replaces_only_its_own_kind(tmp_path, existing, saved):
    (SAVES | OTHERS)[existing](path := tmp_path / existing)
    before = path.read_bytes()
    if saved == existing:
        SAVES[saved](path)
    else:
        with pytest.raises(hn.FileError):
            SAVES[saved](path)
        assert path.read_bytes() == before
    assert os.listdir(tmp_path) == [existing]


class Intruded(hn.Emulator):
    """Lets another thread try its luck in the middle of a run."""

    def measure(self, drive, repeats=1):
        with ThreadPoolExecutor(1) as pool:
            self.errors.append(pool.submit(self.intrude).exception())
        return super().measure(drive, repeats)


def acquire(device, path, **options):
    with device:
        return hn.acquire(device, [[0.2, 0.2], [0.8, 0.8]], repeats=5, out=path, progress=False, **options)


@pytest.mark.parametrize(
    "intrude",
    [
        lambda path: acquire(hn.Emulator(2), path, overwrite=True),
        lambda path: acquire(hn.Emulator(2), path, resume=True),
        SAVES["run.nc"],
    ],
)
def test_a_second_writer_is_refused(tmp_path, intrude):
    noise = hn.NoiseModel(additive_uncorrelated=1e-4)
    device = Intruded(2, noise=noise, rng=0)
    device.errors, device.intrude = [], lambda: intrude(tmp_path / "run.nc")
    recording = acquire(device, tmp_path / "run.nc")
    assert {"being written by another run" in str(error) for error in device.errors} == {True}
    assert_array_equal(recording.readings, acquire(hn.Emulator(2, noise=noise, rng=0), None).readings)
    assert os.listdir(tmp_path) == ["run.nc"]


def test_the_lock_holds_across_processes_and_ends_with_its_process(tmp_path):
    script = "from hwnoise.io.atomic import sole_writer\nwith sole_writer('run.nc'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        with pytest.raises(hn.FileError, match="another run"), sole_writer(tmp_path / "run.nc"):
            pass
        other.kill()
    SAVES["run.nc"](tmp_path / "run.nc")
    assert os.listdir(tmp_path) == ["run.nc"]


def test_a_recording_that_is_still_mapped_can_be_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf, "MAP_ABOVE_BYTES", 0)
    path, opened = tmp_path / "run.nc", []
    for factor in (1, 2, 3):
        hn.Recording(factor * VALUES).save(path, overwrite=True)
        opened.append(hn.read_recording(path))
    assert acquire(hn.Emulator(2), path, overwrite=True).patterns == 2
    assert isinstance(opened[0].readings.base, np.memmap)
    assert_array_equal([one.readings for one in opened], [VALUES, 2 * VALUES, 3 * VALUES])
    opened.clear()
    assert os.listdir(tmp_path) == ["run.nc"]


def test_kernels_compile_where_nothing_can_be_written(tmp_path):
    """Files stand in the way of the folders, since permissions do not stop every user."""
    shutil.copy(Path(hn.core.__file__).with_name("kernel_cache.py"), tmp_path)
    (tmp_path / "__pycache__").touch()
    (tmp_path / "job.py").write_text(
        "import kernel_cache, numba\nkernel_cache.ensure_kernel_cache()\nprint(numba.njit(cache=True)(lambda: 7)())"
    )
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "__pycache__"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | blocked
    assert subprocess.check_output([sys.executable, "job.py"], cwd=tmp_path, env=environment).strip() == b"7"


@pytest.mark.parametrize("wrong", [None, 3, {}])
@pytest.mark.parametrize(
    "call", [hn.Replay, hn.load_calibration, hn.open_device, hn.read_recording, hn.load_reservoir, *SAVES.values()]
)
def test_wrong_types_get_our_own_error(call, wrong):
    with pytest.raises(hn.HwnoiseError):
        call(wrong)
