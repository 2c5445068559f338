"""Regions of a camera's image as channels, and finding the region that each drive lights."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hwnoise.core.arrays import FloatArray, IntArray, real_array, whole_number
from hwnoise.core.device import Device, require_device
from hwnoise.core.errors import DeviceError, InputError

# Pairs of drives at uneven distances: whatever its period, a fringed response differs within one of them.
_LEVEL_PAIRS = ((0.0, 0.31), (0.13, 0.59), (0.43, 0.61), (0.73, 1.0), (0.07, 0.91))
# A pixel's squared response, over its variance, is chi-squared if it sees no drive. This is passed once in 1e10.
_LEAST_CHI_SQUARED = 56.0
# A bit reads ±1 on a pixel that sees one drive, and less than this if a quarter of its light is from another.
_LEAST_BIT = 0.5


class Regions:
    """A label image: 0 is the background, and the other labels are the channels, in rising order."""

    def __init__(self, labels: ArrayLike) -> None:
        image = real_array(labels, "regions")
        if not (image.ndim and np.all(np.isfinite(image)) and np.all(image >= 0) and np.all(image == np.rint(image))):
            raise InputError("regions must hold whole numbers: 0 for the background, and 1, 2, ... for the channels")
        flat = image.astype(np.int64).ravel()
        if not flat.any():
            raise InputError("regions is all background: label the pixels of each channel with 1, 2, ...")
        inside = np.flatnonzero(flat)
        self._pixels = inside[np.argsort(flat[inside], kind="stable")]
        self._starts = np.flatnonzero(np.diff(flat[self._pixels], prepend=0))
        self.shape, self.channels = image.shape, len(self._starts)
        digest = hashlib.sha256(np.r_[self._pixels, self._starts].astype("<i8").tobytes()).hexdigest()[:16]
        self.summary = f"{self.channels} in {' x '.join(map(str, self.shape))} pixels, sha256 {digest}"

    def sums(self, frames: NDArray[Any], ends: tuple[float, float] | None) -> FloatArray:
        """(frame, channel). One saturated pixel makes its region +inf, and all at the low end make it -inf."""
        pixels = frames.reshape(len(frames), -1)[:, self._pixels]
        is_counts = pixels.dtype.kind in "iu"
        low, high = ends or (-np.inf, np.iinfo(pixels.dtype).max if is_counts else np.inf)
        brightest = np.maximum.reduceat(pixels, self._starts, axis=1)
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(pixels, self._starts, axis=1, dtype=np.float64)
        return np.select([brightest >= high, brightest <= low], [np.inf, -np.inf], sums)


def find_regions(device: Device, *, repeats: int = 4, threshold: float = 0.1) -> IntArray:
    """Find the pixels that each drive lights, by making each spell its number in binary.

    It takes 10 (log2(drives) + 2) patterns, and needs no response to be monotonic.

    Parameters
    ----------
    device : Device
        An open bench whose channels are the camera's pixels: `FunctionDetector(grab, grid=(rows, columns))`.
    repeats : int
        Frames for each pattern. Raise it if the spots are faint.
    threshold : float
        A pixel is left out if it answers with less than this share of its region's strongest pixel.

    Returns
    -------
    array of int, shaped like the image
        For `FunctionDetector(grab, regions=...)`: drive i has the label i + 1, and the background 0.

    Examples
    --------
    >>> import numpy as np, hwnoise as hn
    >>> shown = np.zeros(3)
    >>> modulator = hn.FunctionSource(
    ...     lambda levels: np.copyto(shown, levels), channels=3, limits=(0, 1), safe=0, settle_s=0
    ... )
    >>> camera = hn.FunctionDetector(lambda: np.r_[shown, 0][[[2, 2, 3], [0, 1, 1]]], grid=(2, 3))
    >>> with hn.Bench(modulator, camera) as bench:
    ...     hn.find_regions(bench).tolist()
    [[3, 3, 0], [1, 2, 2]]
    """
    require_device(device)
    repeats = whole_number(repeats, "repeats", 2)
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is a share, from 0 to 1, not {threshold}")
    bits = (np.arange(device.drives) >> np.arange((device.drives - 1).bit_length())[:, None]) & 1
    # The parity bit rejects a pixel of which one bit was misread.
    codes = np.vstack([np.ones(device.drives, np.int64), bits, bits.sum(axis=0) % 2])
    agreement, variance = np.zeros((len(codes), device.channels)), np.zeros(device.channels)
    for pair in _LEVEL_PAIRS:
        for row, code in enumerate(codes):
            frames = _unclipped(device.measure(np.take(pair, [code, 1 - code]), repeats))
            change = frames[0].mean(axis=0) - frames[1].mean(axis=0)
            if row == 0:
                whole_change = change
            agreement[row] += change * whole_change
            variance += frames.var(axis=1, ddof=1).sum(axis=0) / (repeats * len(codes) * len(_LEVEL_PAIRS))
    strength, spelt = agreement[0], agreement[1:] > 0
    drive = (1 << np.arange(len(bits))) @ spelt[:-1]
    found = (strength > _LEAST_CHI_SQUARED * variance) & (drive < device.drives) & (spelt.sum(axis=0) % 2 == 0)
    found &= np.all(np.abs(agreement[1:]) > _LEAST_BIT * strength, axis=0)
    labels = np.where(found, drive + 1, 0)
    strongest = np.zeros(device.drives + 1)
    np.maximum.at(strongest, labels, strength)
    if (unseen := np.flatnonzero(strongest[1:] == 0)).size:
        raise DeviceError(
            f"no pixel answers to {unseen.size} of the {device.drives} drives, the first being drive {unseen[0]}. "
            "They would have no channel. Check that their spots are on the camera, or raise the exposure or repeats"
        )
    labels[strength < threshold**2 * strongest[labels]] = 0
    return labels.reshape(device.snapshot().grid or -1)


def _unclipped(frames: FloatArray) -> FloatArray:
    """A saturated pixel still shows that it is bright."""
    finite = frames[np.isfinite(frames)]
    return np.clip(frames, finite.min(), finite.max()) if finite.size else np.zeros_like(frames)
