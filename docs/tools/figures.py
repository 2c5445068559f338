"""Draws the manual's figures into docs/figures/. The picture of the report needs Chromium on the PATH."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

import hwnoise as hn

FOLDER = Path(__file__).parents[1] / "figures"
DEVICE, COMPUTER, BLUE, ORANGE = "#fbe3cf", "#e8eef4", "#0072b2", "#d55e00"


def canvas(width, height):
    ax = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
    ax.set_axis_off()
    return ax


def arrow(ax, start, end):
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "#444444"})


def sites():
    ax = canvas(8.6, 3.2)
    rows = {
        "Analog()\nthe device carries\nthe activations": ("x W", "tanh", "*undone response,\nand noise", "x W"),
        "Physical()\nthe device is\nthe activation": ("x W", "*its own response,\nand noise", "x W"),
        "MatrixModel\nthe device does\nthe products": (
            "*x W, with errors\nof the weights",
            "tanh",
            "*x W, with errors\nof the weights",
        ),
    }
    for y, (title, boxes) in zip((2.65, 1.7, 0.75), rows.items(), strict=True):
        ax.text(0.1, y, title, va="center")
        x = 1.9
        for text in boxes:
            width, colour = (1.7, DEVICE) if text[0] == "*" else (0.9, COMPUTER)
            arrow(ax, (x, y), (x + 0.35, y))
            ax.add_patch(
                FancyBboxPatch((x + 0.4, y - 0.27), width, 0.54, boxstyle="round,pad=0.04", fc=colour, ec="#666666")
            )
            ax.text(x + 0.4 + width / 2, y, text.lstrip("*"), ha="center", va="center")
            x += width + 0.45
        arrow(ax, (x, y), (x + 0.35, y))
    ax.text(4.3, 0.12, "Orange is done by the device, and grey by the computer.", ha="center", color="#555555")
    return ax.figure


def readings():
    ax, rng = canvas(8.6, 2.5), np.random.default_rng(0)
    for pattern, levels in enumerate(([0.2] * 4, [0.8] * 4, [0.2, 0.8, 0.5, 0.3])):
        left = 1.0 + 2.5 * pattern
        for (repeat, channel), value in np.ndenumerate(rng.normal(levels, 0.07, (6, 4))):
            corner = (left + 0.35 * repeat, 1.6 - 0.35 * channel)
            ax.add_patch(Rectangle(corner, 0.35, 0.35, fc=mpl.colormaps["Blues"](value), ec="white"))
        ax.text(left + 1.05, 2.1, f"pattern {pattern}", ha="center")
    ax.add_patch(Rectangle((4.2, 0.55), 0.35, 1.4, fill=False, ec=ORANGE, lw=2))
    ax.text(4.38, 0.3, "one reading", ha="center", color=ORANGE)
    arrow(ax, (0.8, 1.95), (0.8, 0.55))
    ax.text(0.55, 1.25, "channel", rotation=90, va="center")
    arrow(ax, (1.0, 0.4), (3.1, 0.4))
    ax.text(2.05, 0.15, "repeat", ha="center")
    return ax.figure


def noise_terms():
    figure = Figure(figsize=(8.6, 2.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    signal = np.geomspace(1, 4000, 100)
    terms = {"additive_uncorrelated": 10.0, "shot": 0.3, "multiplicative_correlated": 2e-4}
    for name, fields in [*((name.split("_")[0], {name: d}) for name, d in terms.items()), ("all three", terms)]:
        left.loglog(signal, hn.NoiseModel(**fields).variance(signal), "k" if fields is terms else "--", label=name)
    left.set(xlabel="signal above dark (counts)", ylabel="variance (counts²)", ylim=(1, None))
    left.legend(frameon=False)
    for kind, colour in (("uncorrelated", BLUE), ("correlated", ORANGE)):
        noise = hn.NoiseModel(**{"additive_uncorrelated": 2e-6} | {f"additive_{kind}": 1e-4})
        right.plot(*hn.Emulator(2, noise, rng=0).measure([[0.5, 0.5]], 250)[0].T, ".", ms=3, color=colour, label=kind)
    right.set(xlabel="channel 0", ylabel="channel 1")
    right.legend(loc="upper left", markerscale=3)
    return figure


def report(browser):
    gains = np.linspace(2700, 3300, 8)
    noise = hn.NoiseModel(
        additive_uncorrelated=40, shot=0.3, multiplicative_correlated=1e-4, gain=gains, dark_offset=100
    )
    with tempfile.TemporaryDirectory() as folder, hn.Emulator(noise=noise, units="counts", rng=0) as device:
        hn.calibrate(hn.acquire(device)).report(page := Path(folder, "report.html"))
        flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--disable-background-networking"]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        shot = ["--window-size=1040,1500", f"--screenshot={FOLDER / 'report.png'}", f"--user-data-dir={folder}/profile"]
        subprocess.run([browser, *flags, *shot, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hwnoise"}):
        for draw in (sites, readings, noise_terms):
            draw().savefig(FOLDER / f"{draw.__name__}.svg", metadata={"Date": None})
    if browser := shutil.which("chromium"):
        report(browser)
