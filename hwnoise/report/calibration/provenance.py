"""The end of the report: where the numbers came from, and how they were had."""

import json

from hwnoise.core.calibration import Calibration
from hwnoise.core.noise.model import NoiseModel
from hwnoise.report.page import PageTable, Section


def _sizes(cal: Calibration) -> list[str]:
    counts = {"pattern": cal.provenance.patterns, "repeat": cal.provenance.repeats, "channel": cal.noise.channels or 0}
    return [f"{count:,} {name}{'s' * (count != 1)}" for name, count in counts.items()]


def provenance_section(cal: Calibration) -> Section:
    source, snapshot = cal.provenance, cal.provenance.snapshot
    facts = {
        "Readings": " × ".join(_sizes(cal)),
        "Dark readings": f"{source.dark_repeats:,}" if source.dark_repeats else "none",
        "Runs": source.runs,
        "Channels read": "at the same instant" if source.simultaneous else "in turn",
        "Units": source.units,
        "Interval": source.interval_s and f"{source.interval_s:.6g} s",
        "Bandwidth": source.bandwidth_hz and f"{source.bandwidth_hz:.6g} Hz",
        "Integration time": source.integration_s and f"{source.integration_s:.6g} s",
        "Started (UTC)": source.started_utc,
        "Virtual": snapshot and ("yes" if snapshot.virtual else "no"),
        **({"Seed": snapshot.seed} if snapshot and snapshot.seed else {}),
        "Data hash (XXH3-128)": source.data_hash,
        "Calibrated with": ", ".join(f"{name} {version}" for name, version in source.versions.items()),
    }
    rows = [[name, value] for name, value in facts.items() if value]
    items: list[str | PageTable] = [PageTable("The recording.", ["", "Value"], rows), *source.notes]
    if snapshot and snapshot.instruments:
        instruments = [
            [
                each.driver,
                each.identity or "",
                ", ".join(
                    f"{name} = {json.dumps(value, ensure_ascii=False):.80}" + " (not read back)" * (name in each.stale)
                    for name, value in each.settings.items()
                ),
            ]
            for each in snapshot.instruments
        ]
        items.append(PageTable("The instruments.", ["Driver", "Identity", "Settings"], instruments))
    return Section("Provenance", items)


_SCREENING = {
    "not_settled": "Readings before the signal had settled were left out.",
    "dead_channel": "Channels that did not respond, or were computed from others, were left out of the fit.",
    "saturation": "Where a channel's pattern reached a rail or a knee in the variance, or held many overloads, it was "
    "left out. Any single overloads were replaced by draws from the fitted model.",
    "quantization": "Rounding counts as additive noise. Patterns whose noise was under half a step were not fitted.",
    "missing": "Missing readings were replaced by draws from the fitted model, given the other channels; a channel's "
    "pattern was left out if over 20% of it was missing.",
    "outliers": "Spikes were found by a moderated t test about each pattern's median, with a false-alarm rate of 0.1% "
    "for the whole recording. They were replaced by draws from the fitted model, given the other channels, so the five "
    "intensities do not include them.",
}


def _beyond_the_five_terms(noise: NoiseModel) -> list[str]:
    said = {
        "spikes": "The spikes' rate and sizes form a term of their own, which the predictions include.",
        "telegraph": "Telegraph jumps were subtracted before the fit, and modelled as a two-state Markov chain.",
        "counting": "Shot noise was modelled as a Poisson number of photons, with gamma-distributed gains where the "
        "third cumulant showed an excess noise factor.",
        "balanced": "Shot noise was taken to follow the sum of a balanced detector's arms, not their difference.",
        "compression": "The detector's compression was modelled as Rapp's curve, after the shot and multiplicative "
        "noise and before the additive noise.",
        "pattern_error": "What the response missed on random patterns, the same at each visit, is a further term.",
        "setting_error": "What changed each time that a pattern was set is a further term.",
    }
    return [sentence for field, sentence in said.items() if getattr(noise, field)]


def methods_section(cal: Calibration) -> Section:
    source, codes = cal.provenance, {problem.code for problem in cal.problems}
    patterns, repeats, channels = _sizes(cal)
    sentences = [
        f"Noise was calibrated with hwnoise {source.versions.get('hwnoise', '')} from {patterns} of {repeats} "
        f"on {channels}.",
        "A channel with the clean signal x above dark was modelled as y = x (1 + √(2 D_M^C) u)(1 + √(2 D_M^U) uᵢ) + "
        "√(2 D_A^C) v + √(2 D_A^U) vᵢ + √(s |x|) wᵢ, with independent unit Gaussians, of which u and v are shared by "
        "all channels of a reading.",
        f"The dark level was the mean of {source.dark_repeats:,} readings with the light off. It followed any later "
        "dark readings that clearly differed."
        if source.dark_repeats
        else "No dark level was measured.",
        *(sentence for code, sentence in _SCREENING.items() if code in codes),
        "The intensities maximize the Gaussian likelihood of each pattern's scatter about its own mean, corrected for "
        "the error of that mean. The 95% intervals come from the Fisher information, skewed like a χ² distribution.",
        *_beyond_the_five_terms(cal.noise),
        "Slow noise was modelled as a sum of first-order autoregressive processes; the intensities include it, and the "
        "intervals allow for the effective number of repeats." * ("drift" in codes),
        "Per-channel intensities, shared modes, groups and correlation between neighbours were added only where a test "
        "called for them. Goodness of fit was judged by predicting each pattern and each level from all the others.",
    ]
    return Section("Methods", [" ".join(filter(None, sentences))])
