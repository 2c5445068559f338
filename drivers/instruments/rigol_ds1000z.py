"""Rigol DS1000Z oscilloscopes."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.instruments.digitizer import Oscilloscope
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import now_s

_BYTE = 0
_CHUNK_POINTS = 250_000
_DIVISIONS = 12
_ARMING_S = 0.5


class RigolDS1000Z(Oscilloscope):
    driver: ClassVar[str] = "rigol_ds1000z"

    record_s: Positive = 0.012
    points: PositiveInt | None = None
    """The memory depth. None: the smallest."""

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if self.points not in (None, *self._depths):
            raise InputError(f"points must be one of {self._depths} with {self.width} channels, not {self.points}")
        return self

    @property
    def _depths(self) -> list[int]:
        shared_by = self.width if self.width <= 2 else 4
        return [depth // shared_by for depth in (12_000, 120_000, 1_200_000, 12_000_000, 24_000_000)]

    @property
    def _depth(self) -> int:
        return self.points or self._depths[0]

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity=r"^rigol[^,]*,\s*(DS|MSO)1(05|07|10)4Z")

    @property
    def own_bandwidth_hz(self) -> float:
        return 1e7 * int(self.model.partition("4Z")[0][-2:])

    def configure(self) -> None:
        self.link.write(":RUN")  # the depth can be set only while it runs
        self.show_channels(4, -sum(self.range_v) / 2)
        self.fix("acquisition", ":ACQ:TYPE", "NORM", reads="NORM.*")
        self.fix("timebase_s", ":TIM:MAIN:SCAL", self.record_s / _DIVISIONS)
        self.fix("points", ":ACQ:MDEP", self._depth, reads=self._depth)
        self.command(":STOP")
        self.fix("mode", ":WAV:MODE", "RAW", reads="RAW")
        self.fix("format", ":WAV:FORM", "BYTE", reads="BYTE")

    def capture(self) -> tuple[list[FloatArray], float]:
        self._trigger()
        columns = []
        for channel in self.channels:
            preamble = self.preamble(channel, _BYTE)
            codes = np.concatenate([self._chunk(first) for first in range(0, self._depth, _CHUNK_POINTS)])
            volts = (codes - (preamble.y_origin + preamble.y_reference)) * preamble.y_increment
            columns.append(np.select([codes == 0, codes == 255], [-np.inf, np.inf], volts))
        return columns, preamble.x_increment

    def duration_s(self, repeats: int) -> float:
        return self.records_s(repeats, self._depth, self.record_s)

    def _status(self) -> str:
        if (status := self.ask(":TRIG:STAT?").upper()) not in ("TD", "WAIT", "RUN", "AUTO", "STOP"):
            raise self.link.distrust(f"{status!r:.40} is not a trigger status")
        return status

    def _trigger(self) -> None:
        """STOP can belong to the capture before. It counts once the scope was seen armed, or has had time to arm."""
        record_s = _DIVISIONS * self.watched_number("timebase_s")
        self.link.write(":RUN")
        self.poll("starting", lambda: self._status() != "STOP", record_s)
        self.link.write(":SING")
        armed, triggered_itself_s = False, now_s() + 2 * record_s + _ARMING_S

        def stopped() -> bool:
            nonlocal armed
            if (status := self._status()) == "WAIT":
                armed = True
                self.link.write(":TFOR")
            return status == "STOP" and (armed or now_s() > triggered_itself_s)

        self.poll("the capture", stopped, 3 * record_s + _ARMING_S)

    def _chunk(self, first: int) -> NDArray[np.uint8]:
        count = min(_CHUNK_POINTS, self._depth - first)
        self.link.write(f":WAV:STAR {first + 1}")
        self.link.write(f":WAV:STOP {first + count}")
        if len(codes := self.link.query_block(":WAV:DATA?", np.uint8, count)) != count:
            raise self.link.distrust(f"it sent {len(codes)} of {count} samples")
        return codes
