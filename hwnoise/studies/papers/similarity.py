"""Do further layers of similarity measures recognize noisy signals better than one?"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hwnoise.core import Calibration, Estimate, NoiseModel
from hwnoise.core.arrays import FloatArray
from hwnoise.networks import noisy_references, similarity_network, simulate
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.points import Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import percent_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PRINTED = {"S3": (16, 14, 3, 21, 6, 16), "S4": (20, 9, 7, 22, 8, 11)}
# Each input, and what the paper says of the first layer's answer.
_EXAMPLES = {
    "Figure 11": ((11.07, 17.92, 3.14, 23.51, 12.78, 14.90), "S3, at 0.25"),
    "Figure 12": ((13.47, 14.91, 0.02, 29.01, 12.05, 5.51), "S4"),
}
_SPREAD, _DRAWN = 0.13, 4
_LEVELS = (0.05, 0.1, 0.13, 0.18, 0.25, 0.35, 0.5)
_DEPTHS, _PAPER_DEPTH, _PAPER_LEVEL = (1, 2, 3, 4), 3, 0.25
_ON_DEVICE = (0.0, 0.13, 0.25)


def study(setup: Setup) -> Findings:
    sets, repeats = (1000, 1000) if setup.full else (200, 200)
    found = setup.sweep(functools.partial(_recognized, _LEVELS, repeats, None), seeds=sets)["value"]
    method = (
        "After a paper on layers of similarity measures. Each neuron answers cos⁴¹ of the angle to its stored vector. "
        "Our depths 1, 2 and 3 are the paper's layers 2, 4 and 6. Each component of an input is scaled by "
        "1 + N₀ U, with U uniform in -1..1. We know only two of the paper's six references. So we add four, in random "
        f"directions and at its spread of {_SPREAD:.0%} from the middle of those two. Each of {sets:,} such sets meets "
        f"{repeats:,} noisy copies of each reference, the same at every depth. Intervals are 95%, over the sets."
    )
    numbers: dict[str, Any] = {"recognition": _records(found)}
    examples, numbers["examples"] = _examples()
    sections = [
        Section("Method", [*setup.cautions("Fewer sets and copies."), method]),
        Section("The paper's worked examples", [examples]),
        Section("Recognition against input noise", [_table(found), _verdict(found), *_plots(found)]),
    ]
    if setup.calibration is not None:
        job = functools.partial(_recognized, _ON_DEVICE, repeats, setup.calibration)
        on_device = setup.sweep(job, seeds=sets // 10)["value"]
        note = f"Every layer has the device's noise, on top of the input's. On {sets // 10} of the sets."
        sections.insert(1, Section("Under your calibration", [note, _table(on_device)]))
        numbers["calibration"] = _records(on_device)
    return Findings("The similarity network", sections, numbers)


def _references(rng: np.random.Generator) -> FloatArray:
    printed = np.array(list(_PRINTED.values()), float)
    middle, directions = printed.mean(axis=0), rng.normal(size=(_DRAWN, printed.shape[1]))
    steps = directions * (_SPREAD * np.linalg.norm(middle) / np.linalg.norm(directions, axis=1, keepdims=True))
    return np.vstack([printed, middle + steps])


def _recognized(
    levels: tuple[float, ...], repeats: int, noise: NoiseModel | Calibration | None, point: Point
) -> xr.DataArray:
    references = _references(point.rng)
    copies, labels = zip(
        *(noisy_references(references, level, repeats, rng=point.rng) for level in levels), strict=True
    )
    x, shares = np.concatenate(copies), []
    for depth in _DEPTHS:
        net = similarity_network(references, depth)
        outputs = net(x) if noise is None else simulate(net, x, noise, 1, rng=point.rng).mean
        shares.append(np.mean(outputs.argmax(axis=1).reshape(len(levels), -1) == labels, axis=1))
    return xr.DataArray(shares, {"depth": list(_DEPTHS), "level": list(levels)})


def _over_sets(values: xr.DataArray, least: float = 0.0) -> Estimate:
    from scipy.special import stdtrit

    mean = float(values.mean())
    reach = float(stdtrit(values.size - 1, 0.975) * values.std(ddof=1) / np.sqrt(values.size))
    return Estimate(mean, max(mean - reach, least), min(mean + reach, 1.0))


def _gains(found: xr.DataArray, level: float, depth: int = _PAPER_DEPTH) -> xr.DataArray:
    return found.sel(level=level, depth=depth, drop=True) - found.sel(level=level, depth=1, drop=True)


def _records(found: xr.DataArray) -> list[dict[str, float]]:
    return [
        {"depth": depth, "level": level, "value": share.value, "low": share.low, "high": share.high}
        for depth in _DEPTHS
        for level in found["level"].values.tolist()
        for share in [_over_sets(found.sel(depth=depth, level=level))]
    ]


def _examples() -> tuple[PageTable, Any]:
    net, rows, numbers = similarity_network(list(_PRINTED.values()), 1), [], {}
    for name, (x, paper) in _EXAMPLES.items():
        numbers[name] = responses = dict(zip(_PRINTED, net([x])[0].tolist(), strict=True))
        nearest = max(responses, key=responses.__getitem__)
        rows.append([name, *(f"{value:.4f}" for value in responses.values()), nearest, paper])
    caption = "The first layer's responses. Those of deeper layers depend on the four references that we lack."
    return PageTable(caption, ["Input", *_PRINTED, "Nearer", "Paper"], rows), numbers


def _table(found: xr.DataArray) -> PageTable:
    rows = [
        [
            f"{level:g}",
            *(percent_interval(_over_sets(found.sel(depth=depth, level=level))) for depth in _DEPTHS),
            percent_interval(_over_sets(_gains(found, level), -1.0)),
        ]
        for level in found["level"].values
    ]
    header = ["N₀", *(f"Depth {depth}" for depth in _DEPTHS), f"Depth {_PAPER_DEPTH} less depth 1"]
    return PageTable("Inputs recognized, in percent.", header, rows)


def _verdict(found: xr.DataArray) -> str:
    gains = _gains(found, _PAPER_LEVEL)
    gain = _over_sets(gains, -1.0)
    outcome = "a gain" if gain.low > 0 else "a loss" if gain.high < 0 else "no clear change"
    return (
        f"The paper finds depth {_PAPER_DEPTH} better than depth 1 by 1 to 4 points, on its one set of references. At "
        f"N₀ = {_PAPER_LEVEL} we find {outcome}: {percent_interval(gain)} points. The deeper network is better on "
        f"{float((gains > 0).mean()):.0%} of our sets, and by a point or more on {float((gains >= 0.01).mean()):.0%}."
    )


def _plots(found: xr.DataArray) -> list[Plot]:
    def recognition(ax: "Axes") -> None:
        for depth in _DEPTHS:
            shares = [_over_sets(found.sel(depth=depth, level=level)) for level in _LEVELS]
            middle, low, high = 100 * np.array([(share.value, share.low, share.high) for share in shares]).T
            ax.plot(_LEVELS, middle, ".-", label=f"depth {depth}")
            ax.fill_between(_LEVELS, low, high, alpha=0.25, linewidth=0)
        ax.set(xlabel="N₀", ylabel="recognized (%)")
        ax.legend()

    def gains(ax: "Axes") -> None:
        ax.hist(100 * _gains(found, _PAPER_LEVEL).values, 30)
        ax.axvspan(1, 4, color="C1", alpha=0.25, linewidth=0, label="the paper's gain")
        ax.set(xlabel=f"depth {_PAPER_DEPTH} less depth 1 (points)", ylabel="sets of references")
        ax.legend()

    return [Plot("Mean and interval over the sets.", recognition), Plot(f"Each set at N₀ = {_PAPER_LEVEL}.", gains)]
