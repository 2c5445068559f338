"""Real exports, against the answers that come with them."""

import json
import re

import pytest

OPTIONS = {
    "bom_headerless.csv": ["--time-unit", "ms"],
    "labview_ragged.lvm": ["--channels", ",".join(map(str, range(1, 17)))],
}
CHANNELS = {"tek_mso2024.csv": slice(None, None, 2)}  # the others are "Peak Detect" companions


@pytest.mark.parametrize("number", range(20))
def test_every_export(data, cli, number):
    answers = re.findall(
        r"### (\S+)\n.*?- Answer: ([^\n]*)", (data / "exports/README.md").read_text("utf-8"), re.DOTALL
    )
    name, answer = answers[number]
    if name.endswith(".tdms"):
        pytest.importorskip("nptdms")
    shown = cli("inspect", data / "exports" / name, *OPTIONS.get(name, []), "--json").json
    for key, word in (("mean", "mean"), ("variance", "var")):
        expected = json.loads(re.search(rf"{word} (\[.*?\])", answer)[1])[CHANNELS.get(name, slice(None))]
        assert shown[key] == pytest.approx(expected, rel=1e-6, abs=0), name
    assert shown["patterns"] * shown["repeats"] == int(re.search(r"(\d+)(?: rows|x4)", answer)[1]), name
    interval = re.search(r"interval (?:median )?(\S+) s", answer)
    assert shown["interval_s"] == (interval and pytest.approx(float(interval[1]), rel=1e-4)), name


def test_export_with_two_rates_names_the_choice(data, cli):
    refused = cli("inspect", data / "exports/labview_ragged.lvm")
    assert refused.status == 2
    assert "different rates" in refused.err
