"""Devices in plain numpy whose response is the point: rings with heaters, and any function of the drives."""

import numpy as np

import hwnoise as hn


class PlainDevice:
    """`clean` gives the signals for drives (pattern, channel), once for each setting."""

    simultaneous = has_dark = True

    def __init__(self, clean, channels, noise=0.01, seed=0):
        self.clean, self.channels, self.drives, self.noise = clean, channels, channels, noise
        self.rng, self.readings, self.dark = np.random.default_rng(seed), 0, 0.0

    def _read(self, signal, repeats):
        self.readings += len(signal) * repeats
        return self.dark + signal[:, None] + self.rng.normal(0, self.noise, (len(signal), repeats, self.channels))

    def measure(self, drive, repeats=1):
        return self._read(self.clean(np.asarray(drive, float)), repeats)

    def measure_dark(self, repeats=1):
        return self._read(np.zeros((1, self.channels)), repeats)[0]

    def snapshot(self):
        return hn.Snapshot(kind="plain numpy")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


class RingBank(PlainDevice):
    """Lorentzian drop ports, tuned by heaters whose power is the square of the drive. The noise is 0.3%."""

    def __init__(self, rings, crosstalk=0.08, width=0.1, seed=0):
        super().__init__(self.transmission, rings, 0.003, seed)
        r, apart = self.rng, np.abs(np.arange(rings) - np.arange(rings)[:, None])
        self.shares = np.where(apart, crosstalk * 0.5 ** (apart - 1.0) * r.uniform(0.7, 1, apart.shape), 1.0)
        self.centre, self.width = r.uniform(0.35, 0.7, rings), width * r.uniform(0.8, 1.2, rings)
        self.height = r.uniform(0.9, 1.1, rings)

    def transmission(self, drive):
        return self.height / (1 + ((drive**2 @ self.shares.T - self.centre) / self.width) ** 2)


def run_errors(device, cal, samples=400):
    """The rms error of activations in 0..1 on the device, and on its twin."""
    identity = np.eye(device.channels)
    net = hn.Network([hn.Dense(identity), hn.Analog(range=(0, 1)), hn.Dense(identity)])
    x = np.random.default_rng(0).random((samples, device.channels))
    run = hn.run(net, x, device, cal, 2, progress=False)
    squares = run.variance / 2 + (run.mean - x) ** 2, run.predicted.variance + (run.predicted.mean - x) ** 2
    return tuple(float(np.sqrt(each.mean())) for each in squares)
