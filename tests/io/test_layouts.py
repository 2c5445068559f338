"""Sweeps, spectra, frames and housekeeping in tables; and that each message's advice works when it is followed."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io.importing.recordings import read_matrix

RNG = np.random.default_rng(0)
LEVELS = np.array([0, 0.5, 1, 2])
SWEEP = (LEVELS[:, None, None] + RNG.normal(0, 0.01, (4, 30, 2))).round(5)
A, B, C = RNG.normal(1, 0.01, (3, 40)).round(5)
TIMES = np.arange(40) / 2
WAVELENGTHS = (500 + 0.35 * np.arange(24) - 1e-3 * np.arange(24) ** 2).round(3)
SPECTRA = RNG.normal(1000, 30, (3, 24)).round(1)
FRAMES = RNG.integers(100, 300, (4, 6, 5))


def lines(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def table(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.txt").write_text(text, "utf-8")
        return hn.read_recording(tmp_path / "a.txt", **options)

    return read


OUTER, INNER = np.repeat(LEVELS, 30), np.tile(LEVELS, 30)
BY_ROW, IN_TURN, REPEAT = SWEEP.reshape(-1, 2).T, SWEEP.T.reshape(2, -1), np.tile(np.arange(30), 4)
SWEEPS = {
    "no names": lines(OUTER, *BY_ROW),
    "no names, set point last": lines(*BY_ROW, OUTER),
    "no names, inner loop": lines(INNER, *IN_TURN),
    "inner loop": table(rep=np.repeat(np.arange(30), 4), bias=INNER, pd1=IN_TURN[0], pd2=IN_TURN[1]),
    "QCoDeS": '# p_set\trep_set\tx\ty\n# "P"\t"Repeat"\t"X"\t"Y"\n# 4\t30\n'
    + lines(OUTER, REPEAT, *BY_ROW, separator="\t"),
    "housekeeping": table(heater=OUTER, pd1=BY_ROW[0], pd2=BY_ROW[1], temp=BY_ROW[0] + 20, averages=8, gain=10),
    "time that starts again": lines(REPEAT * 2e-4, *BY_ROW),
    "headings": "0 mW,,0.5 mW,,1 mW,,2 mW,\n" + "a,b,a,b,a,b,a,b\n" + lines(*np.hstack(SWEEP).T),
}


@pytest.mark.parametrize("text", SWEEPS.values(), ids=SWEEPS)
def test_set_points_are_no_channels(read, text):
    assert_array_equal(read(text).readings, SWEEP)


@pytest.mark.parametrize(
    ("label", "values", "drive"),
    [
        ("Laser (mW)", LEVELS, LEVELS / 2),
        ("Bias (V)", LEVELS - 1, LEVELS / 2),
        ("Laser (dBm)", [-30, -20, -10, 0], [0.001, 0.01, 0.1, 1]),
        ("level", LEVELS / 4, LEVELS / 4),
        ("level", [0, 1, 2, 3], None),
        ("Angle (deg)", LEVELS, None),
    ],
)
def test_a_level_in_volts_or_watts_is_the_drive(label, values, drive):
    recording = hn.read_recording(pd.DataFrame({label: np.repeat(values, 30), "PD (V)": BY_ROW[0]}))
    assert recording.drive is None if drive is None else np.allclose(recording.drive.ravel(), drive)


def test_a_level_of_zero_is_offered_as_the_dark(read):
    text = table(**{"Laser (mW)": OUTER, "a": BY_ROW[0], "b": BY_ROW[1]})
    assert any("--dark-level 0" in note for note in read(text).notes)
    recording = read(text, dark_level=0)
    assert_array_equal(recording.dark, SWEEP[0])
    assert_allclose(recording.drive.ravel(), [0.25, 0.5, 1])
    assert not any("--dark-level" in note for note in recording.notes)


SPECTRUM_HEADERS = {
    "Ocean Optics": ("Integration Time (sec): 0.05\n>>>>>Begin Spectral Data<<<<<\n", "\t", ()),
    "Thorlabs": ("#Thorlabs FTS\n[SpectrumHeader]\n#XAxisUnit;nm_air\n[Data]\n", ";", ()),
    "Avantes": ("Wave   ;Sample   ;Dark     ;Reference\n[nm];[counts];[counts];[counts]\n\n", ";", SPECTRA[:2]),
    "named": ("Wavelength (nm),Intensity\n", ",", ()),
}


@pytest.mark.parametrize(("header", "separator", "more"), SPECTRUM_HEADERS.values(), ids=SPECTRUM_HEADERS)
def test_a_spectrum_in_each_file(tmp_path, header, separator, more):
    for index, spectrum in enumerate(SPECTRA):
        (tmp_path / f"lamp_{index}.txt").write_text(header + lines(WAVELENGTHS, spectrum, *more, separator=separator))
    recording = hn.read_recording(tmp_path)
    assert_array_equal(recording.readings, [SPECTRA])
    assert (recording.interval_s, recording.channel_names[0]) == (None, "500")


STAMPS = 1_600_000_000 + 2 * np.arange(3)
SPECTRA_IN_ONE_FILE = {
    "wavelengths over the rows": lines(*WAVELENGTHS[:, None]) + lines(*SPECTRA.T),
    "beside times": "," + lines(*WAVELENGTHS[:, None]) + lines(STAMPS, *SPECTRA.T),
    "names and numbers": " ".join(["%DateTime %IntegrationTime", *(f"%c{n:03}" for n in range(24))])
    + "\nNaN NaN "
    + lines(*np.arange(1, 25)[:, None], separator=" ")
    + lines(STAMPS, [64] * 3, *SPECTRA.T, separator=" "),
    "under each other": table(time=STAMPS.repeat(24), wavelength=np.tile(WAVELENGTHS, 3), counts=SPECTRA.ravel()),
}


@pytest.mark.parametrize("text", SPECTRA_IN_ONE_FILE.values(), ids=SPECTRA_IN_ONE_FILE)
def test_spectra_in_one_file(read, text):
    assert_array_equal(read(text).readings, [SPECTRA])


def test_a_vendors_words_count_only_in_its_files(read):
    assert read(table(TIME=TIMES, CH1=A, **{"CH1 Peak Detect": B, "MATH": C})).channel_names == ("CH1",)
    assert read(table(time=TIMES, math=A, origin=B, sense=C)).channels == 3
    with pytest.raises(hn.FileError, match="each row is a field"):
        read("chunk;timestamp;size;fieldname;;\n0;10;2;x;1.1;1.2\n0;10;2;y;2.1;2.2\n")


STACKED = lines(np.tile(np.arange(1, 7), 4), *FRAMES.reshape(-1, 5).T)
# Each text, and the shape that the first advice of its message leads to.
AMBIGUOUS = {
    "vendors' words": (table(time=TIMES, PD1=A, gain=B, range=C, max=A + B), (1, 40, 1)),
    "a stranger": (table(time=TIMES, PD1=A, PD2=B, laser=C), (1, 40, 2)),
    "another unit": (table(**{"P (W)": A, "Q (W)": B, "U (V)": C}), (1, 40, 2)),
    "spectrum without names": (lines(WAVELENGTHS, SPECTRA[0]), (1, 1, 24)),
    "falling wavenumbers": (lines(4000 - WAVELENGTHS, SPECTRA[0]), (1, 1, 24)),
    "spectra side by side": (table(wavelength=WAVELENGTHS, a=SPECTRA[0], b=SPECTRA[1]), (1, 2, 24)),
    "spectra under each other": (lines(np.tile(WAVELENGTHS, 3), SPECTRA.ravel()), (1, 3, 24)),
    "a channel in each row": (lines(["PD1", "PD2", "PD3"], *SPECTRA.T), (1, 24, 3)),
    "a field in each row": (table(field=["x", "y"] * 20, a=A, b=B), (2, 20, 2)),
    "a current beside a scope's channels": (table(**{"CH1 (V)": A, "CH2 (V)": B, "Laser (mA)": C}), (1, 40, 2)),
    "ramp": (table(voltage=TIMES, current=A), (1, 1, 40)),
    "stacked frames": (STACKED, (1, 4, 30)),
    "frames between empty lines": ("\n".join(lines(*frame.T) for frame in FRAMES), (1, 4, 30)),
    "two values": (table(chopper=np.repeat([0, 5], 20), pd=A + np.repeat([0, 1], 20)), (2, 20, 1)),
    "dBm and watts": (table(**{"Power (mW)": A, "Power (dBm)": B}), (1, 40, 1)),
    "two rates": (table(time=TIMES, **{"1": np.where(TIMES % 2, np.nan, A), "0": B}), (1, 40, 1)),
    "two clocks": ("t (s),a,t (s),b\n" + lines(TIMES, A, 2 * TIMES, B), (1, 40, 1)),
    "dark column": (table(dark=A, lit=B), (1, 40, 1)),
    "dates": (table(date=["01/02/2024", "03/02/2024", "06/02/2024"], a=A[:3]), (1, 3, 1)),
    "comma": ("12,5\n12,7\n12,4\n", (1, 3, 1)),
}


@pytest.mark.parametrize(("text", "shape"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_every_advice_works_when_it_is_followed(tmp_path, read, text, shape):
    with pytest.raises(hn.FileError) as refusal:
        read(text)
    shapes = []
    for advice in re.findall(r"--[a-z-]+ \S+(?: --[a-z-]+ \S+)*", str(refusal.value)):
        words = [word.removeprefix("--") for word in advice.split()]
        options = dict(zip((word.replace("-", "_") for word in words[::2]), words[1::2], strict=True))
        shapes.append(read(text, **options).readings.shape)
    assert shapes[0] == shape


def test_stacked_frames_on_the_command_line(tmp_path, cli):
    (tmp_path / "a.asc").write_text(STACKED + "\n\nReadout Mode: Image\n")
    shown = cli("inspect", tmp_path / "a.asc", "--axes", "repeat,row,column", "--json").json
    assert (shown["repeats"], shown["grid"]) == (4, [6, 5])
    assert_allclose(shown["mean"], FRAMES.mean(axis=0).ravel())


@pytest.mark.parametrize(
    ("channels", "names"), [("1-3", "abc"), ("b-d", "bcd"), ("d,1-2", "dab"), (range(2, 4), "bc"), ("a-b,4", "abd")]
)
def test_channels_take_ranges(read, channels, names):
    assert read(table(time=TIMES, a=A, b=B, c=C, d=A + B), channels=channels).channel_names == tuple(names)


def test_a_name_is_never_taken_for_a_number(read):
    text = "time,0,1,2\n" + lines(TIMES, A, B, C)
    with pytest.raises(hn.FileError, match="--channels name:1 or --channels column:1"):
        read(text, channels="1")
    for channels, expected in (("name:1", [B]), ("column:1", [A]), ([1], [A]), ("name:1-2", [B, C])):
        assert_array_equal(read(text, channels=channels).readings[0].T, expected)


def test_dropped_rows_keep_their_times(tmp_path, read):
    kept = np.delete(TIMES, [7, 8, 20])
    for index, (times, values) in enumerate([(kept, A), (TIMES, B)]):
        (tmp_path / f"level{index}.csv").write_text(table(time=times + 100, a=values[: len(times)]))
    joined = hn.read_recording(tmp_path)
    both, values = np.concatenate([kept, TIMES + 20]), np.concatenate([A[:37], B])
    levels = read(table(time=both, level=np.repeat([1, 2], [37, 40]), a=values))
    segments = read(table(time=both % 20, a=values))
    for recording in (joined, levels, segments):
        assert_allclose(recording.times_s[0, :37], kept)
        assert_allclose(np.diff(recording.times_s[1]), 0.5)


def test_clocks_and_set_points_that_only_their_numbers_show(read):
    assert read(table(timestamp=1_600_000_000_000 + 100 * np.arange(40), a=A)).interval_s == pytest.approx(0.1, 1e-4)
    assert read(lines(np.tile([0, 0.1, 0.2, 0.3], 10), A)).readings.shape == (10, 4, 1)
    assert read(table(v_set=TIMES, a=A)).readings.shape == (40, 1, 1)


def sweep(**more):
    variables = {f"pd{n + 1}": (("laser_power", "rep"), SWEEP[..., n], {"units": "V"}) for n in range(2)}
    coordinates = {"laser_power": ("laser_power", LEVELS, {"units": "mW"}), "rep": np.arange(30.0)}
    return xr.Dataset(variables | more, coordinates)


NAMED_SWEEPS = {
    "as QCoDeS exports it": sweep(),
    "transposed": sweep().transpose(),
    "unknown names": sweep().rename(laser_power="aom", rep="n"),
    "a setting for each level": sweep(monitor=("laser_power", LEVELS + 0.01)),
    "one array": sweep().to_dataarray("which").assign_attrs(units="V").to_dataset(name="signal"),
    "rows": sweep().stack(index=["laser_power", "rep"]).reset_index("index"),
}


@pytest.mark.parametrize("dataset", NAMED_SWEEPS.values(), ids=NAMED_SWEEPS)
@pytest.mark.parametrize("engine", [None, "h5netcdf", "scipy"])
def test_named_sweep_axes(tmp_path, dataset, engine):
    if engine:
        dataset.to_netcdf(tmp_path / "a.nc", engine=engine)
    recording = hn.read_recording(tmp_path / "a.nc" if engine else dataset)
    assert_array_equal(recording.readings, SWEEP)
    assert (recording.channel_names, recording.units) == (("pd1", "pd2"), "V")
    assert_allclose(recording.drive.ravel(), LEVELS / 2)


def test_choices_within_a_named_sweep():
    assert_array_equal(hn.read_recording(sweep(), variable="pd2").readings, SWEEP[..., 1:])
    assert_array_equal(hn.read_recording(sweep(), dark_level=0).dark, SWEEP[0])
    assert hn.read_recording(xr.concat([sweep(), sweep()], pd.Index([1.5, 2.5], name="gate"))).patterns == 8
    assert hn.read_recording(sweep().isel(rep=0)).readings.shape == (4, 1, 2)
    bare = sweep().drop_vars(["laser_power", "rep"]).rename(laser_power="u", rep="v")
    with pytest.raises(hn.InputError, match="--axes pattern,repeat,channel"):
        hn.read_recording(bare)
    assert_array_equal(hn.read_recording(bare, axes="pattern,repeat,channel").readings, SWEEP)
    warm = sweep(temperature=(("laser_power", "rep"), SWEEP[..., 0], {"units": "K"}))
    with pytest.raises(hn.InputError, match="--channels pd1,pd2"):
        hn.read_recording(warm)
    assert_array_equal(hn.read_recording(warm, channels="pd1,pd2").readings, SWEEP)


def test_a_dark_array_has_no_axis_of_patterns():
    for options in ({}, {"axes": "pattern,repeat,channel"}):
        recording = hn.read_recording(SWEEP[1:], dark=SWEEP[0], **options)
        assert_array_equal(recording.readings, SWEEP[1:])
        assert_array_equal(recording.dark, SWEEP[0])
    assert hn.read_recording(FRAMES, dark=FRAMES[0], axes="repeat,row,column").dark.shape == (1, 30)


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("time,a\n", "2021-03-14 08:0{}:00+00"),
        ("time,a\n", "14.03.2021 08:0{}:00 +01"),
        ("Zeit\ta\nSekunden\t(mV)\n", "{}e1"),
        ("Meter: demo" + "\0" * 50 + "\ntime (s),a\n", "{}e1"),
    ],
)
def test_short_zones_other_languages_and_padding(read, header, stamp):
    text = header + lines(map(stamp.format, (0, 1, 2)), A[:3], separator="\t" if "\t" in header else ",")
    recording = read(text + "\0" * 300)
    assert_array_equal(recording.readings.ravel(), A[:3])
    assert recording.interval_s == (60 if ":" in stamp else 10)


def test_a_matrix_loses_no_column(tmp_path):
    matrix = np.column_stack([TIMES, np.zeros(40), A, np.repeat([1, 2, 3, 4], 10)])
    pd.DataFrame(matrix, columns=["x", "gain", "w", "level"]).to_csv(tmp_path / "named.csv")
    np.savetxt(tmp_path / "bare.csv", matrix, delimiter=",")
    for source in (tmp_path / "named.csv", tmp_path / "bare.csv", matrix):
        assert_array_equal(read_matrix(source)[0], matrix)
    assert read_matrix(np.ones((1, 300)))[0].shape == (1, 300)
