"""Devices that multiply, in plain numpy. They share no code with the emulator."""

import numpy as np

import hwnoise as hn


class Multiplier:
    simultaneous, has_dark, signed_weights = True, True, False

    def __init__(self, drives, channels, seed):
        self.drives, self.channels, self.rng = drives, channels, np.random.default_rng(seed)
        self.held, self.writes = np.zeros((drives, channels)), 0

    def program(self, weights):
        weights = np.asarray(weights, float)
        assert weights.shape == self.held.shape
        assert ((weights >= -self.signed_weights) & (weights <= 1)).all()
        self.held, self.writes = self.hold(weights), self.writes + 1

    def measure(self, drive, repeats=1):
        drive = np.asarray(drive, float)
        assert ((drive >= 0) & (drive <= 1)).all()
        return self.read(np.repeat(drive[:, None], repeats, axis=1))

    def measure_dark(self, repeats=1):
        return self.measure(np.zeros((1, self.drives)), repeats)[0]

    def snapshot(self):
        return hn.Snapshot(kind=type(self).__name__)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


class LiquidCrystalMask(Multiplier):
    """A round beam through pixels with sin² curves, onto a camera. A clear pixel in the middle passes `photons`."""

    def __init__(self, drives=64, channels=32, *, photons=2000.0, read_noise=2.0, input_gamma=1.0, seed=0):
        super().__init__(drives, channels, seed)
        rows, columns = np.meshgrid(np.linspace(-1, 1, drives), np.linspace(-1, 1, channels), indexing="ij")
        self.light = np.exp(-0.3 * (rows**2 + columns**2)) * self.rng.normal(1, 0.04, rows.shape)
        self.retardance = self.rng.normal(0.95, 0.03, rows.shape)
        self.photons, self.read_noise, self.input_gamma = photons, read_noise, input_gamma

    def hold(self, weights):
        grey = np.rint(255 * weights) / 255
        return self.light * (0.01 + 0.99 * np.sin(np.pi / 2 * self.retardance * grey**1.3) ** 2)

    def read(self, x):
        counts = self.rng.poisson(self.photons * x**self.input_gamma @ self.held)
        return 100 + counts + self.rng.normal(0, self.read_noise, counts.shape)


class Crossbar(Multiplier):
    """Conductances with programming and read noise, between a DAC and an ADC. It reads in microamperes."""

    def __init__(
        self,
        drives=64,
        channels=32,
        *,
        programming_sd=0.03,
        read_sd=0.01,
        input_bits=8,
        output_bits=10,
        full_scale=None,
        stuck=0.0,
        signed=False,
        seed=0,
    ):
        super().__init__(drives, channels, seed)
        self.programming_sd, self.read_sd, self.signed_weights = programming_sd, read_sd, signed
        self.stuck = self.rng.random((drives, channels)) < stuck
        self.input_steps, self.full_scale = 2**input_bits - 1, full_scale or (0.3 if signed else 0.6) * drives + 2
        self.step = self.full_scale * (1 + signed) / (2**output_bits - 1 - signed)

    def hold(self, weights):
        held = weights + self.rng.normal(0, self.programming_sd, weights.shape)
        return np.where(self.stuck, 0.0, held if self.signed_weights else np.maximum(held, 0))

    def read(self, x):
        x = np.rint(x * self.input_steps) / self.input_steps
        sums = x @ self.held
        sums += self.read_sd * np.linalg.norm(x, axis=-1, keepdims=True) * self.rng.standard_normal(sums.shape)
        return 5.0 * np.clip(
            np.rint(sums / self.step) * self.step, -self.full_scale * self.signed_weights, self.full_scale
        )


class RingBank(Multiplier):
    """Rings on a grid, tuned by heaters. Each drops a Lorentzian share, and warms its neighbours."""

    def __init__(self, drives=4, channels=4, *, crosstalk=0.05, half_width=0.08, noise=0.003, signed=False, seed=0):
        super().__init__(drives, channels, seed)
        places = np.indices((drives, channels)).reshape(2, -1).T
        self.heat = crosstalk ** np.abs(places[:, None] - places).sum(axis=2)
        self.resonance = self.rng.uniform(0.35, 0.65, len(places))
        self.half_width = half_width * self.rng.uniform(0.9, 1.1, len(places))
        self.noise, self.signed_weights = noise, signed

    def hold(self, weights):
        volts = (weights + 1) / 2 if self.signed_weights else weights
        detuning = (self.heat @ volts.ravel() ** 2 - self.resonance) / self.half_width
        dropped = (0.95 / (1 + detuning**2)).reshape(weights.shape)
        return 2 * dropped - 1 if self.signed_weights else dropped

    def read(self, x):
        sums = x @ self.held
        return sums + self.rng.normal(0, self.noise, sums.shape)
