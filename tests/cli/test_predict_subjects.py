"""`hwnoise predict` from a lab's file, on the stock network, on a device that multiplies, and on PyTorch models."""

import sys

import numpy as np
import pytest

import hwnoise as hn

QUICK = ("--no-remedies", "--standard-error", 0.1)
FACTORY = """
import torch
from support.torch_models import LanguageModel, ResNet, perplexity

def resnet():
    torch.manual_seed(0)
    return ResNet(width=2, classes=5)

def language():
    torch.manual_seed(0)
    return LanguageModel()

def texts():
    return ({"input_ids": torch.randint(50, (2, 9))} for _ in range(2))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "lab_models", raising=False)
    (tmp_path / "lab_models.py").write_text(FACTORY, encoding="utf-8")
    rng, level = np.random.default_rng(0), np.repeat([0.0, 0.25, 0.5, 0.75, 1.0], 200)
    readings = 100 + 1000 * level[:, None] + 40 * rng.normal(size=(len(level), 3))
    np.savetxt("lab.csv", np.column_stack([level, readings]), delimiter=",", header="step,a,b,c", comments="")
    return tmp_path


LAB = ("lab.csv", "--level", "step", "--dark-level", 0)


def test_a_labs_file_gives_the_stock_networks_accuracy(cli, folder):
    found = cli("predict", *LAB, "--network", "mnist", "--report", "page.html", "--json", *QUICK).json
    assert 0.8 < found["accuracy"]["value"] < found["clean_accuracy"]
    assert found["clean_accuracy"] > 0.9
    assert found["budget"]["effective_bits"]["hidden"] == pytest.approx(np.log2(25 / 12**0.5), abs=0.25)
    assert "Predicted accuracy" in (folder / "page.html").read_text(encoding="utf-8")


def test_a_device_that_multiplies_gets_a_budget_and_a_report(cli, folder):
    rng = np.random.default_rng(0)
    w, x = rng.uniform(-1, 1, (8, 8)), rng.random((400, 8))
    np.savez(
        "products.npz",
        measured=x @ (w + rng.normal(0, 0.05, w.shape)) + rng.normal(0, 0.02, (400, 8)),
        inputs=x,
        weights=w,
    )
    net = hn.Network(
        [hn.Dense(rng.normal(size=(8, 12)), name="<first>"), hn.ReLU(), hn.Dense(rng.normal(size=(12, 3)))]
    )
    net.save("net.npz")
    np.savez("data.npz", x=x[:60], labels=net(x[:60]).argmax(axis=1))
    finished = cli(
        "predict",
        "products.npz",
        "--network",
        "net.npz",
        "--data",
        "data.npz",
        "--report",
        "page.html",
        "--json",
        *QUICK[1:],
    )
    assert finished.status == 0, finished.err
    sources = finished.json["budget"]["sources"]
    assert max(sources, key=lambda name: sources[name]["squared_error"]) == "programming"
    page = (folder / "page.html").read_text(encoding="utf-8")
    assert "&lt;first&gt;" in page
    assert "8 × 12" in page


def test_a_factory_gives_a_residual_network_and_its_most_sensitive_layers(cli, folder):
    pytest.importorskip("torch")
    np.savez("data.npz", x=np.random.default_rng(0).normal(size=(50, 3, 8, 8)))
    given = (*LAB, "--network", "lab_models:resnet", "--data", "data.npz")
    finished = cli("predict", *given, "--analog", "[49].conv2", "--report", "page.html", "--json", *QUICK[1:])
    assert finished.status == 0, finished.err
    assert sorted(finished.json["budget"]["ranking"]) == ["4.conv2", "9.conv2"]
    assert finished.json["score"]["name"] == "agreement"
    assert finished.json["remedies"]
    assert "The most sensitive layers" in (folder / "page.html").read_text(encoding="utf-8")
    assert "--analog must pick" in cli("predict", *given).err


def test_a_language_model_is_scored_by_its_own_metric(cli, folder):
    pytest.importorskip("torch")
    names = {"--network": "language", "--data": "texts", "--metric": "perplexity"}
    given = [part for option, name in names.items() for part in (option, f"lab_models:{name}")]
    finished = cli(
        "predict", *LAB, *given, "--analog", "Conv1D", "--ranges", "per_token", "--report", "page.html", *QUICK
    )
    assert "Metric: " in finished.out, finished.err
    assert "blocks.1.mlp.2" in finished.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--network", "missing:build", "--data", "x.npz"), "no module 'missing'"),
        (("--network", "json:nothing", "--data", "x.npz"), "no function 'nothing'"),
        (("--network", "builtins:dict", "--data", "x.npz"), "returned a dict"),
        (("--network", "model.pt", "--data", "x.npz"), "pickle"),
        (("--network", "mnist", "--age", 5), "multiplies"),
    ],
)
def test_mistakes_are_named(cli, folder, arguments, words):
    finished = cli("predict", *LAB, *arguments)
    assert (finished.status, words in finished.err) == (2, True), finished.err
