"""Qontrol Q8iv modules, alone or in a daisy chain."""

import re
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.settings import Positive
from hwnoise.drivers.links import Dialect
from hwnoise.drivers.parts import ANY_CASE, Source
from hwnoise.drivers.wired import NUMBER, Channels, Wired

_FULL_SCALE = {"v": 12.0, "i": 24.0}
_UNITS = {"v": "V", "i": "mA"}
_CHANNELS_PER_MODULE = 8
_CHAIN_QUIET_S = 0.1
_FAULTS = {
    1: "over-voltage",
    2: "over-current",
    3: "a power fault",
    4: "a calibration fault",
    5: "an output fault",
    10: "an unknown command",
    11: "a bad parameter",
    12: "no such channel",
    13: "a forbidden operation",
    14: "a buffer overflow",
    15: "a serial error",
    30: "too many errors",
    90: "a restart, which has lost all its settings",
}


def _alarm(line: str) -> str | None:
    if not (error := re.search(r"^E(\d\d):(\d{1,9})$", line)):
        return None
    return f"it reports {_FAULTS.get(int(error[1]), 'a fault')} on channel {int(error[2])} ({error[0]})"


class QontrolQ8iv(Wired, Source):
    driver: ClassVar[str] = "qontrol_q8iv"
    known_channels = range(4096)

    channels: Channels
    mode: Annotated[Literal["voltage", "current"], ANY_CASE]
    compliance: Positive
    """In mA when it sources voltage, and in V when it sources current."""

    @model_validator(mode="after")
    def _check_compliance(self) -> Self:
        if self.compliance > _FULL_SCALE[self._limited]:
            raise InputError(f"compliance is in {_UNITS[self._limited]}, and at most {_FULL_SCALE[self._limited]}")
        return self

    @property
    def _sourced(self) -> str:
        return "v" if self.mode == "voltage" else "i"

    @property
    def _limited(self) -> str:
        return "i" if self.mode == "voltage" else "v"

    @property
    def dialect(self) -> Dialect:
        return Dialect(identity_query="id?", identity=r"^Q8iv-\w+$", baud=115_200, device_clear=False, alarm=_alarm)

    @property
    def unit(self) -> str:
        return _UNITS[self._sourced]

    @property
    def level_tolerance(self) -> float:
        return 0.004 * _FULL_SCALE[self._sourced]  # what it reads back is a measurement

    def reach(self) -> tuple[float, float]:
        return 0.0, _FULL_SCALE[self._sourced]

    def prepare(self) -> None:
        self._order("nup=0")
        chain = self.link.query_until_quiet("nupall?", _CHAIN_QUIET_S)
        if not all(re.fullmatch(r"Q8iv-\w+\s*:\s*\d+", module, re.IGNORECASE) for module in chain):
            raise self.link.distrust(f"the chain must hold only Q8iv modules, but lists {chain!r:.100}")
        if max(self.channels) >= len(chain) * _CHANNELS_PER_MODULE:
            raise DeviceError(f"{self.label} has {len(chain)} modules, and so no channel {max(self.channels)}")
        # A ceiling below the present level would trip the channel.
        ceilings = np.maximum(self.bounds()[1], self.read_levels() - self.level_tolerance) + 2 * self.level_tolerance
        for channel, ceiling in zip(self.channels, np.minimum(ceilings, self.reach()[1]), strict=True):
            self._order(self._compliance_command(channel))
            self._order(f"{self._sourced}max{channel}={ceiling:.6f}")

    def read_levels(self) -> FloatArray:
        levels = []
        for channel in self.channels:
            reply = self.link.query(f"{self._sourced}{channel}?")
            if not (level := re.fullmatch(rf"({NUMBER})\s*({self.unit})?", reply)):
                raise self.link.distrust(f"{reply!r:.40} is not a level in {self.unit}")
            levels.append(float(level[1]))
        return np.array(levels)

    def write_levels(self, levels: FloatArray, changed: IntArray) -> None:
        for index in changed:
            self._order(self._level_command(self.channels[index], levels[index]))

    def write_blind(self, levels: FloatArray) -> None:
        # After a restart it has no compliance, so that goes first.
        self.link.send_blind([*map(self._compliance_command, self.channels)])
        self.link.send_blind([*map(self._level_command, self.channels, levels)])

    def _level_command(self, channel: int, level: float) -> str:
        return f"{self._sourced}{channel}={abs(level):.6f}"

    def _compliance_command(self, channel: int) -> str:
        return f"{self._limited}max{channel}={self.compliance:.6f}"

    def _order(self, command: str) -> None:
        if (reply := self.link.query(command)) != "OK":
            raise self.link.distrust(f"{command} was answered with {reply!r:.40}, not OK")
