"""The tolerance, the budget, the remedies, sweeps and the plugin, where a device multiplies."""

import numpy as np
import pytest
from scipy.stats import norm

import hwnoise as hn
from hwnoise.networks.products.workload import workload_for
from hwnoise.report.page import write_page
from hwnoise.report.product_network import product_section
from hwnoise.studies import run_study
from hwnoise.testing import assert_noise

RNG = np.random.default_rng(0)
X = RNG.random((200, 30))
UNEVEN = hn.Network([hn.Dense(RNG.normal(size=(30, 8)) * np.geomspace(0.1, 1, 8))])
LABELS = UNEVEN(X).argmax(axis=1)


def test_the_tolerance_follows_the_closed_form():
    # The two outputs differ by 1, and each has the deviation sd · ‖x‖, or under homodyne detection √(1 / 2 n).
    net, x = hn.Network([hn.Dense(np.eye(2))]), np.tile([1.0, 0.0], (500, 1))
    chip, deviation = hn.MatrixModel(detection="homodyne", wavelength_m=1e-6), 1 / (2**0.5 * norm.ppf(0.9))
    found = hn.noise_tolerance(net, x, chip, np.zeros(500), 0.9)
    assert found.limits["read_sd"] == pytest.approx(deviation, rel=0.03)
    assert found.limits["photons_per_multiply"] == pytest.approx(0.5 / deviation**2, rel=0.06)
    assert found.limits["joules_per_multiply"] / found.limits["photons_per_multiply"] == pytest.approx(
        1.986e-19, 1e-3, 0
    )
    assert "at least" in str(found)


def test_the_bits_and_the_age_that_are_found_just_keep_the_accuracy():
    chip = hn.MatrixModel(ageing=hn.Ageing(walk_sd=0.02))
    limits = hn.noise_tolerance(UNEVEN, X, chip, LABELS, 0.9).limits

    def accuracy(**changes):
        return hn.simulate(UNEVEN, X, chip.replace(**changes), 60, rng=1).accuracy(LABELS).value

    assert accuracy(input_bits=limits["input_bits"] - 1) < 0.9 <= accuracy(input_bits=limits["input_bits"])
    assert accuracy(age_s=limits["age_s"]) == pytest.approx(0.9, abs=0.02)


def test_no_value_will_do_where_the_rest_errs_too_much():
    limits = hn.noise_tolerance(UNEVEN, X, hn.MatrixModel(programming_sd=0.5), LABELS, 0.9).limits
    assert limits["output_bits"] is limits["photons_per_multiply"] is None
    assert 0 < limits["programming_sd"] < 0.5


def test_remedies_tell_programming_error_from_read_noise():
    ranking = hn.rank_remedies(UNEVEN, X, hn.MatrixModel(programming_sd=0.05), LABELS, max_cost=4)
    tried = {str(each.remedy): each for each in ranking.remedies}
    assert tried["4 copies"].gain == pytest.approx(2, rel=0.02)
    assert not tried["4 shots"].recommended
    assert tried["a scale for each column"].recommended
    best = ranking.best()
    assert hn.simulate(best.network, X, best.noise, rng=0).rms_error(UNEVEN(X)) == pytest.approx(
        best.rms_error, rel=0.1
    )


def test_the_report_has_the_budget_and_each_curve(tmp_path):
    job = workload_for(UNEVEN, X[:40], hn.MatrixModel.phase_change(photons_per_multiply=10), standard_error=0.1)
    write_page(tmp_path / "page.html", "", [product_section(job, LABELS[:40])])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("bits of one converter", "detected photons", "since writing", "programming"))


def test_a_sweep_sets_any_field():
    def job(point):
        return {"bits": point.noise.input_bits, "read": point.noise.read_sd}

    found = hn.sweep(job, [0.1], kinds=["read_sd"], axes={"input_bits": [4, 6]}, noise=hn.MatrixModel())
    assert (found.bits.values.ravel().tolist(), found.read.values.ravel().tolist()) == ([4, 6], [0.1, 0.1])
    with pytest.raises(hn.InputError, match="input_bits"):
        hn.sweep(job, axes={"input_bits": [4, 0]}, noise=hn.MatrixModel())


@pytest.mark.hwnoise_emulator(noise=hn.MatrixModel(read_sd=0.02, shot=1e-3))
def test_the_plugin_gives_a_device_that_multiplies(hwnoise_device, hwnoise_calibration, hwnoise_rng):
    weights, drive = hwnoise_rng.uniform(-1, 1, (8, 8)), hwnoise_rng.random((3, 8))
    hwnoise_device.program(weights)
    readings = hwnoise_device.measure(drive, 500)
    assert_noise(readings, drive, hwnoise_calibration, weights=weights)
    with pytest.raises(AssertionError, match="variance"):
        assert_noise(readings, drive, hwnoise_calibration.scaled(2), weights=weights)


def test_the_photons_study_finds_that_training_saves_light():
    found = run_study("photons").numbers
    at_3_photons = {name: curve[found["photons"].index(3.2)] for name, curve in found["accuracy"].items()}
    assert at_3_photons["offset"] + 0.1 < at_3_photons["offset, trained under shot noise"]
    assert at_3_photons["differential"] > found["clean"]["plain"] - 0.05
