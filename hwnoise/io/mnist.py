"""The MNIST digits (LeCun, Cortes and Burges; CC BY-SA 3.0): a sample that ships with hwnoise, and the full set."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike, reason
from hwnoise.io.native.npz import read_npz

CREDIT = "MNIST by Yann LeCun, Corinna Cortes and Christopher J. C. Burges (CC BY-SA 3.0)"
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
MAX_BYTES = 1 << 30
_SIDE = 28


@dataclass(frozen=True)
class Mnist:
    """Images in 0..1 as (sample, 1, 28, 28), and their digits."""

    train_images: NDArray[np.float32]
    train_labels: NDArray[np.int64]
    test_images: NDArray[np.float32]
    test_labels: NDArray[np.int64]

    def flat(self) -> "Mnist":
        """The same images as (sample, 784)."""
        train, test = (images.reshape(len(images), -1) for images in (self.train_images, self.test_images))
        return replace(self, train_images=train, test_images=test)


def mnist_sample() -> Mnist:
    """5,000 training and 2,000 test images. Needs no download.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.mnist_sample().test_images.shape
    (2000, 1, 28, 28)
    """
    arrays = read_npz(Path(__file__).with_name("mnist_sample.npz"))
    return _scaled(*(arrays[f"{part}_{kind}"] for part in ("train", "test") for kind in ("images", "labels")))


def load_mnist(folder: PathLike | None = None) -> Mnist:
    """All 60,000 training and 10,000 test images, from a folder with the four IDX files, packed or not.

    With no folder they are downloaded once (12 MB), checked, and kept in the user's cache.
    """
    paths = [_download(name) if folder is None else _find(Path(folder), name) for name in CHECKSUMS]
    arrays = []
    for images_path, labels_path in (paths[:2], paths[2:]):
        images, labels = _read_idx(images_path, (_SIDE, _SIDE)), _read_idx(labels_path, ())
        if len(images) != len(labels):
            raise FileError(f"{images_path} holds {len(images)} images, but {labels_path} {len(labels)} labels")
        if labels.max() > 9:
            raise FileError(f"{labels_path} holds the label {labels.max()}, which is no digit")
        arrays += [images, labels]
    return _scaled(*arrays)


def _scaled(*arrays: NDArray[np.uint8]) -> Mnist:
    train, test = (np.divide(images[:, None], 255, dtype=np.float32) for images in arrays[::2])
    return Mnist(train, arrays[1].astype(np.int64), test, arrays[3].astype(np.int64))


def _download(name: str) -> Path:
    import pooch

    cache = pooch.os_cache("hwnoise") / "mnist"
    try:
        return Path(pooch.retrieve(MIRROR + name, CHECKSUMS[name], fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = str(error) if isinstance(error, OSError) else "it does not match its checksum"
        raise FileError(f"cannot download {MIRROR + name}: {cause}. Give a folder with the MNIST files") from error


def _find(folder: Path, name: str) -> Path:
    """Some unpackers write `train-images.idx3-ubyte` for `train-images-idx3-ubyte.gz`."""
    try:
        files = {path.name.lower().replace(".idx", "-idx"): path for path in folder.iterdir() if path.is_file()}
    except OSError as error:
        raise FileError(f"cannot read the folder {folder}: {reason(error)}") from error
    if found := files.get(name) or files.get(name.removesuffix(".gz")):
        return found
    raise FileError(f"{folder} has no {name}, packed or unpacked: it is at {MIRROR}")


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    axes = 1 + len(item_shape)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            magic, *shape = struct.unpack(f">{1 + axes}I", stream.read(4 * (1 + axes)))
            if magic != 0x800 + axes or tuple(shape[1:]) != item_shape or not shape[0]:
                raise FileError(f"{path} is not an IDX file of MNIST {'images' if item_shape else 'labels'}")
            if (size := math.prod(shape)) > MAX_BYTES:
                raise FileError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GB for IDX files")
            content = stream.read(size + 1)
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise FileError(f"cannot read {path}: {reason(error)}") from error
    if len(content) != size:
        raise FileError(f"{path} is damaged: its length does not match its header's shape {tuple(shape)}")
    return np.frombuffer(content, np.uint8).reshape(shape)
