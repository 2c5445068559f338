"""Runs a driver against a twin with no socket between them, and damages one reply in each run."""

import random
from collections import Counter
from unittest import mock

import hwnoise as hn
from hwnoise.drivers import Detector, Links, Source, find_driver
from hwnoise.emulator.virtual import TwinSpec, VirtualLab

JUNK = [b"", b"0", b"-1", b"1e308", b"1e-320", b"nan", b"9.91E37", b"#0", b"#19", b",", b'"', b"OK", b"9" * 5000, b"{}"]


class DamagingTransport:
    description, bytes_per_s, is_serial = "the twin", 1e9, False

    def __init__(self, instrument, rng, victim):
        self.instrument, self.rng, self.victim = instrument, rng, victim
        self.pending, self.replies = b"", 0

    def open(self):
        self.pending = b""

    close = clear = open

    def send(self, data):
        try:
            next(self.instrument.execute(data.strip()))
        except StopIteration as finished:
            if reply := finished.value:
                self.replies += 1
                self.pending += self.damaged(reply) if self.replies == self.victim else reply

    def damaged(self, reply):
        rng, text = self.rng, reply.rstrip(b"\r\n")
        fields, at = text.split(b","), rng.randrange(min(len(text), 80))
        fields[rng.randrange(len(fields))] = rng.choice(JUNK)
        spliced = text[:at] + rng.choice([*JUNK, rng.randbytes(1)]) + text[at + rng.randrange(2) :]
        return rng.choice([rng.choice(JUNK), b",".join(fields), spliced, text[:at], reply + text]) + b"\n"

    def receive_into(self, buffer, timeout_s):
        count = min(len(buffer), len(self.pending))
        buffer[:count], self.pending = self.pending[:count], self.pending[count:]
        return count


def fuzz(table, runs, seed):
    """Counts the runs that were refused and those that finished. Any error but a `DeviceError` is raised."""
    rng, outcomes = random.Random(seed), Counter()
    with mock.patch("time.sleep"):
        replies = _run(table, rng, victim=None)
        for _ in range(runs):
            try:
                _run(table, rng, rng.randint(1, replies))
                outcomes["finished"] += 1
            except hn.DeviceError:
                outcomes["refused"] += 1
    return outcomes


def _run(table, rng, victim):
    is_source = "safe" in table
    settings = {key: value for key, value in table.items() if key != "driver"} | {"timeout_s": 0.05}
    part = find_driver(table["driver"], Source if is_source else Detector)(**settings)
    role = {"role": "source", "limits": (0, 1)} if is_source else {"role": "detector"}
    spec = TwinSpec(driver=part.driver, address=part.address, channels=[max(*part.channels, 1)], **role)
    if table.get("outputs") == "slow":
        spec = spec.replace(channels=["AOUT0"])
    transport = DamagingTransport(VirtualLab([spec], rng=0)._stations[part.address].instrument, rng, victim)
    sources = [part if is_source else hn.FunctionSource(len, limits=(0, 1), safe=0)]
    if part.driver == "keithley_2400" and not is_source:
        bias = {"address": part.address, "mode": "voltage", "compliance": 1e-3, "hold": 0, "safe": 0}
        sources.append(hn.drivers.Keithley2400Source(**bias))
    meter = hn.FunctionDetector(float) if is_source else part
    with hn.Bench(sources, meter, links=Links(lambda port, baud: transport)) as bench:
        bench.measure([[0.5] * bench.drives], 3)
    return transport.replies
