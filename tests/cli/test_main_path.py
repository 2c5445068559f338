import os

import numpy as np
import pytest
import xarray

import hwnoise as hn
from hwnoise.io.native import netcdf
from hwnoise.studies.demo import TRUTH

BENCH = """
[emulator]
channels = 8
seed = 1
[emulator.noise]
additive_uncorrelated = 1e-4
multiplicative_correlated = 3e-4
"""


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.toml").write_text(BENCH)
    assert cli("acquire", "bench.toml", "-o", "run.nc").status == 0
    return tmp_path / "run.nc"


def test_from_a_bench_file_to_a_twin(cli, run):
    found = cli("calibrate", run, "-o", "cal.json", "--report", "report.html", "--absent", "shot", "--json").json
    assert found["problems"] == []
    assert found["virtual"]
    assert found["estimates"]["additive_uncorrelated"]["value"] == pytest.approx(1e-4, rel=0.05)
    assert found["estimates"]["shot"]["high"] == 0
    assert hn.load_calibration("cal.json").emulator().noise.multiplicative_correlated == pytest.approx(3e-4, rel=0.1)
    assert "No problems" in (run.parent / "report.html").read_text(encoding="utf-8")


def test_a_recording_explains_itself_to_xarray(run):
    with xarray.open_dataset(run, engine="h5netcdf") as dataset:
        assert dataset["readings"].dims == ("pattern", "repeat", "channel")
        assert dataset.attrs["format_version"] == 2
        np.testing.assert_array_equal(dataset["readings"], hn.read_recording(run).readings)


def test_a_mapped_recording_calibrates_alike(run, monkeypatch):
    loaded = hn.calibrate(hn.read_recording(run))
    monkeypatch.setattr(netcdf, "MAP_ABOVE_BYTES", 0)
    mapped = hn.read_recording(run)
    assert not mapped.readings.flags.owndata
    assert hn.calibrate(mapped) == loaded


def test_several_runs_show_their_spread(cli, run):
    (run.parent / "bench.toml").write_text(BENCH.replace("seed = 1", "seed = 2"))
    cli("acquire", "bench.toml", "-o", "second.nc")
    assert len(cli("calibrate", run, "second.nc", "--json").json["repeatability"]["additive"]["values"]) == 2


@pytest.mark.parametrize("option", ["-o", "--report"])
def test_calibrate_never_overwrites_a_recording(cli, run, option):
    before = run.read_bytes()
    assert cli("calibrate", run, option, run).status == 2
    assert run.read_bytes() == before


@pytest.mark.parametrize("kept", [0, 10, 2000, -100])
def test_a_damaged_recording_is_named(cli, run, kept):
    run.write_bytes(run.read_bytes()[:kept])
    finished = cli("calibrate", run)
    assert finished.status == 2
    assert "run.nc" in finished.err
    assert "Traceback" not in finished.err


def test_a_failed_write_leaves_the_earlier_file_whole(run, monkeypatch):
    recording = hn.read_recording(run)
    cal = hn.calibrate(recording)
    cal.save("cal.json")
    before = {path: path.read_bytes() for path in run.parent.iterdir()}

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    for write in (lambda: cal.replace(findings=["x"]).save("cal.json"), lambda: recording.save(run, overwrite=True)):
        with pytest.raises(hn.FileError, match="No space"):
            write()
    assert {path: path.read_bytes() for path in run.parent.iterdir()} == before


def test_the_demo_finds_the_truth_and_shows_it(cli, tmp_path):
    estimates = cli("demo", "--out", tmp_path, "--json").json["estimates"]
    for term in list(estimates)[:5]:
        assert abs(estimates[term]["value"] - getattr(TRUTH, term)) < estimates[term]["high"] - estimates[term]["low"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("Truth", "Variance against mean", "Measured correlation", "Predicted beside simulated accuracy"):
        assert words in page
