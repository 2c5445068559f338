"""Keysight InfiniiVision oscilloscopes, series 1000 X to 4000 X."""

import re
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import DeviceError
from hwnoise.core.settings import Positive
from hwnoise.drivers.instruments.digitizer import Oscilloscope
from hwnoise.drivers.links import Dialect

_WORD = 1
# By the two middle digits of the model, from the 2000 X on. Licences can raise it.
_BANDWIDTH_MHZ = {"00": 70, "01": 100, "02": 200, "03": 350, "05": 500, "10": 1000, "15": 1500}


class KeysightInfiniiVision(Oscilloscope):
    driver: ClassVar[str] = "keysight_infiniivision"

    record_s: Positive = 0.01
    points: Annotated[int, Field(ge=100, le=8_000_000)] = 10_000
    """Asked for in each record. The scope may give fewer."""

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
        if max(self.channels) > (inputs := int(self._digits[-1])):
            raise DeviceError(f"{self.label} is a {self.model}, which has no channel {max(self.channels)}")
        self.show_channels(inputs, sum(self.range_v) / 2)
        self.fix("timebase_mode", ":TIM:MODE", "MAIN", reads="MAIN")
        self.fix("record_s", ":TIM:RANG", self.record_s)
        self.fix("acquisition", ":ACQ:TYPE", "NORM", reads="NORM.*")
        # Without it, :DIG would wait for a trigger, and a raw socket could not free it.
        self.fix("sweep", ":TRIG:SWE", "AUTO", reads="AUTO")
        self.fix("format", ":WAV:FORM", "WORD", reads="WORD")
        self.fix("unsigned", ":WAV:UNS", 1, reads=1)
        self.fix("byte_order", ":WAV:BYT", "MSBF", reads="MSBF.*")

    def capture(self) -> tuple[list[FloatArray], float]:
        self.link.write(":DIG " + ",".join(f"CHAN{channel}" for channel in self.channels))
        self.numbers(self.link.query("*OPC?", busy_s=3 * self.record_s), 1)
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
