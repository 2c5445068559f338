import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hwnoise as hn


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "scipy", "matplotlib", "xarray", "pandas", "pyvisa", "h5py", "torch", "pytest", "typer"}
    code = "import sys, hwnoise; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert heavy.isdisjoint(loaded)


def test_every_public_name_exists():
    assert all(getattr(hn, name) for name in hn.__all__)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"additive_correlated": -1e-3}, "additive_correlated = -0.001"),
        ({"shot": np.nan}, "finite"),
        ({"additive_uncorelated": 1}, "did you mean 'additive_uncorrelated'"),
        ({"gain": [1, 2], "dark_offset": [1, 2, 3]}, "different channel counts"),
        ({"adc_bits": 8}, "needs clip"),
        ({"clip": (1, 0)}, "low < high"),
        ({"crosstalk": [[1, 0, 0]]}, "square"),
        ({"response": "cubic"}, "mach_zehnder"),
    ],
)
def test_a_bad_model_names_its_cause(fields, cause):
    with pytest.raises(hn.InputError, match=cause):
        hn.NoiseModel(**fields)


def test_a_model_is_frozen_and_owns_its_arrays():
    gain = np.ones(3)
    noise = hn.NoiseModel(gain=gain)
    gain[0] = 2
    assert noise == hn.NoiseModel(gain=[1, 1, 1])
    with pytest.raises(ValueError, match="frozen"):
        noise.shot = 1.0
    with pytest.raises(ValueError, match="read-only"):
        noise.gain[0] = 2


CURVES = st.one_of(
    st.just(hn.Linear()),
    st.builds(hn.Saturating, knee=st.floats(0.05, 10)),
    st.builds(hn.MachZehnder, half_wave_drive=st.floats(0.3, 3), phase_rad=st.floats(-4, 4)),
    st.just(hn.Table(drive=[0, 0.2, 0.7, 1], signal=[0.3, 0.1, 0.9, 0.8])),
)


@given(curve=CURVES, share=st.floats(0.01, 0.99))
def test_a_curve_is_inverted_on_its_branch_and_has_its_slope(curve, share):
    start, stop = curve.branch()
    drive = start + share * (stop - start)
    assert curve.inverse(curve(drive)) == pytest.approx(drive, abs=1e-6)
    assert curve.slope(drive) == pytest.approx((curve(drive + 1e-7) - curve(drive - 1e-7)) / 2e-7, abs=1e-5)


@given(crosstalk=st.floats(-0.15, 0.2), seed=st.integers(0, 99), as_matrix=st.booleans())
def test_any_pattern_within_the_span_can_be_reached(crosstalk, seed, as_matrix):
    rng = np.random.default_rng(seed)
    leaks = np.eye(7) + crosstalk * rng.random((7, 7)) / 4 if as_matrix else crosstalk
    noise = hn.Emulator(7, hn.NoiseModel(crosstalk=leaks, gain=rng.uniform(2, 3, 7), response="mach_zehnder")).noise
    wanted = rng.choice(noise.span, (20, 7))
    np.testing.assert_allclose(noise.signal(noise.drive_for(wanted)), wanted, atol=1e-9)


@pytest.mark.parametrize(
    ("estimate", "text"),
    [
        (hn.Estimate(0.28291, 0.28121, 0.28461, "counts"), "0.2829 ± 0.0017 counts"),
        (hn.Estimate(1.234e-5, 1.1e-5, 1.368e-5), "(1.23 ± 0.13)e-5"),
        (hn.Estimate(2.0, 1.5, 4.0), "2.0 (1.5 to 4.0)"),
        (hn.Estimate(0.0, 0.0, 0.0), "0"),
    ],
)
def test_an_estimate_is_rounded_to_its_uncertainty(estimate, text):
    assert str(estimate) == text


@pytest.mark.parametrize(
    ("readings", "labels", "cause"),
    [
        (np.empty((0, 2, 2)), {}, "empty"),
        (np.ones((5, 2)), {}, r"\(pattern, repeat, channel\)"),
        ([[[1, 2], [3]]], {}, "ragged"),
        (np.ones((1, 2, 2)), {"dark": np.ones((4, 3))}, "dark has 3 channels"),
        (np.ones((1, 2, 2)), {"drive": [[2.0]]}, "outside 0..1"),
        (np.ones((1, 2, 2)), {"interval_s": 0}, "positive"),
        (np.ones((1, 2, 2)), {"grid": (3, 1)}, "grid"),
    ],
)
def test_a_bad_recording_names_its_cause(readings, labels, cause):
    with pytest.raises(hn.InputError, match=cause):
        hn.Recording(readings, **labels)


def test_masked_readings_are_missing():
    readings = np.ma.masked_greater(np.arange(6).reshape(1, 3, 2), 4)
    np.testing.assert_array_equal(hn.Recording(readings).readings.ravel(), [0, 1, 2, 3, 4, np.nan])
