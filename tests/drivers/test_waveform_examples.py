import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_script_finds_the_delay_of_the_twins(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["waveform_script.py"])
    runpy.run_path(str(EXAMPLES / "waveform_script.py"), run_name="__main__")
    assert "the delay is 24 slots" in capsys.readouterr().out  # 23.4, and half a slot of tail


def test_the_delay_line_reservoir_forecasts_as_its_calibration_predicts():
    example = runpy.run_path(str(EXAMPLES / "delay_line_reservoir.py"))
    measured, predicted = (np.median(score.rmse) for score in example["main"]())
    series = example["mackey_glass"](905)
    assert measured == pytest.approx(predicted, rel=0.25)
    assert measured < 0.5 * np.std(series[5:] - series[:-5])  # the error of forecasting no change
