"""What a kill or a full disk leaves, and how a run goes on."""

import subprocess
import sys
import time

import numpy as np
import pytest

import hwnoise as hn

from support.bench_tables import detector, served, source


def test_a_killed_run_keeps_its_patterns_and_resumes_only_unchanged(tmp_path, cli):
    out, meter, plan = tmp_path / "run.nc", detector(timeout_s=60), {"patterns": [0.9, 0.1, 0.5, 0.7], "repeats": 50}
    with served(tmp_path, [source()], [meter], plan=plan) as (bench, twin_of):
        twin_of(meter).inject("missing", match="FETC?", after=3)
        with subprocess.Popen([sys.executable, "-m", "hwnoise", "acquire", bench, "-o", out]) as run:
            while not twin_of(meter).faults:
                assert run.poll() is None
                time.sleep(0.02)
            run.kill()
        before = hn.read_recording(out)
        assert (before.patterns, before.unfinished_patterns) == (2, 2)
        assert twin_of(source()).level(1) == 1.25  # nothing can act after a kill

    with served(tmp_path, [source(limits=[0, 2.0])], [meter], plan=plan) as (bench, _):
        refused = cli("acquire", bench, "-o", out, "--resume")
        assert (refused.status, "limits" in refused.err) == (2, True)
    with served(tmp_path, [source()], [detector()], plan=plan) as (bench, _):
        assert cli("acquire", bench, "-o", out, "--resume", "--json").json["patterns"] == 4
    after = hn.read_recording(out)
    np.testing.assert_array_equal(after.readings[:2], before.readings)
    assert after.readings.mean(axis=(1, 2)) == pytest.approx(0.8 * np.array(plan["patterns"]), abs=0.02)


def test_a_full_disk_ends_safe_and_resumes(tmp_path, cli, monkeypatch):
    out, syncs = tmp_path / "run.nc", iter(range(8))

    def sync(descriptor):
        if next(syncs, None) is None:
            raise OSError(28, "No space left on device")

    with served(tmp_path, [source()], [detector()]) as (bench, twin_of):
        with monkeypatch.context() as disk:
            disk.setattr("os.fsync", sync)
            stopped = cli("acquire", bench, "-o", out)
        assert (stopped.status, "space" in stopped.err) == (2, True)
        assert not twin_of(source()).is_on(1)
        assert hn.read_recording(out).unfinished_patterns
        assert cli("acquire", bench, "-o", out, "--resume").status == 0
    assert not hn.read_recording(out).unfinished_patterns


@pytest.mark.skipif(sys.platform == "win32", reason="limits the file size as POSIX does")
def test_a_disk_too_small_for_the_run_fails_first_and_keeps_the_old_file(tmp_path, cli):
    bench, out = tmp_path / "bench.toml", tmp_path / "run.nc"
    bench.write_text("[emulator]\nchannels = 64\n")
    out.write_text("an earlier run")
    limited = "import resource as r, hwnoise.cli as cli; r.setrlimit(r.RLIMIT_FSIZE, (10**6, 10**6)); cli.main()"
    command = [sys.executable, "-c", limited, "acquire", bench, "-o", out, "--overwrite"]
    stopped = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (stopped.returncode, "cannot write" in stopped.stderr) == (2, True)
    assert out.read_text() == "an earlier run"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bench.toml", "run.nc"]


def test_a_plan_larger_than_the_disk_is_refused_before_it_fills_it(tmp_path):
    with pytest.raises(hn.FileError, match="free"):
        hn.acquire(hn.Emulator(1000), repeats=10**11, out=tmp_path / "run.nc")
    assert not list(tmp_path.iterdir())


def test_a_run_cut_off_at_any_write_resumes_to_the_same_bits(tmp_path, monkeypatch):
    def run(out, **options):
        device = hn.Emulator(3, hn.NoiseModel(additive_uncorrelated=1e-3), rng=1)
        return hn.acquire(device, [0.2, 0.9, 0.5], repeats=4, out=out, **options)

    def sync(descriptor):
        if next(allowed, None) is None:
            raise KeyboardInterrupt

    whole = run(None)
    for writes in range(8):
        out, allowed = tmp_path / f"{writes}.nc", iter(range(writes))
        with monkeypatch.context() as disk, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            disk.setattr("os.fsync", sync)
            run(out)
        if finished := max(writes - 1, 0) // 2:
            np.testing.assert_array_equal(hn.read_recording(out).readings, whole.readings[:finished])
        resumed = run(out, resume=True)
        np.testing.assert_array_equal(resumed.readings, whole.readings)
        np.testing.assert_array_equal(resumed.dark, whole.dark)


@pytest.mark.parametrize(
    ("old", "new"), [("seed = 1", "seed = 2"), ("1e-4", "2e-4"), ("repeats = 5", "repeats = 6"), ("0.8", "0.7")]
)
def test_changed_settings_are_not_resumed(tmp_path, cli, old, new):
    bench, out = tmp_path / "bench.toml", tmp_path / "run.nc"
    text = "[emulator]\nchannels = 2\nseed = 1\nnoise.shot = 1e-4\n[plan]\nrepeats = 5\npatterns = [0.2, 0.8]\n"
    bench.write_text(text)
    assert cli("acquire", bench, "-o", out).status == 0
    before = out.read_bytes()
    bench.write_text(text.replace(old, new))
    refused = cli("acquire", bench, "-o", out, "--resume")
    assert (refused.status, "changed" in refused.err, out.read_bytes()) == (2, True, before)
