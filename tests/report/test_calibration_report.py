import csv
import dataclasses
import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

import hwnoise as hn
from hwnoise.report.calibration import plots

NAMES = ["<script>alert(1)</script>", "=1+1", "@cmd", r"$\frac$", *(f"pd{index}" for index in range(4, 16))]
DRIFT = hn.Drift(wanders=[hn.Wander(fraction=0.7, memory_readings=8)])
ROUGH = hn.NoiseModel(
    additive_uncorrelated=1e-4,
    additive_correlated=1e-4,
    multiplicative_uncorrelated=3e-4,
    additive_profile=np.linspace(0.5, 2, 16),
    structure=[
        hn.Groups(labels=[0] * 4 + [-1] * 12, intensities=[3e-4]),
        hn.Mode(intensity=1e-3, loadings=np.linspace(-1, 1, 16), follows_signal=True),
    ],
    drift={"additive_correlated": DRIFT},
    response="saturating",
    crosstalk=0.03,
    settle_readings=1,
    clip=(-1, 1.0),
)


@pytest.fixture(scope="module")
def cal():
    runs = [hn.acquire(hn.Emulator(16, ROUGH, rng=seed, interval_s=0.01, units="<b>$_$V")) for seed in range(2)]
    return hn.calibrate([dataclasses.replace(run, channel_names=NAMES) for run in runs])


@pytest.fixture(scope="module")
def folder(cal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    cal.report(folder / "report.html", export=folder / "parts")
    return folder


def test_each_finding_has_its_plot_and_problems_come_first(cal, folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    titles = [
        "Verdict",
        "Estimates",
        "The fit",
        "Structure",
        "Time",
        "Response",
        "Held-out check",
        "Repeatability",
        "Provenance",
        "Methods",
    ]
    assert re.findall("<h2>(.*)</h2>", page) == titles
    captions = " ".join(re.findall(r'alt="(.*?)"', page))
    for words in ("own noise", "shared mode", "groups", "Allan", "spectrum", "response", "another reads", "Settling"):
        assert words in captions
    assert cal.provenance.data_hash in page


def test_users_text_stays_text(cal, folder):
    for html in ((folder / "report.html").read_text(encoding="utf-8"), cal._repr_html_()):
        assert "<script" not in html
        assert "<b>" not in html
    with (folder / "parts" / "structure-1.csv").open(encoding="utf-8-sig") as file:
        assert [row["Name"] for row in csv.DictReader(file)][:3] == [NAMES[0], "'=1+1", "'@cmd"]


def test_figures_and_tables_export(cal, folder):
    with (folder / "parts" / "estimates-1.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    estimate = cal.estimates["additive_uncorrelated"]
    assert [float(first[name]) for name in ("Estimate", "low", "high")] == [estimate.value, estimate.low, estimate.high]
    assert (folder / "parts" / "time-1.pdf").read_bytes().startswith(b"%PDF")
    assert b"Allan deviation" in (folder / "parts" / "time-1.svg").read_bytes()


@pytest.mark.parametrize(
    "recording",
    [
        hn.Recording(np.ones((2, 9, 2))),
        hn.Recording(np.random.default_rng(0).random((1, 2, 1))),
        hn.acquire(
            hn.Emulator(
                12,
                hn.NoiseModel(
                    structure=[hn.Neighbours(intensity=1e-3, grid=(3, 4), kernel=np.ones((2, 2)))],
                    additive_uncorrelated=1e-3,
                    feeds=[0, 1] * 6,
                ),
                rng=0,
                grid=(3, 4),
            )
        ),
    ],
    ids=["constant", "two readings", "image"],
)
def test_any_calibration_has_a_report(recording, tmp_path):
    cal = hn.calibrate(recording)
    cal.report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count('class="notice') == max(len(cal.problems), 1)


def test_in_a_browser(folder):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page, messages, requests = browser.new_page(viewport={"width": 360, "height": 740}), [], []
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.on("dialog", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.width > 300)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.set_viewport_size({"width": 718, "height": 1000})  # A4 within margins of 1 cm
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 718
        assert page.pdf().startswith(b"%PDF")
        assert messages == []


def test_the_fit_bends_between_few_levels():
    from matplotlib.figure import Figure

    from hwnoise.report.calibration import plots

    with hn.Emulator(1, hn.NoiseModel(additive_uncorrelated=1e-6, multiplicative_uncorrelated=1e-3), rng=0) as device:
        cal = hn.calibrate(hn.acquire(device, patterns=[[0.1], [0.3], [1.0]], repeats=2000))
    (fit,) = [line for line in plots.variance(cal, Figure().subplots()).lines if line.get_label() == "fit"]
    assert np.interp(0.65, *fit.get_data()) == pytest.approx(2e-3 * 0.65**2, rel=0.1)


def test_a_sweep_in_decibels_keeps_each_level():
    device = hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-10, multiplicative_uncorrelated=1e-4), rng=0)
    cal = hn.calibrate(hn.acquire(device, np.geomspace(1e-3, 1, 7)))
    assert cal.evidence.variance.signal[1:] == pytest.approx(np.geomspace(1e-3, 1, 7), rel=0.01)
    assert plots.variance(cal, Figure().subplots()).get_xscale() == "log"
