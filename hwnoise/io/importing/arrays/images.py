"""Cameras' frames: TIFF, FITS, and what Pillow reads without loss."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hwnoise.core.errors import InputError
from hwnoise.io.extras import require
from hwnoise.io.importing.arrays.named import Variable, check_bytes
from hwnoise.io.mapping import mapped
from hwnoise.io.native.npz import MAP_ABOVE_BYTES

_COLOUR = "its images are in colour: save the raw frames, or one colour"


def _frames(stack: NDArray[Any], **attributes: Any) -> list[Variable]:
    dimensions = ("pattern", "repeat", "row", "column")[-stack.ndim :] if stack.ndim <= 4 else ()
    return [Variable.holding("images", stack, dimensions=dimensions, attributes=attributes)]


def picture_variables(path: Path) -> list[Variable]:
    from PIL import Image, ImageSequence

    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning), Image.open(path) as file:
        check_bytes(4 * math.prod(file.size) * getattr(file, "n_frames", 1), "it")
        if any(";16" in str(tile[3]) for tile in file.tile) and not file.mode.startswith("I"):
            raise InputError(_COLOUR)  # Pillow would cut them to 8 bits
        pictures = (one.convert("RGB") if one.mode == "P" else one for one in ImageSequence.Iterator(file))
        stack = np.stack([np.asarray(one) for one in pictures])
    if stack.ndim == 4:  # grey pictures are often saved with three equal colours, and with their opacity
        if stack.shape[3] > 2 and (stack[..., :3] != stack[..., :1]).any():
            raise InputError(_COLOUR)
        stack = stack[..., 0]
    return _frames(stack.astype(np.uint8) if stack.dtype == bool else stack)


def fits_variables(path: Path) -> list[Variable]:
    fits = require("astropy.io.fits", "FITS files")
    # Cameras break the standard's rules for headers, and astropy warns of each. Data that are cut short still fail.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as stream, fits.open(stream, memmap=False) as file:
        images = [unit for unit in file if unit.is_image and unit.shape]
        if len({unit.shape for unit in images}) != 1:
            raise InputError("its images have different sizes" if images else "it holds no image")
        check_bytes(sum(abs(unit.header["BITPIX"]) // 8 * math.prod(unit.shape) for unit in images), "it")
        if len(images) > 1 and len({unit.name.rstrip("0123456789") for unit in images[1:]} | {images[0].name}) > 2:
            raise InputError("its images are of several kinds: save the frames alone")
        if others := [unit.name for unit in images[1:] if unit.name in ("ERR", "DQ", "MASK", "UNCERT", "WHT", "VAR")]:
            raise InputError(f"its image {others[0]} is no frame: save the frames alone")
        stack = np.stack([unit.data for unit in images]) if len(images) > 1 else images[0].data
        header = {**file[0].header, **images[0].header}
    stack = stack.astype(stack.dtype.newbyteorder("="), copy=False)
    exposure = {"exposure (s)": header.get("EXPTIME", header.get("EXPOSURE")), "units": header.get("BUNIT")}
    return _frames(np.atleast_2d(stack), **exposure)


@contextmanager
def _refusing_damage(library: str) -> Iterator[None]:
    """The library logs the pages that it cannot read, and goes on without them."""
    logger, heard = logging.getLogger(library), BufferingHandler(1 << 30)
    heard.setLevel(logging.ERROR)
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
    if heard.buffer:
        raise InputError(f"it is damaged: {heard.buffer[0].getMessage()}")


def tiff_variables(path: Path) -> list[Variable]:
    tifffile = require("tifffile", "TIFF files")
    with _refusing_damage("tifffile"), tifffile.TiffFile(path) as file:
        series = file.series
        if len({one.shape for one in series}) != 1:
            raise InputError("its images have different sizes")
        check_bytes(sum(one.nbytes for one in series), "it")
        first = series[0]
        if "S" in first.axes:
            raise InputError(_COLOUR)
        if len(series) > 1:
            stack = np.stack([one.asarray() for one in series])
        elif first.nbytes > MAP_ABOVE_BYTES and first.dataoffset is not None:
            stack = mapped(path, file.byteorder + first.dtype.char, first.dataoffset, first.shape)
        else:
            stack = first.asarray()
        interval = (file.imagej_metadata or {}).get("finterval")
    if "C" in first.axes and stack.ndim > 3:
        raise InputError("its frames have several colour channels: save one of them")
    return _frames(stack, interval_s=interval)
