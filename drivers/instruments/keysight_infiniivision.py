"""Keysight InfiniiVision oscilloscopes, series 1000 X to 4000 X."""

import re
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.instruments.digitizer import SAMPLES_PER_SLOT, Oscilloscope
from hwnoise.drivers.links import Dialect

_WORD = 1
_RUNNING = 8
_MOST_POINTS = 8_000_000
# By the two middle digits of the model, from the 2000 X on. Licences can raise it.
_BANDWIDTH_MHZ = {"00": 70, "01": 100, "02": 200, "03": 350, "05": 500, "10": 1000, "15": 1500}


class KeysightInfiniiVision(Oscilloscope):
    driver: ClassVar[str] = "keysight_infiniivision"

    record_s: Positive = 0.01
    points: Annotated[int, Field(ge=100, le=_MOST_POINTS)] = 10_000
    """Asked for in each record. The scope may give fewer."""
    input_ohms: Literal[50, 1_000_000] = 1_000_000

    @model_validator(mode="after")
    def _check_trigger(self) -> Self:
        if self.trigger == "generator":
            raise InputError('trigger must be "external" or a channel: connect the generator\'s Sync output to it')
        return self

    def for_waveform(self, slot_s: float | None, slots: int, period_slots: float) -> Self:
        needed = slots + period_slots  # wherever it starts, such a record holds one whole waveform
        return self.with_defaults(
            record_s=1.05 * needed * (slot_s or 1.0), points=min(round(2 * SAMPLES_PER_SLOT * needed), _MOST_POINTS)
        )

    @property
    def dialect(self) -> Dialect:
        # The maker's name can be changed on these scopes, so only the model counts.
        return Dialect(identity=r"^[^,]*,\s*(DSO|MSO|EDU)[- ]?X[- ]?[1-4]\d\d[24]")

    @property
    def _digits(self) -> str:
        return re.sub(r"\D", "", self.model)[:4]

    @property
    def own_bandwidth_hz(self) -> float | None:
        if self._digits.startswith("1"):
            return 50e6 if self.model.startswith("EDU") else 70e6
        return 1e6 * _BANDWIDTH_MHZ.get(self._digits[1:3], 0) or None

    def configure(self) -> None:
        if max(self.shown) > (inputs := int(self._digits[-1])):
            raise DeviceError(f"{self.label} is a {self.model}, which has no channel {max(self.shown)}")
        impedance = "FIFT" if self.input_ohms == 50 else "ONEM"
        for channel in self.channels:
            self.fix(f"impedance_{channel}", f":CHAN{channel}:IMP", impedance, reads=f"{impedance}.*")
        self.show_channels(inputs, sum(self.range_v) / 2)
        self.fix("timebase_mode", ":TIM:MODE", "MAIN", reads="MAIN")
        self.fix("record_s", ":TIM:RANG", self.record_s)
        self.fix("delay_s", ":TIM:POS", 0, reads=0)
        self.fix_if_known("memory", ":ACQ:MODE", "RTIM", reads="RTIM.*")
        self.fix("acquisition", ":ACQ:TYPE", "NORM", reads="NORM.*")
        # Without AUTO, :DIG would wait for a trigger, and a raw socket could not free it.
        sweep = "AUTO" if self.trigger is None else "NORM"
        self.fix("sweep", ":TRIG:SWE", sweep, reads=f"{sweep}.*")
        self.set_trigger()
        self.fix("format", ":WAV:FORM", "WORD", reads="WORD")
        self.fix("unsigned", ":WAV:UNS", 1, reads=1)
        self.fix("byte_order", ":WAV:BYT", "MSBF", reads="MSBF.*")

    def capture(self) -> tuple[list[FloatArray], float]:
        if self.trigger is None:
            self.link.write(":DIG " + ",".join(f"CHAN{channel}" for channel in self.channels))
            self.numbers(self.link.query("*OPC?", busy_s=3 * self.record_s), 1)
        else:
            self.link.write(":STOP")
            self.number(":AER?")  # reading it forgets the last arming
            self.link.write(":SING")
            self.poll("arming", lambda: self.flag(":AER?"), self.record_s)
            self.poll(
                "the wait for a trigger", lambda: not int(self.number(":OPER:COND?")) & _RUNNING, 3 * self.record_s
            )
        self.command(":WAV:POIN:MODE RAW", f":WAV:POIN {self.points}")
        columns = []
        for channel in self.channels:
            preamble = self.preamble(channel, _WORD)
            codes = self.link.query_block(":WAV:DATA?", ">u2", max(self.points, int(preamble.points)))
            if not codes.all():
                raise self.link.distrust(f"the record of channel {channel} has holes")
            volts = (codes - preamble.y_reference) * preamble.y_increment + preamble.y_origin
            columns.append(np.select([codes >> 8 <= 1, codes >> 8 == 255], [-np.inf, np.inf], volts))
        return columns, preamble.x_increment

    def duration_s(self, repeats: int) -> float:
        return self.records_s(repeats, self.points, self.record_s)
