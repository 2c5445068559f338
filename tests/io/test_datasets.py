import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hwnoise as hn
from hwnoise.networks.formats.samples import read_samples
from hwnoise.networks.layers.imported import Classes

X, LABELS = np.arange(24.0).reshape(6, 4), np.array([0, 1, 2, 2, 1, 0])
NET = hn.Network([hn.Dense(np.ones((4, 3)))])


def read(tmp_path, net=NET, **arrays):
    np.savez_compressed(tmp_path / "test.npz", **arrays)
    return read_samples(tmp_path / "test.npz", net)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "labels": LABELS},
        {"X": X.astype(np.int16), "Y": LABELS[:, None].astype(float)},
        {"arr_0": np.asfortranarray(X.astype(">f4")), "arr_1": np.eye(3)[LABELS]},
        {"x_train": X[:2], "y_train": LABELS[:2], "x_test": X.reshape(6, 2, 2), "y_test": LABELS},
        {"test_images": X.reshape(6, 1, 2, 2), "test_labels": LABELS.astype(np.uint8)},
    ],
)
def test_data_as_people_save_it(tmp_path, arrays):
    samples = read(tmp_path, **arrays)
    assert_array_equal(samples.x, X)
    assert_array_equal(samples.labels, LABELS)


def test_names_targets_and_images(tmp_path):
    named = hn.Network([Classes(("b", "a", "c")), *NET.layers])
    assert_array_equal(read(tmp_path, named, x=X, y=np.array([*"bac"])[LABELS]).labels, LABELS)
    assert_array_equal(read(tmp_path, x=X, y=X[:, :3]).targets, X[:, :3])
    assert read(tmp_path, hn.Network([hn.MaxPool(2)]), anything=X.reshape(6, 2, 2)).x.shape == (6, 1, 2, 2)
    assert_array_equal(read(tmp_path, x=X, y=LABELS).thinned(3).labels, [0, 2, 1])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": X, "b": LABELS}, "no array named x"),
        ({"x": X, "images": X}, "both"),
        ({"x": X, "y": LABELS[:5]}, "6 samples"),
        ({"x": X, "digits": LABELS}, "digits"),
        ({"x_test": X, "y": LABELS}, "y"),
        ({"x": X, "y": LABELS + 1}, "from 0 to 2"),
        ({"x": X[:, :3]}, r"shape \(4,\)"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": X.astype(object)}, "plain arrays"),
    ],
)
def test_doubtful_data_is_refused(tmp_path, arrays, words):
    with pytest.raises(hn.FileError, match=words):
        read(tmp_path, **arrays)
