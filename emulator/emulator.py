"""A device that samples a `NoiseModel`."""

import math
import threading
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, Seed, whole_number
from hwnoise.core.calibration import Hardware, model_of, noise_of
from hwnoise.core.device import Instrument, Snapshot, checked_drive
from hwnoise.core.errors import InputError
from hwnoise.core.noise.fingerprint import FIRST_FIELDS, fingerprint
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.plan import Plan
from hwnoise.emulator.sampling.kernels import relax
from hwnoise.emulator.sampling.sampler import Sampler


def labels_of(
    channels: int, rng: Seed, key: object, interval_s: float | None, units: str | None, grid: tuple[int, ...] | None
) -> Snapshot:
    if grid is not None and math.prod(grid) != channels:
        raise InputError(f"grid {grid} does not hold {channels} channels")
    seed = None if rng is None else str(rng if isinstance(rng, int | np.integer) else f"key {key}")
    return Snapshot(kind="emulator", virtual=True, seed=seed, interval_s=interval_s, units=units, grid=grid)


class Emulator:
    """A device that samples a noise model. It stands in for a bench wherever a `Device` is taken.

    It returns its drive plus noise, in the drive's float type, unless `noise` holds further physics. One seed gives the
    same bits however the readings are split over calls or threads.

    Parameters
    ----------
    channels
        How many values a reading has. By default, as many as `noise` has.
    noise
        A `NoiseModel` or a calibration. With a `MatrixModel`, or a calibration that holds one, it is a
        `MatrixDevice`.
    rng
        A seed or a numpy Generator.
    interval_s, units, grid
        They only label recordings.
    plan
        What `acquire` follows by default.

    Examples
    --------
    >>> import hwnoise as hn
    >>> with hn.Emulator(3, hn.NoiseModel(shot=1e-3), rng=0) as device:
    ...     device.measure([[0.2, 0.5, 0.8]], repeats=100).shape
    (1, 100, 3)
    """

    simultaneous = True
    has_dark = True

    def __new__(cls, *arguments: Any, noise: Hardware | None = None, **labels: Any) -> "Emulator":
        noise = arguments[1] if len(arguments) > 1 else noise
        if cls is Emulator and noise is not None and isinstance(model_of(noise), MatrixModel):
            from hwnoise.emulator.multiplier import MatrixEmulator

            return super().__new__(MatrixEmulator)
        return super().__new__(cls)

    def __init__(
        self,
        channels: int | None = None,
        noise: Hardware | None = None,
        *,
        rng: Seed = None,
        interval_s: float | None = None,
        units: str | None = None,
        grid: tuple[int, ...] | None = None,
        plan: Plan | None = None,
    ) -> None:
        model = NoiseModel() if noise is None else noise_of(noise)
        if channels is None and (channels := model.width) is None:
            raise InputError("an Emulator needs channels, since its noise model fits any number")
        self.channels = whole_number(channels, "channels")
        self.noise = model.on_device(self.channels)
        self.drives = int(model.drive_of_channel(self.channels).max()) + 1 + model.idle_drives
        self.plan = plan
        self._sampler, self._path = Sampler(self.noise, self.channels, rng=rng), self.noise.path
        self._labels = labels_of(self.channels, rng, self._sampler.key, interval_s, units, grid)
        self._shot = 0
        self._settled: FloatArray = np.zeros((1, self.channels))
        self._lock = threading.Lock()

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        """Readings (pattern, repeat, channel) for drives (pattern, drive) in 0..1."""
        levels, repeats = checked_drive(drive, self.drives), whole_number(repeats, "repeats")
        with self._lock:
            if not (self._sampler.on_drive or self.noise.settle_readings):
                return self._read(self.noise.signal(levels).astype(levels.dtype, copy=False), repeats, repeats)
            fed = np.repeat(levels[:, None, self.noise.drive_of_channel(self.channels)], repeats, axis=0)
            signal = self._settle(
                self._path.signal(fed, lambda drive: self._sampler.disturbed(drive, self._shot))[:, 0]
            )
            return self._read(signal.astype(levels.dtype), 1, repeats).reshape(len(levels), repeats, self.channels)

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        """Readings (repeat, channel) with no signal."""
        repeats = whole_number(repeats, "repeats")
        with self._lock:
            return self._read(self._settle(np.zeros((repeats, self.channels))), 1, repeats, dark=True)[:, 0]

    def _settle(self, signal: FloatArray) -> FloatArray:
        if self.noise.settle_readings is None:
            return signal
        decays, lagging = np.full(len(signal), math.exp(-1 / self.noise.settle_readings)), np.zeros(signal.shape)
        relax(self._settled, decays, 1 - decays, np.ascontiguousarray(signal, np.float64)[None], 1.0, lagging[None])
        return lagging

    def _read(self, signal: FloatArray, repeats: int, hold: int, *, dark: bool = False) -> FloatArray:
        first_shot, self._shot = self._shot, self._shot + len(signal) * repeats
        readings = self._path.reading(self._sampler.sample(signal, repeats, first_shot, hold=hold, dark=dark))
        return readings.reshape(len(signal), repeats, self.channels)

    def seek(self, shot: int) -> None:
        """Go on from this shot. Drift starts afresh there."""
        with self._lock:
            self._shot = whole_number(shot, "shot", 0)

    def snapshot(self) -> Snapshot:
        # The hash stands for per-channel parts, which can run to megabytes.
        numbers = {name: value for name, value in self.noise if name in FIRST_FIELDS and isinstance(value, int | float)}
        settings = numbers | {"sha256": fingerprint(self.noise)}
        return self._labels.replace(instruments=[Instrument(driver="emulator", settings=settings)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """An emulator has nothing to make safe."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"Emulator({self.noise!r})"
