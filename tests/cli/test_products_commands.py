import numpy as np
import pytest

import hwnoise as hn
from hwnoise.studies.demo import run_optical_demo


@pytest.fixture
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, w = rng.random((400, 6)), rng.normal(size=(6, 3))
    x[:, 0], x[:, 1] = 1.0, np.linspace(0, 1, 400)  # neither is a setting or a clock
    return {"measured": x @ w + 0.02 * rng.normal(size=(400, 3)), "inputs": x, "weights": w}


def test_every_form_of_the_data_gives_one_calibration(cli, arrays):
    np.savez("all.npz", **arrays)
    hn.Products(**arrays).save("saved.npz")
    for name, values in arrays.items():
        np.savetxt(f"{name}.csv", values, delimiter=",")
        np.save(f"{name}.npy", values)
    names = "x0,x1,x2,x3,x4,x5"
    both = np.hstack([arrays["inputs"], arrays["measured"]])
    np.savetxt("log.csv", both, delimiter=",", header=f"{names},a,b,c", comments="")
    wanted = hn.calibrate(hn.Products(**arrays)).estimates
    for arguments in (
        "all.npz",
        "saved.npz",
        "measured.csv --inputs inputs.csv --weights weights.csv",
        "measured.npy --inputs inputs.npy --weights all.npz:weights",
        f"log.csv --channels a,b,c --inputs log.csv:{names} --weights weights.csv",
    ):
        found = cli("calibrate", *arguments.split(), "--json").json["estimates"]
        assert {name: each["value"] for name, each in found.items()} == pytest.approx(
            {name: each.value for name, each in wanted.items()}, rel=1e-6, abs=1e-9
        )


def test_the_report_shows_the_errors_and_the_cells(cli, arrays, tmp_path):
    np.savez("all.npz", **arrays)
    assert cli("calibrate", "all.npz", "--report", "page.html", "-o", "cal.json").status == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Measured against ideal", "Total error", "Each fitted weight"))
    assert hn.load_calibration("cal.json").sample(arrays["inputs"], 2).shape == (400, 2, 3)


def test_mismatched_tables_are_an_error(cli, arrays):
    np.savetxt("y.csv", arrays["measured"][:-5], delimiter=",")
    np.savetxt("x.csv", arrays["inputs"], delimiter=",")
    finished = cli("calibrate", "y.csv", "--inputs", "x.csv")
    assert (finished.status, finished.err) == (
        2,
        "error: inputs has 400 rows, but measured has 395: give one row for each\n",
    )


def test_a_bench_file_is_previewed_acquired_calibrated_and_aged(cli, arrays, tmp_path):
    (tmp_path / "chip.toml").write_text(
        "[emulator]\nseed = 0\n[emulator.matrix]\ninputs = 8\noutputs = 8\nprogramming_sd = 0.04\n"
    )
    assert cli("acquire", "chip.toml", "--dry-run", "--json").json["writes"] == 19
    assert cli("acquire", "chip.toml", "-o", "run.nc", "--writes", 15, "--json").json["writes"] == 15
    found = cli("calibrate", "run.nc", "-o", "cal.json", "--json").json["estimates"]
    assert found["programming_sd"]["value"] == pytest.approx(0.04, rel=0.2)
    times = np.array([1.0, 10, 100, 1000])
    np.savetxt("cells.csv", np.linspace(5, 25, 100)[:, None] * times**-0.05, delimiter=",")
    assert (
        cli("ageing", "cells.csv", "--times", "1,10,100,1000", "--calibration", "cal.json", "-o", "aged.json").status
        == 0
    )
    assert hn.load_calibration("aged.json").matrix.ageing.exponent == pytest.approx(0.05, rel=0.01)


def test_the_effect_on_a_network_takes_one_hot_labels(cli, arrays, tmp_path):
    hn.acquire(hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-3), rng=0), np.linspace(0, 1, 5), out="run.nc")
    net = hn.Network([hn.random_dense(6, 4, rng=0), hn.Sigmoid(), hn.Analog(), hn.random_dense(4, 3, rng=1)])
    net.save("net.npz")
    np.savez("data.npz", x=arrays["inputs"], labels=np.eye(3)[net(arrays["inputs"]).argmax(axis=1)])
    assert cli("calibrate", "run.nc", "--network", "net.npz", "--data", "data.npz", "--report", "page.html").status == 0
    assert "100.00 %" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_wiring_and_the_response_can_be_declared(cli, arrays, tmp_path):
    noise = hn.NoiseModel(additive_uncorrelated=1e-5, response=hn.Saturating(knee=0.5))
    hn.acquire(hn.Emulator(3, noise, rng=0), out="run.nc")
    (tmp_path / "curve.py").write_text("def soft(drive, knee=1.0):\n    return drive * (1 + knee) / (drive + knee)\n")
    found = cli("calibrate", "run.nc", "--feeds", "0,1,2", "--response", "curve.py:soft", "--json").json
    assert [each["value"] for each in found["response_parameters"]["knee"]] == pytest.approx([0.5] * 3, rel=0.02)
    assert "hard" in cli("calibrate", "run.nc", "--response", "curve.py:hard").err


def test_the_demo_shows_a_real_product_with_its_credit(tmp_path):
    run_optical_demo(tmp_path, 0)
    page = (tmp_path / "optical-product.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Predicted", "79.0%", "Wang, Sohoni, Wright", "CC BY 4.0"))
