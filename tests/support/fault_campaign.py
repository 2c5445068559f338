"""Runs `acquire` with resume against twins that fail at random, and judges what was recorded."""

import logging
import re
import time
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import tomlkit

import hwnoise as hn

from support.bench_tables import detector, served, source, twin_channels

PAIRS = [
    ("keysight_33500", "rigol_ds1000z"),
    ("keithley_2400", "thorlabs_pm100"),
    ("qontrol_q8iv", "keysight_n774x"),
    ("red_pitaya", "keysight_infiniivision"),
    ("red_pitaya slow", "keysight_3446x"),
    ("keithley_2400 serial", "red_pitaya"),
    ("keysight_33500", "keithley_2400"),
    ("qontrol_q8iv current", "keithley_2400 serial"),
]
ANONYMOUS_PAIRS = [("qontrol_q8iv", "thorlabs_pm100"), ("qontrol_q8iv", "keysight_3446x")]
_GENERIC = {
    "qontrol_q8iv": {"set": "v{channel}={level:.4f}", "read": "v{channel}?", "ack": "OK"},
    "thorlabs_pm100": {"read": "READ?"},
    "keysight_3446x": {"read": "READ?"},
}
FULL_SCALE = {"V": 0.8, "W": 8e-4, "A": 8e-5}
UNITS = {"thorlabs_pm100": "W", "keysight_n774x": "W", "keithley_2400": "A"}
LEVELS = [0.9, 0.3, 0.7, 0.1, 0.5]
DEVIATION = 0.008


@dataclass
class Tally:
    faults: Counter = field(default_factory=Counter)
    runs: int = 0
    recordings: int = 0
    readings: int = 0
    wrong: int = 0
    unconfirmed: int = 0
    """Runs that ended by naming an output that may be live."""
    live_unreported: int = 0
    outside_limits: int = 0
    longest_s: float = 0.0


def campaign(folder, pair, faults, seed, tally, *, rate=0.007, timeout_s=0.15, lateness=1.5, anonymous_over=None):
    """Whole recordings, until at least `faults` have struck.

    Each pattern and channel has its own level, so a reading that is stale, misplaced or cut short lands far from it.
    A late reply takes `lateness` timeouts. With `anonymous_over`, generic drivers with no identity query take the place
    of the pair's own, over a "socket", a "serial server" or a "terminal".
    """
    out = source(pair[0], timeout_s=timeout_s)
    meter = detector(pair[1], timeout_s=timeout_s)
    full = FULL_SCALE[UNITS.get(meter["driver"], "V")]
    gain = full * (1 - 0.15 * np.arange(len(meter.get("channels", [1]))))
    noise = {"gain": gain.tolist(), "additive_uncorrelated": (DEVIATION * full) ** 2 / 2}
    out["safe"] = out["limits"][1] / 4 * (seed % 2)
    plan = {"patterns": LEVELS, "repeats": 4}
    with served(folder, [out], [meter], emulator={"seed": seed, "noise": noise}, plan=plan) as (bench, twin_of):
        twins = [twin_of(out), twin_of(meter)]
        if anonymous_over:
            _make_anonymous(bench, [out, meter], anonymous_over, twin_of.lab)
        with hn.open_device(bench) as device:
            snapshot = device.snapshot()
        for number, twin in enumerate(twins):
            twin.inject_random(rate, rng=[seed, number], delay_s=lateness * timeout_s)
        while sum(len(twin.faults) for twin in twins) < faults:
            (folder / "run.nc").unlink(missing_ok=True)
            while not _attempt(bench, folder / "run.nc", twins[0], out, tally):
                if sum(len(twin.faults) for twin in twins) > faults + 50:
                    for twin in twins:
                        twin.clear_faults()
            recording = hn.read_recording(folder / "run.nc")
            errors = np.append(recording.readings - np.array(LEVELS)[:, None, None] * gain, recording.dark)
            tally.recordings += 1
            tally.readings += errors.size
            tally.wrong += np.count_nonzero(~(np.abs(errors) < 7 * DEVIATION * full)) + (recording.snapshot != snapshot)
        tally.faults.update(kind for twin in twins for kind, _ in twin.faults)
        history = np.concatenate([twins[0].history(channel) for channel in twin_channels(out)])
        tally.outside_limits += np.count_nonzero((history < out["limits"][0]) | (history > out["limits"][1]))


def _make_anonymous(bench, tables, over, lab):
    file = tomlkit.parse(bench.read_text())
    for role, table in zip(("source", "detector"), tables, strict=True):
        port = re.search(r":(\d+)(::SOCKET)?$", lab.address(table["address"]))[1]
        addresses = {"socket": f"TCPIP::127.0.0.1::{port}::SOCKET", "serial server": f"socket://127.0.0.1:{port}"}
        address = addresses.get(over) or lab.pty(table["address"])
        kept = {
            key: table[key] for key in ("channels", "limits", "safe", "dark", "settle_s", "timeout_s") if key in table
        }
        file[role] = [{"driver": "serial", "address": address, "boot_s": 0, **kept, **_GENERIC[table["driver"]]}]
    bench.write_text(tomlkit.dumps(file))


def _attempt(bench, path, twin, table, tally):
    started, message = time.monotonic(), None
    logging.disable(logging.WARNING)
    try:
        with hn.open_device(bench) as device:
            hn.acquire(device, out=path, resume=True, progress=False)
    except hn.DeviceError as error:
        message = str(error)
    finally:
        logging.disable(logging.NOTSET)
    tally.runs += 1
    tally.longest_s = max(tally.longest_s, time.monotonic() - started)
    if message and "MAY BE LIVE" in message:
        tally.unconfirmed += 1
    elif not np.allclose([twin.level(channel) for channel in twin_channels(table)], table["safe"], atol=0.01):
        tally.live_unreported += 1
    return message is None
