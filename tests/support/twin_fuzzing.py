"""Random messages, built from a twin's own commands and then damaged."""

import random
import re

from hwnoise.emulator.virtual import DRIVERS
from hwnoise.emulator.virtual.scpi.commands import Setting
from hwnoise.emulator.virtual.scpi.values import Choice

from support.twin_clients import lab_of

VALUES = """0 1 2 -1 0.5 100 1e-9 1e-320 1e308 -1e308 1e999 9.9E37 12000 ON OFF MIN MAX DEF INF AUTO nan 5mV 1550NM
-10DBM #HFF #13abc #0 "" 'CURR' "VOLT" (@1) CHAN1 CHAN2 LOGG STAR AOUT0 AIN0 LED1 NOW
TIME STAT REAL x,0,0,0,0,0,0,0,1"""
QONTROL = "id? nupall? v0? v1= i7= vmax1= imax9= vall? vall= vvec0= ivec6= vfull? reset v99999999999999999999?"
# These make a capture of millions of points, which is slow and no different.
SLOW = re.compile(rb"MDEP|SAMP.*COUN|TRIG.*COUN.*MAX|LOGG.* MAX", re.IGNORECASE)


def _vocabulary(driver):
    """Each header in the manual's notation, with the words that it takes."""
    if driver == "qontrol_q8iv":
        return [(header, []) for header in QONTROL.split()]
    found = []
    for members in map(vars, DRIVERS[driver].__mro__):
        kinds = {member.notation: member.kind for member in members.values() if isinstance(member, Setting)}
        for notation, kind in (kinds | members.get("stored_only", {})).items():
            found += [(notation, list(kind._short) if isinstance(kind, Choice) else []), (notation + "?", [])]
        found += [(notation, []) for member in members.values() for notation in getattr(member, "headers", [()])[0]]
    return found


def _command(rng, notation, words):
    while "[" in notation:
        notation = re.sub(r"\[([^][]*)\]", lambda part: rng.choice(["", part[1]]), notation)
    header = re.sub("#", lambda _: rng.choice(["", "", "1", "2", "9"]), notation)
    count = rng.choice([0, 0, 0, 1] if header.endswith("?") else [0, 1, 1, 1, 2, 3])
    return header + " " + ",".join(rng.choices(words or VALUES.split(), k=count))


def fuzz(driver, messages, seed):
    """Returns how many messages were accepted, and how many refused. Any other outcome raises."""
    rng, vocabulary = random.Random(seed), _vocabulary(driver)
    instrument = lab_of(driver)._stations["it"].instrument
    refused = []
    while len(refused) < messages:
        commands = [_command(rng, *rng.choice(vocabulary)) for _ in range(rng.choice([1, 1, 1, 3]))]
        message = bytearray(";:".join(commands).replace(":*", "*").encode())
        if rng.random() < 0.2:
            at = rng.randrange(len(message))
            message[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(rng.randrange(3)), b'"', b"#", b";", b","])
        if SLOW.search(message):
            continue
        try:
            next(instrument.execute(bytes(message)))
        except StopIteration as finished:
            complaints = list(iter(lambda: instrument.complaint(b""), None))
            refused.append(bool(complaints or instrument.complaint(finished.value)))
        except Exception as error:
            raise AssertionError(f"{driver} failed on {bytes(message)}") from error
        else:
            instrument.power_on()  # it waits for a trigger, as the real one would
        assert all(abs(output.level) <= 210 for output in instrument.outputs.values()), message
    return refused.count(False), refused.count(True)
