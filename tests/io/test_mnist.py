import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pooch
import pytest
from numpy.testing import assert_array_equal

import hwnoise as hn
from hwnoise.io import mnist
from hwnoise.io.mnist import load_mnist, mnist_sample

IMAGES = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
LABELS = np.arange(6, dtype=np.uint8)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    for name, array in zip(mnist.CHECKSUMS, (IMAGES[:4], LABELS[:4], IMAGES[4:], LABELS[4:]), strict=True):
        (tmp_path / "files" / name).write_bytes(gzip.compress(idx(array)))
    return tmp_path / "files"


@pytest.fixture
def requested(folder, tmp_path, monkeypatch):
    """Serves the folder on loopback in place of the mirror, and lists the paths that were asked for."""
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            paths.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        sums = {name: "md5:" + hashlib.md5((folder / name).read_bytes()).hexdigest() for name in mnist.CHECKSUMS}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(mnist, "MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(mnist, "CHECKSUMS", sums)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        yield paths
        server.shutdown()


def assert_is_the_small_set(digits):
    assert_array_equal(np.rint(digits.train_images[:, 0] * 255), IMAGES[:4])
    assert_array_equal(digits.test_labels, LABELS[4:])


def test_sample_has_every_digit_and_both_layouts():
    digits = mnist_sample()
    assert digits.train_images.shape == (5000, 1, 28, 28)
    assert digits.flat().test_images.shape == (2000, 784)
    assert (digits.train_images.dtype, digits.train_images.max()) == (np.float32, 1.0)
    assert np.bincount(digits.test_labels, minlength=10).min() > 150


def test_full_set_matches_its_published_sums_and_holds_the_sample(data):
    full, sample = load_mnist(data / "mnist"), mnist_sample()
    pixels = np.rint(full.test_images[:, 0] * 255).astype(np.uint8)
    assert hashlib.md5(idx(pixels)).hexdigest() == "2646ac647ad5339dbf082846283269ea"
    assert_array_equal(full.train_images[::12], sample.train_images)
    assert_array_equal(full.test_labels[::5], sample.test_labels)


def test_unpacked_and_renamed_files_are_found(folder):
    for path in list(folder.iterdir()):
        path.with_name(path.stem.replace("-idx", ".idx").upper()).write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    assert_is_the_small_set(load_mnist(folder))


def test_download_happens_once(requested):
    load_mnist()
    assert_is_the_small_set(load_mnist())
    assert len(requested) == 4


def test_changed_download_is_refused_and_not_kept(folder, requested, tmp_path):
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[1:5])))
    with pytest.raises(hn.FileError, match="checksum"):
        load_mnist()
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_failed_download_suggests_a_folder(folder, requested):
    (folder / "train-images-idx3-ubyte.gz").unlink()
    with pytest.raises(hn.FileError, match=r"404.*folder"):
        load_mnist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>", "cannot read"),
        (gzip.compress(b""), "cannot read"),
        (gzip.compress(idx(IMAGES[:4]))[:-20], "cannot read"),
        (gzip.compress(idx(IMAGES[:4])[:-1]), "damaged"),
        (gzip.compress(idx(np.zeros(40, np.uint8))), "not an IDX file of MNIST images"),
        (gzip.compress(idx(IMAGES[:3])), "3 images"),
        (gzip.compress(struct.pack(">4I", 0x803, 2**31, 28, 28)), "limit"),
    ],
    ids=["text", "empty", "cut archive", "cut data", "labels", "count", "huge"],
)
def test_bad_file_is_named(folder, content, message):
    (folder / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(hn.FileError, match=message) as raised:
        load_mnist(folder)
    assert "train-images" in str(raised.value)


def test_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(hn.FileError, match="no train-images"):
        load_mnist(tmp_path)
    with pytest.raises(hn.FileError, match="cannot read the folder"):
        load_mnist(tmp_path / "absent")
