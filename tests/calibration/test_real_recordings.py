import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration import allan_deviation


def codes(cal):
    return {problem.code for problem in cal.problems}


VARIANTS = {
    "as recorded": lambda values: values,
    "first half of the channels": lambda values: values[..., : values.shape[-1] // 2 + 1],
    "second half of the channels": lambda values: values[..., values.shape[-1] // 2 :],
    "every other channel": lambda values: values[..., ::2],
    "time reversed": lambda values: values[::-1, ::-1] if values.ndim == 3 else values[::-1],
    "another offset": lambda values: values + 1000.5,
}


def calibrated(data, name, change):
    source = hn.read_recording(data / "recordings" / f"{name}.npz")
    dark = None if source.dark is None else change(source.dark)
    return hn.calibrate(hn.Recording(change(source.readings), dark=dark, interval_s=source.interval_s))


@pytest.mark.parametrize(
    ("change", "unit"),
    [
        *((change, 1.0) for change in VARIANTS.values()),
        (lambda values: values * 1e-9, 1e-9),
        (lambda values: np.random.default_rng(0).permutation(values) if values.ndim == 3 else values, 1.0),
    ],
    ids=[*VARIANTS, "other units", "levels shuffled"],
)
def test_ccd(data, change, unit):
    cal = calibrated(data, "ccd-levels", change)
    assert cal.estimates["shot"].value / unit == pytest.approx(0.283, rel=0.03)
    assert cal.estimates["dark_variance"].value / unit**2 == pytest.approx(9.53, rel=0.05)
    assert 2 * cal.estimates["additive"].value / unit**2 == pytest.approx(9.53, rel=0.05)
    assert codes(cal) == {"saturation"}


def test_ccd_on_the_command_line(data, cli):
    found = cli("calibrate", data / "recordings" / "ccd-levels.npz", "--json").json
    assert found["estimates"]["shot"]["value"] == pytest.approx(0.283, rel=0.03)
    assert [problem["code"] for problem in found["problems"]] == ["saturation"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_lamp(data, variant):
    cal = calibrated(data, "spectrometer-lamp", VARIANTS[variant])
    assert 1.0 < cal.estimates["shot"].value < 1.2
    assert cal.estimates["dark_variance"].value == pytest.approx(1368, rel=0.02)
    assert {"drift", "saturation"} <= codes(cal)


@pytest.mark.parametrize("variant", VARIANTS)
def test_resistive_cells(data, variant):
    cal = calibrated(data, "rram-reads", VARIANTS[variant])
    assert "drift" in codes(cal)
    assert not cal.noise.structure
    assert cal.noise.additive_correlated == cal.noise.multiplicative_correlated == 0


def test_allan_deviation_agrees_with_stable32(data):
    table = np.loadtxt(next((data / "allan").glob("*oadev*")))
    frequency = np.loadtxt(next((data / "allan").glob("*freq*")))
    np.testing.assert_allclose(allan_deviation((frequency - 1e7) / 1e7, table[:, 0]).deviation, table[:, 5], rtol=1e-4)
