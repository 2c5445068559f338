"""Columns that were set, and channels that only look so."""

import numpy as np
import pandas as pd
import pytest

import hwnoise as hn

NOISE, OTHER = np.random.default_rng(0).normal(1, 0.01, (2, 300))
STAIRS = np.repeat([1.0, 2, 3], 100)
SQUARE = np.repeat([0.0, 5] * 3, 50)
COARSE = np.round(OTHER / 0.004) * 0.004
TIMES = np.arange(300) / 10

TABLES = {
    "square wave": ({"PD (V)": NOISE, "Clock (V)": SQUARE}, (1, 300, 2)),
    "chopper's reference": ({"PD (V)": NOISE + SQUARE, "Reference (V)": SQUARE}, (1, 300, 2)),
    "coarse drift": ({"PD (V)": NOISE, "Tap (V)": STAIRS}, (1, 300, 2)),
    "slow meter": ({"PD (V)": NOISE, "Laser power (mW)": np.repeat(OTHER[:30], 10)}, (1, 300, 1)),
    "monitor of a level": ({"Laser (mW)": STAIRS, "PD (V)": NOISE * STAIRS, "Monitor (V)": STAIRS}, (3, 100, 2)),
    "source": ({"V": STAIRS, "I": NOISE * STAIRS}, (3, 100, 1)),
    "source of two levels": ({"Laser (mW)": SQUARE, "PD (V)": NOISE + SQUARE}, (2, 150, 1)),
    "set points in turn": ({"Vset": np.tile([1.5, 2.5, 3.5], 100), "PD": NOISE}, (3, 100, 1)),
    "runs at three levels": ({"run": STAIRS, "PD": NOISE * STAIRS}, (3, 100, 1)),
    "runs at one level": ({"run": STAIRS, "PD": NOISE}, (1, 300, 1)),
    "wavelength": ({"wavelength": 1550, "power": NOISE}, (1, 300, 1)),
    "measured drive": ({"Drive (V)": COARSE, "PD (V)": NOISE}, (1, 300, 2)),
    "counts of a sensor": ({"Sensor": np.round(300 * OTHER), "PD": NOISE}, (1, 300, 2)),
    "lone light level": ({"Light level": NOISE > 1.0}, (1, 300, 1)),
    "statistics": ({"Mean": NOISE, "Std": OTHER, "Min": COARSE, "Max": COARSE + 1}, (1, 300, 1)),
    "status that starts with a digit": ({"Reading": NOISE, "Sense": "2W"}, (1, 300, 1)),
    "header that starts with dark": ({"dark": STAIRS == 1, "PD": NOISE}, (1, 200, 1)),
}


@pytest.mark.parametrize(("columns", "shape"), TABLES.values(), ids=TABLES)
def test_settings_and_channels(tmp_path, columns, shape):
    (pd.DataFrame(columns | {"Time": TIMES}) * 1).to_csv(tmp_path / "a.csv", index=False)
    assert hn.read_recording(tmp_path / "a.csv").readings.shape == shape


def test_two_values_that_the_readings_follow_need_a_choice():
    frame = pd.DataFrame({"PD (V)": NOISE + SQUARE, "Chopper (V)": SQUARE})
    with pytest.raises(hn.HwnoiseError, match="--level none if it is a channel"):
        hn.read_recording(frame)
    assert hn.read_recording(frame, level="none").readings.shape == (1, 300, 2)
    assert hn.read_recording(frame, level="Chopper (V)").readings.shape == (2, 150, 1)


def test_a_set_point_that_stays_hides_no_segments():
    assert hn.read_recording(pd.DataFrame({"Time": np.tile(TIMES[:100], 3), "Vset": 1, "PD": NOISE})).patterns == 3


def test_what_is_the_time():
    recording = hn.read_recording(pd.DataFrame({"unix": 1.7e9 + TIMES + OTHER / 10, "PD": NOISE}))
    assert (recording.channels, recording.interval_s) == (1, pytest.approx(0.1, rel=0.01))
    recording = hn.read_recording(pd.DataFrame({"Time": TIMES, "PD": NOISE, "Pulse width (us)": OTHER}))
    assert recording.interval_s == pytest.approx(0.1)
