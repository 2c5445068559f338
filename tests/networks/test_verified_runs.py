"""A run that verifies its calibration as it goes."""

import numpy as np
import pytest

import hwnoise as hn

RNG = np.random.default_rng(0)
NET = hn.Network([hn.Dense(RNG.normal(size=(5, 8))), hn.Tanh(), hn.Analog(), hn.Dense(RNG.normal(size=(8, 3)))])
X = RNG.normal(size=(30, 5))


class Fading(hn.Emulator):
    gain = 1.0

    def measure(self, drive, repeats=1):
        return self.gain * super().measure(drive, repeats)


def test_a_faded_device_is_refreshed_once(tmp_path):
    device = Fading(4, hn.NoiseModel(additive_uncorrelated=1e-6), rng=0)
    cal = hn.calibrate(hn.acquire(device))
    device.gain = 0.8
    result = hn.run(NET, X, device, cal, 2, verify_every=10, out=tmp_path / "run.nc")
    assert [(check.sample, check.refreshed) for check in result.checks] == [(0, True), (10, False), (20, False)]
    assert result.rms_error(NET(X)) < 0.5 * hn.run(NET, X, device, cal, 2).rms_error(NET(X))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run.from10.nc", "run.from20.nc", "run.nc"]
    with pytest.raises(hn.InputError, match="its Calibration"):
        hn.run(NET, X, device, cal.noise, verify_every=10)
