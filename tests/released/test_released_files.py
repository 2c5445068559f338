"""Files that release 0.1.0 stored open whole. `expected.npz` holds what that release made of them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn

FILES = Path(__file__).parent / "0.1.0"
EXPECTED = dict(np.load(FILES / "expected.npz"))


@pytest.mark.parametrize(("name", "key"), [("recording.nc", "readings"), ("run.nc", "run_readings")])
def test_recordings(name, key):
    recording = hn.read_recording(FILES / name)
    assert_array_equal(recording.readings, EXPECTED[key])
    assert recording.snapshot.kind == "emulator"


def test_the_calibration(tmp_path):
    cal, x = hn.load_calibration(FILES / "calibration.json"), EXPECTED["x"]
    assert cal.estimates["shot"].value == pytest.approx(EXPECTED["shot"].ravel()[0])
    assert_allclose(cal.noise.covariance(np.linspace(300, 2500, 6)), EXPECTED["covariance"])
    assert_allclose(
        hn.predict(hn.load_network(FILES / "network.npz"), x, cal).variance, EXPECTED["variance"], rtol=1e-3
    )
    cal.save(tmp_path / "again.json")
    assert hn.load_calibration(tmp_path / "again.json") == cal


@pytest.mark.parametrize(
    ("name", "inputs", "key"),
    [
        ("network.npz", "x", "network"),
        ("network.onnx", "x", "network"),
        ("remedied.npz", "x", "remedied"),
        ("cnn.npz", "images", "cnn"),
    ],
)
def test_networks(name, inputs, key):
    if name.endswith("onnx"):
        pytest.importorskip("onnx")
    net = hn.load_network(FILES / name)
    assert_allclose(net(EXPECTED[inputs]), EXPECTED[key], atol=1e-5)
    assert net.analog


def test_the_reservoir():
    found = hn.load_reservoir(FILES / "reservoir.npz").open_loop(EXPECTED["series"])
    assert_allclose(found.outputs.ravel(), EXPECTED["reservoir"].ravel(), atol=1e-3)


def test_the_sweep_resumes_with_nothing_left_to_do(tmp_path):
    def job(point):
        pytest.fail("every point is in the file")

    job.__qualname__ = "job"
    out = shutil.copy(FILES / "sweep.jsonl", tmp_path)
    found = hn.sweep(job, [0.001, 0.01], kinds=["additive_uncorrelated"], seeds=2, out=out, resume=True)
    assert_allclose(found.value.mean("seed").values.ravel(), [0.002, 0.02])


def test_a_model_keeps_its_hash_so_that_runs_resume():
    slow = hn.Drift(wanders=[hn.Wander(fraction=0.5, memory_readings=9)])
    mode = hn.Mode(intensity=1e-5, loadings=[1, -1], drift=slow)
    noise = hn.NoiseModel(shot=1e-3, drift={"shot": slow}, structure=[mode], gain=[1, 2], response="mach_zehnder")
    assert hn.Emulator(noise=noise).snapshot().instruments[0].settings["sha256"].startswith("ace8a53cbd5716d1")
