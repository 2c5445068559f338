"""The emulator of a device that multiplies."""

import functools
import hashlib
import threading

from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, Seed, finite_array, whole_number
from hwnoise.core.calibration import Hardware, model_of
from hwnoise.core.device import Instrument, Snapshot, checked_drive, checked_weights
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.plan import Plan
from hwnoise.emulator.emulator import Emulator, labels_of
from hwnoise.emulator.sampling.tile import Tile


class MatrixEmulator(Emulator):
    """What `Emulator` is for a `MatrixModel`: one tile, whose weights are all 0 until it is programmed.

    Each `program` draws a fresh programming error. The cells' unknown gains and the stuck cells are drawn once.

    Examples
    --------
    >>> import hwnoise as hn
    >>> with hn.Emulator(noise=hn.MatrixModel(inputs=2, outputs=1)) as device:
    ...     device.program([[0.5], [-0.25]])
    ...     device.measure([[1.0, 1.0]]).item()
    0.25
    """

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
        if noise is None or not isinstance(model := model_of(noise), MatrixModel):
            raise InputError("the emulator of a device that multiplies needs a MatrixModel, or a calibration with one")
        if channels is not None and model.outputs not in (None, whole_number(channels, "channels")):
            raise InputError(f"the model is of a tile with {model.outputs} outputs, not {channels}")
        self.matrix = model.replace(outputs=model.outputs or channels)
        self._tile = Tile(self.matrix, rng=rng)
        self.drives, self.channels = self._tile.held.weights.shape
        self.signed_weights, self.noise, self.plan = model.signed_weights, model.output or NoiseModel(), plan
        self._labels = labels_of(self.channels, rng, self._tile.key, interval_s, units, grid)
        self._lock = threading.Lock()

    def program(self, weights: ArrayLike) -> None:
        """Write weights (drive, channel) in 0..1, or in -1..1 if `signed_weights`."""
        checked = checked_weights(weights, self)
        with self._lock:
            self._tile.program(checked)

    def measure(self, drive: ArrayLike, repeats: int = 1) -> FloatArray:
        """Readings (pattern, repeat, channel) of the products with drives (pattern, drive) in 0..1."""
        levels, repeats = checked_drive(drive, self.drives), whole_number(repeats, "repeats")
        with self._lock:
            return self._tile.multiply(levels, repeats)

    def measure_dark(self, repeats: int = 1) -> FloatArray:
        """Readings (repeat, channel) with no light."""
        with self._lock:
            return self._tile.dark(whole_number(repeats, "repeats"))

    def age(self, age_s: float) -> None:
        """Let `age_s` have passed since the last programming."""
        if (seconds := float(finite_array(age_s, "age_s", []))) < 0:
            raise InputError(f"age_s cannot be negative, but is {age_s}")
        with self._lock:
            self._tile.age_s = seconds

    def tune(self, shot: float | None = None, output_range: float | None = None) -> None:
        """Set the light and the ADC's range, as far as the model leaves them open. None: as they were at first."""
        with self._lock:
            self._tile.tune(shot, output_range)

    def seek(self, shot: int) -> None:
        """Go on from this shot."""
        with self._lock:
            self._tile.shot = whole_number(shot, "shot", 0)

    def snapshot(self) -> Snapshot:
        return self._labels.replace(instruments=[Instrument(driver="emulator", settings={"sha256": self._digest})])

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.matrix.model_dump_json(exclude_none=True).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"Emulator({self.matrix!r})"
