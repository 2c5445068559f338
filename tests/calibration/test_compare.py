import numpy as np
import pytest
from scipy import stats

import hwnoise as hn


def calibration(day=None, conditions=(), **estimates):
    started = None if day is None else f"2025-01-{day:02}T03:00:00+00:00"
    provenance = {"started_utc": started, **dict(conditions)}
    return hn.Calibration(noise=hn.NoiseModel(), estimates=estimates, term_covariance=np.eye(5), provenance=provenance)


def around(value, reach=0.02):
    return hn.Estimate(value, value - reach, value + reach)


def test_difference_of_two():
    result = hn.compare(
        calibration(shot=around(1, 0.03), additive=around(1), multiplicative=None),
        calibration(shot=around(1.2, 0.04), additive=around(1.03), multiplicative=around(1)),
    )
    difference = result.terms["shot"].difference
    assert (difference.value, difference.low, difference.high) == pytest.approx((0.2, 0.15, 0.25))
    assert (result.changed, result.terms["multiplicative"]) == (("shot",), None)
    assert "+20.0%" in repr(result)


@pytest.mark.parametrize(("count", "dofs", "trials"), [(2, [8], 1000), (2, [10, 2000], 1000), (8, [10, 500], 300)])
def test_false_alarms_on_exact_chi_square_intervals(count, dofs, trials):
    rng = np.random.default_rng(0)
    ends = {dof: dof / stats.chi2.ppf([0.975, 0.025], dof) for dof in dofs}

    def measured(dof):
        values = rng.chisquare(dof, 5) / dof
        return calibration(**{f"term{i}": hn.Estimate(value, *(value * ends[dof])) for i, value in enumerate(values)})

    alarms = sum(bool(hn.compare([measured(dofs[i % len(dofs)]) for i in range(count)]).changed) for _ in range(trials))
    assert stats.binomtest(alarms, trials, 0.05, alternative="greater").pvalue > 0.05


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 1, 1, 1, 1.04, 1.04, 1.04, 1.04], "higher from calibration 3 on"),
        ([1, 1, 0.9, 1, 1, 1, 1, 1], "lower in calibration 5 than in the others"),
        (1 + 0.008 * np.arange(8), "steadily higher"),
    ],
)
def test_shapes_of_change_in_the_order_of_time(values, words):
    cals = [calibration(2 * day + 1, shot=around(value)) for day, value in enumerate(values)]
    change = hn.compare(cals[::-1]).terms["shot"]
    assert change.changed
    assert words in change.message
    assert change.slope.value == pytest.approx(np.polyfit(2 * np.arange(8), values, 1)[0])


@pytest.mark.parametrize("name", ["bandwidth_hz", "integration_s", "units"])
def test_other_conditions_are_refused(name):
    stated = [None, "V", "W"] if name == "units" else [None, 1, 2]
    cals = [calibration(conditions={name: value}, shot=around(1)) for value in stated]
    assert "does not state" in hn.compare(cals[:2]).notes[0]
    with pytest.raises(hn.InputError, match="not measured like"):
        hn.compare(cals)


def test_command_on_measured_calibrations(cli, tmp_path):
    noise = hn.NoiseModel(additive_uncorrelated=1e-4, multiplicative_uncorrelated=1e-3)
    for seed, model in enumerate([noise, noise, noise.replace(multiplicative_uncorrelated=1.5e-3)]):
        with hn.Emulator(channels=8, noise=model, rng=seed) as device:
            hn.calibrate(hn.acquire(device)).save(tmp_path / f"{seed} {{&}}.json")
    first, second, _ = sorted(tmp_path.iterdir())
    assert cli("compare", first, second).status == 0
    finished = cli("compare", tmp_path, "--report", tmp_path / "trend.html", "--json")
    assert (finished.status, finished.json["changed"]) == (1, ["multiplicative_uncorrelated", "multiplicative"])
    page = (tmp_path / "trend.html").read_text("utf-8")
    assert (page.count("<img"), "{&amp;}" in page) == (8, True)
    assert "Nothing changed" in hn.compare(first, second)._repr_html_()
    assert cli("compare", first).status == 2
