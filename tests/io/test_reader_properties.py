"""Whatever is written must read back, and whatever is damaged must be read or refused: never a crash."""

import csv
import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import hwnoise as hn
from hwnoise.io.native import calibrations

from validation.damaged_files import damaged, originals


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(4, 30), st.integers(1, 5)),
    scale=st.sampled_from([1e-9, 1.0, 1e6]),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    style=st.sampled_from(["{!r}", "{:+.16E}"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.lists(st.sampled_from([[], ["Run 7, µW"], ["Gain", "10"], ["Date", "2024-03-01"]]), max_size=3),
    extras=st.sets(st.sampled_from(["header", "index", "time", "status", "gap", "overload"])),
)
def test_tables_read_back(folder, seed, shape, scale, marks, style, quoting, line_end, encoding, title, extras):
    values = np.random.default_rng(seed).normal(size=shape) * scale
    rows = [[style.format(value).replace(".", marks[1]) for value in row] for row in values.tolist()]
    if "overload" in extras:
        values[seed % shape[0], -1], rows[seed % shape[0]][-1] = np.inf, "OVLD"
    names = [f"PD{channel}" for channel in range(shape[1])]
    if "time" in extras:
        names, rows = ["t", *names], [[f"{i * 0.25}".replace(".", marks[1]), *row] for i, row in enumerate(rows)]
    if {"index", "header"} <= extras:
        names, rows = ["Sample", *names], [[str(i), *row] for i, row in enumerate(rows)]
    if "status" in extras:
        names, rows = [*names, "State"], [[*row, "ok"] for row in rows]
    if "gap" in extras:
        rows.insert(2, [])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0], quoting=quoting, lineterminator=line_end)
    writer.writerows([*title, *[names] * ("header" in extras), *rows])
    (folder / "table.txt").write_bytes(text.getvalue().encode(encoding))
    lone = len(rows[0]) == 1  # then 1,5 may as well be two numbers
    recording = hn.read_recording(folder / "table.txt", decimal=marks[1] if lone else None)
    assert_array_equal(recording.readings, [values])
    assert recording.interval_s == (0.25 if "time" in extras else None)


@settings(max_examples=200)
@given(row=st.integers(0, 11), column=st.integers(0, 2), cell=st.text("0123456789.eE+-x #:/", min_size=1, max_size=6))
def test_one_odd_cell_changes_no_other_reading(folder, row, column, cell):
    values = np.column_stack([np.arange(12) * 0.5, np.random.default_rng(0).normal(size=(12, 2))])
    rows = [list(map(repr, line)) for line in values.tolist()]
    rows[row][column] = cell
    (folder / "odd.csv").write_text("\n".join(map(",".join, [["Time (s)", "a", "b"], *rows])) + "\n")
    try:
        recording = hn.read_recording(folder / "odd.csv")
    except hn.FileError:
        return
    readings, expected = recording.readings[~np.isnan(recording.readings).all(axis=2)], values[:, 1:]
    if len(readings) == 11:
        assert cell.strip().startswith("#") or "footer" in " ".join(recording.notes)
        expected = np.delete(expected, row, axis=0)
    elif column:
        expected[row, column - 1] = readings[row, column - 1]
    assert_array_equal(readings, expected)


def test_damaged_files_are_read_or_refused(folder):
    rng, refused = np.random.default_rng(0), 0
    for path, read in originals(folder):
        content = path.read_bytes()
        read(path)
        for _ in range(40):
            path.write_bytes(damaged(content, rng))
            refused += 1
            with suppress(hn.HwnoiseError):
                read(path)
                refused -= 1
    assert refused > 40


def test_an_interval_that_is_none_is_refused(tmp_path):
    estimates = {"shot": hn.Estimate(5, 4, 0.6)}
    hn.Calibration(noise=hn.NoiseModel(), estimates=estimates, term_covariance=np.eye(5)).save(tmp_path / "cal.json")
    with pytest.raises(hn.FileError, match="'shot' does not have"):
        hn.load_calibration(tmp_path / "cal.json")


def test_calibration_files_have_limits(tmp_path, monkeypatch):
    header = json.dumps({"format": "hwnoise-calibration", "format_version": 1})[:-1]
    for depth in (200, 100_000):
        (tmp_path / "deep.json").write_text(f'{header}, "term_covariance": {"[" * depth}{"]" * depth}}}')
        with pytest.raises(hn.FileError, match="damaged"):
            hn.load_calibration(tmp_path / "deep.json")
    monkeypatch.setattr(calibrations, "MAX_BYTES", 1000)
    with pytest.raises(hn.FileError, match="the limit"):
        hn.load_calibration(tmp_path / "deep.json")
