"""Calibration of devices that multiply, on hardware in plain numpy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn
from hwnoise.emulator.sampling.cells import reach, settings_for
from hwnoise.testing.contract import MatrixDeviceContract

from support.multipliers import Crossbar, LiquidCrystalMask, RingBank

CHIP = hn.MatrixModel(inputs=12, outputs=6, programming_sd=0.05, read_sd=0.02)


def calibrated(device, **options):
    return hn.calibrate(hn.acquire(device, **options))


def programming_error(device, matrix, full_scale):
    """Of random weights within the cells' reach, as a share of the largest. It looks into the device."""
    low, high = reach(matrix, device.held.shape)
    wanted = np.random.default_rng(0).uniform(low, high)
    device.program(settings_for(matrix, wanted))
    return np.sqrt(np.mean((device.held * full_scale / matrix.output.gain - wanted) ** 2))


def test_a_liquid_crystal_mask_is_undone():
    device = LiquidCrystalMask(24, 12, photons=20_000, input_gamma=2.2)
    cal = calibrated(device)
    assert device.writes == 19
    assert cal.problems == ()
    assert programming_error(device, cal.matrix, device.photons) < 0.005
    assert_allclose(cal.matrix.input_response(np.linspace(0, 1, 9)), np.linspace(0, 1, 9) ** 2.2, atol=0.003)
    assert cal.estimates["shot"].value == pytest.approx(1, rel=0.05)
    assert_allclose(cal.noise.dark_offset, 100, atol=1)


@pytest.mark.parametrize("signed", [False, True])
def test_a_crossbar_has_its_errors_found_and_not_undone(signed):
    device = Crossbar(32, 24, programming_sd=0.05, read_sd=0.02, input_bits=5, stuck=0.02, signed=signed)
    cal = calibrated(device)
    assert cal.estimates["programming_sd"].value == pytest.approx(0.05, rel=0.06)
    assert cal.estimates["read_sd"].value == pytest.approx(0.02, rel=0.04)
    assert cal.matrix.input_bits == 5
    assert np.array_equal(cal.matrix.cell_gain == 0, device.stuck)
    assert np.std(cal.matrix.cell_gain[~device.stuck]) < 0.005


def test_neither_spikes_nor_a_soft_limit_pass_for_programming_error():
    class Spiky(Crossbar):
        def read(self, x):
            return super().read(x) + 60 * (self.rng.random((*x.shape[:2], self.channels)) < 2e-4)

    class Soft(Crossbar):
        def read(self, x):
            return -200 * np.tanh(super().read(x) / 200)

    for device, code in ((Spiky(), "outliers"), (Soft(), "products_misfit")):
        cal = calibrated(device)
        assert code in [problem.code for problem in cal.problems]
        assert cal.estimates["programming_sd"].value == pytest.approx(0.03, rel=0.05)
        assert np.mean(cal.matrix.programming_sd) == pytest.approx(0.03, rel=0.15)


def test_overloaded_vectors_are_left_out():
    cal = calibrated(Crossbar(32, 16, full_scale=6))
    assert [problem.code for problem in cal.problems] == ["saturation"]
    assert cal.noise.clip[1] == pytest.approx(30)
    assert cal.estimates["programming_sd"].value == pytest.approx(0.03, rel=0.08)


@pytest.mark.parametrize("signed", [False, True])
def test_rings_that_heat_each_other_are_programmed_to_half_a_percent(signed):
    device = RingBank(3, 3, crosstalk=0.08, half_width=0.06, signed=signed)
    cal = calibrated(device)
    low, high = reach(cal.matrix, (3, 3))
    assert (high - low).min() > 0.85 * (1 + signed)
    assert programming_error(device, cal.matrix, 1) < 0.005 * (1 + signed)


def test_rings_with_too_few_writes_say_so():
    assert "cells_misfit" in [problem.code for problem in calibrated(RingBank(), writes=19).problems]


def test_the_readouts_shared_noise_and_the_weights_bits_are_found():
    output = hn.NoiseModel(additive_uncorrelated=4e-4, additive_correlated=1e-3, multiplicative_correlated=2e-4)
    cal = calibrated(hn.Emulator(noise=CHIP.replace(weight_bits=4, output=output), rng=0))
    for name, truth in {"additive": 1.4e-3, "additive_correlated": 1e-3, "multiplicative_correlated": 2e-4}.items():
        assert cal.estimates[name].value == pytest.approx(truth, rel=0.25)
    assert cal.matrix.weight_bits == 4


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (2, 2)])
@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_the_smallest_tiles_calibrate(shape, noise):
    chip = hn.MatrixModel(inputs=shape[0], outputs=shape[1], read_sd=noise)
    cal = calibrated(hn.Emulator(noise=chip, rng=0))
    assert cal.matrix.read_sd == pytest.approx(noise, abs=0.003)
    assert (cal.matrix.inputs, cal.matrix.outputs, cal.problems) == (*shape, ())


def test_the_twin_of_a_saved_calibration_reads_as_the_device_does(tmp_path):
    device = LiquidCrystalMask(16, 8)
    calibrated(device).save(tmp_path / "cal.json")
    twin, rng = hn.load_calibration(tmp_path / "cal.json").emulator(rng=0), np.random.default_rng(0)
    weights, x = rng.random((16, 8)), rng.random((5, 16))
    device.program(weights), twin.program(weights)
    real, emulated = device.measure(x, 2000), twin.measure(x, 2000)
    assert_allclose(emulated.mean(axis=1), real.mean(axis=1), rtol=0.015)
    assert_allclose(emulated.std(axis=1), real.std(axis=1), rtol=0.12)


def test_an_interrupted_run_resumes_without_writing_again(tmp_path):
    class Failing(Crossbar):
        fails_at = 7

        def program(self, weights):
            if self.writes == self.fails_at:
                raise hn.DeviceError("the link is down")
            super().program(weights)

    device, out = Failing(8, 4), tmp_path / "run.nc"
    with pytest.raises(hn.DeviceError):
        hn.acquire(device, out=out)
    before = hn.read_products(out)
    assert (before.writes, before.unfinished_writes) == (7, 12)
    with pytest.raises(hn.InputError, match="resume"):
        hn.calibrate(before)
    with pytest.raises(hn.FileError, match="exists"):
        hn.acquire(device, out=out)
    with pytest.raises(hn.FileError, match="size of the tile"):
        hn.acquire(Failing(9, 4), out=out, resume=True)
    device.fails_at = None
    whole = hn.acquire(device, out=out, resume=True)
    assert device.writes == 19
    assert np.array_equal(whole.readings[:7], before.readings)
    assert hn.calibrate(hn.read_products(out)) == hn.calibrate(whole)


def test_a_device_that_ignores_its_weights_is_named():
    device = Crossbar(8, 4)
    device.hold = lambda weights: np.full(weights.shape, 0.5)
    with pytest.raises(hn.InputError, match="do not follow the weights"):
        calibrated(device)


def test_the_emulator_multiplies_and_keeps_its_weights_after_a_bad_request():
    device, weights = hn.Emulator(noise=CHIP.scaled(0), rng=0), np.random.default_rng(0).uniform(-1, 1, (12, 6))
    device.program(weights)
    for bad in (2 * weights, weights * np.nan, weights.T):
        with pytest.raises(hn.InputError):
            device.program(bad)
    assert_allclose(pickle.loads(pickle.dumps(device)).measure(np.eye(12))[:, 0], weights, atol=1e-12)
    assert not hasattr(hn.Emulator(3), "program")


class TestTheEmulatorKeepsTheContract(MatrixDeviceContract):
    @pytest.fixture
    def device(self):
        return hn.Emulator(noise=CHIP, rng=0)
