"""The way from drive to signal, on devices in plain numpy."""

import numpy as np
import pytest

import hwnoise as hn

from support.ring_banks import PlainDevice, RingBank, run_errors


def calibrated(device, **options):
    return hn.calibrate(hn.acquire(device), **options)


def true_miss(cal, device):
    drive = np.random.default_rng(1).random((200, device.drives))
    return np.sqrt(np.mean((cal.noise.signal(drive) - device.clean(drive)) ** 2))


def codes(cal):
    return [problem.code for problem in cal.problems]


def fringes(channels, periods=2.0):
    rng = np.random.default_rng(channels)
    phase, rate = rng.uniform(0, np.pi, channels), periods * rng.uniform(0.9, 1.1, channels)
    return lambda drive: np.sin(np.pi * rate * drive + phase) ** 2


def backlash(channels, play=0.03):
    position = np.zeros(channels)

    def clean(drive):
        for row in (moved := drive.copy()):
            row[:] = position[:] = np.clip(position, row - play, row + play)
        return moved

    return clean


@pytest.mark.parametrize("width", [0.03, 0.1])
def test_a_sharp_ring_is_traced(width):
    device = PlainDevice(lambda drive: 1 / (1 + ((drive - 0.5) / width) ** 2), 8)
    cal = calibrated(device)
    assert not cal.problems
    assert true_miss(cal, device) < 0.002


@pytest.mark.parametrize("channels", [16, 64])
def test_each_channel_keeps_its_own_fringes_and_its_drive(channels):
    order, curves = np.random.default_rng(0).permutation(channels), fringes(channels)
    assert calibrated(PlainDevice(curves, channels)).noise.feeds is None
    device = PlainDevice(lambda drive: curves(drive[:, order]), channels)
    cal = calibrated(device)
    assert cal.noise.feeds.tolist() == order.tolist()
    assert true_miss(cal, device) < 0.002


def test_fringes_are_not_miswired_without_random_patterns():
    device = PlainDevice(lambda drive: np.sin(2 * np.pi * drive + np.arange(64)) ** 2, 64)
    device.plan = hn.Plan(probes=False)
    assert calibrated(device).noise.feeds is None


def test_a_dead_channel_takes_the_drive_that_is_left():
    order = np.array([3, 2, 0, 1, 5, 4])
    cal = calibrated(PlainDevice(lambda drive: drive[:, order] * (np.arange(6) != 2), 6))
    assert cal.noise.feeds.tolist() == order.tolist()


def test_declared_wiring_is_taken_as_it_is():
    measured = hn.acquire(PlainDevice(lambda drive: drive[:, ::-1], 4))
    assert hn.calibrate(measured, feeds=[3, 2, 1, 0]).noise.feeds.tolist() == [3, 2, 1, 0]
    assert hn.calibrate(measured, feeds="in_order").noise.feeds is None
    for wrong in ("reversed", [0, 1], [0, 1, 2, 4], [0.0, 1.0, 2.0, 3.0]):
        with pytest.raises(hn.InputError, match="feeds must be"):
            hn.calibrate(measured, feeds=wrong)


@pytest.mark.parametrize(
    "matrix",
    [
        0.99 * np.eye(16) + 0.01,
        np.eye(64) + 0.05 * (np.eye(64, k=8) + np.eye(64, k=-8)),
        np.eye(12) + 0.03 * np.random.default_rng(0).random((12, 12)) * (1 - np.eye(12)),
        np.eye(24) + 0.2 * np.eye(24, k=-1),
    ],
    ids=["all others", "far", "dense", "one way"],
)
def test_crosstalk_between_any_channels(matrix):
    cal = calibrated(PlainDevice(lambda drive: drive**2 @ matrix.T, len(matrix), noise=0.005))
    np.testing.assert_allclose(cal.noise.crosstalk, matrix, atol=0.003)
    assert not cal.problems


def test_a_matrix_device_is_named():
    weights = np.random.default_rng(0).random((6, 6))
    device = PlainDevice(lambda drive: drive @ weights, 6)
    cal = calibrated(device)
    assert codes(cal) == ["matrix_device"]
    assert true_miss(cal, device) < 0.003


@pytest.mark.parametrize(("levels", "rounding"), [(4, "nearest"), (16, "nearest"), (51, "nearest"), (32, "down")])
def test_coarse_drives_are_found(levels, rounding):
    to_level = np.rint if rounding == "nearest" else np.floor
    device = PlainDevice(lambda drive: np.sin(1.5 * to_level(drive * (levels - 1)) / (levels - 1)) ** 2, 8)
    cal = calibrated(device)
    assert (cal.noise.drive_levels, cal.noise.drive_rounding) == (levels, rounding)
    error, predicted = run_errors(device, cal)
    assert error == pytest.approx(predicted, rel=0.05)


def test_declared_bits_are_held():
    level, rng = np.zeros(4), np.random.default_rng(0)
    source = hn.FunctionSource(lambda v: np.copyto(level, v), channels=4, bits=8, limits=(0, 255), safe=0, settle_s=0)
    detector = hn.FunctionDetector(lambda n: level + rng.normal(0, 20, (n, 4)), channels=4, max_burst=500)
    with hn.Bench(source, detector) as bench:
        assert calibrated(bench).noise.drive_levels == 256


def test_each_channel_uses_its_own_span():
    peak = np.geomspace(1, 0.05, 8)
    cal = calibrated(PlainDevice(lambda drive: peak * drive, 8, noise=0.001))
    np.testing.assert_allclose(cal.noise.channel_spans, [0 * peak, peak], atol=0.001)


def test_hysteresis_becomes_a_term_that_averaging_leaves():
    device = PlainDevice(backlash(8), 8)
    cal = calibrated(device)
    assert codes(cal) == ["response_misses"]
    assert "hysteresis" in cal.problems[0].message
    assert cal.noise.pattern_error is None
    error, predicted = run_errors(device, cal)
    assert error == pytest.approx(predicted, rel=0.15)
    assert error > 0.025
    assert hn.check(cal, {"forbid": "all"}).verdict == "fail"


def test_a_sagging_supply_becomes_a_term_that_is_fixed_and_shared():
    device = PlainDevice(lambda drive: drive / (1 + 0.4 * drive.mean(axis=1, keepdims=True)), 16, noise=0.003)
    cal = calibrated(device)
    assert cal.noise.setting_error is None
    assert cal.noise.pattern_error.loadings is not None
    assert cal.held_out.miss == pytest.approx(true_miss(cal, device) / 0.75, rel=0.35)


def test_clean_devices_get_no_miss():
    for seed in range(8):
        cal = calibrated(PlainDevice(fringes(4, 0.5), 4, seed=seed))
        assert (cal.held_out.miss, cal.noise.drive_levels, cal.noise.crosstalk, codes(cal)) == (0, None, None, [])
        assert cal.held_out.lifetime.at_least


@pytest.mark.parametrize("name", ["pattern_error", "setting_error"])
def test_a_miss_has_its_stated_covariance_and_lasts_for_a_setting(name):
    loadings = np.array([[0.8], [0.6], [0.0]])
    miss = hn.Miss(sd=[0.1, 0.2, 0.1], ends=[[0] * 3, [1] * 3], shape=[0.0, 2.0], loadings=loadings)
    drive = 0.5 + 1e-3 * np.random.default_rng(0).random((20_000, 3))
    device = hn.Emulator(noise=hn.NoiseModel(**{name: miss}), rng=0)
    errors = device.measure(drive, 2) - drive[:, None]
    expected = [[0.01, 0.0096, 0], [0.0096, 0.04, 0], [0, 0, 0.01]]
    np.testing.assert_allclose(np.cov(errors[:, 0].T), expected, atol=1e-3)
    np.testing.assert_allclose(device.noise.covariance([0.5] * 3), expected, atol=1e-12)
    np.testing.assert_array_equal(errors[:, 0], errors[:, 1])
    assert np.allclose(device.measure(drive, 2) - drive[:, None], errors) == (name == "pattern_error")


@pytest.mark.parametrize("rings", [4, 16])
def test_rings_with_heat_crosstalk_are_programmed_to_their_noise(rings):
    bank = RingBank(rings)
    cal = calibrated(bank)
    shares = cal.noise.drive_crosstalk
    assert cal.noise.drive_power == 2
    np.testing.assert_allclose(shares / np.diag(shares)[:, None], bank.shares, atol=0.002)
    error, predicted = run_errors(bank, cal)
    assert error < 0.005
    assert error == pytest.approx(predicted, rel=0.1)
    # The corners of the span are the hardest to reach together.
    low, high = np.reshape(cal.noise.span if cal.noise.channel_spans is None else cal.noise.channel_spans, (2, -1))
    corners = np.where(np.random.default_rng(0).random((100, rings)) < 0.5, low, high)
    np.testing.assert_allclose(bank.clean(cal.noise.drive_for(corners)), corners, atol=0.005)


def test_heat_crosstalk_before_a_gentle_curve():
    shares = np.eye(12) + 0.06 * (np.eye(12, k=1) + np.eye(12, k=-1))
    device = PlainDevice(lambda drive: np.tanh(1.5 * np.sqrt(drive**2 @ shares)), 12, noise=0.03)
    assert true_miss(calibrated(device), device) < 0.004


def test_small_changes_pull_back_through_mixed_drives():
    noise = hn.NoiseModel(drive_crosstalk=[[0.9, 0.1], [0.2, 0.8]], drive_power=2, response="mach_zehnder")
    drive = np.array([0.3, 0.7])
    slopes = (noise.signal(drive + 1e-7 * np.eye(2)) - noise.signal(drive)) / 1e-7
    np.testing.assert_allclose(noise.path.pull(drive, np.eye(2)), slopes, rtol=1e-5)


def ring(drive, centre=0.5, width=0.1, height=1.0):
    return height / (1 + ((drive**2 - centre) / width) ** 2)


def test_a_function_gets_its_parameters_with_intervals(tmp_path):
    bank = RingBank(8)
    cal = calibrated(bank, feeds="in_order", response=ring)
    found = cal.response_parameters
    covered = [
        each.low <= truth <= each.high
        for name in ("centre", "width", "height")
        for each, truth in zip(found[name], getattr(bank, name), strict=True)
    ]
    assert np.mean(covered) > 0.8
    assert max(each.high - each.low for each in found["centre"]) < 0.002
    cal.save(tmp_path / "cal.json")
    assert hn.load_calibration(tmp_path / "cal.json") == cal


def test_a_function_that_does_not_fit_gives_way():
    device = PlainDevice(fringes(4), 4)
    cal = calibrated(device, response=lambda drive, gain=1.0: gain * drive)
    assert (codes(cal), cal.response_parameters) == (["function_misses"], {})
    assert true_miss(cal, device) < 0.002


@pytest.mark.parametrize(
    ("response", "words"),
    [("ring", "must be a function"), (lambda d: d, "numbers to fit"), (lambda d, a: float(d), "arrays")],
)
def test_a_function_that_cannot_be_fitted_is_refused(response, words):
    with pytest.raises(hn.InputError, match=words):
        calibrated(PlainDevice(lambda drive: drive, 2), response=response)


@pytest.mark.parametrize("seed", range(12))
def test_small_and_odd_plans_calibrate(seed):
    rng = np.random.default_rng(seed)
    channels, patterns = int(rng.choice([1, 2, 3, 9])), int(rng.choice([1, 2, 3, 6]))
    device = PlainDevice(fringes(channels, rng.choice([0.3, 2])), channels, noise=10 ** rng.uniform(-4, 0), seed=seed)
    drive = None if seed % 3 == 0 else rng.random((patterns, channels)).round(1)
    cal = hn.calibrate(hn.acquire(device, drive, repeats=int(rng.choice([2, 5, 40]))))
    assert np.isfinite(cal.noise.signal(rng.random((5, channels)))).all()


def test_gains_that_are_decades_apart_leave_no_miss():
    gain, device = np.array([1, 1, 1, 500]), PlainDevice(lambda drive: drive, 4)
    plain = device._read
    device._read = lambda signal, repeats: gain * plain(signal, repeats)
    cal = calibrated(device)
    np.testing.assert_allclose(cal.noise.gain, gain, rtol=0.005)
    assert not cal.held_out.miss
