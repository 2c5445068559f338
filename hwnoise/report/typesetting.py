"""Symbols and powers of ten as a physicist writes them. A terminal and a CSV keep the plain forms."""

import re

from markupsafe import Markup, escape

_SYMBOL = re.compile(r"\bD_([AM])(?:\^([UC]))?(?![\w^])")
# Only as Python and `Estimate` write them, so that a hash or a name such as 3e4 stays as it is.
_POWER = re.compile(r"((?<![\w.])\d(?:\.\d+)?(?=e[-+])|(?<![\w.])\d\.\d+|(?<=\d)\))e([-+]?)0*(\d{1,3})(?![\w-]|\.\d)")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def typeset(text: object) -> Markup:
    """Escaped HTML."""

    def symbol(found: re.Match[str]) -> str:
        return f"<i>D</i><sub>{found[1]}</sub>" + (f"<sup>{found[2]}</sup>" if found[2] else "")

    def power(found: re.Match[str]) -> str:
        factor = "" if found[1] == "1" else f"{found[1]}&nbsp;×&nbsp;"
        return f"{factor}10<sup>{'−' * (found[2] == '-')}{found[3]}</sup>"

    return Markup(_POWER.sub(power, _SYMBOL.sub(symbol, str(escape(text)))))


def tick_label(value: float, position: object = None) -> str:
    """For a logarithmic axis, without matplotlib's formula parser, which takes longer to start than a page to draw."""
    if not value or 1e-3 <= abs(value) < 1e5:
        return f"{value:g}"
    mantissa, exponent = f"{value:.2e}".split("e")
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
