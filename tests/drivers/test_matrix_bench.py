"""Benches whose sources also set weights."""

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.core.device import MatrixDevice
from hwnoise.testing.contract import MatrixDeviceContract

from support.bench_tables import detector, served, source

HEATERS = source("qontrol_q8iv", channels=list(range(8)), dark=None, safe=0.5)
METER = detector("keysight_n774x")


class Mask:
    """Three lamps shine through a mask of grey levels on two photodiodes."""

    def __init__(self):
        self.log, self.light, self.grey, self.fails = [], np.zeros(3), np.zeros(6), False

    def shine(self, levels):
        self.log.append(("light", levels))
        self.light = levels

    def show(self, levels):
        self.log.append(("mask", levels))
        self.grey = levels

    def read(self):
        if self.fails:
            self.fails, self.grey = False, np.zeros(6)
            raise OSError("power cut")
        return self.light @ self.grey.reshape(3, 2) / 255

    def bench(self, signed_weights=False, **settings):
        settings = {"channels": 6, "limits": (0, 255), "safe": 7, "settle_s": 0, "step_s": 0} | settings
        return hn.Bench(
            hn.FunctionSource(self.shine, channels=3, limits=(0, 1), safe=0, dark=0, settle_s=0),
            hn.FunctionDetector(self.read, channels=2),
            weights=hn.FunctionSource(self.show, read=lambda: self.grey, **settings),
            signed_weights=signed_weights,
        )


class TestFunctions(MatrixDeviceContract):
    @pytest.fixture(params=[False, True])
    def device(self, request):
        with Mask().bench(request.param) as bench:
            yield bench


class TestTwins(MatrixDeviceContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def device(tmp_path_factory):
        with (
            served(tmp_path_factory.mktemp("bench"), [source()], [METER], weights=[HEATERS]) as (bench, _),
            hn.open_device(bench) as device,
        ):
            yield device


def test_only_a_bench_with_weights_multiplies():
    plain = hn.Bench(hn.FunctionSource(print, limits=(0, 1), safe=0), hn.FunctionDetector(float))
    assert not isinstance(plain, MatrixDevice)
    assert isinstance(Mask().bench(), MatrixDevice)


@pytest.mark.parametrize("signed", [False, True])
def test_the_weights_span_the_limits_row_by_row_and_end_safe_after_the_light(signed):
    mask, (shares, drive) = Mask(), np.split(np.random.default_rng(0).random((3, 6)), [2], axis=1)
    with mask.bench(signed, bits=8) as bench:
        bench.program(2 * shares - 1 if signed else shares)
        np.testing.assert_allclose(bench.measure(drive.T)[:, 0], drive.T @ np.rint(255 * shares) / 255)
        assert bench.snapshot().weight_bits == 8
        mask.log.clear()
    assert list(dict.fromkeys(name for name, _ in mask.log)) == ["light", "mask"]
    assert mask.grey.tolist() == [7] * 6


def test_each_programming_writes_once_and_measuring_never_does():
    mask = Mask()
    with mask.bench() as bench:
        mask.log.clear()
        for _ in range(2):
            bench.program(np.full((3, 2), 0.5))
            bench.measure(np.eye(3))
            bench.measure_dark()
        with pytest.raises(hn.LimitError, match=r"weight \(2, 1\)"):
            bench.program([[0, 0], [0, 0], [0, -0.1]])
        assert sum(name == "mask" for name, _ in mask.log) == 2


def test_weights_are_ramped_and_come_back_after_a_fault_but_not_after_closing():
    mask = Mask()
    with (bench := mask.bench(max_step=50)):
        bench.program(np.ones((3, 2)))
        assert np.abs(np.diff([levels[0] for name, levels in mask.log if name == "mask"])).max() <= 50
        mask.fails = True
        with pytest.raises(hn.DeviceError, match="power cut"):
            bench.measure([[1, 1, 1]])
        assert bench.measure([[1, 1, 1]]).tolist() == [[[3, 3]]]
    with bench:
        assert mask.grey.tolist() == [7] * 6


@pytest.mark.parametrize(("settings", "cause"), [({"channels": 5}, "need 6"), ({"dark": 0}, "hold, scan or dark")])
def test_weights_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(hn.InputError, match=cause):
        Mask().bench(**settings)


@pytest.mark.parametrize("signed", [False, True])
def test_the_twins_multiply(tmp_path, signed):
    weights, drive = np.random.default_rng(1).uniform(-signed, 1, (2, 4)), np.array([[0.9, 0.3]])
    with served(tmp_path, [source()], [METER], weights=[HEATERS], signed_weights=signed) as (bench, twin_of):
        with hn.open_device(bench) as device:
            device.program(weights)
            shares = device.measure(drive, 400).mean(axis=1) / 8e-4
        assert [twin_of(HEATERS).level(channel) for channel in range(8)] == [0.5] * 8
    np.testing.assert_allclose(2 * shares - 1 if signed else shares, drive @ weights / 2, atol=0.015)


def test_a_bench_file_can_hold_an_emulator_that_multiplies(tmp_path):
    text = '[emulator.matrix]\ninputs = 2\noutputs = 1\nencoding = "signed"\n'
    (tmp_path / "chip.toml").write_text(text)
    with hn.open_device(tmp_path / "chip.toml") as device:
        device.program([[0.5], [-0.25]])
        assert device.measure([[1, 1]]).item() == pytest.approx(0.25)
