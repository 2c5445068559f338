"""Pass, fail or undecided, from a calibration's intervals."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from hwnoise.calibration.verdicts.limits import Bound, limits_of
from hwnoise.calibration.verdicts.sources import calibration_of, conditions_of, unstated
from hwnoise.core.calibration import Calibration, Problem
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.io.atomic import PathLike, write_text

Verdict = Literal["pass", "fail", "undecided"]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    message: str
    estimate: Estimate | None = None
    min: float | None = None
    max: float | None = None


@dataclass(frozen=True, repr=False)
class Check:
    """True only if it passed, so that `assert hn.check(...)` is a test."""

    outcomes: dict[str, Outcome]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        verdicts = {outcome.verdict for outcome in self.outcomes.values()}
        return "fail" if "fail" in verdicts else "undecided" if "undecided" in verdicts else "pass"

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def save_junit(self, path: PathLike) -> None:
        """An undecided limit is an error, not a skip: CI servers show a skip as success."""
        verdicts = [outcome.verdict for outcome in self.outcomes.values()]
        counts = {"tests": len(verdicts), "failures": verdicts.count("fail"), "errors": verdicts.count("undecided")}
        root = ElementTree.Element("testsuites", {name: str(count) for name, count in counts.items()})
        suite = ElementTree.SubElement(root, "testsuite", root.attrib, name="hwnoise check", skipped="0", time="0")
        for name, outcome in self.outcomes.items():
            case = ElementTree.SubElement(suite, "testcase", classname="hwnoise.check", name=name, time="0")
            if outcome.verdict != "pass":
                tag = "failure" if outcome.verdict == "fail" else "error"
                ElementTree.SubElement(case, tag, type=outcome.verdict, message=outcome.message).text = outcome.message
        ElementTree.SubElement(suite, "system-out").text = repr(self)
        ElementTree.indent(root)
        xml = re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "?", ElementTree.tostring(root, "unicode"))
        write_text(path, f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n')

    def __repr__(self) -> str:
        lines = [f"PROBLEM {problem.code}: {problem.message}" for problem in self.problems]
        lines += [f"{one.verdict.upper():<10} {name:<28} {one.message}" for name, one in self.outcomes.items()]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), f"verdict: {self.verdict}"])

    def _repr_html_(self) -> str:
        from hwnoise.report.trend import check_html

        return check_html(self)


def check(calibration: Calibration | PathLike, limits: Mapping[str, Any] | PathLike) -> Check:
    """A limit passes if the whole 95% interval meets it, fails if none of it does, and is undecided otherwise.

    Parameters
    ----------
    calibration
        A calibration, or its file.
    limits
        A TOML file, or the same as a dictionary: `{"additive": 1e-4, "shot": {"min": 0.2, "max": 0.3}}`.

    Examples
    --------
    >>> import hwnoise as hn
    >>> cal = hn.calibrate(hn.acquire(hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-4), rng=0)))
    >>> bool(hn.check(cal, {"additive": 2e-4})), bool(hn.check(cal, {"additive": 5e-5}))
    (True, False)
    """
    cal = calibration_of(calibration)
    asked = limits_of(limits, list(cal.estimates))
    expected, found = conditions_of(asked.conditions), conditions_of(cal.provenance)
    if mismatches := expected.mismatches(found):
        raise InputError(f"the calibration was not measured as the limits say: {'; '.join(mismatches)}")
    notes = [f"The limits state a {word}, but the calibration does not." for word in unstated(expected, found)]
    if cal.provenance.virtual:
        notes.append("The calibration is virtual: no hardware made its readings.")
    outcomes = {name: _judge(cal, name, limit) for name, limit in asked.terms.items()}
    for code in asked.forbid:
        message = " ".join(problem.message for problem in cal.problems if problem.code == code)
        outcomes[f"no {code}"] = Outcome("fail" if message else "pass", message or "not found")
    return Check(outcomes, cal.problems, tuple(notes))


def _judge(cal: Calibration, name: str, limit: Bound) -> Outcome:
    least, most = limit.min or 0.0, math.inf if limit.max is None else limit.max
    if estimate := cal.estimates[name]:
        low, high, shown = estimate.low, estimate.high, str(estimate)
    elif name.endswith("correlated") and (total := cal.estimates.get(name.partition("_")[0])):
        low, high, shown = 0.0, total.high, f"only known as part of {total}"
    else:
        return Outcome("undecided", f"the data cannot give it; the limit is {limit}", None, limit.min, limit.max)
    verdict: Verdict = (
        "pass" if least <= low and high <= most else "fail" if low > most or high < least else "undecided"
    )
    advice = ", which lies inside the interval: measure longer" * (verdict == "undecided" and estimate is not None)
    return Outcome(verdict, f"{shown}; the limit is {limit}{advice}", estimate, limit.min, limit.max)
