"""`hwnoise predict`, the report's section on a network, and the study of remedies."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import hwnoise as hn
from hwnoise.report.network import network_section
from hwnoise.report.page import Plot

NOISE = hn.NoiseModel(additive_uncorrelated=3000.0, additive_correlated=9000.0, gain=1000.0).on_device(8)
FILES = ("cal.json", "--network", "net.npz", "--data", "test.npz")


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    net = hn.Network([hn.Dense(rng.normal(size=(4, 12))), hn.Tanh(), hn.Analog(), hn.Dense(rng.normal(size=(12, 3)))])
    x, doubt = rng.normal(size=(300, 4)), hn.Problem(code="drift", message="<b>It drifts.</b>")
    net.save("net.npz")
    np.savez("test.npz", x=x, labels=net(x).argmax(axis=1))
    hn.Calibration(noise=NOISE, estimates={}, problems=[doubt], term_covariance=np.zeros((5, 5))).save("cal.json")
    return net, x, net(x).argmax(axis=1)


def test_the_saved_network_does_on_the_twin_what_was_promised(job, cli, tmp_path):
    net, x, labels = job
    found = cli("predict", *FILES, "--keep", 0.9, "--max-cost", 1, "--save", "better.npz", "--json").json
    device = hn.Emulator(noise=NOISE, rng=0)
    before, after = (hn.run(each, x, device, NOISE, 100) for each in (net, hn.load_network("better.npz")))
    assert found["accuracy"]["value"] == pytest.approx(before.accuracy(labels).value, abs=0.01)
    assert found["saved"]["gain"] == pytest.approx(before.rms_error(net(x)) / after.rms_error(net(x)), rel=0.1)
    assert found["saved"]["gain"] > 1.2
    assert {remedy["shots"] for remedy in found["remedies"]} == {2}
    assert found["budget"]["total"]["variance"] == pytest.approx(before.variance.mean(), rel=0.03)
    assert found["tolerance"]["factor"] < 1
    assert found["problems"][0]["code"] == "drift"


def test_the_text_and_the_report_put_problems_first(job, cli, tmp_path):
    text = cli("predict", *FILES, "--report", "page.html", "--save", "better.npz", "--pick", 2).out
    assert text.startswith("PROBLEM drift")
    assert all(words in text for words in ("Accuracy:", "additive correlated", "keeps 99%", "Wrote better.npz with"))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.index("&lt;b&gt;It drifts.") < page.index("The effect on a network") < page.index("solve readout")


def test_an_accuracy_of_zero_is_shown(job, cli):
    _, x, labels = job
    np.savez("test.npz", x=x[:2], labels=(labels[:2] + 1) % 3)
    assert "0.00 % without noise" in cli("predict", *FILES).out


def test_a_regression_has_errors_in_place_of_accuracy(job, cli):
    net, x, _ = job
    np.savez("test.npz", x=x[:5], y=net(x[:5]) + 1)
    found = cli("predict", *FILES, "--report", "page.html", "--json").json
    assert (found["accuracy"], found["tolerance"], found["remedies"]) == (None, None, [])
    assert found["rms_error_to_targets"] ** 2 == pytest.approx(found["rms_error"] ** 2 + 1)
    assert "needs class labels" in cli("predict", *FILES, "--keep", 0.9).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--save", "test.npz"], "would replace the input"),
        (["--save", "other.npz"], "is not a network"),
        (["--report", "cal.json"], "is not a .html file"),
        (["--save", "new.json"], "must name an .npz"),
        (["--save", "new.npz", "--no-remedies"], "needs the remedies"),
        (["--save", "new.npz", "--pick", 99], "there are only"),
        (["--keep", 95], "must be a fraction"),
    ],
)
def test_a_slip_costs_no_file(job, cli, tmp_path, options, message):
    np.savez("other.npz", readings=np.zeros(3))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    finished = cli("predict", *FILES, *options)
    assert (finished.status, message in finished.err) == (2, True), finished.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("labelled", [True, False])
def test_the_sections_curve_follows_the_closed_form(labelled):
    net, x = hn.Network([hn.Analog(), hn.Dense(np.eye(2))]), np.tile([1.0, 0.0], (50, 1))
    section = network_section(net, x, np.zeros(50) if labelled else None, hn.NoiseModel(additive_uncorrelated=0.01))
    ax = Figure().add_subplot()
    next(item for item in section.items if isinstance(item, Plot)).draw(ax)
    for line in ax.lines[:2]:
        factors, values = line.get_data()
        expected = 100 * stats.norm.cdf((0.04 * factors) ** -0.5) if labelled else np.sqrt(0.02 * factors)
        assert_allclose(values, expected, rtol=0.015)
        assert 1 in factors


def test_the_study_measures_the_gains_that_it_predicts(job, cli):
    found = cli("study", "remedies", "--calibration", "cal.json", "--json").json
    for case in ("equal_noises", "mostly_uncorrelated", "uneven_device"):
        for name, remedy in found[case].items():
            assert_allclose(remedy["measured_gain"], remedy["predicted_gain"], rtol=0.1, err_msg=name)
    assert found["calibration"]["solve readout"]["recommended"]
