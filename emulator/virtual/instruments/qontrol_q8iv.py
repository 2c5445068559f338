"""A chain of Qontrol Q8iv modules. Each channel is a voltage or a current source, whichever was set last."""

import re
from dataclasses import dataclass, field

from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.instrument import Execution, VirtualInstrument
from hwnoise.emulator.virtual.spec import Channel

MAX_LINE_BYTES = 256
_PER_MODULE = 8
_FULL = {"v": 12.0, "i": 24.0}
_UNITS = {"v": "V", "i": "mA"}
_OVER_LIMIT = {"v": 1, "i": 2}
_UNKNOWN, _BAD_COMMAND, _BAD_PARAMETER, _BAD_CHANNEL, _OVERFLOW, _POWERED_UP = 0, 10, 11, 12, 14, 90
_CHANNEL_COMMAND = re.compile(r"([vi])(max)?(all|vec)?(\d*)(?:\?|=(.*))")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


class ModuleError(Exception):
    def __init__(self, code: int, channel: int = 0) -> None:
        self.line = f"E{code:02d}:{channel:02d}"


@dataclass
class Driver:
    """One channel."""

    sourced: str = "v"
    level: float = 0.0
    limits: dict[str, float] = field(default_factory=_FULL.copy)

    def measured(self, quantity: str, load_ohms: float | None) -> float:
        if quantity == self.sourced:
            return self.level
        if load_ohms is None:
            return 0.0
        return self.level / load_ohms * 1e3 if quantity == "i" else self.level * load_ohms / 1e3


class VirtualQontrolQ8iv(VirtualInstrument):
    models = ("Q8iv",)
    output_channels = tuple(range(128 * _PER_MODULE))
    _modules = 1

    def is_serial(self, address: str) -> bool:
        return True

    def fit(self, channels: list[Channel]) -> None:
        self._modules = max(map(int, channels)) // _PER_MODULE + 1
        self.outputs = {channel: self.outputs[channel] for channel in range(self._modules * _PER_MODULE)}
        self.power_on()

    def framer(self) -> Framer:
        return Framer(b"[\r\n]", blocks=False, limit=MAX_LINE_BYTES)

    def power_on(self) -> bytes:
        self._drivers = [Driver() for _ in range(self._modules * _PER_MODULE)]
        for channel in range(len(self._drivers)):
            self.outputs[channel].apply(0.0)
        return f"{ModuleError(_POWERED_UP).line}\n".encode()

    def complaint(self, reply: bytes) -> str | None:
        return reply.decode().strip() if reply.startswith(b"E") else None

    def execute(self, message: bytes | None, failing: bool = False) -> Execution:
        yield from ()
        try:
            if message is None or failing:
                raise ModuleError(_UNKNOWN if failing else _OVERFLOW)
            lines = self._answer(message.replace(b" ", b"").strip().lower().decode("ascii", "replace"))
        except ModuleError as error:
            lines = [error.line]
        return "".join(f"{line}\n" for line in lines).encode()

    def _answer(self, text: str) -> list[str]:
        # The serial number is hexadecimal, so it cannot say VIRTUAL. The firmware's name does.
        ids = [f"Q8iv-{0xF000 + int(self.serial_number[-3:]) * 128 + index:04X}" for index in range(self._modules)]
        match text:
            case "id?":
                return ids[:1]
            case "nupall?" | "nup?":
                chain = [f"{chr(0) * bool(index)}{name} : {index}" for index, name in enumerate(ids)]
                return chain if text == "nupall?" else chain[:1]
            case "vfull?" | "ifull?":
                return [f"{_FULL[text[0]]:g} {_UNITS[text[0]]}"]
            case "nchan?":
                return [str(_PER_MODULE)]
            case "firmware?":
                return [self.serial_number]
            case "lifetime?":
                return ["0 s"]
            case "nup=0" | "led=0" | "led=1":
                return ["OK"]
            case "reset":
                return [self.power_on().decode().strip()]
        parts = _CHANNEL_COMMAND.fullmatch(text)
        if parts is None or (parts[3] == "all") == bool(parts[4]) or (parts[3] == "vec" and parts[5] is None):
            raise ModuleError(_BAD_COMMAND)
        quantity, is_limit, scope, first, values = parts[1], bool(parts[2]), parts[3], int(parts[4] or 0), parts[5]
        if first >= len(self._drivers):
            raise ModuleError(_BAD_CHANNEL, first)
        if values is not None:
            return self._set(quantity, is_limit, self._targets(scope, first, values, _FULL[quantity]))
        drivers = self._drivers if scope == "all" else [self._drivers[first]]
        ohms = self.conditions.load_ohms
        return [f"{each.limits[quantity] if is_limit else each.measured(quantity, ohms):.4f}" for each in drivers]

    def _targets(self, scope: str | None, first: int, text: str, full: float) -> dict[int, float]:
        """The value for each channel. A vector cannot reach into the next module."""
        fields = text.split(",")
        room = _PER_MODULE - first % _PER_MODULE if scope == "vec" else 1
        if len(fields) > room or not all(_NUMBER.fullmatch(each) and 0 <= float(each) <= full for each in fields):
            raise ModuleError(_BAD_PARAMETER, first)
        return dict(enumerate(map(float, fields * len(self._drivers) if scope == "all" else fields), first))

    def _set(self, quantity: str, is_limit: bool, targets: dict[int, float]) -> list[str]:
        """A channel that would pass one of its limits falls to 0."""
        errors = []
        for channel, value in targets.items():
            driver = self._drivers[channel]
            if is_limit:
                driver.limits[quantity] = value
            else:
                driver.sourced, driver.level = quantity, value
            for name, code in _OVER_LIMIT.items():
                if driver.measured(name, self.conditions.load_ohms) > driver.limits[name]:
                    driver.level = 0.0
                    errors.append(ModuleError(code, channel).line)
            self.outputs[channel].apply(driver.level)
        return errors or ["OK"]
