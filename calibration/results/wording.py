"""Numbers and channel lists as they appear in messages."""

import numpy as np

from hwnoise.core.arrays import IntArray


def channel_list(channels: IntArray) -> str:
    """Such as "channels 0-7, 12 and 15"."""
    runs = np.split(channels, np.flatnonzero(np.diff(channels) != 1) + 1)
    names = [f"{run[0]}-{run[-1]}" if run.size > 1 else str(run[0]) for run in runs[:8]]
    if len(runs) > 8:
        names.append(f"{sum(run.size for run in runs[8:]):,} more")
    return f"channel{'s' * (channels.size > 1)} {listed(names)}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def percent(fraction: float) -> str:
    return f"{100 * fraction:.0f}%" if abs(fraction) >= 0.1 else f"{100 * fraction:.2g}%"


def duration(readings: float, interval_s: float | None) -> str:
    in_readings = f"{float(f'{readings:.2g}'):,g} reading{'s' * (readings != 1)}"
    return in_readings if interval_s is None else f"{float(f'{readings * interval_s:.2g}'):g} s ({in_readings})"
