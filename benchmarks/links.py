"""Our link beside default pyvisa-py, on the same twins, which run in another process.

python benchmarks/links.py [POINTS]
"""

import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyvisa
from timing import best_seconds, print_table

from hwnoise.drivers import Dialect, Links, Port

BENCH = """
[emulator.noise]
additive_uncorrelated = {intensity}

[[source]]
driver = "keysight_33500"
address = "GPIB0::1::INSTR"
channels = [1]
limits = [0.0, 1.0]
safe = 0.0
load = "high_z"

[[detector]]
driver = "rigol_ds1000z"
address = "GPIB0::2::INSTR"
channels = [1]

[[detector]]
driver = "keysight_n774x"
address = "GPIB0::3::INSTR"
channels = [1]
"""
STEPS = 20


@contextmanager
def twins(intensity):
    """Yields the addresses of a generator, a scope and a power meter."""
    with tempfile.TemporaryDirectory() as folder:
        bench, virtual = Path(folder, "bench.toml"), Path(folder, "virtual.toml")
        bench.write_text(BENCH.format(intensity=intensity))
        command = [sys.executable, "-m", "hwnoise", "serve", bench, "--write", virtual]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while not virtual.exists():
                    assert server.poll() is None, "hwnoise serve failed"
                    time.sleep(0.1)
                tables = tomllib.loads(virtual.read_text())
                yield [table["address"] for table in tables["source"] + tables["detector"]]
            finally:
                server.terminate()


@contextmanager
def both_clients(address):
    manager = pyvisa.ResourceManager("@py")
    peer = manager.open_resource(address, read_termination="\n", write_termination="\n", timeout=120_000)
    with closing(peer), closing(Links()) as links:
        yield links.get(Port(address=address, timeout_s=60), Dialect()), peer


def block_row(name, intensity, offset_v, points):
    with twins(intensity) as (_, scope, _), both_clients(scope) as (link, peer):
        setup = f":RUN|:CHAN1:PROB 1|:CHAN1:SCAL 1|:CHAN1:OFFS {offset_v}|:ACQ:MDEP 1200000|:SING"
        for command in setup.split("|"):
            link.write(command)
        while link.query(":TRIG:STAT?") != "WAIT":
            pass
        link.write(":TFOR")
        while link.query(":TRIG:STAT?") != "STOP":
            pass
        for command in f":WAV:MODE RAW|:WAV:FORM BYTE|:WAV:STAR 1|:WAV:STOP {points}".split("|"):
            link.write(command)
        return transfer_row(f"scope, {name}", link, peer, ":WAV:DATA?", "B", points)


def log_row(points):
    with twins(1e-9) as (_, _, meter), both_clients(meter) as (link, peer):
        link.query(f":SENS1:POW:UNIT 1;:SENS1:FUNC:PAR:LOGG {points},1US;:SENS1:FUNC:STAT LOGG,STAR;*OPC?")
        return transfer_row("power meter's log", link, peer, ":SENS1:FUNC:RES?", "f", points)


def transfer_row(name, link, peer, query, datatype, points):
    def ours():
        return link.query_block(query, datatype, points)

    def theirs():
        return peer.query_binary_values(query, datatype=datatype, container=np.array)

    values = ours()
    assert len(values) == points
    assert np.array_equal(values, theirs())
    job = f"{name}: {values.nbytes} bytes, {np.mean(values.view(np.uint8) == 10):.1%} 0x0A"
    return row(job, best_seconds(ours, 10), best_seconds(theirs, 10))


def step_row():
    def steps(client):
        for step in range(STEPS):
            client.write(f"SOUR1:VOLT:OFFS {step / 100}")
            assert float(client.query("SOUR1:VOLT:OFFS?")) == step / 100

    with twins(0.0) as (generator, _, _), both_clients(generator) as (link, peer):
        return row("set, then read", *(best_seconds(lambda c=client: steps(c)) / STEPS for client in (link, peer)))


def row(job, ours_s, theirs_s):
    return job, 1e3 * ours_s, 1e3 * theirs_s, theirs_s / ours_s


def main(points=250_000):
    rows = [
        block_row("quiet, mid-screen", 1e-3, 0.0, points),
        block_row("noise over the whole screen", 4.0, 0.0, points),
        block_row("quiet, on code 10", 0.0, -4.68, points),
        log_row(4 * points),
        step_row(),
    ]
    print_table(["Job", "hwnoise, ms", "pyvisa-py, ms", "Times as fast"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
