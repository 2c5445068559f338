"""Rigol DS1000Z oscilloscopes."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.instruments.digitizer import SAMPLES_PER_SLOT, Oscilloscope
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import now_s
from hwnoise.drivers.wired import scpi_number

_BYTE = 0
_CHUNK_POINTS = 250_000
_DIVISIONS = 12
_ARMING_S = 0.5
_TIMEBASES_S = [digit * 10.0**power for power in range(-8, 2) for digit in (1, 2, 5)]


class RigolDS1000Z(Oscilloscope):
    driver: ClassVar[str] = "rigol_ds1000z"

    record_s: Positive = 0.012
    points: PositiveInt | None = None
    """The memory depth. None: the smallest."""

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if self.points not in (None, *self._depths):
            raise InputError(f"points must be one of {self._depths} with {len(self.shown)} channels, not {self.points}")
        if isinstance(self.trigger, str):
            raise InputError("trigger must be a channel, since this scope has no other trigger input")
        return self

    def for_waveform(self, slot_s: float | None, slots: int, period_slots: float) -> Self:
        needed = slots + period_slots  # wherever it starts, such a record holds one whole waveform
        least_s = 1.05 * needed * (slot_s or 1.0) / _DIVISIONS
        scale_s = next((scale for scale in _TIMEBASES_S if scale >= least_s), _TIMEBASES_S[-1])
        wanted = SAMPLES_PER_SLOT * needed * scale_s / least_s
        depth = next((depth for depth in self._depths if depth >= wanted / 2), self._depths[-1])
        return self.with_defaults(record_s=_DIVISIONS * scale_s, points=depth)

    @property
    def _depths(self) -> list[int]:
        shared_by = len(self.shown) if len(self.shown) <= 2 else 4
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
        self.command(":TRIG:SWE AUTO", ":RUN")  # the depth can be set only while it runs
        self.show_channels(4, -sum(self.range_v) / 2)
        self.fix("acquisition", ":ACQ:TYPE", "NORM", reads="NORM.*")
        self.fix("timebase_mode", ":TIM:MODE", "MAIN", reads="MAIN")
        self.fix("zoom", ":TIM:DEL:ENAB", 0, reads=0)
        self.fix("delay_s", ":TIM:MAIN:OFFS", 0, reads=0)
        self.set_trigger()
        # The timebase may read back its old value until the depth is written again.
        self.command(f":TIM:MAIN:SCAL {scpi_number(self.record_s / _DIVISIONS)}")
        self.fix("points", ":ACQ:MDEP", self._depth, reads=self._depth)
        self.watch("timebase_s", ":TIM:MAIN:SCAL?")
        self.command(":STOP")
        self.fix("mode", ":WAV:MODE", "RAW", reads="RAW")
        self.fix("format", ":WAV:FORM", "BYTE", reads="BYTE")

    def capture(self) -> tuple[list[FloatArray], float]:
        self._take_single()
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

    def _take_single(self) -> None:
        """STOP can belong to the capture before. It counts once the scope was seen armed, or has had time to arm."""
        record_s = _DIVISIONS * self.watched_number("timebase_s")
        self.link.write(":RUN")
        self.poll("starting", lambda: self._status() != "STOP", record_s)
        self.link.write(":SING")
        armed, triggered_itself_s = False, now_s() + 2 * record_s + _ARMING_S

        def stopped() -> bool:
            nonlocal armed
            status = self._status()
            if self.trigger is not None:
                armed |= status != "STOP"
            elif status == "WAIT":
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
