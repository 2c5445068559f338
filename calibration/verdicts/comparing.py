"""What changed between calibrations, beyond their uncertainty."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import NormalDist

import numpy as np

from hwnoise.calibration.results.wording import listed
from hwnoise.calibration.verdicts.contrasts import Contrasts, clearance
from hwnoise.calibration.verdicts.responses import ResponseChange, response_change
from hwnoise.calibration.verdicts.sources import calibration_of, conditions_of, unstated
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.io.atomic import PathLike

# Half of the 5% that is promised: the far tails of the intervals are approximate, and at 5% up to 7% were measured.
_FALSE_ALARMS = 0.025
_Source = Calibration | PathLike


@dataclass(frozen=True)
class Change:
    changed: bool
    message: str
    estimates: tuple[Estimate | None, ...]
    """From each calibration."""
    difference: Estimate
    """The last less the first, with its own 95% interval."""
    slope: Estimate | None
    """Per day if `Comparison.days` is known, else per calibration. None for two calibrations."""


@dataclass(frozen=True, repr=False)
class Comparison:
    labels: tuple[str, ...]
    days: tuple[float, ...] | None
    """When each calibration was measured, since the first."""
    terms: dict[str, Change | None]
    """None where fewer than two calibrations have the estimate."""
    notes: tuple[str, ...]
    response: ResponseChange | None = None
    """None unless all have a response, with the same channels and drives."""

    @property
    def changed(self) -> tuple[str, ...]:
        """The names of the terms that changed, and "response" if that did."""
        changes = {**self.terms, "response": self.response}
        return tuple(name for name, change in changes.items() if change and change.changed)

    @property
    def scope(self) -> str:
        """What was compared, and what was not."""
        known = sum(change is not None for change in self.terms.values())
        response = "the response (curves, gains, wiring and crosstalk)"
        compared = f"Compared: {known} estimate{'s' * (known != 1)}" + f" and {response}" * bool(self.response)
        others = "the dark level, and the structure, drift and shape of the noise"
        return f"{compared}. Not compared: {'' if self.response else 'the response, '}{others}."

    @property
    def summary(self) -> str:
        if not self.changed:
            return "Nothing changed beyond its uncertainty."
        return f"Changed beyond its uncertainty: {listed(list(self.changed))}."

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page, with a plot of each term."""
        from hwnoise.report.trend import write_trend

        write_trend(self, path)

    def __repr__(self) -> str:
        lines = [
            f"{'CHANGED' if one.changed else 'same':<8} {name:<28} {one.message}" if one else f"{'unknown':<8} {name}"
            for name, one in self.terms.items()
        ]
        if one := self.response:
            lines.append(f"{'CHANGED' if one.changed else 'same':<8} {'response':<28} {one.message}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), self.scope, self.summary])

    def _repr_html_(self) -> str:
        from hwnoise.report.trend import comparison_html

        return comparison_html(self)


def compare(*calibrations: _Source | Sequence[_Source]) -> Comparison:
    """Compare two calibrations, or find steps, trends and odd ones out among many.

    On an unchanged device, the chance that anything is called changed is at most 5%.

    Parameters
    ----------
    *calibrations
        Objects, files or a folder of files. More than two are put in the order of their start times, if all have
        one.

    Examples
    --------
    >>> import hwnoise as hn
    >>> before = hn.calibrate(hn.acquire(hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-4), rng=0)))
    >>> after = hn.calibrate(hn.acquire(hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=2e-4), rng=0)))
    >>> "additive" in hn.compare(before, after).changed
    True
    """
    labels, cals = _gathered(calibrations)
    days = _days(cals)
    if days is not None and len(cals) > 2:
        order = np.argsort(days, kind="stable")
        labels, cals, days = [labels[i] for i in order], [cals[i] for i in order], days[order] - days.min()
    notes = _remarks(labels, cals)
    series = {name: [cal.estimates.get(name) for cal in cals] for cal in cals for name in cal.estimates}
    known = [name for name, estimates in series.items() if sum(one is not None for one in estimates) > 1]
    if not known:
        raise InputError("no estimate is known in two of these calibrations: see their problems")
    terms: dict[str, Change | None] = dict.fromkeys(series)
    for name in known:
        drifts = any(name in cal.splits and cal.splits[name].slow > 0.1 * cal.splits[name].white for cal in cals)
        terms[name] = _change(series[name], labels, days, len(known), drifts)
    return Comparison(
        tuple(labels),
        None if days is None else tuple(days.tolist()),
        terms,
        tuple(notes),
        response_change(cals, labels),
    )


def _gathered(given: Sequence[_Source | Sequence[_Source]]) -> tuple[list[str], list[Calibration]]:
    sources: list[_Source] = []
    for source in (one for item in given for one in (item if isinstance(item, list | tuple) else [item])):
        is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
        sources += sorted(Path(source).glob("*.json")) if is_folder else [source]  # type: ignore[arg-type,list-item]
    if len(sources) < 2:
        raise InputError(f"a comparison needs at least two calibrations, not {len(sources)}")
    cals = [calibration_of(source) for source in sources]
    return [f"calibration {i}" if isinstance(one, Calibration) else str(one) for i, one in enumerate(sources)], cals


def _days(cals: Sequence[Calibration]) -> FloatArray | None:
    try:
        starts = [datetime.fromisoformat(cal.provenance.started_utc or "") for cal in cals]
    except ValueError:
        return None
    starts = [start if start.tzinfo else start.replace(tzinfo=UTC) for start in starts]
    days = np.array([(start - starts[0]).total_seconds() / 86400 for start in starts])
    return days if len(set(starts)) == len(starts) else None


def _remarks(labels: Sequence[str], cals: Sequence[Calibration]) -> list[str]:
    """Refuses calibrations that were not measured alike, and notes what else differs."""
    notes = []
    kinds = {conditions_of(cal.provenance): label for label, cal in zip(labels[::-1], cals[::-1], strict=True)}
    for ours, our_label in reversed(kinds.items()):
        for theirs, label in kinds.items():
            if mismatches := ours.mismatches(theirs):
                raise InputError(f"{label} was not measured like {our_label}: {'; '.join(mismatches)}")
            notes += [f"{label} does not state its {word}, which may differ." for word in unstated(ours, theirs)]
    if len(channels := {cal.noise.channels for cal in cals}) > 1:
        notes.append(f"They have different numbers of channels: {listed(sorted(map(str, channels)))}.")
    if len({cal.provenance.virtual for cal in cals}) > 1:
        notes.append("Only some are virtual.")
    hashes = [cal.provenance.data_hash for cal in cals if cal.provenance.data_hash]
    if len(set(hashes)) < len(hashes):
        notes.append("Some were made from the same readings.")
    before, after = ({problem.code: problem.message for problem in cal.problems} for cal in (cals[0], cals[-1]))
    notes += [f"New problem in {labels[-1]}, {code}: {after[code]}" for code in after if code not in before]
    notes += [f"The problem {code} is in both {labels[0]} and {labels[-1]}." for code in after if code in before]
    notes += [f"The problem {code} is gone in {labels[-1]}." for code in before if code not in after]
    before, after = _settings(cals[0]), _settings(cals[-1])
    moved = [name for name in after if before.get(name, after[name]) != after[name]]
    notes += [f"{name} went from {before[name]} to {after[name]}." for name in moved[:20]]
    return list(dict.fromkeys(notes))


def _settings(cal: Calibration) -> dict[str, str]:
    instruments = cal.provenance.snapshot.instruments if cal.provenance.snapshot else ()
    return {
        f"The {name} of instrument {index} ({instrument.driver})": f"{value!r:.60}"
        for index, instrument in enumerate(instruments)
        for name, value in {"identity": instrument.identity, **instrument.settings}.items()
    }


def _change(
    series: Sequence[Estimate | None], labels: Sequence[str], days: FloatArray | None, terms: int, drifts: bool
) -> Change:
    present = [index for index, estimate in enumerate(series) if estimate is not None]
    estimates, count = [estimate for estimate in series if estimate is not None], len(present)
    times = np.array(present, np.float64) if days is None else days[present]
    # Bonferroni's bound, over both directions of every shape of every term.
    shapes = 1 if count == 2 else 2 * count - 2
    judged = _widened(estimates) if drifts else estimates
    strict = Contrasts(judged, -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * terms * shapes)))
    named = [labels[index] for index in present]
    found = ((strict.of(weights), shape) for shape, weights in _shapes(named, times))
    strongest, shape = max(found, key=lambda pair: clearance(pair[0]))
    changed = clearance(strongest) > 1
    plain = Contrasts(judged)
    ends = np.zeros(count)
    ends[[0, -1]] = -1, 1
    slope = plain.of(_slope_weights(times)) if count > 2 else None
    message = f"{estimates[0]} → {estimates[-1]}"
    if changed and count > 2:
        message += f"; {shape.format('higher' if strongest.value > 0 else 'lower')}"
    elif changed and estimates[0].low > 0:
        message += f" ({estimates[-1].value / estimates[0].value - 1:+.1%})"
    return Change(changed, message, tuple(series), plain.of(ends), slope)


def _widened(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Under drift the width of an interval is itself a rough estimate, so none counts as narrower than is usual."""
    ratios = [(one.low / one.value, one.high / one.value) for one in estimates if one.low > 0]
    low, high = np.mean(ratios, axis=0).tolist() if ratios else (1.0, 1.0)
    return [
        replace(one, low=one.value * low, high=one.value * high) if one.high < one.value * high and one.low > 0 else one
        for one in estimates
    ]


def _slope_weights(times: FloatArray) -> FloatArray:
    centred = times - times.mean()
    return np.asarray(centred / (centred @ centred))


def _shapes(labels: Sequence[str], times: FloatArray) -> Iterator[tuple[str, FloatArray]]:
    """Each way to change, in words and as weights.

    The weights ignore precision: a variance's error grows with its value, so weighting by it would favour low ones.
    """
    count, places = len(labels), np.arange(len(labels))
    quoted = [label.replace("{", "{{").replace("}", "}}") for label in labels]
    for first in range(1, count):
        yield f"{{}} from {quoted[first]} on", np.where(places >= first, 1 / (count - first), -1 / first)
    for odd in range(1, count - 1):
        yield f"{{}} in {quoted[odd]} than in the others", np.where(places == odd, 1.0, -1 / (count - 1))
    if count > 2:
        yield "steadily {}", _slope_weights(times)
