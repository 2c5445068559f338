"""Entries of the error queue."""

TEXTS = {
    -101: "Invalid character",
    -102: "Syntax error",
    -104: "Data type error",
    -108: "Parameter not allowed",
    -109: "Missing parameter",
    -112: "Program mnemonic too long",
    -113: "Undefined header",
    -114: "Header suffix out of range",
    -131: "Invalid suffix",
    -151: "Invalid string data",
    -161: "Invalid block data",
    -211: "Trigger ignored",
    -213: "Init ignored",
    -214: "Trigger deadlock",
    -221: "Settings conflict",
    -222: "Data out of range",
    -223: "Too much data",
    -224: "Illegal parameter value",
    -230: "Data corrupt or stale",
    -241: "Hardware missing",
    -284: "Function currently running",
    -310: "System error",
    -350: "Queue overflow",
    -363: "Input buffer overrun",
    -430: "Query DEADLOCKED",
}


class ScpiError(Exception):
    def __init__(self, code: int, text: str | None = None) -> None:
        self.code, self.text = code, text or TEXTS[code]

    @property
    def ends_message(self) -> bool:
        """After an error of grammar the rest of the message is dropped. After any other it is still run."""
        return -200 < self.code <= -100 or self.code in (-363, -430)

    @property
    def event_bit(self) -> int:
        """Its bit in the standard event register."""
        return {1: 32, 2: 16, 4: 4}.get(-self.code // 100, 8)
