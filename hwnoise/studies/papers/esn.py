"""Does an echo state network whose readout is fitted with its noise forecast better under that noise?"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hwnoise.core.arrays import FloatArray
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.models.reservoir import EchoStateNetwork, Score, mackey_glass
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.papers.training import PAPER, physical_device
from hwnoise.studies.points import KINDS, Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NEURONS, _TEST_STEPS, _REPEATS, _QUICK_STEPS = 1000, 100, 20, 4000
_IN_TABLE, _PAPER_LOST = 1e-6, 0.5
_CASES = [(loop, trained) for loop in ("open", "closed") for trained in ("clean", "noisy")]
_HEADER = [f"{loop.capitalize()} loop, trained {trained}" for loop, trained in _CASES]
# Whether noisy training helps the open loop, and the D from which the closed loop is lost, trained clean and noisy.
_PAPER = dict(
    zip(KINDS, [(True, 1e-6, 1e-2), (True, 1e-6, 1e-6), (True, 1e-6, 1e-6), (False, 1e-5, 1e-5)], strict=True)
)


@dataclass(frozen=True)
class _Task:
    """For each seed, a reservoir before and after a fit without noise."""

    series: FloatArray
    reservoirs: Mapping[int, tuple[EchoStateNetwork, EchoStateNetwork]]

    @classmethod
    def of(cls, series: FloatArray, seeds: range, recirculate: bool) -> "_Task":
        fresh = {seed: EchoStateNetwork(_NEURONS, input_weights=1, recirculate=recirculate, rng=seed) for seed in seeds}
        return cls(series, {seed: (esn, esn.fit(*_training_part(series))) for seed, esn in fresh.items()})

    def __call__(self, point: Point) -> dict[str, xr.DataArray]:
        fresh, clean = self.reservoirs[point["seed"]]
        noisy = fresh.fit(*_training_part(self.series), point.noise, rng=point.rng)
        inputs, truth = self.series[-_TEST_STEPS - 1 : -1], self.series[-_TEST_STEPS:]
        options: dict[str, Any] = {"noise": point.noise, "repeats": _REPEATS, "rng": point.rng}
        forecasts = [esn.open_loop(inputs, **options) for esn in (clean, noisy)]
        forecasts += [esn.closed_loop(inputs[0], _TEST_STEPS, **options) for esn in (clean, noisy)]
        scores = [forecast.score(truth) for forecast in forecasts]
        return {
            name: xr.DataArray([getattr(score, name) for score in scores], dims=["case", "repeat"])
            for name in ("rmse", "lost")
        }


def _training_part(series: FloatArray) -> tuple[FloatArray, FloatArray]:
    return series[: -_TEST_STEPS - 1], series[1:-_TEST_STEPS]


def study(setup: Setup) -> Findings:
    steps, seeds = (20_000, 5) if setup.full else (_QUICK_STEPS, 1)
    intensities = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2] if setup.full else [1e-6, 1e-4, 1e-2]
    series = mackey_glass(steps + _TEST_STEPS + 1)
    task, apart = (_Task.of(series, range(setup.seed, setup.seed + seeds), fed) for fed in (True, False))
    quiet, found = setup.sweep(task, seeds=seeds), setup.sweep(task, intensities, seeds=seeds)
    unfed = setup.sweep(apart, [_IN_TABLE], seeds=seeds)
    method = (
        f"After “{PAPER}”. A dense reservoir of {_NEURONS:,} tanh neurons (spectral radius 1.2, input weights 1) "
        f"learns the next point of the Mackey-Glass series from {steps:,} points, then forecasts {_TEST_STEPS}. The "
        "paper gives neither its ridge nor its time step; ours are 1e-8 and 1. Errors are the median RMSE of "
        f"{_REPEATS} repeats on each reservoir. Reservoirs: {seeds}. A repeat is lost if it does worse than a constant."
    )
    unstable = (
        "With all input weights equal, the closed loop of a readout fitted without noise is unstable on many "
        "reservoirs, even when no noise is added: rounding alone then sets the repeats apart. Where it is lost there, "
        "its loss under noise says nothing of noise."
    )
    each = [[f"reservoir {seed}", *map(_cell, _scores(quiet.sel(seed=seed))[::2])] for seed in quiet["seed"].values]
    sections = [
        Section("Method", [*setup.cautions("One reservoir, a short series and three intensities."), method]),
        Section("Beside the paper", _beside_paper(found, unfed)),
        Section("Without noise", [PageTable("RMSE.", ["", "Open loop", "Closed loop"], each), unstable]),
        Section("Errors", [_table(found, "recirculates, as in hardware"), _table(unfed, "reaches only the readout")]),
        *(Section(f"{spoken(kind).capitalize()} noise", _plots(found.sel(kind=kind))) for kind in KINDS),
    ]
    numbers: dict[str, Any] = {
        "without_noise": _plain(quiet),
        "rmse": [
            {"kind": kind, "intensity": at, "recirculate": fed, **_plain(results.sel(kind=kind, intensity=at))}
            for fed, results in ((True, found), (False, unfed))
            for kind in KINDS
            for at in results["intensity"].values.tolist()
        ],
    }
    section, numbers["physical"] = _physical(setup, series, seeds)
    sections.append(section)
    if setup.calibration is not None:
        on_device = setup.sweep(task, noise=setup.calibration, seeds=seeds)
        table = PageTable("RMSE, with -1..1 on the device's span.", _HEADER, [list(map(_cell, _scores(on_device)))])
        sections.insert(1, Section("Under your calibration", [table]))
        numbers["calibration"] = _plain(on_device)
    return Findings("Noise in an echo state network", sections, numbers)


def _physical(setup: Setup, series: FloatArray, seeds: int) -> tuple[Section, Any]:
    (noise, name), reservoirs = physical_device(setup), {}
    for seed in range(setup.seed, setup.seed + seeds):
        fresh = EchoStateNetwork(_NEURONS // 4, activation=Physical(), rng=seed).on(noise)
        reservoirs[seed] = fresh, fresh.fit(*_training_part(series))
    found = setup.sweep(_Task(series, reservoirs), noise=noise, seeds=seeds)
    text = f"{_NEURONS // 4} neurons with random input weights, and with {name} in place of tanh."
    return Section("Physical neurons", [text, PageTable("RMSE.", _HEADER, [list(map(_cell, _scores(found)))])]), _plain(
        found
    )


def _scores(found: xr.Dataset) -> list[Score]:
    """For each case, all seeds and repeats together."""
    cases = (found.isel(case=index) for index in range(len(_CASES)))
    return [Score(case["rmse"].values.ravel(), case["lost"].values.ravel() > 0) for case in cases]


def _cell(score: Score) -> str:
    share = f" ({score.lost.mean():.0%} lost)" if score.lost.any() else ""
    return "lost" if score.median is None else f"{score.median:.2g}{share}"


def _plain(found: xr.Dataset) -> dict[str, float | str]:
    medians = ("lost" if score.median is None else score.median for score in _scores(found))
    return {f"{loop}_trained_{trained}": median for (loop, trained), median in zip(_CASES, medians, strict=True)}


def _table(found: xr.Dataset, where: str) -> PageTable:
    rows = [[spoken(kind), *map(_cell, _scores(found.sel(kind=kind, intensity=_IN_TABLE)))] for kind in KINDS]
    return PageTable(f"RMSE at D = {_IN_TABLE:g}, where the noise {where}.", ["Noise", *_HEADER], rows)


def _beside_paper(found: xr.Dataset, unfed: xr.Dataset) -> list[str | PageTable]:
    rows, unlike = [], []
    lasts: dict[str, list[str]] = {"more": [], "less": []}
    for kind, (helps, *lost_from) in _PAPER.items():
        medians = [results["rmse"].sel(kind=kind).median(["seed", "repeat"]) for results in (found, unfed)]
        gains = [float(np.divide(*median.sel(intensity=_IN_TABLE).values[:2])) for median in medians]
        ours = [found["intensity"].values[medians[0].isel(case=case).values > _PAPER_LOST] for case in (2, 3)]
        lost = " / ".join(f"{at[0]:.0e}" if at.size else "never" for at in ours)
        paper = " / ".join(f"{at:.0e}" for at in lost_from)
        rows.append([spoken(kind), *(f"{gain:.3g}×" for gain in gains), "large" if helps else "none", lost, paper])
        if (gains[0] > 2) != helps:
            unlike.append(
                f"Under {spoken(kind)} noise the paper finds {'a' if helps else 'no'} gain in the open loop. Ours is "
                f"{gains[0]:.3g}× where the noise recirculates, and {gains[1]:.3g}× where it does not.",
            )
        if (first := min(ours[1], default=np.inf)) != lost_from[1]:
            lasts["more" if first > lost_from[1] else "less"].append(spoken(kind))
    unlike += [
        f"Trained with noise, our closed loop stands {how} of it than the paper's for these kinds: {', '.join(kinds)}."
        for how, kinds in lasts.items()
        if kinds
    ]
    header = ["Noise", "Gain", "Gain, not recirculating", "Paper", "Lost from D", "Paper"]
    caption = (
        f"Gain: how many times noisy training lowers the open loop's error at D = {_IN_TABLE:g}. Lost from: the lowest "
        f"D tried at which the closed loop's median RMSE passes the paper's {_PAPER_LOST}, trained clean / noisy."
    )
    notes = (
        "The paper's text has the noise recirculate, but its equation 4 feeds back the clean state. Its readout has no "
        f"bias; ours has. Its mark of {_PAPER_LOST} is lenient: a constant scores about 0.22, and below we call a "
        "worse forecast lost."
    )
    return [PageTable(caption, header, rows), " ".join(unlike), notes]


def _plots(found: xr.Dataset) -> list[Plot]:
    def draw(first_case: int, ax: "Axes") -> None:
        at = found["intensity"].values
        for case in (first_case, first_case + 1):
            errors = found["rmse"].isel(case=case).values.reshape(len(at), -1)
            low, middle, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=1)
            ax.loglog(at, middle, ".-", label=f"trained {_CASES[case][1]}")
            ax.fill_between(at, low, high, alpha=0.25, linewidth=0)
        ax.axhline(_PAPER_LOST, color="grey", linestyle=":", label="lost, by the paper's mark")
        ax.set(xlabel="D", ylabel="RMSE", ylim=(1e-3 if first_case else 1e-5, 30))
        ax.legend()

    return [
        Plot(f"{_CASES[case][0].capitalize()} loop: median and quartiles.", functools.partial(draw, case))
        for case in (0, 2)
    ]
