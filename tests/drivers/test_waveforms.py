"""Time slots as channels, on optics in plain numpy."""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.drivers import WaveformBench, WaveformDetector, WaveformSource
from hwnoise.testing import DeviceContract

from support.waveform_optics import Optics, fringe

SLOW = tuple(0.75 * np.eye(1, 60)[0] + 0.25 * 0.1 * 0.9 ** np.arange(60) / (1 - 0.9**60))


class TestFunctions(DeviceContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def device():
        with Optics().bench(64) as bench:
            yield bench


def error_of(bench, optics, patterns=1):
    """Against the response at the swing that the bench says it uses."""
    drive = np.random.default_rng(1).random((max(patterns, 4096 // bench.drives), bench.drives))
    swing = bench.snapshot().instruments[-1].settings["swing"]
    return np.sqrt(np.mean((bench.measure(drive)[:, 0] - 0.1 - optics.response(0.5 + swing * (drive - 0.5))) ** 2))


def noise_after_undoing(optics):
    return optics.noise * np.sqrt(np.mean(np.abs(np.fft.fft(optics.tail, 4096)) ** -2.0))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tail": (1.0,)},
        {"tail": SLOW},
        {"tail": (0.1, 0.7, 0.3, -0.1)},
        {"noise": 0.0005},
        {"noise": 0.1},
        {"samples": 8, "capture": "rolled", "delay_slots": 700},
        {"samples": 4, "capture": "cut", "delay_slots": 900},
        {"samples": 12.7, "capture": "free", "clock_error": 2e-4},
        {"response": lambda drive: 1 - drive},
        {"response": lambda drive: fringe(2 * drive)},
        {"tail": (1.0,), "drive_tail": (0.75, 0.25), "noise": 0.002},
        {"drive_tail": (0.8, 0.16, 0.032, 0.008), "noise": 0.002},
    ],
    ids=lambda changes: ", ".join(changes),
)
def test_only_the_noise_is_left(changes):
    optics = Optics(**changes)
    with optics.bench(100) as bench:
        # With a clock of its own, the samples at a slot's edges cannot be used.
        assert error_of(bench, optics) < (1.3 if optics.clock_error else 1.1) * noise_after_undoing(optics)


@pytest.mark.parametrize("slots", [1, 64, 3000, 4096])
def test_any_number_of_slots_and_what_the_snapshot_says(slots):
    with (optics := Optics(samples=4, delay_slots=37.25)).bench(slots) as bench:
        assert error_of(bench, optics, patterns=3) < 1.1 * noise_after_undoing(optics)
        measured = bench.snapshot().instruments[-1].measured
    assert measured["delay_slots"] == pytest.approx(37.25, abs=0.1)
    assert measured["tail"][0] == pytest.approx(1 / 3, abs=0.01)


def test_repeats_are_fresh_and_belong_to_their_pattern():
    drive = np.random.default_rng(0).random((3, 64))
    with Optics(tail=(1.0,)).bench(64) as bench:
        readings = bench.measure(drive, 103)
    np.testing.assert_allclose(readings.mean(axis=1), 0.1 + fringe(drive), atol=0.005)
    assert readings.var(axis=1).mean() == pytest.approx(1e-4, rel=0.07)


def test_a_calibration_predicts_the_error_of_a_run_in_another_session():
    optics, rng = Optics(), np.random.default_rng(0)
    with optics.bench(64) as bench:
        calibration = hn.calibrate(hn.acquire(bench, repeats=50))
    x = rng.random((600, 64))
    # Neighbours are added, so the noise that undoing the tail has correlated shows.
    network = hn.Network([hn.Analog(), hn.Dense(np.kron(np.eye(8), np.ones((8, 1))))])
    with optics.bench(64) as bench:
        measured = hn.run(network, x, bench, calibration, repeats=1).mean - network(x)
    predicted = hn.simulate(network, x, calibration, repeats=1, rng=0).mean - network(x)
    assert np.sqrt(np.mean(measured**2)) == pytest.approx(np.sqrt(np.mean(predicted**2)), rel=0.25)


def test_the_dark_needs_no_markers_when_the_laser_is_off():
    optics = Optics()
    laser = hn.FunctionSource(lambda level: setattr(optics, "laser", level[0]), hold=1, safe=0, dark=0, settle_s=0)
    with optics.bench(64, [laser], dark=None) as bench:
        assert bench.measure_dark(20).mean() == pytest.approx(0.1, abs=0.002)
        assert bench.measure(np.ones((1, 64)), 20).mean() == pytest.approx(1.1, abs=0.002)
    assert optics.laser == 0


def test_an_overload_marks_its_slot_and_the_one_that_holds_its_tail():
    with Optics().bench(6, range=(-1, 0.95)) as bench:
        readings = bench.measure([[0.5, 0.9, 1, 0.2, 0.2, 0.2]])[0, 0]
    assert np.isposinf(readings).tolist() == [False, True, True, True, False, False]


def test_every_sample_is_within_the_limits_and_any_exit_ends_flat_and_safe():
    optics, extremes = Optics(drive_tail=(0.75, 0.25), noise=0.002), []
    write = optics.write
    optics.write = lambda levels: (extremes.extend([levels.min(), levels.max()]), write(levels))
    with pytest.raises(KeyboardInterrupt), optics.bench(64) as bench:  # noqa: PT012
        bench.measure([np.arange(64) % 2])
        raise KeyboardInterrupt
    assert 0 <= min(extremes) < max(extremes) <= 2
    assert set(optics.played[-1]) == {0.25}


def test_a_capture_of_the_waveform_before_is_never_a_reading():
    with (optics := Optics()).bench(64) as bench:
        bench.measure(np.zeros((1, 64)))
        old = optics.read()
        optics.rng = type("Replay", (), {"normal": lambda *_: old - 0.1})()
        optics.laser = 0
        with pytest.raises(hn.DeviceError, match="played last"):
            bench.measure(np.ones((1, 64)))


@pytest.mark.parametrize(
    "read", [lambda: np.zeros(9000), lambda: np.random.default_rng(0).random(9000), lambda: [1, 2]]
)
def test_a_trace_without_the_waveform_is_refused_and_ends_safe(read):
    played = []
    bench = WaveformBench(WaveformSource(played.append, limits=(0, 1), safe=0), WaveformDetector(read), slots=8)
    with pytest.raises(hn.DeviceError, match="markers are not in the trace"), bench:
        pass
    assert not played[-1].any()


def test_parts_that_cannot_carry_a_waveform_are_refused():
    source, detector = WaveformSource(len, limits=(0, 1), safe=0), WaveformDetector(list)
    with pytest.raises(hn.InputError, match="WaveformSource"):
        WaveformBench(hn.FunctionSource(len, limits=(0, 1), safe=0), detector, slots=8)
    with pytest.raises(hn.InputError, match="WaveformDetector"):
        WaveformBench(source, hn.FunctionDetector(list), slots=8)
    with pytest.raises(hn.InputError, match="slots"):
        WaveformBench(source, detector, slots=0)
