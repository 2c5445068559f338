import functools
from dataclasses import replace

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.io.mnist import load_mnist, mnist_sample
from hwnoise.studies import KINDS, run_study, study
from hwnoise.studies.papers import cnn, esn, training


@pytest.fixture
def calibration(tmp_path):
    """A device in counts, with few channels, and a problem whose text is no HTML."""
    noise = hn.NoiseModel(additive_uncorrelated=3e4, additive_correlated=1e4, shot=0.3, channels=16, span=(0, 1000))
    problems = [hn.Problem(code="drift", message="<script>lamp</script>")]
    hn.Calibration(noise=noise, estimates={}, problems=problems, term_covariance=np.zeros((5, 5))).save(
        tmp_path / "c.json"
    )
    return tmp_path / "c.json"


@pytest.fixture
def few_digits(monkeypatch):
    whole = mnist_sample()
    few = replace(whole, train_images=whole.train_images[:1000], train_labels=whole.train_labels[:1000])
    few = replace(few, test_images=whole.test_images[:100], test_labels=whole.test_labels[:100])
    monkeypatch.setattr(study, "mnist_sample", lambda: few)


def record(records, **labels):
    (found,) = (each for each in records if labels.items() <= each.items())
    return found


def assert_is_a_clean_report(path, figures):
    page = path.read_text(encoding="utf-8")
    assert page.count("<img") == figures
    assert "Quick run." in page
    assert "&lt;script&gt;lamp" in page
    assert ">nan" not in page


def test_cnn_study(cli, calibration, few_digits, tmp_path):
    found = cli("study", "cnn", "--calibration", calibration, "--out", tmp_path, "--json").json
    assert_is_a_clean_report(tmp_path / "cnn.html", 16)
    assert min(each["test"] for each in found["clean_accuracy"].values()) > 0.7
    for each in found["variance"]:
        assert each["predicted"] == pytest.approx(each["simulated"], rel=0.07)
    for network, factor in [("no pooling 1", 1), ("mean pooling", 4)]:
        each = record(found["variance"], kind="additive_uncorrelated", network=network)
        assert each["from_weights"] == pytest.approx(factor * each["predicted"], rel=1e-4)
    weak, strong = (record(found["accuracy"], kind=KINDS[0], network="max pooling", intensity=at) for at in (0.01, 0.5))
    assert weak["simulated"] > strong["simulated"] + 0.1
    for each in found["calibration"].values():
        assert each["low"] < each["simulated"] < each["high"] < each["clean"]


def test_training_study(cli, calibration, tmp_path):
    found = cli("study", "training", "--calibration", calibration, "-o", tmp_path / "my.html", "--json").json
    assert_is_a_clean_report(tmp_path / "my.html", 8)

    def gain(kind):
        noisy, clean = (record(found["accuracy"], kind=kind, trained_at=at, tested_at=0.5) for at in (0.5, 0))
        return noisy["seeds"][0] - clean["seeds"][0]

    assert gain("additive_uncorrelated") > 0.03
    assert abs(gain("multiplicative_correlated")) < 0.03
    assert 0.3 < found["calibration"]["trained_with_noise"][0] < 0.9


def test_diverged_training_is_a_word_in_the_report(cli, few_digits, monkeypatch, tmp_path):
    def fragile(net, x, labels, noise, **options):
        rate = 1e38 if noise and noise.additive_uncorrelated == 0.5 else 1e-3
        return hn.train(net, x, labels, noise, **options, learning_rate=rate, epochs=1)

    monkeypatch.setattr(training, "train", fragile)
    found = cli("study", "training", "--out", tmp_path, "--json").json
    assert record(found["accuracy"], kind="additive_uncorrelated", trained_at=0.5, tested_at=0)["seeds"] == ["diverged"]
    page = (tmp_path / "training.html").read_text(encoding="utf-8")
    assert "<td>diverged</td>" in page
    assert ">nan" not in page


def test_esn_study(cli, calibration, monkeypatch, tmp_path):
    monkeypatch.setattr(esn, "_NEURONS", 200)
    found = cli("study", "ESN", "--calibration", calibration, "--out", tmp_path, "--json").json
    assert_is_a_clean_report(tmp_path / "esn.html", 8)
    assert found["without_noise"]["open_trained_clean"] < 1e-3
    each = record(found["rmse"], kind="additive_uncorrelated", intensity=1e-6, recirculate=True)
    assert each["open_trained_noisy"] < each["open_trained_clean"] / 5
    assert each["closed_trained_clean"] == found["calibration"]["open_trained_clean"] == "lost"


def test_linear_study(cli, calibration, few_digits, tmp_path):
    found = cli("study", "linear", "--calibration", calibration, "--out", tmp_path, "--json").json
    assert_is_a_clean_report(tmp_path / "linear.html", 4)
    pca, best, widest = found["emulator"].values()
    assert best["power"] == pytest.approx(pca["power"])
    assert widest["measured"] < best["measured"] < pca["measured"]
    for each in (pca, best, widest):
        assert each["measured"] == pytest.approx(each["predicted"], rel=0.015)
    assert found["vanishing_noise"][-1]["best"] < 1e-3 * found["vanishing_noise"][0]["best"]
    assert found["calibration"]["PCA"]["measured"] is None
    assert "has no response" in (tmp_path / "linear.html").read_text(encoding="utf-8")


def test_metric_study(cli, calibration, few_digits, tmp_path):
    found = cli("study", "metric", "--calibration", calibration, "--out", tmp_path, "--json").json
    assert_is_a_clean_report(tmp_path / "metric.html", 2)
    assert found["untrained"]["sigmoids"] > max(found["untrained"]["random_exemplars"])
    assert found["trained"]["random"]["accuracy"][0] < 0.3 < found["trained"]["random"]["accuracy"][-1]
    assert found["calibration"]["thresholds"]["high"] < found["untrained"]["thresholds"]


def test_similarity_study(cli, calibration, tmp_path):
    found = cli("study", "similarity", "--calibration", calibration, "--out", tmp_path, "--json").json
    assert_is_a_clean_report(tmp_path / "similarity.html", 2)
    assert found["examples"]["Figure 11"]["S3"] == pytest.approx(0.2504, abs=5e-5)
    weak, strong = (record(found["recognition"], depth=3, level=level) for level in (0.05, 0.25))
    assert record(found["calibration"], depth=3, level=0.25)["high"] < strong["low"] < strong["high"] < weak["low"]


def test_cnn_with_max_pooling_nears_the_papers_accuracy_in_three_epochs(data, monkeypatch):
    digits = load_mnist(data / "mnist")
    monkeypatch.setattr(cnn, "train", functools.partial(hn.train, epochs=3))
    assert cnn.clean_accuracy(cnn.trained_cnn("max pooling", digits, 0), digits.test_images, digits.test_labels) > 0.94


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["laser"], "the studies are cnn, esn, linear, metric"),
        (["cnn", "--mnist", "absent"], "cannot read the folder absent"),
        (["esn", "--calibration", "absent.json"], "absent.json"),
        (["esn", "--seed", "-1"], "seed must be at least 0"),
        (["esn", "--out", "notes.txt"], "must name an .html file or a folder"),
    ],
)
def test_bad_request_is_refused_before_any_work(cli, arguments, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    finished = cli("study", *arguments)
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err


def test_calibration_must_be_one():
    with pytest.raises(hn.InputError, match="NoiseModel or a Calibration"):
        run_study("esn", calibration="cal.json")
