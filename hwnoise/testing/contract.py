"""The checks that every device passes."""

from collections.abc import Iterator

import numpy as np
import pytest

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Device, MatrixDevice, Snapshot, Timed
from hwnoise.core.errors import DeviceError, HwnoiseError


class DeviceContract:
    """Subclass this as `TestSomething`, with a fixture `device` that yields your open device.

    The checks drive the patterns of the fixture `drive`: 0.25 and 0.5 on every drive, unless you override it.
    """

    @pytest.fixture
    def device(self) -> Iterator[Device]:
        raise NotImplementedError("define a fixture named `device` in the subclass")

    @pytest.fixture
    def drive(self, device: Device) -> FloatArray:
        return np.repeat([[0.25], [0.5]], device.drives, axis=1)

    def test_is_a_device(self, device: Device) -> None:
        assert isinstance(device, Device)
        assert device.channels >= 1
        assert device.drives >= 1

    @pytest.mark.parametrize("repeats", [1, 3])
    def test_readings_are_floats_as_pattern_repeat_channel(
        self, device: Device, drive: FloatArray, repeats: int
    ) -> None:
        readings = device.measure(drive, repeats=repeats)
        assert readings.shape == (len(drive), repeats, device.channels)
        assert readings.dtype.kind == "f"
        assert not np.isnan(readings).any()

    def test_measure_leaves_its_input_alone(self, device: Device, drive: FloatArray) -> None:
        before = drive.copy()
        readings = device.measure(drive)
        np.testing.assert_array_equal(drive, before)
        assert not np.shares_memory(readings, drive)

    def test_later_calls_leave_earlier_readings_alone(self, device: Device, drive: FloatArray) -> None:
        first = device.measure(drive[:1], repeats=2)
        kept = first.copy()
        device.measure(drive[-1:].tolist(), repeats=2)
        np.testing.assert_array_equal(first, kept)

    def test_dark_is_given_or_refused_as_declared(self, device: Device) -> None:
        if device.has_dark:
            assert device.measure_dark(repeats=3).shape == (3, device.channels)
        else:
            with pytest.raises(DeviceError):
                device.measure_dark(repeats=3)

    @pytest.mark.parametrize("value", [-0.01, 1.01, np.nan, np.inf])
    def test_a_bad_drive_is_refused_and_the_device_lives_on(
        self, device: Device, drive: FloatArray, value: float
    ) -> None:
        bad = drive.copy()
        bad[-1, -1] = value
        with pytest.raises(HwnoiseError):
            device.measure(bad)
        assert len(device.measure(drive)) == len(drive)

    def test_wrong_shapes_are_refused(self, device: Device, drive: FloatArray) -> None:
        for bad in (drive[0], drive[:0], drive[None], np.hstack([drive, drive])):
            with pytest.raises(HwnoiseError):
                device.measure(bad)

    def test_no_repeats_are_refused(self, device: Device, drive: FloatArray) -> None:
        with pytest.raises(HwnoiseError):
            device.measure(drive, repeats=0)

    def test_the_snapshot_is_plain_data_that_measuring_does_not_change(self, device: Device, drive: FloatArray) -> None:
        stored = device.snapshot().model_dump_json()
        device.measure(drive, repeats=2)
        assert device.snapshot() == Snapshot.model_validate_json(stored)

    def test_times_if_any_run_forward_with_one_for_each_shot(self, device: Device, drive: FloatArray) -> None:
        device.measure(drive, repeats=3)
        times = device.reading_times_s() if isinstance(device, Timed) else np.empty(0)
        assert times.shape in ((0,), (3 * len(drive),))
        assert np.all(np.diff(times.reshape(-1, 3)) >= 0)


class MatrixDeviceContract(DeviceContract):
    """The same for a device that multiplies, with checks of `program`. The fixture `weights` is what they write."""

    @pytest.fixture
    def weights(self, device: MatrixDevice) -> FloatArray:
        return np.full((device.drives, device.channels), 0.9)

    @pytest.fixture(autouse=True)
    def _programmed(self, device: MatrixDevice, weights: FloatArray) -> None:
        device.program(weights)

    def test_is_a_matrix_device(self, device: MatrixDevice) -> None:
        assert isinstance(device, MatrixDevice)
        assert isinstance(device.signed_weights, bool)

    def test_programming_changes_neither_its_input_nor_the_snapshot(
        self, device: MatrixDevice, weights: FloatArray
    ) -> None:
        before, halved = device.snapshot(), weights / 2
        device.program(halved)
        np.testing.assert_array_equal(halved, weights / 2)
        assert device.snapshot() == before

    @pytest.mark.parametrize("value", [-0.01, 1.01, np.nan, np.inf])
    def test_bad_weights_write_nothing(
        self, device: MatrixDevice, drive: FloatArray, weights: FloatArray, value: float
    ) -> None:
        def mean_readings() -> FloatArray:
            return np.asarray(device.measure(drive, repeats=20).mean(axis=1))

        device.program(weights / 4)
        if_written = mean_readings()
        device.program(weights)
        before, bad = mean_readings(), weights / 4
        bad[-1, -1] = value - (device.signed_weights and value < 0)
        with pytest.raises(HwnoiseError):
            device.program(bad)
        assert np.linalg.norm(mean_readings() - before) < np.linalg.norm(if_written - before) / 2

    def test_wrong_shapes_of_weights_are_refused(self, device: MatrixDevice, weights: FloatArray) -> None:
        for bad in (weights.ravel(), weights[None], np.vstack([weights, weights]), np.hstack([weights, weights])):
            with pytest.raises(HwnoiseError):
                device.program(bad)
