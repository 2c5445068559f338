"""A number with its uncertainty, and the one way in which it is written."""

import math
from dataclasses import dataclass

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float
    units: str = ""

    def __str__(self) -> str:
        """Rounded to two digits of the uncertainty; with ± where the interval is nearly symmetric."""
        below, above = self.value - self.low, self.high - self.value
        reach = max(below, above)
        if not 0 < reach < math.inf:
            return f"{self.value:.6g} {self.units}".rstrip()
        last_digit = math.floor(math.log10(reach)) - 1
        leading = math.floor(math.log10(max(abs(self.value), reach)))
        exponent = 0 if -3 <= leading < 5 else leading

        def rounded(number: float) -> str:
            return f"{round(number, -last_digit) / 10.0**exponent:.{max(exponent - last_digit, 0)}f}"

        power = f"e{exponent}" if exponent else ""
        if min(below, above) < 0.7 * reach:
            value, low, high = (
                rounded(number) + power if number else "0" for number in (self.value, self.low, self.high)
            )
            text = f"{value} ({low} to {high})"
        else:
            text = f"{rounded(self.value)} ± {rounded((below + above) / 2)}"
            text = f"({text}){power}" if power else text
        return f"{text} {self.units}".rstrip()

    def __repr__(self) -> str:
        return f"Estimate({self})"

    def __float__(self) -> float:
        return float(self.value)
