import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np

import hwnoise as hn

ROOT = Path(__file__).parents[2]
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["hwnoise"]
SUITE = """
import pytest

@pytest.mark.parametrize("name", "ab")
def test_draws(hwnoise_device, name):
    print("\\nread", name, hwnoise_device.channels, hwnoise_device.measure_dark()[0, 0])

@pytest.mark.hwnoise_emulator(channels=2)
def test_own_emulator(hwnoise_device, hwnoise_calibration):
    assert hwnoise_device.channels == hwnoise_calibration.channels == 2

@pytest.mark.hwnoise_hardware
def test_hardware(hwnoise_device):
    assert hwnoise_device.channels == 5
"""


def run_pytest(folder, *arguments):
    """With this plugin alone, by the name under which it is installed."""
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "--strict-markers", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def reads(finished):
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return [line.split()[2:] for line in finished.stdout.splitlines() if line.startswith("read ")]


def test_each_test_has_its_own_seed_and_options_swap_the_device(tmp_path):
    (tmp_path / "test_mine.py").write_text(SUITE)
    first, second = reads(finished := run_pytest(tmp_path, "-s"))
    assert "3 passed, 1 skipped" in finished.stdout
    assert first[0] == "8"
    assert first != second
    assert reads(run_pytest(tmp_path, "-s", "test_mine.py::test_draws[b]")) == [second]

    noise = hn.NoiseModel(dark_offset=7.0, channels=3)
    hn.Calibration(noise=noise, estimates={}, term_covariance=np.zeros((5, 5))).save(tmp_path / "cal.json")
    assert reads(run_pytest(tmp_path, "-s", "--hwnoise-calibration=cal.json")) == [["3", "7.0"]] * 2
    (tmp_path / "bench.toml").write_text("[emulator]\nchannels = 5\n")
    assert "4 passed" in run_pytest(tmp_path, "--hwnoise-bench=bench.toml").stdout
    assert "ERROR: cannot read" in run_pytest(tmp_path, "--hwnoise-bench=missing.toml").stderr


def test_a_suite_that_does_not_use_the_plugin_pays_for_no_heavy_import(tmp_path):
    check = "import sys\ndef test_light():\n    assert not {'numpy', 'pydantic', 'numba', 'scipy'} & set(sys.modules)\n"
    (tmp_path / "test_other.py").write_text(check)
    assert "1 passed" in run_pytest(tmp_path).stdout


def test_the_example_suite_passes():
    finished = run_pytest(ROOT, "examples/emulator_ci")
    assert "4 passed, 1 skipped" in finished.stdout, finished.stdout
