"""From default plan to run, on benches in plain numpy with random flaws. `validation.flawed` counts many more."""

import numpy as np
import pytest

import hwnoise as hn

from support.flawed_benches import FlawedBench
from validation.flawed import outcome


@pytest.mark.parametrize("seed", range(6))
def test_the_prediction_holds(seed):
    found = outcome(FlawedBench(seed), kind=2)
    assert not found.wrong
    assert found.high - found.low < 8


def test_crosstalk_is_found_though_its_sources_saturate():
    rng, shares = np.random.default_rng(0), np.eye(8) + 0.03 * (np.eye(8, k=1) + np.eye(8, k=-1))
    drive = np.vstack([np.tile(np.linspace(0, 1, 13)[:, None], 8), rng.random((80, 8))])
    light = (1.5 * drive / (drive + 0.5)) @ shares.T
    readings = np.minimum(rng.normal(light[:, None], 0.005, (93, 50, 8)), 0.85)
    noise = hn.calibrate(hn.Recording(readings, dark=rng.normal(0, 0.005, (400, 8)), drive=drive)).noise
    assert noise.drive_crosstalk is None
    # The saturated half of each curve is taken as a straight line, which is too high, so the share comes out low.
    assert noise.mix(np.eye(8))[3, 2:5] == pytest.approx([0.03, 1, 0.03], rel=0.15)


def test_fringes_are_no_matrix_when_there_are_about_as_many_patterns_as_drives():
    rng = np.random.default_rng(0)
    phase = rng.uniform(0, np.pi, 256)

    def light(drive):
        return np.sin(4 * np.asarray(drive) + phase) ** 2

    source = hn.FunctionSource(
        lambda levels: state.update(drive=levels), channels=256, limits=(0, 1), safe=0, settle_s=0
    )
    state = {"drive": np.zeros(256)}
    detector = hn.FunctionDetector(lambda: rng.normal(light(state["drive"]), 0.01), channels=256)
    with hn.Bench([source], detector) as bench:
        cal = hn.calibrate(hn.acquire(bench, repeats=10))
    assert "matrix_device" not in [problem.code for problem in cal.problems]
