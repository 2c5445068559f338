"""The ways in which labs keep levels, channels and the dark apart."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.io.importing.file_names import natural, series_of

DARK, *LIT = np.random.default_rng(0).normal(np.arange(4.0)[:, None, None], 0.01, (4, 30, 2))


def table(values, **more):
    return pd.DataFrame(values, columns=["PD1 (V)", "PD2 (V)"][: values.shape[1]]).assign(**more)


def write(folder, files):
    for name, values in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table(values).to_csv(folder / name, index=False)


def assert_levels(recording, channels=2):
    assert_allclose(recording.readings, np.array(LIT)[..., :channels])
    assert_allclose(recording.dark, DARK[:, :channels])


@pytest.mark.parametrize(
    "names",
    [
        "-10dBm -3dBm 0dBm 3dBm",
        "P_-10 P_-3 P_2",
        "run-2 run-10",
        "0p25V 0p5V 1V",
        "0,25 0,5",
        "500uW 1mW 0.1W",
        "1e-4 1e-3",
    ],
)
def test_names_sort_by_what_they_say(names):
    assert sorted(set(names.split()), key=natural) == names.split()


@pytest.mark.parametrize(
    "names",
    [
        "laser_off.csv 1.csv 2.csv 3.csv",
        "dark.csv 1_dark_subtracted.csv 2_dark_subtracted.csv 3.csv",
        "dark/a.csv 1/a.csv 2/a.csv 3/a.csv",
        "dark/a.csv 1.csv 2.csv 3.csv",
        "dark_room_laser_off.csv dark_room_1.csv dark_room_2.csv dark_room_3.csv",
        "darknoise.csv room_light_off.csv room_light_off1.csv room_light_off2.csv",
    ],
)
def test_the_dark_is_told_by_its_name(tmp_path, names):
    write(folder := tmp_path / "dark_noise", dict(zip(names.split(), [DARK, *LIT], strict=True)))
    assert_levels(recording := hn.read_recording(folder, drive=[0.2, 0.5, 1]))
    assert "at drive 0.5" in recording.notes[0]
    assert "do not rise" not in recording.notes[0]


def test_words_order_the_files_and_other_names_must_fit_the_drives(tmp_path):
    write(tmp_path / "words", dict(zip(["dark.csv", "low.csv", "mid.csv", "High.csv"], [DARK, *LIT], strict=True)))
    assert_levels(hn.read_recording(tmp_path / "words", drive=[0.2, 0.5, 1]))
    names = ["od.csv", "nd.csv", "open.csv"]
    write(folder := tmp_path / "filters", dict(zip(names, LIT, strict=True)))
    with pytest.raises(hn.HwnoiseError, match="list the files one by one"):
        hn.read_recording(folder, drive=[0.2, 0.5, 1])
    assert_allclose(hn.read_recording([folder / name for name in names], drive=[0.2, 0.5, 1]).readings, LIT)
    assert "do not rise" in hn.read_recording(sorted(folder.iterdir()), drive=[0.2, 0.5, 1]).notes[0]


@pytest.mark.parametrize("files", [{"CH1": "a", "CH2": "a", "MATH": "a"}, {"scope_0_1": "1", "scope_0_2": "2"}])
def test_two_channels_are_not_two_levels(tmp_path, files):
    for (name, label), values in zip(files.items(), LIT, strict=False):
        pd.DataFrame({"t": np.arange(30), label: values[:, 0]}).to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.raises(hn.HwnoiseError, match="hold different channels"):
        hn.read_recording(tmp_path)
    assert hn.read_recording(tmp_path, level="none").patterns == len(files)


def test_a_file_for_each_channel(tmp_path):
    for name, values in zip(["dark", "l1", "l2", "l3"], [DARK, *LIT], strict=True):
        write(tmp_path, {f"C1_{name}.csv": values[:, :1], f"C2_{name}.csv": values[:, 1:]})
    assert_levels(hn.read_recording(tmp_path))
    assert hn.read_recording(tmp_path, level="none").readings.shape == (6, 30, 1)
    (tmp_path / "C2_l3.csv").unlink()
    with pytest.raises(hn.HwnoiseError, match="named for channels"):
        hn.read_recording(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "levels"),
    [
        ("level{level}_{frame}.tif", 2),
        ("f{frame}_{level}mW.tif", 2),
        ("{level}/f{frame}.tif", 2),
        ("level{level}_{level}{frame}.tif", 2),
        ("f{level}{frame}.tif", 1),
        ("2026-01-02_12-0{level}-1{frame}.tif", 1),
    ],
)
def test_frames_fall_into_series(pattern, levels):
    names = [pattern.format(level=level, frame=frame) for level in (1, 2) for frame in range(4)]
    series = series_of(names)
    assert len(set(series)) == levels
    assert len(set(series[:4])) == 1


def test_frames_of_two_levels_are_not_repeats_of_one(tmp_path):
    write(tmp_path, {f"l{level}_{i}.csv": LIT[level][i : i + 1] for level in (0, 1) for i in range(3)})
    assert_allclose(hn.read_recording(tmp_path).readings, np.array(LIT)[:2, :3])


def test_copies_do_not_count_twice(tmp_path):
    for index, values in enumerate(LIT):
        np.savez(tmp_path / f"{index}.npz", volts=values, Vdark=DARK)
    assert_levels(hn.read_recording(tmp_path))
    write(tmp_path, {"0.csv": LIT[0]})
    with pytest.raises(hn.HwnoiseError, match="hold the same readings"):
        hn.read_recording(tmp_path)


@pytest.mark.parametrize("options", [{}, {"channels": "PD1,PD2"}])
def test_a_setting_under_any_name_is_a_level(options):
    settings = {"Laser power (mW)": np.repeat([0, 1.5, 3, 4.5], 30), "Wavelength (nm)": 1550}
    assert_levels(hn.read_recording(table(np.vstack([DARK, *LIT]), **settings), dark_level=0, **options))


def test_a_setting_with_a_gap_is_no_channel():
    frame = table(np.vstack(LIT), **{"Vset (V)": [*[1] * 29, np.nan, *[2] * 58, 3, 3]})
    with pytest.raises(hn.HwnoiseError, match="empty in some rows"):
        hn.read_recording(frame)


@pytest.mark.parametrize(("step", "interval_s"), [(2 / 86400, 2), (0.01, 0.01), (1 / 3, 1 / 3)])
def test_a_spreadsheets_days_and_capitals(step, interval_s):
    recording = hn.read_recording(pd.DataFrame({"TIME": 46411.4 + step * np.arange(30), "PD (MV)": DARK[:, 0]}))
    assert (recording.interval_s, recording.units) == (pytest.approx(interval_s, rel=1e-3), "mV")


def test_a_still_channel_is_no_setting():
    frame = table(np.vstack(LIT), **{"PD3 (V)": np.repeat([1.0, 2, 3], 30), "Reference (mV)": 0.0})
    assert hn.read_recording(frame).readings.shape == (1, 90, 4)


def test_labels_shutters_keys_and_dicts():
    labels = {"shutter": np.repeat(["closed", "open", "open", "open"], 30), "run": np.repeat([*"aabc"], 30)}
    assert_levels(hn.read_recording(table(np.vstack([DARK, *LIT]), **labels)))
    keyed = pd.concat(dict(zip([0, 0.2, 0.5, 1], map(table, [DARK, *LIT]), strict=True)))
    assert_levels(hn.read_recording(keyed, dark_level=0))
    assert_levels(hn.read_recording({"dark": table(DARK), "lit": [*map(table, LIT)]}))


def test_a_column_for_each_level():
    frame = pd.DataFrame({"dark": DARK[:, 0]} | {f"{i + 1} mW": values[:, 0] for i, values in enumerate(LIT)})
    with pytest.raises(hn.HwnoiseError, match="--level columns"):
        hn.read_recording(frame)
    assert_levels(recording := hn.read_recording(frame, level="columns"), channels=1)
    assert recording.units is None


def test_derived_columns_are_no_channels():
    assert hn.read_recording(table(LIT[0], Mean=LIT[0].mean(axis=1).round(4))).channels == 2
    assert hn.read_recording(table(LIT[0], Total=LIT[1][:, 0])).channels == 3
    with pytest.raises(hn.HwnoiseError, match="are one reading"):
        hn.read_recording(pd.DataFrame({"Power (mW)": LIT[0][:, 0], "Power (dBm)": 10 * np.log10(LIT[0][:, 0])}))


def test_an_array_for_each_level(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, values in zip(["dark", "l1", "l2", "l10"], [DARK, *LIT], strict=True):
            file[f"{name}/volts"] = values
    cells = np.empty(3, object)
    cells[:] = LIT
    scipy.io.savemat(tmp_path / "a.mat", {"traces": cells, "dark": DARK})
    for path in tmp_path.iterdir():
        with pytest.raises(hn.HwnoiseError, match="--variable all"):
            hn.read_recording(path)
        assert_levels(hn.read_recording(path, variable="all"))


def test_companions_in_other_units(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["signal"], file["dark"], file["drive"] = LIT, 1000 * DARK, [0.5, 1.5, 2.5]
        file["signal"].attrs["unit"], file["dark"].attrs["unit"] = "V", "mV"
    assert_levels(recording := hn.read_recording(tmp_path / "a.h5"))
    assert recording.drive is None


def test_doubtful_axes_are_asked_for():
    for source in ([np.array(LIT), 2 * np.array(LIT)], np.ones((100, 2, 3))):
        with pytest.raises(hn.HwnoiseError, match="--axes"):
            hn.read_recording(source)
    assert_array_equal(hn.read_recording(np.transpose(LIT), axes="channel,repeat,pattern").readings, LIT)
