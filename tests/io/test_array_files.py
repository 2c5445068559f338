import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io import summary
from hwnoise.io.native import npz

VALUES = np.random.default_rng(0).normal(5, 1, size=(3, 40, 4))
TIMES = np.arange(40) * 0.25
FRAMES = np.random.default_rng(1).integers(0, 4096, size=(6, 5, 7), dtype=np.uint16)


def assert_first_pattern(recording, interval_s=0.25):
    assert_allclose(recording.readings, VALUES[:1], rtol=1e-14)
    assert recording.interval_s == pytest.approx(interval_s)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (VALUES, {}, VALUES),
        (VALUES[0], {}, VALUES[:1]),
        (np.float32([[[1, 9.9e37], [9.91e37, -9.9e37]]]), {}, [[[1, np.inf], [np.nan, -np.inf]]]),
        (VALUES[0, :, 0], {}, VALUES[:1, :, :1]),
        (np.column_stack([TIMES, VALUES[0]]), {}, VALUES[:1]),
        (VALUES.T, {"axes": "channel,repeat,pattern"}, VALUES),
        (VALUES, {"channels": [3, 1]}, VALUES[..., [3, 1]]),
        (np.rec.fromarrays([TIMES, *VALUES[0].T], names="time,a,b,c,d"), {}, VALUES[:1]),
    ],
)
def test_npy(tmp_path, stored, options, expected):
    np.save(tmp_path / "a.npy", stored)
    assert_array_equal(hn.read_recording(tmp_path / "a.npy", **options).readings, expected)


def test_arrays_that_need_a_choice_or_hold_objects(tmp_path):
    with pytest.raises(hn.InputError, match="--axes channel,repeat"):
        hn.read_recording(np.ones((2, 1000)))
    np.savez(tmp_path / "a.npz", before=VALUES[0], after=VALUES[1], t=TIMES)
    with pytest.raises(hn.FileError, match=r"--variable.*before.*after"):
        hn.read_recording(tmp_path / "a.npz")
    assert_first_pattern(hn.read_recording(tmp_path / "a.npz", variable="before"))
    np.save(tmp_path / "b.npy", np.array([{}, {}]))
    with pytest.raises(hn.FileError, match="Python objects"):
        hn.read_recording(tmp_path / "b.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_large_npz_is_mapped(tmp_path, monkeypatch, save):
    monkeypatch.setattr(npz, "MAP_ABOVE_BYTES", 1000)
    save(tmp_path / "a.npz", dark=VALUES[0], readings=np.asfortranarray(VALUES), drive=[0, 0.5, 1], units="dBm")
    assert isinstance(npz.read_npz(tmp_path / "a.npz")["readings"], np.memmap)
    recording = hn.read_recording(tmp_path / "a.npz")
    assert_allclose(recording.readings, 1e-3 * 10 ** (VALUES / 10))
    assert_allclose(recording.dark, 1e-3 * 10 ** (VALUES[0] / 10))
    assert_array_equal(recording.drive, [[0], [0.5], [1]])


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize(
    "contents",
    [
        {"data": VALUES[0], "fs": 4.0, "operator": "A"},
        {"run": {"signal": VALUES[0].T, "t": TIMES}},
        {**dict(zip("ABCD", VALUES[0].T, strict=True)), "Tinterval": 0.25, "gains": np.ones(3)},
    ],
)
def test_mat(tmp_path, version, contents):
    save = scipy.io.savemat if version == "5" else pytest.importorskip("hdf5storage").savemat
    save(str(tmp_path / "a.mat"), contents)
    assert_first_pattern(hn.read_recording(tmp_path / "a.mat"))


def test_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["sample_rate"] = 4
        file.create_dataset("run/traces", data=VALUES[0], compression="gzip").attrs["units"] = "Volts"
        file["run/loop"] = file["run"]
        file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
    recording = hn.read_recording(tmp_path / "a.h5")
    assert_first_pattern(recording)
    assert recording.units == "V"


def test_hdf5_limits(tmp_path):
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file["a/" * 50 + "data"] = VALUES
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", (10**6, 10**6), "f8", chunks=(10, 10))
    for name in ("deep.h5", "huge.h5"):
        with pytest.raises(hn.FileError, match="the limit of"):
            hn.read_recording(tmp_path / name)


def test_tdms(tmp_path):
    nptdms = pytest.importorskip("nptdms")
    properties = {"wf_increment": 0.25, "unit_string": "Volts"}
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as writer:
        for group, values in (("one", VALUES[0]), ("two", VALUES[1])):
            writer.write_segment(
                [nptdms.ChannelObject(group, f"Dev1/ai{i}", row.copy(), properties) for i, row in enumerate(values.T)]
            )
    with pytest.raises(hn.FileError, match="--variable"):
        hn.read_recording(tmp_path / "a.tdms")
    recording = hn.read_recording(tmp_path / "a.tdms", variable="one")
    assert_first_pattern(recording)
    assert (recording.units, recording.channel_names[0]) == ("V", "Dev1/ai0")


def test_tiff(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    tifffile.imwrite(tmp_path / "stack.tif", FRAMES, imagej=True, metadata={"axes": "TYX", "finterval": 0.1})
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / "pages.tif", frame, append=True)
        tifffile.imwrite(tmp_path / "frames" / f"{index * 5}.tif", frame)
    for name in ("pages.tif", "frames", "stack.tif"):
        recording = hn.read_recording(tmp_path / name)
        assert_array_equal(recording.readings, FRAMES.reshape(1, 6, 35), strict=True)
        assert recording.grid == (5, 7)
    assert recording.interval_s == pytest.approx(0.1)
    tifffile.imwrite(tmp_path / "colour.tif", np.zeros((4, 5, 3), np.uint8), photometric="rgb")
    with pytest.raises(hn.FileError, match="colour"):
        hn.read_recording(tmp_path / "colour.tif")


def test_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nptdms", None)
    (tmp_path / "a.tdms").write_bytes(b"TDSm")
    with pytest.raises(hn.FileError, match=r"a\.tdms.*pip install npTDMS"):
        hn.read_recording(tmp_path / "a.tdms")


def frame():
    stamps = pd.Timestamp("2024-03-01") + pd.to_timedelta(TIMES, "s")
    return pd.DataFrame(VALUES[0], pd.Index(stamps), ["a (V)", "b (V)", "c (V)", "d (V)"]).assign(note="ok")


def test_spreadsheet(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        pd.DataFrame([["Laser", 3], ["Gain", 10]]).to_excel(writer, sheet_name="Settings", index=False, header=False)
        frame().to_excel(writer, sheet_name="Data", startrow=3, startcol=1)
        writer.sheets["Data"]["A1"] = "Noise, run 3"
        writer.sheets["Data"].append([None, "Mean", 1, 2, 3, 4])
    assert_first_pattern(hn.read_recording(tmp_path / "a.xlsx"))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(hn.FileError, match="XFD1048576, past the limit"):
        hn.read_recording(tmp_path / "stray.xlsx")


def test_pandas(tmp_path):
    frame().to_csv(tmp_path / "a.csv")
    timed = pd.DataFrame(VALUES[0], TIMES).astype("Float64")
    for source in (frame(), frame().tz_localize("Europe/Paris"), frame().reset_index(), timed, tmp_path / "a.csv"):
        assert_first_pattern(hn.read_recording(source))
    assert hn.read_recording(frame()["b (V)"]).channel_names == ("b",)
    long = pd.DataFrame(VALUES.reshape(-1, 4)).assign(level=np.repeat([0.25, 0.5, 1], 40))
    for source in (long, long.set_index("level")):
        assert_array_equal(hn.read_recording(source).readings, VALUES)
        assert_array_equal(hn.read_recording(source).drive, [[0.25], [0.5], [1]])


def test_xarray(tmp_path):
    coordinates = {"time": ("time", TIMES * 1000, {"units": "ms"}), "detector": list("abcd")}
    array = xr.DataArray(VALUES.T, coordinates, ("detector", "time", "level"), "power", {"units": "W"})
    array.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    for source in (tmp_path / "a.nc", array, array.to_dataset()):
        recording = hn.read_recording(source)
        assert_array_equal(recording.readings, VALUES)
        assert (recording.interval_s, recording.units) == (0.25, "W")
    assert recording.channel_names == tuple("abcd")
    with pytest.raises(hn.InputError, match="--axes"):
        hn.read_recording(array.drop_vars("detector").rename(detector="u", level="v"))


def test_our_own_file_through_xarray_and_back(tmp_path):
    names = ("=1+1", "<b>", "µ", "")
    ours = hn.Recording(VALUES, dark=VALUES[0], drive=[[0], [0.5], [1]], interval_s=2, channel_names=names, notes=["n"])
    ours.save(tmp_path / "a.nc")
    assert (hn.read_recording(tmp_path / "a.nc").channel_names, hn.read_recording(tmp_path / "a.nc").notes) == (
        names,
        ("n",),
    )
    with xr.open_dataset(tmp_path / "a.nc") as dataset:
        back = hn.read_recording(dataset.isel(pattern=[0, 2]))
    assert_array_equal(back.readings, VALUES[[0, 2]])
    assert_array_equal(back.dark, VALUES[0])
    assert (back.interval_s, back.drive.tolist(), back.channel_names) == (2, [[0], [1]], names)


def write_level(path, values, header="a (V),b (V),c (V),d (V)"):
    np.savetxt(path, values, delimiter=",", header=header, comments="")


def test_folder_is_one_recording(tmp_path, cli):
    write_level(tmp_path / "level10.csv", VALUES[2, :30])
    write_level(tmp_path / "level2.csv", VALUES[1, :, ::-1] * 1000, "d (mV),c (mV),b (mV),a (mV)")
    write_level(tmp_path / "level1.csv", VALUES[0])
    write_level(tmp_path / "Dark_01.CSV", VALUES[0] - 5)
    (tmp_path / "README.txt").write_text("3 levels")
    expected = VALUES.copy()
    expected[2, 30:] = np.nan
    for source in (tmp_path, tmp_path / "*.*"):
        recording = hn.read_recording(source)
        assert_allclose(recording.readings, expected)
        assert_array_equal(recording.dark, VALUES[0] - 5)
    levels = [tmp_path / "level10.csv", tmp_path / "level1.csv"]
    shown = cli("inspect", *levels, "--dark", tmp_path / "level2.csv", "--drive", "1,0.1", "--in-turn", "--json").json
    assert [shown[key] for key in ("patterns", "dark_repeats", "drives", "simultaneous")] == [2, 40, 1, False]


@pytest.mark.parametrize(
    ("header", "cause"),
    [("a (W),b (W),c (W),d (W)", "different units"), ("a,b,c,e", "has the channels"), ("a,b,c,std", "3 channels")],
)
def test_files_that_do_not_belong_together(tmp_path, header, cause):
    write_level(tmp_path / "1.csv", VALUES[0])
    write_level(tmp_path / "2.csv", VALUES[1], header)
    with pytest.raises(hn.HwnoiseError, match=cause):
        hn.read_recording(tmp_path)


def test_whole_recordings_stay_separate_runs(tmp_path, cli):
    hn.Recording(VALUES).save(tmp_path / "a.nc")
    np.savez(tmp_path / "b.npz", readings=VALUES[:1] + 1)
    shown = cli("inspect", tmp_path, "--json").json
    assert [run["patterns"] for run in shown["runs"]] == [3, 1]
    assert_allclose(shown["variance"], np.concatenate([VALUES, VALUES[:1] + 1]).var(axis=(0, 1), ddof=1))


@pytest.mark.parametrize("block", [40, 400, 1 << 20])
def test_inspect_keeps_tiny_noise_over_blocks(tmp_path, cli, monkeypatch, block):
    monkeypatch.setattr(summary, "_BLOCK_VALUES", block)
    readings = 1 + 2e-8 * VALUES
    readings[0, :12, 1], readings[1, 3, 1], readings[..., 2] = np.nan, np.inf, np.nan
    np.savez(tmp_path / "a.npz", readings=readings)
    shown = cli("inspect", tmp_path / "a.npz", "--json").json
    finite = [channel[np.isfinite(channel)] for channel in readings.reshape(-1, 4).T]
    assert shown["variance"] == [pytest.approx(c.var(ddof=1), rel=1e-6, abs=0) if c.size else None for c in finite]
    assert (shown["missing"], shown["overloaded"]) == ([0, 12, 120, 0], [0, 1, 0, 0])
    assert "unknown" in cli("inspect", tmp_path / "a.npz").out


def test_our_own_formats_load_no_table_library(tmp_path):
    hn.Recording(VALUES).save(tmp_path / "a.nc")
    np.savez(tmp_path / "b.npz", readings=2 * VALUES)
    script = "import sys, hwnoise; hwnoise.read_recording('.'); print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


def test_one_pattern_of_one_channel(tmp_path):
    np.savez(tmp_path / "one.npz", readings=np.arange(50.0).reshape(1, 50, 1))
    assert hn.read_recording(tmp_path / "one.npz").readings.shape == (1, 50, 1)
