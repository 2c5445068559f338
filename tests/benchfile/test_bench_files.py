import socket
import subprocess
import sys

import numpy as np
import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

import hwnoise as hn

EMULATOR = """\
[emulator]
channels = 4
seed = 1
units = "µW"

[emulator.noise]
additive_uncorrelated = 1e-4

[plan]
patterns = [0.2, 0.8]
repeats = 5
"""
BENCH = """\
[[source]]
driver = "keysight_33500"
address = "GPIB0::1::INSTR"
channels = [1]
limits = [0.0, 2.5]
safe = 0.5
dark = 0.0
load = "high_z"

[[detector]]
driver = "rigol_ds1000z"
address = "GPIB0::2::INSTR"
channels = [1, 2, 3, 4]

[plan]
patterns = [0.2, 0.8]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bench.toml"


def opened(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return hn.open_device(path)


@pytest.mark.parametrize(
    "saved",
    [
        EMULATOR.encode(),
        EMULATOR.replace("\n", "\r\n").encode("utf-8-sig"),
        EMULATOR.encode("utf-16"),
        EMULATOR.replace("[emulator]", "[Emulator]").replace("seed", "SEED").replace("_unc", "-Unc").encode(),
    ],
)
def test_an_emulator_file_gives_that_emulator_however_it_was_saved(path, saved):
    device = opened(path, saved)
    same = hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-4), rng=1)
    np.testing.assert_array_equal(device.measure(np.ones((1, 4)), 3), same.measure(np.ones((1, 4)), 3))
    assert (device.snapshot().units, device.plan.repeats) == ("µW", 5)


def test_names_and_choices_may_have_any_case(path):
    typed = BENCH.replace("keysight_", "Keysight ").replace("high_z", "High-Z").replace("[[source]]", "[[Source]]")
    assert opened(path, typed.replace("GPIB0::1::INSTR", "gpib0::1::instr")).sources == opened(path, BENCH).sources


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (EMULATOR, "channels", "chanels", "line 2.*did you mean 'channels'"),
        (EMULATOR, "additive_unc", "aditive_unc", "line 7.*did you mean 'additive_uncorrelated'"),
        (EMULATOR, "1e-4", "-1e-4", "line 7.*additive_uncorrelated"),
        (EMULATOR, "1e-4", "0,0001", "line 7.*decimals with a point"),
        (EMULATOR, "[plan]", "[plans]", "line 9.*did you mean 'plan'"),
        (EMULATOR, "0.8", "1.8", "line 10.*outside 0..1"),
        (EMULATOR, "[0.2, 0.8]", "[[0.2, 0.8]]", r"line 9.*\(pattern, 4\)"),
        (EMULATOR, "seed = 1", "seed = 1\nSeed = 2", "'seed' is given twice"),
        (EMULATOR, EMULATOR, "", "has no device"),
        (EMULATOR, "[0.2, 0.8]", "[" * 100_000, "nested too deeply"),
        (EMULATOR, "seed = 1", "seed = " + "1" * 5000, "too long"),
        (BENCH, "safe = 0.5", "safe =\u00a00.5", "line 6.*no-break space"),
        (BENCH, "0.0, 2.5", "\u22121.0, 2.5", "line 5.*minus sign"),
        (EMULATOR, "seed", "a." * 30_000 + "seed", "nested too deeply"),
        (BENCH, "safe = 0.5", 'safe = "0.5"', "line 6.*without quotes"),
        (BENCH, "safe = 0.5", "one_at_a_time = true", "line 6.*move it to the top"),
        (BENCH, "GPIB0::1::INSTR", "TCPIP::127.0.0.1::SOCKET", "line 3.*has no port"),
        (BENCH, "dark = 0.0", "dark = false", "line 7.*true or false"),
        (BENCH, "limits", "limts", "line 5.*did you mean 'limits'"),
        (BENCH, "limits = [0.0, 2.5]", "", "line 1.*limits is missing"),
        (BENCH, "safe = 0.5", "", "line 1.*safe is missing"),
        (BENCH, 'load = "high_z"', "", "line 1.*load is missing"),
        (BENCH, "0.0, 2.5", "0,0, 2,5", r"line 5.*\[low, high\]"),
        (BENCH, "2.5", "12.5", "line 5.*reaches only -10 to 10 V"),
        (BENCH, "safe = 0.5", "safe = 3", "line 6.*outside the limits"),
        (BENCH, "safe = 0.5", "safe = 0.5 V", "line 6.*without a unit"),
        (BENCH, "safe = 0.5", "safe = .5", "line 6.*both sides"),
        (BENCH, '"high_z"', "high_z", "line 8.*in quotes"),
        (BENCH, '"high_z"', "\u201chigh_z\u201d", "line 8.*straight quotes"),
        (BENCH, "rigol_ds1000z", "rigol_ds1054z", "line 11.*did you mean 'rigol_ds1000z'"),
        (BENCH, "rigol_ds1000z", "keysight_33500", "line 11.*cannot be a detector"),
        (BENCH, "rigol_ds1000z", "keithley_2400", "line 13.*1 to 1"),
        (BENCH, "[1, 2, 3, 4]", "4", "line 13.*must be a list"),
        (BENCH, "3, 4]", "3, 3]", "line 13.*twice"),
        (BENCH, "[[detector]]", BENCH.partition("\n\n")[0] + "\n[[detector]]", "channel 1 of .* is in two sources"),
    ],
    ids=lambda value: f"{value:.20}",
)
def test_a_slip_is_named_with_its_line(path, text, old, new, message):
    with pytest.raises(hn.HwnoiseError, match=message):
        opened(path, text.replace(old, new))


ODD = """true "" "0.5" [] [[]] [[0,1],[2]] ["a"] [true] {} {a=1} nan inf -1 0 1e308 1e-320 99999999999999999999
2020-01-01 07:32:00 [1,"1"] [[[0.5]]] [{a=1}]"""
KEYS = """driver address channels limits safe dark hold scan max_step load timeout_s range_v points patterns
repeats order
dark_repeats seed units grid noise gain feeds shot span source detector emulator plan virtual one_at_a_time"""


@settings(max_examples=150)
@given(
    st.sampled_from([EMULATOR, BENCH]), st.integers(0, 16), st.sampled_from(KEYS.split()), st.sampled_from(ODD.split())
)
def test_any_value_under_any_key_is_taken_or_refused_in_words(tmp_path_factory, text, line, key, value):
    lines = [kept for kept in text.splitlines() if not kept.startswith(f"{key} =")]
    lines.insert(line, f"{key} = {value}")
    path = tmp_path_factory.getbasetemp() / "odd.toml"
    try:
        opened(path, "\n".join(lines))
    except hn.HwnoiseError as error:
        assert path.name in str(error)  # noqa: PT017


def test_unreadable_files(path):
    with pytest.raises(hn.FileError, match="cannot read"):
        hn.open_device(path)
    with pytest.raises(hn.FileError, match=r"line 4.*UTF-8"):
        opened(path, EMULATOR.encode("cp1252"))


GENERIC = {"driver": "scpi", "address": "GPIB0::1::INSTR", "limits": [0, 1], "safe": 0, "set": "VOLT {level}"}
METER = {"driver": "scpi", "address": "GPIB0::2::INSTR", "read": "INIT;:FETC?"}


@pytest.mark.parametrize("addition", [";*RST", "\n*RST", "\r*RST", "\x03"])
@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        *((GENERIC, key, value) for key, value in [("address", "COM3"), ("channels", "A"), ("units", "V")]),
        *((GENERIC, key, value) for key, value in [("terminator", "lf"), ("ack", "OK"), ("identity", "X")]),
        *((GENERIC, key, "0") for key in ("safe", "timeout_s", "baud")),
        (tomlkit.loads(BENCH)["source"][0].unwrap(), "load", "high_z"),
        (tomlkit.loads(BENCH)["source"][0].unwrap(), "driver", "keysight_33500"),
    ],
    ids=lambda value: f"{value!s:.12}",
)
def test_text_cannot_add_a_command(path, table, key, value, addition):
    text = [value + addition] if key == "channels" else value + addition
    with pytest.raises(hn.InputError, match=key):
        opened(path, tomlkit.dumps({"source": [table | {key: text}], "detector": [METER]}))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"set": "VOLT {volts}"}, "only these"),
        ({"set": "VOLT {level.real}"}, "only these"),
        ({"set": "VOLT {level:d}"}, "cannot be filled in"),
        ({"set": "VOLT 1"}, "must hold {level}"),
        ({"channels": [1, 2]}, "must hold {channel}"),
        ({"set": "VOLT {level:.0f}", "limits": [0, 1.6]}, "past the limits"),
        ({"off": "OUTP OFF"}, "off needs"),
        ({"driver": "serial"}, "cannot be confirmed"),
    ],
)
def test_a_bad_template_is_refused(path, changes, cause):
    with pytest.raises(hn.InputError, match=cause):
        opened(path, tomlkit.dumps({"source": [GENERIC | changes], "detector": [METER]}))


def test_another_package_adds_a_driver(path, tmp_path, monkeypatch):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[hwnoise.drivers]\nacme_diode = acme_diode:Diode\n")
    (tmp_path / "acme_diode.py").write_text("from hwnoise.drivers import RigolDS1000Z\nclass Diode(RigolDS1000Z): ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert type(opened(path, BENCH.replace("rigol_ds1000z", "Acme_Diode")).detectors[0]).__name__ == "Diode"


def test_an_emulator_loads_no_visa(path):
    opened(path, EMULATOR)
    script = "import sys, hwnoise as hn; hn.open_device(sys.argv[1]); assert not {'pyvisa', 'serial'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)


def test_acquire_replaces_a_recording_only_when_asked(path, tmp_path, cli):
    opened(path, EMULATOR)
    out = tmp_path / "run.nc"
    wanted = {"out": str(out), "patterns": 2, "repeats": 5, "channels": 4, "virtual": True}
    assert cli("acquire", path, "-o", out, "--json").json == wanted
    before = out.read_bytes()
    for refused in ([], ["-o", out], ["-o", out, "--resume", "--overwrite"], ["-o", path, "--overwrite"]):
        assert cli("acquire", path, *refused).status == 2
    assert out.read_bytes() == before
    assert cli("acquire", path, "-o", out, "--overwrite").status == 0


def test_a_dry_run_prints_each_level_and_opens_nothing(path, tmp_path, cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"TCPIP::127.0.0.1::{listener.getsockname()[1]}::SOCKET"
        opened(path, BENCH.replace("GPIB0::1::INSTR", address))
        preview = cli("acquire", path, "-o", tmp_path / "run.nc", "--dry-run", "--json").json
        assert "expected duration" in cli("acquire", path, "--dry-run").out
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert preview["levels"] == {"start": [0.5], "dark": [0], "pattern 0": [0.5], "pattern 1": [2], "safe": [0.5]}
    assert preview["duration_s"] > 0
    assert not (tmp_path / "run.nc").exists()


def test_a_recording_is_not_named_as_another_format(path, tmp_path, cli):
    path.write_text("[emulator]\nchannels = 2")
    assert "netCDF" in cli("acquire", path, "-o", tmp_path / "run.csv").err
