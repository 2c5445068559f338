import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_bench_script_runs_on_twins_and_on_an_emulator(tmp_path, monkeypatch, capsys):
    run("bench_script.py", monkeypatch)
    assert "at most 2.5, left at 0" in capsys.readouterr().out
    (tmp_path / "emulator.toml").write_text("[emulator]\nchannels = 4\nseed = 0\nnoise.additive_uncorrelated = 1e-4\n")
    run("bench_script.py", monkeypatch, tmp_path / "emulator.toml")
    assert "additive_uncorrelated: " in capsys.readouterr().out


def test_the_camera_example_finds_the_noise_of_its_optics(capsys):
    estimates = runpy.run_path(str(EXAMPLES / "camera_and_modulator.py"))["main"]().estimates
    found = [estimates[name].value for name in ("shot", "additive_uncorrelated", "multiplicative_correlated")]
    assert found == pytest.approx([0.5, 6**2 / 2, 0.01**2 / 2], rel=0.1)
    assert "the shutter is closed" in capsys.readouterr().out
