"""Benches in plain numpy with ordinary flaws, mixed at random. No hwnoise code makes their readings."""

import numpy as np
from scipy.signal import lfilter

import hwnoise as hn

CURVES = ("linear", "sine", "fringes", "saturating", "square", "ring", "falling")
FLAWS = (
    *("coarse drives", "hysteresis", "heat crosstalk", "light crosstalk", "far crosstalk", "settling", "shuffled"),
    *("unequal gains", "beam", "dead channel", "compression", "coarse converter", "clipping", "leak", "drive noise"),
    *("spikes", "heavy tails", "telegraph", "photons", "avalanche", "hum", "pickup"),
    *("shared drift", "own drift", "random walk", "pink gain", "moving dark", "droop"),
)
_CLOCK = 1 << 18  # slow noises repeat after this many readings


class FlawedBench:
    simultaneous = has_dark = True

    def __init__(self, seed, flaws=None, curve=None, channels=None):
        r = self.rng = np.random.default_rng(seed)
        self.curve, width = curve or str(r.choice(CURVES)), int(r.choice([4, 6, 8, 12, 16, 24, 32]))
        self.flaws = set(r.choice(FLAWS, r.integers(1, 5), replace=False).tolist() if flaws is None else flaws)
        n = self.channels = self.drives = channels or width
        self.size = {flaw: r.uniform(0.3, 1) * (flaw in self.flaws) for flaw in FLAWS}
        self.scale, self.dark = 10 ** r.uniform(-6, 4), r.uniform(0, 0.2, n)
        self.sd = 10 ** r.uniform([-2.3, -2.8, -2.3, -2.5], [-1.0, -1.4, -1.1, -1.2])
        self.shape = r.random((2, n))
        self.gain = np.exp(r.normal(0, 0.03 + 0.3 * self.size["unequal gains"], n))
        self.gain *= np.exp(-2 * self.size["beam"] * np.linspace(-1, 1, n) ** 2)
        self.gain[r.integers(n)] *= "dead channel" not in self.flaws
        self.order = r.permutation(n) if "shuffled" in self.flaws else np.arange(n)
        apart = np.abs(np.arange(n)[:, None] - np.arange(n))
        self.heat = np.where(apart, 0.08 * self.size["heat crosstalk"] / np.maximum(apart, 1) ** 2, 1)
        self.light = np.eye(n) + 0.1 * self.size["light crosstalk"] * (apart == 1)
        self.light += 0.1 * self.size["far crosstalk"] * np.eye(n)[r.permutation(n)]
        self.pickup, self.memory = r.normal(1, 0.6, n), 10 ** r.uniform(0.5, 3)
        self.slow = {
            name: self._slow(power) for name, power in (("random walk", 2), ("pink gain", 1), ("moving dark", 2))
        }
        self.clock, self.position, self.warmth = 0, np.zeros(n), np.zeros((1, 1))
        self.states = {name: np.zeros((1, n)) for name in ("settling", "shared drift", "own drift", "telegraph")}

    def _slow(self, power):
        """Its rms is about 1 over 10,000 readings."""
        frequency = np.maximum(np.fft.rfftfreq(_CLOCK), 1 / _CLOCK)
        series = np.fft.irfft(self.rng.normal(size=(len(frequency), 2)) @ [1, 1j] / frequency ** (power / 2))
        return (series - series[0]) / np.sqrt(series[: _CLOCK // 8192 * 8192].reshape(-1, 8192).var(axis=1).mean())

    def _response(self, u):
        a, b = self.shape
        return {
            "linear": lambda: u,
            "sine": lambda: np.sin(np.pi / 2 * u * (0.9 + 0.3 * a) + 0.2 * b) ** 2,
            "fringes": lambda: np.sin(np.pi * u * (1 + 0.5 * a) + np.pi * b) ** 2,
            "saturating": lambda: u * (1.3 + a) / (np.abs(u) + 0.3 + a),
            "square": lambda: u**2,
            "ring": lambda: 1 / (1 + ((u - 0.4 - 0.2 * a) / (0.06 + 0.15 * b.mean())) ** 2),
            "falling": lambda: np.exp(-(2 + a) * u),
        }[self.curve]()

    def _wander(self, name, shape):
        decay = np.exp(-1 / self.memory)
        kicks = self.rng.normal(size=(shape[0], self.channels))
        series, self.states[name] = lfilter([np.sqrt(1 - decay**2)], [1, -decay], kicks, axis=0, zi=self.states[name])
        return series[:, : shape[1]]

    def _light(self, patterns, repeats):
        size, levels = self.size, np.array(patterns, float)
        if size["coarse drives"]:
            steps = 2 ** round(7 - 3.4 * size["coarse drives"]) - 1
            levels = np.rint(levels * steps) / steps
        for row in levels if size["hysteresis"] else ():
            row[:] = self.position = np.clip(
                self.position, row - 0.03 * size["hysteresis"], row + 0.03 * size["hysteresis"]
            )
        u = np.repeat(levels[:, self.order], repeats, axis=0)
        u = u + 0.02 * size["drive noise"] * self.rng.normal(size=u.shape)
        if size["heat crosstalk"]:
            u = np.sqrt(u**2 @ self.heat)
        x = (self._response(u) + 0.05 * size["leak"]) * self.gain @ self.light.T
        return x / (1 + 0.15 * size["droop"] * x.mean(axis=1, keepdims=True))  # a supply that sags under load

    def _read(self, x):
        r, size, shape, shared = self.rng, self.size, x.shape, (len(x), 1)
        time = (self.clock + np.arange(len(x)))[:, None] % _CLOCK
        self.clock += len(x)
        if size["settling"]:
            lag = np.exp(-1 / (1.5 * size["settling"]))
            x, self.states["settling"] = lfilter([1 - lag], [1, -lag], x, axis=0, zi=self.states["settling"])
        gain = r.normal(1, self.sd[3], shared) + 0.02 * sum(
            size[name] * self.slow[name][time] for name in ("random walk", "pink gain")
        )
        gain = (
            gain + 0.08 * size["shared drift"] * self._wander("shared drift", shared) if size["shared drift"] else gain
        )
        y = x * gain * r.normal(1, self.sd[2], shape)
        if size["photons"] or size["avalanche"]:
            each = 0.2 ** (1 / size["photons"]) if size["photons"] else 0.01 * size["avalanche"]
            counts = r.poisson(np.maximum(y, 0) / each)
            y = each * (r.gamma(counts) if size["avalanche"] else counts)
        y = y / (1 + np.abs(y * size["compression"]) ** 3) ** (1 / 3)
        y = y + self.sd[0] * (r.standard_t(3, shape) if size["heavy tails"] else r.normal(size=shape))
        y += r.normal(0, self.sd[1], shared) + 0.05 * size["pickup"] * self.pickup * r.normal(size=shared)
        y += (
            0.08 * size["hum"] * np.sin(time / (3 + 20 * self.shape[0, 0]))
            + 0.01 * size["moving dark"] * self.slow["moving dark"][time]
        )
        if size["spikes"]:
            y += (r.random(shape) < 0.02 * size["spikes"]) * r.normal(0.7, 0.5, shape)
        if size["own drift"]:
            y += 0.05 * size["own drift"] * self._wander("own drift", shape)
        if size["telegraph"]:
            flips = np.cumsum(r.random(shape) < 1 / (5 + self.memory / 3), axis=0) + self.states["telegraph"]
            self.states["telegraph"] = flips[-1:] % 2
            y += 0.15 * size["telegraph"] * (flips % 2)
        y = np.minimum(y + self.dark, 1.2 - 0.4 * size["clipping"]) if size["clipping"] else y + self.dark
        if step := 0.06 * size["coarse converter"]:
            y = step * np.rint(y / step)
        return self.scale * y

    def measure(self, drive, repeats=1):
        return self._read(self._light(drive, repeats)).reshape(-1, repeats, self.channels)

    def measure_dark(self, repeats=1):
        return self._read(np.zeros((repeats, self.channels)))

    def snapshot(self):
        return hn.Snapshot(kind="flawed bench")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def __repr__(self):
        return f"{self.channels} × {self.curve}: {', '.join(sorted(self.flaws))}"
