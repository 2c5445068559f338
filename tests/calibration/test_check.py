import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.calibration.verdicts import limits

ESTIMATES = {
    "additive": hn.Estimate(2e-4, 1e-4, 3e-4, "V²"),
    "additive_uncorrelated": None,
    "multiplicative": None,
    "shot": hn.Estimate(0.28, 0.27, 0.29, "V"),
}


@pytest.fixture
def cal():
    return hn.Calibration(
        noise=hn.NoiseModel(),
        estimates=ESTIMATES,
        term_covariance=np.zeros((5, 5)),
        problems=[hn.Problem(code="drift", message="<b>It</b> drifts.\1")],
        provenance={"units": "V", "bandwidth_hz": 1e5},
    )


@pytest.mark.parametrize(
    ("asked", "verdict"),
    [
        ({"additive": 3e-4}, "pass"),
        ({"additive": 2.5e-4}, "undecided"),
        ({"additive": 1.5e-4}, "undecided"),
        ({"additive": 0.9e-4}, "fail"),
        ({"shot": {"min": 0.3}}, "fail"),
        ({"shot": {"min": 0.275, "max": 1}}, "undecided"),
        ({"shot": (0.2, 0.3)}, "pass"),
        ({"multiplicative": 1}, "undecided"),
        ({"additive_uncorrelated": 3e-4}, "pass"),
        ({"additive_uncorrelated": 1e-9}, "undecided"),
        ({"multiplicative": 1, "shot": 0.1}, "fail"),
        ({"shot": 1, "forbid": ["saturation"]}, "pass"),
        ({"shot": 1, "forbid": "all"}, "fail"),
        ({"shot": 1, "units": "Volts", "bandwidth_hz": 100_100}, "pass"),
    ],
)
def test_verdict(cal, asked, verdict):
    result = hn.check(cal, asked)
    assert (result.verdict, bool(result)) == (verdict, verdict == "pass")


@pytest.mark.parametrize("stated", [{"units": "mV"}, {"bandwidth_hz": 1e6}])
def test_other_conditions_are_refused(cal, stated):
    with pytest.raises(hn.InputError, match="not measured as the limits say"):
        hn.check(cal, {"shot": 1, **stated})


@pytest.mark.parametrize(
    "content",
    [
        b"shot = { min = 0.2, max = 1 }",
        b"\xef\xbb\xbf[Limits]\r\nSHOT = [0.2, 1]\r\n",
        "[Shot]\r\nMinimum = 0.2\r\nMax = 1\r\n".encode("utf-16"),
        b"format_version = 1\n[max]\nshot = 1\n[min]\nshot = 0.2\n",
        b"[limits.shot]\nmin = 0.2\nmax = 1.0",
    ],
)
def test_limits_as_people_type_them(cal, tmp_path, content):
    (tmp_path / "limits.toml").write_bytes(content)
    outcome = hn.check(cal, tmp_path / "limits.toml").outcomes["shot"]
    assert (outcome.min, outcome.max) == (0.2, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("shot = 1\naditive = 1", "line 2.*did you mean 'additive'"),
        ("[limits]\nshot = 1\nadditive = 0,5", "line 3.*decimals with a point"),
        ("\n[shot]\nmx = 1", "line 2.*did you mean 'max'"),
        ("\nshot = [2, 1]", "line 2.*min ≤ max"),
        ("\nshot = nan", "line 2.*finite"),
        ("\nshot = true", "line 2.*number"),
        ("\nforbid = ['saturated']", "line 2.*did you mean 'saturation'"),
        ("shot = 1\n[max]\nshot = 2", "line 3.*given twice"),
        ("# nothing", "no limit is set"),
        ("format_version = 2", "upgrade"),
    ],
)
def test_slips_name_the_line_and_the_cause(cal, tmp_path, content, cause):
    (tmp_path / "limits.toml").write_text(content)
    with pytest.raises(hn.HwnoiseError, match=cause):
        hn.check(cal, tmp_path / "limits.toml")


@pytest.mark.parametrize(
    ("limit", "status", "tag"),
    [("additive = 1", 0, None), ("forbid = 'drift'", 1, "failure"), ("additive = 2e-4", 3, "error")],
)
def test_command_and_junit(cal, cli, tmp_path, monkeypatch, limit, status, tag):
    monkeypatch.chdir(tmp_path)
    cal.save("cal.json")
    Path("limits.toml").write_text(f"shot = 1\n{limit}")
    finished = cli("check", "cal.json", "--limits", "limits.toml", "--junit", "out.xml", "--json")
    assert (finished.status, finished.json["outcomes"]["shot"]["verdict"]) == (status, "pass")
    cases = ElementTree.parse("out.xml").findall("testsuite/testcase")
    assert [[child.tag for child in case] for case in cases] == [[], [tag] if tag else []]
    assert cli("check", "cal.json", "--limits", "limits.toml", "--junit", "cal.json").status == 2
    (suite,) = pytest.importorskip("junitparser").JUnitXml.fromfile("out.xml")
    assert (suite.tests, suite.failures, suite.errors) == (2, status == 1, status == 3)


def test_notebook_display_keeps_text_as_text(cal):
    shown = hn.check(cal, {"shot": 1})._repr_html_()
    assert "&lt;b&gt;It" in shown
    assert "0.280 ± 0.010 V" in shown


def test_every_problem_can_be_forbidden():
    sources = Path(limits.__file__).parents[1].rglob("*.py")
    codes = {code for source in sources for code in re.findall(r'code="(\w+)"', source.read_text("utf-8"))}
    assert codes == set(limits.PROBLEM_CODES)
