"""What all SCPI instruments share: running a message, the error queue, status registers and common commands."""

from collections import deque
from collections.abc import Generator
from typing import Any, ClassVar

from hwnoise.emulator.virtual.framing import Framer
from hwnoise.emulator.virtual.instrument import Countdown, Execution, VirtualInstrument
from hwnoise.emulator.virtual.scpi.commands import Call, Reply, Setting, Wait, command, commands_of, setting
from hwnoise.emulator.virtual.scpi.errors import ScpiError
from hwnoise.emulator.virtual.scpi.syntax import Unit, units
from hwnoise.emulator.virtual.scpi.values import Kind, Style, Whole

MAX_ERRORS = 20
MAX_REPLY_BYTES = 32 << 20
_POWER_ON_EVENT = 128


class ScpiInstrument(VirtualInstrument):
    identity: ClassVar[str]
    """The reply to `*IDN?`, with {model} and {serial}."""
    stored_only: ClassVar[dict[str, Kind[Any]]] = {}
    """Settings that are checked and read back, and have no attribute of their own."""
    style = Style()
    terminator = b"\n"
    suffixes = 1
    deaf = False
    """While true, no command of any client is run."""

    event_enable = setting("*ESE", Whole(0, 255, 0))
    service_enable = setting("*SRE", Whole(0, 255, 0))
    questionable_enable = setting("STATus:QUEStionable:ENABle", Whole(0, 65535, 0))
    operation_enable = setting("STATus:OPERation:ENABle", Whole(0, 65535, 0))

    def framer(self) -> Framer:
        return Framer(b"\n")

    def power_on(self) -> bytes:
        self.errors: deque[ScpiError] = deque()
        self.events, self.questionable_events, self._completion_asked = _POWER_ON_EVENT, 0, False
        self._restore_defaults(including_masks=True)
        self.reset()
        self.update_outputs()
        return b""

    def _restore_defaults(self, including_masks: bool) -> None:
        for name, declared in commands_of(self).settings.items():
            if including_masks or name not in vars(ScpiInstrument):
                setattr(self, name, declared.initial())

    def reset(self) -> None:
        """Set up the state that is not in settings, which have just got their defaults."""
        self.operation = Countdown()
        self.questionable = 0

    def changed(self, name: str, suffix: int) -> None:
        """Called after a client has set the setting of this name."""

    def stored(self, notation: str, suffix: int = 1) -> Any:
        """The value of a setting in `stored_only`."""
        return getattr(self, notation)[suffix]

    def waits_for_trigger(self) -> bool:
        """Whether `*OPC?` has to wait for something from outside."""
        return False

    def summary_bits(self) -> int:
        """The instrument's own bits of the status byte."""
        return 0

    def failed_query(self) -> bytes | None:
        """What a query that ends in an error sends."""
        return None

    def execute(self, message: bytes | None, failing: bool = False) -> Execution:
        replies: list[bytes] = []
        try:
            if message is None:
                raise ScpiError(-363)
            for index, unit in enumerate(units(message)):
                reply = yield from self._attempt(unit, failing and index == 0)
                if reply is not None:
                    replies.append(reply)
                    if sum(map(len, replies)) > MAX_REPLY_BYTES:
                        replies.clear()
                        raise ScpiError(-430)
        except ScpiError as error:
            self.report(error)
        return b";".join(replies) + self.terminator if replies else b""

    def _attempt(self, unit: Unit, failing: bool) -> Generator[None, None, bytes | None]:
        while self.deaf:
            yield
        try:
            if failing:
                raise ScpiError(-310)
            reply = self._dispatch(unit)
            if isinstance(reply, Wait):
                while not reply.ready():
                    yield
                reply = reply.then()
        except ScpiError as error:
            if error.ends_message:
                raise
            self.report(error)
            return self.failed_query() if unit.header.endswith("?") else None
        finally:
            self.update_outputs()
        return reply.encode() if isinstance(reply, str) else reply

    def _dispatch(self, unit: Unit) -> Reply:
        entry, suffix = commands_of(self).find(unit.header)
        if not 1 <= suffix <= self.suffixes:
            raise ScpiError(-114)
        if not entry.least <= len(unit.parameters) <= entry.most:
            raise ScpiError(-109 if len(unit.parameters) < entry.least else -108)
        call = Call(unit.header, suffix, unit.parameters)
        if entry.setting:
            return self._access(entry.name, entry.setting, call)
        reply: Reply = getattr(self, entry.name)(call)
        return reply

    def _access(self, name: str, declared: Setting, call: Call) -> str | None:
        holder: dict[Any, Any] = getattr(self, name) if declared.per_suffix else vars(self)
        key = call.suffix if declared.per_suffix else name
        if call.header.endswith("?"):
            return declared.kind.show(call.asked(declared.kind, holder[key]), self.style)
        holder[key] = call.value(declared.kind)
        self.changed(name, call.suffix)
        return None

    def report(self, error: ScpiError) -> None:
        self.events |= error.event_bit
        if len(self.errors) < MAX_ERRORS:
            self.errors.append(error.with_traceback(None))
        else:
            self.errors[-1] = ScpiError(-350)

    def flag_questionable(self, bits: int) -> None:
        self.questionable |= bits
        self.questionable_events |= bits

    def complaint(self, reply: bytes) -> str | None:
        return self.errors.pop().text if self.errors else None

    @command("SYSTem:ERRor[:NEXT]?")
    def next_error(self, call: Call) -> str:
        error = self.errors.popleft() if self.errors else ScpiError(0, "No error")
        return f'{self.style.whole % error.code},"{error.text}"'

    @command("SYSTem:ERRor:COUNt?")
    def _error_count(self, call: Call) -> str:
        return self.style.whole % len(self.errors)

    @command("SYSTem:VERSion?")
    def _language_version(self, call: Call) -> str:
        return "1999.0"

    @command("*IDN?")
    def _identify(self, call: Call) -> str:
        return self.identity.format(model=self.model, serial=self.serial_number)

    @command("*RST", "SYSTem:PRESet")
    def restore(self, call: Call) -> None:
        self._restore_defaults(including_masks=False)
        self.reset()

    @command("*CLS")
    def clear_status(self, call: Call) -> None:
        self.errors.clear()
        self.events, self.questionable_events, self._completion_asked = 0, 0, False

    @command("*OPC?", "*WAI")
    def _wait(self, call: Call) -> Wait:
        def finish() -> str | None:
            self.operation.skip()
            return "1" if call.header == "*OPC?" else None

        return Wait(lambda: not self.waits_for_trigger(), finish)

    @command("*OPC")
    def _ask_completion(self, call: Call) -> None:
        self._completion_asked = True

    def _note_completion(self) -> None:
        if self._completion_asked and not self.waits_for_trigger():
            self.operation.skip()
            self.events, self._completion_asked = self.events | 1, False

    @command("*ESR?")
    def _read_events(self, call: Call) -> str:
        self._note_completion()
        events, self.events = self.events, 0
        return self.style.whole % events

    @command("*STB?")
    def _status_byte(self, call: Call) -> str:
        self._note_completion()
        byte = self.summary_bits() | 4 * bool(self.errors) | 32 * bool(self.events & self.event_enable)
        byte |= 8 * bool(self.questionable_events & self.questionable_enable)
        return self.style.whole % (byte | 64 * bool(byte & self.service_enable))

    @command("*TST?", "*OPT?", "STATus:OPERation[:EVENt]?", "STATus:OPERation:CONDition?")
    def _nothing_to_report(self, call: Call) -> str:
        return "0"

    @command("*TRG", "SYSTem:LOCal", "SYSTem:REMote", "SYSTem:BEEPer[:IMMediate]", most=2)
    def _no_effect(self, call: Call) -> None:
        pass

    @command("STATus:QUEStionable:CONDition?")
    def _questionable_condition(self, call: Call) -> str:
        return self.style.whole % self.questionable

    @command("STATus:QUEStionable[:EVENt]?")
    def _read_questionable_events(self, call: Call) -> str:
        events, self.questionable_events = self.questionable_events, 0
        return self.style.whole % events

    @command("STATus:PRESet")
    def preset_status(self, call: Call) -> None:
        self.questionable_enable = self.operation_enable = 0
