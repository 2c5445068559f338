"""Bench-file tables for each driver, and a bench of virtual twins made from them."""

from contextlib import contextmanager

import tomlkit

import hwnoise as hn

# The addresses are only names for the twins: nothing connects to them.
SOURCES = {
    "keysight_33500": {"address": "GPIB0::1::INSTR", "channels": [1, 2], "limits": [0.0, 2.5], "load": "high_z"},
    "keithley_2400": {"address": "GPIB0::2::INSTR", "limits": [0.0, 2.5], "mode": "voltage", "compliance": 1e-3},
    "keithley_2400 serial": {"address": "COM2", "limits": [0.0, 0.01], "mode": "current", "compliance": 5.0},
    "qontrol_q8iv": {"address": "COM3", "channels": [0, 9], "limits": [0.0, 4.0], "mode": "voltage", "compliance": 9},
    "qontrol_q8iv current": {"address": "COM4", "channels": [3], "limits": [0, 9], "mode": "current", "compliance": 9},
    "red_pitaya": {"address": "GPIB0::3::INSTR", "channels": [1, 2], "limits": [0.0, 0.9], "outputs": "fast"},
    "red_pitaya slow": {"address": "GPIB0::4::INSTR", "channels": [0, 3], "limits": [0.0, 1.5], "outputs": "slow"},
}
DETECTORS = {
    "thorlabs_pm100": {"address": "GPIB0::11::INSTR", "wavelength_nm": 1550},
    "keysight_n774x": {"address": "GPIB0::12::INSTR", "channels": [1, 2, 3, 4], "wavelength_nm": 1310},
    "keysight_infiniivision": {"address": "GPIB0::13::INSTR", "channels": [1, 2, 3, 4], "points": 1000},
    "rigol_ds1000z": {"address": "GPIB0::14::INSTR", "channels": [1, 2, 3, 4]},
    "keysight_3446x": {"address": "GPIB0::15::INSTR", "nplc": 0.02},
    "keithley_2400": {"address": "GPIB0::16::INSTR", "nplc": 0.01},
    "keithley_2400 serial": {"address": "COM16", "nplc": 0.01, "baud": 57600},
    "red_pitaya": {"address": "GPIB0::17::INSTR", "channels": [1, 2], "decimation": 8},
}


def source(name="keysight_33500", **changes):
    table = {"driver": name.split()[0], "safe": 0.0, "dark": 0.0, "settle_s": 0.0, **SOURCES[name], **changes}
    return {key: value for key, value in table.items() if value is not None}


def detector(name="keysight_3446x", **changes):
    return {"driver": name.split()[0], **DETECTORS[name], **changes}


def twin_channels(table):
    return [f"AOUT{n}" if table.get("outputs") == "slow" else n for n in table.get("channels", [1])]


def bench_text(sources, detectors, **sections):
    """A Keithley that is read gets the source that it needs."""
    biases = [
        {key: table[key] for key in ("driver", "address", "baud", "timeout_s") if key in table}
        | {"mode": "voltage", "compliance": 2e-4, "hold": -1.0, "safe": 0.0, "settle_s": 0.0}
        for table in detectors
        if table["driver"] == "keithley_2400"
    ]
    return tomlkit.dumps({"emulator": {"seed": 0}, **sections, "source": [*sources, *biases], "detector": detectors})


@contextmanager
def served(folder, sources, detectors, **sections):
    """Yields the virtual bench file, and a function from a table to its twin."""
    (folder / "bench.toml").write_text(bench_text(sources, detectors, **sections))
    with hn.VirtualBench(folder / "bench.toml") as twins:
        twins.write(folder / "virtual.toml")

        def twin_of(table):
            return twins.lab.twin(table["address"])

        twin_of.lab = twins.lab
        yield folder / "virtual.toml", twin_of
