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
gain = 1.0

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
"""
STEPS = 20


@contextmanager
def twins(intensity):
    """Yields the addresses of a generator and a scope."""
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
                yield tables["source"][0]["address"], tables["detector"][0]["address"]
            finally:
                server.terminate()


@contextmanager
def both_clients(address):
    manager = pyvisa.ResourceManager("@py")
    peer = manager.open_resource(address, read_termination="\n", write_termination="\n", timeout=120_000)
    with closing(peer), closing(Links()) as links:
        yield links.get(Port(address=address, timeout_s=60), Dialect()), peer


def block_row(name, intensity, offset_v, points):
    with twins(intensity) as (_, scope), both_clients(scope) as (link, peer):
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

        def ours():
            return link.query_block(":WAV:DATA?", np.uint8, points)

        def theirs():
            return peer.query_binary_values(":WAV:DATA?", datatype="B", container=np.array)

        codes = ours()
        assert len(codes) == points
        assert np.array_equal(codes, theirs())
        return row(
            f"{points} bytes, {name} ({np.mean(codes == 10):.1%} 0x0A)", best_seconds(ours, 20), best_seconds(theirs)
        )


def step_row():
    def steps(client):
        for step in range(STEPS):
            client.write(f"SOUR1:VOLT:OFFS {step / 100}")
            assert float(client.query("SOUR1:VOLT:OFFS?")) == step / 100

    with twins(0.0) as (generator, _), both_clients(generator) as (link, peer):
        return row("set, then read", *(best_seconds(lambda c=client: steps(c)) / STEPS for client in (link, peer)))


def row(job, ours_s, theirs_s):
    return job, 1e3 * ours_s, 1e3 * theirs_s, theirs_s / ours_s


def main(points=250_000):
    rows = [
        block_row("quiet, mid-screen", 1e-3, 0.0, points),
        block_row("noise over the whole screen", 4.0, 0.0, points),
        block_row("quiet, on code 10", 0.0, -4.68, points),
        step_row(),
    ]
    print_table(["Job", "hwnoise, ms", "pyvisa-py, ms", "Times as fast"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
