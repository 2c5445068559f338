import json
import subprocess
import sys

import pytest

from support.bench_tables import bench_text, detector, source


def test_serve_writes_a_bench_that_works_once_it_appears(tmp_path, cli):
    real, virtual = tmp_path / "bench.toml", tmp_path / "virtual.toml"
    real.write_text(
        bench_text([source("qontrol_q8iv")], [detector("rigol_ds1000z")], plan={"patterns": [0.2, 0.8], "repeats": 5})
    )
    command = [sys.executable, "-m", "hwnoise", "serve", real, "--write", virtual, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            announced = json.loads(server.stdout.readline())
            assert all("127.0.0.1" in address for address in announced["twins"].values())
            assert "GPIB" not in virtual.read_text()
            assert cli("acquire", virtual, "-o", tmp_path / "run.nc", "--json").json["virtual"]
        finally:
            server.terminate()
        said = server.communicate()[1]
    if sys.platform != "win32":
        assert announced["terminals"]["COM3"] in virtual.read_text()
        assert (server.returncode, "channel 9: from 0 to 3.2, left at 0" in said) == (0, True)


def test_serve_leaves_no_real_instrument_in_its_file_and_replaces_no_real_bench(tmp_path, cli):
    real = tmp_path / "bench.toml"
    real.write_text(bench_text([source()], [{"driver": "scpi", "address": "GPIB0::9::INSTR", "read": "READ?"}]))
    assert "no virtual twin" in cli("serve", real, "--write", tmp_path / "virtual.toml").err
    real.write_text(text := bench_text([source()], [detector()]))
    assert cli("serve", real, "--write", real).status == 2
    assert real.read_text() == text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--fault late", "needs --fault-rate"),
        ("--fault-rate 2", "0..1"),
        ("--fault-rate 0.1 --fault fire", "kinds are"),
    ],
)
def test_serve_refuses_faults_that_it_cannot_make(tmp_path, cli, options, cause):
    (tmp_path / "bench.toml").write_text(bench_text([source()], [detector()]))
    assert cause in cli("serve", tmp_path / "bench.toml", *options.split()).err
