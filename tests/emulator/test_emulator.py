import numpy as np
import pytest

import hwnoise as hn
from hwnoise.testing import DeviceContract

from support.synthetic import TERMS, covariance

VALUES = (1e-3, 2e-3, 3e-2, 2e-2, 1e-2)
FIVE = hn.NoiseModel(**dict(zip(TERMS, VALUES, strict=True)))
DRIVE = np.linspace(0.1, 0.9, 6)
MODELS = {
    **{term: hn.NoiseModel(additive_uncorrelated=1e-6).replace(**{term: 0.02}) for term in TERMS},
    "all five": FIVE,
    "profiles": FIVE.replace(additive_profile=9 * DRIVE, multiplicative_profile=DRIVE[::-1], shot_profile=DRIVE**2),
    "mode": FIVE.replace(structure=[hn.Mode(intensity=0.05, loadings=DRIVE - 0.5, follows_signal=True)]),
    "groups": FIVE.replace(structure=[hn.Groups(labels=[1, 0, -1, 0, 1, 1], intensities=[0.01, 0.03])]),
    "grid": FIVE.replace(structure=[hn.Neighbours(intensity=0.03, grid=(2, 3), kernel=[[1, 2], [0, 1]])]),
    "drive noise": hn.NoiseModel(drive_noise=1e-6, response="mach_zehnder", gain=3.0, crosstalk=0.1),
}


class TestEmulator(DeviceContract):
    @pytest.fixture(params=["all five", "drive noise"])
    def device(self, request):
        with hn.Emulator(6, MODELS[request.param], rng=0) as device:
            yield device


class TestReplay(DeviceContract):
    @pytest.fixture
    def device(self):
        with hn.Replay(hn.acquire(hn.Emulator(6, FIVE, rng=0), [0.25, 0.5])) as device:
            yield device


def test_the_model_has_the_papers_covariance():
    np.testing.assert_allclose(FIVE.covariance(DRIVE), covariance(DRIVE, VALUES))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_readings_have_the_models_mean_and_covariance(name, dtype):
    noise = MODELS[name]
    shots = hn.Emulator(6, noise, rng=0).measure(DRIVE[None].astype(dtype), 200_000)[0]
    signal = noise.signal(DRIVE)
    expected = noise.covariance(signal)
    deviation = np.sqrt(np.diag(expected))
    assert shots.dtype == dtype
    assert np.abs((shots.mean(axis=0, dtype=np.float64) - signal) / deviation).max() < 0.02
    assert np.abs((np.cov(shots.T) - expected) / np.outer(deviation, deviation)).max() < 0.015
    np.testing.assert_allclose(noise.variance(signal), np.diag(expected))


def test_without_noise_it_returns_its_drive():
    np.testing.assert_array_equal(hn.Emulator(6).measure([DRIVE], 2), [[DRIVE, DRIVE]])


def test_the_path_from_drive_to_reading():
    noise = hn.NoiseModel(
        response="mach_zehnder", gain=[100, 200, 300], crosstalk=0.1, dark_offset=5, clip=(0, 255), adc_bits=8
    )
    drive = np.array([0.2, 0.5, 0.9])
    light = np.sin(np.pi / 2 * drive) ** 2 * [100, 200, 300]
    expected = np.round(np.minimum(5 + np.convolve(light, [0.1, 1, 0.1], "same"), 255))
    device = hn.Emulator(noise=noise)
    np.testing.assert_array_equal(device.measure([drive])[0, 0], expected)
    np.testing.assert_array_equal(device.measure_dark(), [[5, 5, 5]])


def test_drift_has_its_stated_correlation():
    drift = hn.Drift(
        wanders=[hn.Wander(fraction=0.6, memory_readings=10)], lines=[hn.Line(fraction=0.2, cycles_per_reading=0.11)]
    )
    noise = hn.NoiseModel(additive_uncorrelated=0.5, drift={"additive_uncorrelated": drift})
    series = hn.Emulator(20, noise, rng=0).measure_dark(50_000)
    lags = np.arange(30)
    expected = 0.2 * (lags == 0) + 0.6 * np.exp(-lags / 10) + 0.2 * np.cos(2 * np.pi * 0.11 * lags)
    np.testing.assert_allclose([np.mean(series * np.roll(series, lag, axis=0)) for lag in lags], expected, atol=0.015)
    np.testing.assert_allclose(drift.correlation(lags), expected)


@pytest.mark.parametrize(
    ("drive", "cause"),
    [
        ([[0.5, np.nan]], "NaN"),
        (np.empty((0, 2)), "empty"),
        ([0.5, 0.5], "shape"),
        ([[0.5] * 3], "shape"),
        ([[0.5, 1.01]], "outside 0..1"),
        ([["a", "b"]], "real numbers"),
    ],
)
def test_a_bad_drive_names_its_cause(drive, cause):
    with pytest.raises(hn.InputError, match=cause):
        hn.Emulator(2).measure(drive)


def test_a_replay_gives_back_its_recording_and_never_a_reading_twice():
    recording = hn.acquire(hn.Emulator(3, FIVE, rng=0), repeats=5)
    device = hn.Replay(recording)
    again = hn.acquire(device)
    np.testing.assert_array_equal(again.readings, recording.readings)
    np.testing.assert_array_equal(again.dark, recording.dark)
    with pytest.raises(hn.DeviceError, match="0 readings left"):
        device.measure(recording.drive[:1])
