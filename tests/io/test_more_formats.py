"""Pictures, FITS, parquet, compressed files, merged cells, and the formats that are only named."""

import bz2
import gzip
import lzma
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import hwnoise as hn
from hwnoise.io.importing import formats

RNG = np.random.default_rng(0)
FRAMES = (10_000 * np.arange(1, 6)[:, None, None, None] + RNG.integers(0, 99, (5, 3, 4, 6))).astype(np.uint16)
VALUES = RNG.normal(5, 1, (30, 4))
TABLE = pd.DataFrame({"t (ms)": np.arange(30) * 2.0, "a (V)": VALUES[:, 0], "b (V)": VALUES[:, 1]})


def save_frame(path, frame):
    if path.suffix == ".fits":
        pytest.importorskip("astropy.io.fits").writeto(path, frame)
    elif path.suffix == ".csv":
        np.savetxt(path, frame, "%d", ",")
    elif path.suffix == ".npy":
        np.save(path, frame)
    else:
        Image.fromarray(frame).save(path)


@pytest.mark.parametrize(
    "name",
    [
        "step_{level:03}_frame_{frame:03}.png",
        "frame{frame}_step{level}.png",
        "{level}_{frame}.png",
        "{frame}_{level}.png",
        "run7_{frame}_0.{level}mW.png",
        "level{level}_{frame}.fits",
        "level{level}_frame{frame}.csv",
        "level{level}_img_{frame}.npy",
    ],
)
def test_numbered_frames(tmp_path, name):
    for level, frame in np.ndindex(5, 3):
        save_frame(tmp_path / name.format(level=level, frame=frame), FRAMES[level, frame])
    recording = hn.read_recording(tmp_path)
    assert_array_equal(recording.readings, FRAMES.reshape(5, 3, 24))
    assert recording.grid == (4, 6)


def test_one_frame_of_each_level_is_no_series_of_repeats(tmp_path):
    for level in range(5):
        save_frame(tmp_path / f"{level}mW.png", FRAMES[level, 0])
    assert hn.read_recording(tmp_path).readings.shape == (5, 1, 24)


def test_pictures_in_grey_and_in_colour(tmp_path):
    grey = (FRAMES[0, 0] % 256).astype(np.uint8)
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "grey.png")
    assert_array_equal(hn.read_recording(tmp_path / "grey.png").readings.ravel(), grey.ravel())
    save_frame(tmp_path / "colour.png", np.stack([grey, grey, grey // 2], axis=2))
    with pytest.raises(hn.FileError, match="in colour"):
        hn.read_recording(tmp_path / "colour.png")


def test_a_screenshot_beside_tables_is_left_out(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    save_frame(tmp_path / "a.png", FRAMES[0, 0])
    assert hn.read_recording(tmp_path).readings.shape == (1, 30, 2)


def test_a_fits_cube(tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    fits.writeto(tmp_path / "a.fits", FRAMES[4], fits.Header({"EXPTIME": 0.02, "BUNIT": "ADU"}))
    recording = hn.read_recording(tmp_path / "a.fits")
    assert_array_equal(recording.readings, FRAMES[4].reshape(1, 3, 24), strict=True)
    assert (recording.integration_s, recording.units) == (0.02, "counts")


def zipped(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", content)
        archive.writestr("__MACOSX/._log.csv", "")


PACKERS = {
    "a.csv.gz": lambda path, content: path.write_bytes(gzip.compress(content, 1)),
    "a.bz2": lambda path, content: path.write_bytes(bz2.compress(content)),
    "misnamed.csv": lambda path, content: path.write_bytes(lzma.compress(content)),
    "a.zip": zipped,
}


@pytest.mark.parametrize("name", [*PACKERS, "a.parquet", "text.xls"])
def test_one_table_in_many_containers(tmp_path, name):
    if name in PACKERS:
        PACKERS[name](tmp_path / name, TABLE.to_csv(index=False, sep=";", decimal=",").encode("utf-16"))
    elif name == "text.xls":
        TABLE.to_csv(tmp_path / name, index=False, sep="\t")
    else:
        pytest.importorskip("pyarrow")
        TABLE.set_index("t (ms)").to_parquet(tmp_path / name)
    recording = hn.read_recording(tmp_path / name)
    assert_array_equal(recording.readings, [VALUES[:, :2]])
    assert (recording.interval_s, recording.units) == (pytest.approx(0.002), "V")


@pytest.mark.parametrize("name", PACKERS)
def test_limits_hold_for_compressed_files(tmp_path, monkeypatch, name):
    PACKERS[name](tmp_path / name, b"1.5," * 100_001)
    with pytest.raises(hn.FileError, match="limit of 100,000 columns"):
        hn.read_recording(tmp_path / name)
    monkeypatch.setattr(formats, "ANY_PACKING_BYTES", 1000)
    with pytest.raises(hn.FileError, match="unpacks to more than the limit"):
        hn.read_recording(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:30])
    with pytest.raises(hn.FileError, match="damaged"):
        hn.read_recording(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on a process's data")
def test_a_file_that_unpacks_to_gigabytes_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "a.csv.bz2").write_bytes(bz2.compress(b"1\n" * 500_000) * 8000)
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30));"
        "from hwnoise.cli import main; main(['inspect', 'a.csv.bz2'])"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, "unpacks to more than the limit" in ended.stderr) == (2, True)


@pytest.mark.parametrize(
    ("name", "start", "said"),
    [
        ("a.dat", pickle.dumps([1.5]), "Python pickle.*run any code"),
        ("a.db", b"SQLite format 3\0", "SQLite.*netcdf"),
        ("a.png", b"\xff\xd8\xff\xe0", "JPEG.*PNG or TIFF"),
        ("C1.bin", b"#9000001000WAVEDESC\0", "oscilloscope.*CSV"),
        ("a.spe", bytes(100), "SPE file.*TIFF"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, start, said):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(hn.FileError, match=said):
        hn.read_recording(tmp_path / name)


def test_a_damaged_mat_file_does_not_end_the_process(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"readings": VALUES})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[content.index(b"readings") + 8] = 0xC8  # the type of the numbers
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(hn.FileError, match="damaged"):
        hn.read_recording(tmp_path / "a.mat")


MERGED = {
    "unit over names": (
        [["Time (ms)", "Voltage (mV)"], [None, "a", "b", "c", "d"]],
        ["A1:A2", "B1:E1"],
        ("a", "b", "c", "d"),
    ),
    "one name over all": ([["Time (ms)", "PD (mV)"]], ["B1:E1"], ("PD",) * 4),
    "title, groups and units": (
        [["Run 3"], ["Time", "Left", None, "Right"], [None, "x", "y", "x", "y"], ["ms", "mV", "mV", "mV", "mV"]],
        ["A1:E1", "A2:A3", "B2:C2", "D2:E2"],
        ("Left x", "Left y", "Right x", "Right y"),
    ),
    "levels": (
        [["Time (ms)", "Dark", None, "1 mW"], [None, "a (mV)", "b (mV)", "a (mV)", "b (mV)"]],
        ["A1:A2", "B1:C1", "D1:E1"],
        ("a", "b"),
    ),
}


def workbook(path, rows, merged):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.parametrize(("header", "merged", "names"), MERGED.values(), ids=MERGED)
def test_merged_header_cells(tmp_path, header, merged, names):
    rows = [*header, *np.column_stack([np.arange(30) * 2.0, VALUES]).tolist()]
    recording = hn.read_recording(workbook(tmp_path / "a.xlsx", rows, merged))
    assert_allclose(recording.readings, [VALUES[:, -len(names) :]])
    assert (recording.channel_names, recording.units, recording.interval_s) == (names, "mV", pytest.approx(0.002))
    assert (recording.dark is None) == (len(names) == 4)


def test_a_level_merged_down_its_rows(tmp_path):
    rows = [["Laser (mW)", "a", "b"], *([1 + n // 10, *values[:2]] for n, values in enumerate(VALUES.tolist()))]
    path = workbook(tmp_path / "a.xlsx", rows, ["A2:A11", "A12:A21", "A22:A31"])
    assert_allclose(hn.read_recording(path, level="Laser").readings, VALUES[:, :2].reshape(3, 10, 2))
