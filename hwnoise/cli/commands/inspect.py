"""hwnoise inspect"""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from hwnoise.cli.output import JsonFlag, print_json
from hwnoise.cli.reading import reads_recordings
from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording

if TYPE_CHECKING:
    from hwnoise.io.summary import Summary

_SHOWN_CHANNELS = 32


@reads_recordings
def command(files: list[Path], read_options: dict[str, Any], as_json: JsonFlag = False) -> None:
    """Show what was understood of a recording, or of your own files."""
    from hwnoise.io.importing.recordings import read_runs
    from hwnoise.io.products import holds_products, read_products
    from hwnoise.io.summary import summarize

    if len(files) == 1 and holds_products(files[0]):
        shown = repr(read_products(files[0], **read_options))
        typer.echo(json.dumps({"products": shown}) if as_json else shown)
        return
    recordings = read_runs(files, **read_options)
    if len({(recording.channels, recording.units) for recording in recordings}) > 1:
        raise InputError("these recordings differ in their channels or units: inspect them one at a time")
    summaries = [summarize(recording.readings) for recording in recordings]
    runs = [_described(recording, summary) for recording, summary in zip(recordings, summaries, strict=True)]
    if not as_json:
        typer.echo("\n\n".join(map(_in_words, runs)))
    elif len(runs) == 1:
        print_json(runs[0])
    else:
        shared = {key: value if all(run[key] == value for run in runs) else None for key, value in runs[0].items()}
        totals = {key: sum(run[key] for run in runs) for key in ("patterns", "dark_repeats", "unfinished_patterns")}
        print_json(shared | totals | _by_channel(sum(summaries[1:], summaries[0])) | {"runs": runs})


def _described(recording: Recording, summary: "Summary") -> dict[str, Any]:
    names = "patterns repeats channels interval_s units bandwidth_hz integration_s simultaneous grid started_utc"
    return {
        **{
            name: getattr(recording, name) for name in (*names.split(), "unfinished_patterns", "channel_names", "notes")
        },
        "dark_repeats": 0 if recording.dark is None else len(recording.dark),
        "drives": 0 if recording.drive is None else recording.drive.shape[1],
        "virtual": bool(recording.snapshot and recording.snapshot.virtual),
        **_by_channel(summary),
    }


def _by_channel(summary: "Summary") -> dict[str, list[float | None]]:
    return {
        name: [value if math.isfinite(value) else None for value in getattr(summary, name).tolist()]
        for name in ("mean", "variance", "missing", "overloaded")
    }


def _in_words(run: dict[str, Any]) -> str:
    def shown(value: float | None, unit: str = "") -> str:
        return "unknown" if value is None else f"{value:.9g}{unit}"

    facts = {
        "patterns": run["patterns"],
        "repeats": run["repeats"],
        "channels": f"{run['channels']}, read {'at the same instant' if run['simultaneous'] else 'in turn'}",
        "grid": run["grid"] and " × ".join(map(str, run["grid"])),
        "dark readings": run["dark_repeats"] or "none",
        "drives": run["drives"] or "unknown",
        "interval": shown(run["interval_s"], " s"),
        "unit": run["units"] or "unknown",
        "bandwidth": run["bandwidth_hz"] and shown(run["bandwidth_hz"], " Hz"),
        "integration": run["integration_s"] and shown(run["integration_s"], " s"),
        "started": run["started_utc"],
        "virtual": run["virtual"] and "no hardware made these readings",
        "unfinished": run["unfinished_patterns"] and f"{run['unfinished_patterns']} more patterns were planned",
    }
    lines = [f"{name:<14} {value}" for name, value in facts.items() if value]
    lines += ["", f"{'channel':<28} {'mean':>16} {'variance':>16} {'missing':>8} {'overloaded':>10}"]
    for channel in range(min(run["channels"], _SHOWN_CHANNELS)):
        name = repr(run["channel_names"][channel])[1:-1] if run["channel_names"] else ""
        mean, variance, missing, overloaded = (
            run[key][channel] for key in ("mean", "variance", "missing", "overloaded")
        )
        lines.append(
            f"{channel:<3} {name:<24.24} {shown(mean):>16} {shown(variance):>16} {missing:>8} {overloaded:>10}"
        )
    if run["channels"] > _SHOWN_CHANNELS:
        lines.append(f"and {run['channels'] - _SHOWN_CHANNELS:,} more (--json prints all)")
    return "\n".join([*lines, *[""] * bool(run["notes"]), *(f"note: {note}" for note in run["notes"])])
