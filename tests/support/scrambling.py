"""Leaves a twin with every setting at a random value, and judges what a bench then applies and reads."""

import logging
import random
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import hwnoise as hn
from hwnoise.emulator.virtual import DRIVERS
from hwnoise.emulator.virtual.scpi.commands import CommandSet
from hwnoise.emulator.virtual.scpi.values import Choice, Flag, Real, Whole

from support.bench_tables import detector, served, source, twin_channels
from support.fault_campaign import FULL_SCALE, UNITS

# What the twins keep outside their declared settings. In braces is a range of numbers, or a choice.
OTHER_SETTINGS = {
    "keysight_33500": [
        *("OUTP#:LOAD INF", "SOUR#:VOLT:OFFS {-3..3}", "SOUR#:VOLT {0.01..3}", "SOUR#:FUNC DC"),
        *("SOUR#:VOLT:LIM:LOW {-3..3}", "SOUR#:VOLT:LIM:HIGH {0..4}"),
    ],
    "keithley_2400": [
        *(":SOUR:VOLT {-30..30}", ":SOUR:CURR {-0.03..0.03}", ":SOUR:VOLT:RANG {0.2|2|20|200}"),
        *(":SOUR:CURR:RANG {1e-6|1e-3|1}", ":SENS:CURR:PROT {1e-6|1e-3|1}", ":SENS:VOLT:PROT {0.1|2|200}"),
        *(":SENS:CURR:RANG {1e-6|1e-3|1}", ":SENS:VOLT:RANG {0.2|200}", ':SENS:FUNC "{VOLT|CURR|RES}"'),
        *(":SENS:CURR:NPLC {0.01..10}", ":FORM:DATA REAL", ":FORM:ELEM {VOLT|RES|TIME}", ":SOUR:VOLT:PROT {1..20}"),
    ],
    "qontrol_q8iv": [f"{name}{n}={{0..9}}" for n in (0, 3, 9) for name in ("v", "i", "vmax", "imax")],
    "red_pitaya": ["SOUR#:VOLT {0|0.3}", "SOUR#:FUNC DC", "ACQ:DEC {1|1024}", "ANALOG:PIN AOUT{0|3},{0..1.8}"],
    "keysight_3446x": ["FORM:DATA REAL", "FORM:BORD SWAP"],
    "keysight_n774x": [":SENS#:FUNC:STAT LOGG,STAR", ":SENS#:FUNC:PAR:LOGG 7,{0.001..1}"],
    "keysight_infiniivision": [":WAV:POIN {100..900}", ":STOP", ":SING"],
    "rigol_ds1000z": [":ACQ:MDEP {3000|6000|12000|120000}", ":STOP"],
    "thorlabs_pm100": ["CORR:COLL:ZERO"],
}


@dataclass
class Outcome:
    refused: str = ""
    outside_limits: bool = False
    wrong_scale: bool = False


def scramble(twin, driver, rng):
    """Sends the commands in a random order. Those that the instrument refuses are passed over."""
    declared = CommandSet(DRIVERS[driver]).settings.values()
    commands = [f"{_header(setting.notation)} {_any_value(setting.kind)}" for setting in declared]
    commands += 2 * OTHER_SETTINGS[driver]
    channels = range(1, 5) if driver != "keithley_2400" else [1]
    commands = [command.replace("#", str(n)) for command in commands for n in (channels if "#" in command else [1])]
    rng.shuffle(commands)
    for command in commands:
        with suppress(hn.InputError):
            twin.preset(re.sub(r"{(.*?)}", lambda field: _drawn(field[1], rng), command))


def scrambled_run(folder, pair, seed):
    """The source may stay within what it was found at, since that is not the bench's doing, and else within limits."""
    rng, outcome, out, meter = random.Random(seed), Outcome(), source(pair[0]), detector(pair[1])
    full = FULL_SCALE[UNITS.get(meter["driver"], "V")]
    noise = {"additive_uncorrelated": (0.01 * full) ** 2 / 2}
    with served(folder, [out], [meter], emulator={"seed": seed, "noise": noise}) as (bench, twin_of):
        scramble(twin_of(meter), meter["driver"], rng)
        scramble(twin := twin_of(out), out["driver"], rng)
        found = {channel: twin.extremes(channel) for channel in twin_channels(out)}
        twin.preset()
        logging.disable(logging.WARNING)
        try:
            with hn.open_device(bench) as device:
                shares = device.measure([[0.8] * device.drives, [0.2] * device.drives], 100) / full
                levels = [twin.level(channel) / out["limits"][1] for channel in found]
            outcome.wrong_scale = not (
                np.allclose(shares[0].mean(axis=0) - shares[1].mean(axis=0), 0.6, atol=0.01)
                and np.allclose(shares.std(axis=1), 0.01, atol=0.004)
                and np.allclose(levels, 0.2, atol=0.005)
            )
        except hn.DeviceError as error:
            outcome.refused = str(error)
        finally:
            logging.disable(logging.NOTSET)
        for channel, extremes in found.items():
            allowed = [*extremes, *out["limits"]]
            outcome.outside_limits |= any(not min(allowed) <= level <= max(allowed) for level in twin.history(channel))
    return outcome


def _header(notation):
    return re.sub(r"[][]", "", notation)


def _any_value(kind):
    if isinstance(kind, Flag):
        return "{ON|OFF}"
    if isinstance(kind, Choice):
        return "{" + "|".join(kind.keywords) + "}"
    return f"{{{kind.low}..{kind.high}}}" if isinstance(kind, Real | Whole) else '"left"'


def _drawn(field, rng):
    return f"{rng.uniform(*map(float, field.split('..'))):.6g}" if ".." in field else rng.choice(field.split("|"))
