import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io.importing.tables import loading, text

NAN, INF = np.nan, np.inf
TWO = [[1.5, -2.25], [1.25, -2.5], [1.75, -2.125]]
ONE = [[1.5], [1.25], [1.75]]
ROWS = "0.0,1.5,-2.25\n0.5,1.25,-2.5\n1.0,1.75,-2.125\n"
CLEAN = "Time (s),CH1 (V),CH2 (V)\n" + ROWS
BARE = "1.5,-2.25\n1.25,-2.5\n1.75,-2.125\n"


@pytest.fixture
def read(tmp_path):
    def read(content, saved_as="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(content.encode(saved_as))
        return hn.read_recording(tmp_path / "table.csv", **options)

    return read


def after(*firsts):
    return "".join(f"{first},{row}\n" for first, row in zip(firsts, BARE.split(), strict=True))


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Noise, run 3\n\n" + CLEAN,
    "padded title": "Run 3,,\n2024,,\n,,\n" + CLEAN + ",,\n,,\n",
    "numbers over the header": "Settings\n1,2,3\n" + CLEAN,
    "empty rows": CLEAN.replace("\n0.5", "\n\n  \n,,\n0.5"),
    "comments": "# run 3\n# " + CLEAN.replace("\n0.5", "\n# 7, paused\n0.5"),
    "footer": CLEAN + "End of data\n",
    "summary": CLEAN + "\nMean,1.5,-2.29\nMax,1.75,-2.125\n",
    "header again": CLEAN.replace("\n0.5", "\nTime (s),CH1 (V),CH2 (V)\n0.5"),
    "cut last line": CLEAN + "1.5,1.",
    "units row": "t,CH1,CH2\ns,V,V\n" + ROWS,
    "units in words": "in s,C1 in V,C2 in V\n" + ROWS,
    "units as suffixes": "time_ms,a_V,b_V\n" + after(0, 500, 1000),
    "units run on": "Time(s),CH1V,CH2V\n" + ROWS,
    "units after a slash": "t / s,U1 / V,U2 / V\n" + ROWS,
    "capitals": CLEAN.upper(),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "mixed prefixes": "Time (s),A (V),B (mV)\n0,1.5,-2250\n0.5,1.25,-2500\n1,1.75,-2125\n",
    "time last": "a (V),b (V),Time (s)\n1.5,-2.25,0\n1.25,-2.5,.5\n1.75,-2.125,1\n",
    "status": "Time (s),a (V),b (V),Status,Range\n" + ROWS.replace("\n", ",0,10\n"),
    "remark with a line break": "Time (s),a (V),b (V),Note\n" + ROWS.replace("\n", ',"two\nlines"\n'),
    "time for each channel": "Time (s),a (V),Time (s),b (V)\n0,1.5,0,-2.25\n.5,1.25,.5,-2.5\n1,1.75,1,-2.125\n",
    "units in columns": "Time (s),a,Unit,b,Unit\n0,1.5,V,-2250,mV\n.5,1.25,V,-2500,mV\n1,1.75,V,-2125,mV\n",
    "units in a column without a name": ROWS.replace("\n", ",VDC\n"),
    "a thermometer": "Time (s),a (V),b (V),Temperature (°C)\n" + ROWS.replace("\n", ",21.5\n"),
    "rate in the header": "# Sample rate: 2 Hz\n# Units: V\na,b\n" + BARE,
    "interval beside the names": "CH1V,CH2V,t0 = -1.0e-3, tInc = 5.0e-1,\n" + BARE.replace("\n", ",\n"),
    "interval and no names": "Sample Interval,500 ms\nVertical Units,V\n" + BARE,
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_forms_of_one_table(read, content):
    recording = read(content)
    assert_allclose(recording.readings, [TWO], rtol=1e-15)
    assert (recording.interval_s, recording.units) == (0.5, "V")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(read, encoding):
    recording = read("Time (µs),Température (°C),Süd (°C)\r\n" + ROWS, encoding)
    assert_array_equal(recording.readings, [TWO])
    assert (recording.interval_s, recording.channel_names) == (0.5e-6, ("Température", "Süd"))


UNTIMED = {
    "no header": (BARE, TWO),
    "numpy": (BARE.replace(",", " "), TWO),
    "pandas": (",0,1\n" + after(0, 1, 2), TWO),
    "pandas without its index": ("0,1\n" + BARE, TWO),
    "pandas twice": (",Unnamed: 0,a,b\n" + after("0,0", "1,1", "2,2"), TWO),
    "R": ('"a","b"\n' + after('"1"', '"2"', '"3"'), TWO),
    "names that are units": ("A,V\n" + BARE, TWO),
    "names of axes": ("x,y\n" + BARE, TWO),
    "a temperature": ("T,I\n" + BARE, TWO),
    "wavelengths": ("Frame,500.5,501.5\n" + after(1, 2, 3), TWO),
    "names with units": ("500 nm,510 nm\n" + BARE, TWO),
    "one column": ("1.5\n1.25\n1.75\n", ONE),
    "one column of decimal commas": ("Power\n1,5\n1,25\n1,75\n", ONE),
    "noisy column named level": ("Level\n1.5\n1.25\n1.75\n", ONE),
    "whole numbers": ("a,b\n15,22\n12,25\n17,21\n", [[15, 22], [12, 25], [17, 21]]),
    "constant channel": ("a,b\n1.5,0\n1.25,0\n1.75,0\n", [[1.5, 0], [1.25, 0], [1.75, 0]]),
    "markers": (
        "a,b\n9.9E+37,1.0\n-9.9E37,OVLD\n9.91E+37,-∞\nn/a,2.5\n#DIV/0!,\n1.5\n",
        [[INF, 1], [-INF, INF], [NAN, -INF], [NAN, 2.5], [NAN, NAN], [1.5, NAN]],
    ),
    "overload first": ("OVERLOAD\n1.5\n1.25\n", [[INF], [1.5], [1.25]]),
    "a row for each channel": ("Channel,Value\n101,1.5\n102,-2.25\n101,1.25\n102,-2.5\n101,1.75\n102,-2.125\n", TWO),
}


@pytest.mark.parametrize(("content", "expected"), UNTIMED.values(), ids=UNTIMED)
def test_tables_without_times(read, content, expected):
    recording = read(content)
    assert_array_equal(recording.readings, [expected])
    assert recording.interval_s is None


STAMPS = {
    "iso": (("2024-03-01T10:00:00.25", "2024-03-01T10:00:00.75", "2024-03-01T10:00:01.25"), 0.5),
    "summer time": (("2024-03-31T01:59:59+01:00", "2024-03-31T03:00:00+02:00", "2024-03-31T03:00:01+02:00"), 1),
    "noon": (("3/1/2024 11:59:58 AM", "3/1/2024 12:00:00 PM", "3/1/2024 12:00:02 PM"), 2),
    "midnight, day first": (("01/02/2024 23:59:59", "02/02/2024 00:00:00", "02/02/2024 00:00:01"), 1),
    "midnight, month first": (("02/01/2024 23:59:59", "02/02/2024 00:00:00", "02/02/2024 00:00:01"), 1),
    "midnight, no date": (("23:59:59.5", "00:00:00.0", "00:00:00.5"), 0.5),
    "month names": (("31 Jan 2024 23:59:00", "1 Feb 2024 00:00:00", "1 Feb 2024 00:01:00"), 60),
    "shortened by excel": (("59:59.8", "00:00.0", "00:00.2"), 0.2),
    "durations": (("0 days 00:00:00", "0 days 00:00:00.500000", "0 days 00:00:01"), 0.5),
    "spreadsheet days": ((45352.25, 45352.5, 45352.75), 21600),
}


@pytest.mark.parametrize(("stamps", "interval_s"), STAMPS.values(), ids=STAMPS)
def test_stamps(read, stamps, interval_s):
    recording = read("Date,a,b\n" + after(*stamps))
    assert_array_equal(recording.readings, [TWO])
    assert recording.interval_s == pytest.approx(interval_s)
    assert not any("steps back" in note for note in recording.notes)


def test_stamps_coarser_than_the_readings(read):
    rows = (f"10:00:{(shot + 3) // 10:02},{np.sin(shot)}\n" for shot in range(95))
    recording = read("time,a\n" + "".join(rows))
    assert (recording.interval_s, recording.times_s) == (pytest.approx(0.1), None)


def test_gaps_between_bursts_are_kept(read):
    times = [5, 6, 7, 8, 50, 51, 52]
    recording = read("time (s),a\n" + "".join(f"{time},{np.sin(time)}\n" for time in times))
    assert_array_equal(recording.times_s, [np.array(times) - 5])
    assert recording.interval_s == 1


def test_time_without_a_unit_is_seconds_and_says_so(read):
    assert "taken as seconds" in read(ROWS).notes[0]
    assert (read(ROWS).interval_s, read(ROWS, time_unit="ms").interval_s) == (0.5, 0.0005)
    assert read(ROWS, time="none").channels == 3


def test_dbm_becomes_watts(read):
    recording = read("Power (dBm)\n0\n-30\n10\n-9.9e37\n")
    assert_allclose(recording.readings.ravel(), [1e-3, 1e-6, 1e-2, -INF])
    assert recording.units == "W"
    assert read("-30\n-20\n", units="dBm").readings.ravel() == pytest.approx([1e-6, 1e-5])


def test_level_column(read):
    levels = ["Dark", "dark", "0.25", "1", "0.250", "1.0", "0.25"]
    recording = read("level,a\n" + "".join(f"{level},{row}.5\n" for row, level in enumerate(levels)) + "1,9.5\n")
    assert_array_equal(recording.readings[..., 0], [[2.5, 4.5, 6.5], [3.5, 5.5, 9.5]])
    assert_array_equal(recording.dark, [[0.5], [1.5]])
    assert_array_equal(recording.drive, [[0.25], [1]])


@pytest.mark.parametrize("levels", ["dark dark low low high high", "low low high high dark dark"])
def test_levels_in_words(read, levels):
    recording = read("light,a\n" + "".join(f"{level},{len(level)}.5\n" for level in levels.split()))
    assert_array_equal(recording.readings[..., 0], [[3.5, 3.5], [4.5, 4.5]])
    assert len(recording.dark) == 2


def test_level_column_by_choice(read):
    content = "laser (mA),a\n0,0.1\n0,0.2\n20,5.1\n20,5.3\n20,5.2\n40,9.2\n40,9.1\n"
    recording = read(content, level="laser", dark_level=0, drive=[0.5, 1])
    assert_array_equal(recording.readings[..., 0], [[5.1, 5.3, 5.2], [9.2, 9.1, NAN]])
    assert_array_equal(recording.dark, [[0.1], [0.2]])


def test_channels_at_different_rates_need_a_choice(read):
    rows = (f"{shot},{shot % 7 if shot % 4 == 0 else ''},{np.sin(shot)}\n" for shot in range(40))
    content = "time (s),slow,fast\n" + "".join(rows)
    with pytest.raises(hn.FileError, match=r"different rates.*--channels fast.*--channels slow"):
        read(content)
    slow, fast = read(content, channels=["slow"]), read(content, channels=[2])
    assert (slow.repeats, slow.interval_s, fast.repeats, fast.interval_s) == (10, 4, 40, 1)


REFUSED = {
    "": "empty",
    "a,b\n": "no table of numbers",
    CLEAN.replace("1.25", "1.2x5"): "line 3: '1.2x5'",
    CLEAN.replace("0.0", "about 0.1"): "line 2: 'about 0.1'",
    CLEAN.replace("1.5", "broken"): "line 2: 'broken'",
    CLEAN.replace("\n0.5", "\npaused\n0.5"): "line 3: 'paused'",
    CLEAN.replace("1.25", "1,25"): "line 3 has 4 cells",
    CLEAN.replace("\n0.5", "\nTime (s),CH2 (V),CH1 (V)\n0.5"): "line 3 starts a table with other columns",
    't,a,note\n0,1.5,x\n1,1.2,"open\n2,1.3,x\n3,1.1,x\n': "line 3 opens a quote",
    "a,b\n1.5 mV,1\n1.2 V,2\n1.4 V,1\n": "line 2: '1.5 mV'",
    "a;b\n1.234,5;1,5\n1.235,5;1,2\n1.231,5;1,3\n": "line 2: '1.234,5'",
    'a,b\n"1,234",5\n"1,238",4\n"1,231",6\n': "decimals or thousands",
    "12,5\n12,7\n12,4\n": "--decimal , or --separator ,",
    "a,b\n1,5,2,25\n1,25,2,5\n1,75,2,125\n": "2 names over 4 columns",
    "1.5 2.5 3.5\n1.2 3.1\n1.3 2.2 3.3\n": "line 2 lacks a cell",
    "X_Value,a,X_Value,b\n0,1.5,0,2.5\n1,1.2,2,2.1\n2,1.3,4,2.2\n": "different rates",
    "Time (ticks),a,b\n" + ROWS: "--time-unit",
    "Date,a,b\n" + after("01/02/2024", "03/02/2024", "06/02/2024"): "--date-order",
    "Value,Unit\n1.5,V\n900.1,mV\n": "unit in 'Unit' changes",
    "\0\1\2" * 101: "neither text",
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.items(), ids=REFUSED.values())
def test_what_is_ambiguous_or_damaged_is_refused(read, content, cause):
    with pytest.raises(hn.FileError, match=re.escape(cause)):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert_array_equal(read("12,5\n12,7\n", decimal=",").readings, [[[12.5], [12.7]]])
    assert_array_equal(read("12,5\n12,7\n", separator=",").readings, [[[12, 5], [12, 7]]])
    assert_array_equal(read("9,9\n8,8\nx\n" + BARE, first_line=4).readings, [TWO])
    assert read("Date,a,b\n" + after("01/02/2024", "03/02/2024", "05/02/2024"), date_order="dmy").interval_s == 172800
    assert read("Время (s),а,б\n" + ROWS, "cp1251", encoding="cp1251").channel_names == ("а", "б")  # noqa: RUF001
    with pytest.raises(hn.FileError, match="'CH3' is not a column"):
        read(CLEAN, channels="CH1,CH3")


def test_names_stay_text_in_the_report_and_its_tables(read, tmp_path):
    rows = np.random.default_rng(0).normal(size=(200, 2)).tolist()
    cal = hn.calibrate(read("=1+1,<script>x</script>\n" + "".join(f"{a},{b}\n" for a, b in rows)))
    cal.report(tmp_path / "report.html", export=tmp_path / "out")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("<script" in page, "&lt;script&gt;x" in page) == (False, True)
    tables = "".join(path.read_text("utf-8") for path in (tmp_path / "out").glob("*.csv"))
    assert "=1+1" in tables
    assert not re.search(r'(^|,)"?=', tables, re.MULTILINE)


def test_short_rows_under_wide_ones_cannot_fill_the_memory(read):
    with pytest.raises(hn.FileError, match="very unequal lengths"):
        read(("1.5," * 500 + "\n") * 1100 + "1\n" * 10_000)


def test_labview_segments_are_read_on(read):
    segment = "Channels\t2\t\nY_Unit_Label\tVolts\tVolts\nDelta_X\t0.5\t0.5\n***End_of_Header***\t\t\n"
    segment += "X_Value\ta\tb\tComment\n"
    rows = "".join(f"\t{row}\n" for row in BARE.replace(",", "\t").split("\n")[:3])
    recording = read("LabVIEW Measurement\t\nWriter_Version\t2\n\t\n" + (segment + rows + "\t\n") * 3)
    assert_array_equal(recording.readings, [TWO * 3])
    assert (recording.interval_s, recording.units) == (0.5, "V")


@pytest.mark.parametrize("on_disk", [False, True])
def test_oddities_deep_in_a_long_file(read, monkeypatch, on_disk):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 100_000)
    monkeypatch.setattr(loading, "_ON_DISK_ABOVE_BYTES", 0 if on_disk else 1 << 30)
    values = np.random.default_rng(0).normal(size=(8000, 2))
    lines = [f"{shot},{a!r},{b!r}" for shot, (a, b) in enumerate(values.tolist())]
    lines[3000], values[3000] = "3000,OVLD,", (INF, NAN)
    lines[5000] += "\n\n# paused\n,,"
    assert_array_equal(read("\n".join(["index,a,b", *lines])).readings, [values])
    lines[7000] = "7000,0.5,oops"
    with pytest.raises(hn.FileError, match="line 7005: 'oops' in 'b'"):
        read("\n".join(["index,a,b", *lines]))


@pytest.mark.parametrize(
    ("pieces", "cause"), [(("1", 9 << 20), "line over the limit"), (("1.5,", 100_001), "limit of 100,000 columns")]
)
def test_limits(read, pieces, cause):
    with pytest.raises(hn.FileError, match=cause):
        read("".join(itertools.repeat(*pieces)))


def test_a_melted_frame_and_a_math_trace(read):
    melted = "".join(
        f"{time},{name},{row[column]}\n" for column, name in enumerate("ab") for time, row in enumerate(TWO)
    )
    assert_array_equal(read("time,variable,value\n" + melted).readings[0], TWO)
    assert_array_equal(read("MATH1,CH1,CH2\n" + after(3.75, 3.75, 3.875)).readings[0], TWO)


def test_points_among_decimal_commas_are_not_read_as_decimals(read):
    with pytest.raises(hn.HwnoiseError, match="decimal mark"):
        read("a;b\n1,5;1.234\n2,5;1.236\n3,25;1.231\n", decimal=",")
