"""The registry of formats. The first bytes of a file tell its format, since instruments are careless with endings."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from hwnoise.core.errors import InputError
from hwnoise.core.recording import Recording
from hwnoise.io.extras import require
from hwnoise.io.importing.arrays import images, readers
from hwnoise.io.importing.arrays.named import Variable, check_bytes
from hwnoise.io.importing.arrays.variables import picked, recording_from
from hwnoise.io.importing.objects import read_object
from hwnoise.io.importing.options import ReadOptions
from hwnoise.io.importing.tables.assembly import recording_of
from hwnoise.io.importing.tables.sheets import read_sheet
from hwnoise.io.native.netcdf import open_hdf5, read_netcdf
from hwnoise.io.native.npz import MAX_BYTES

# Readings are noisy, and seldom shrink to less than a twentieth.
MAX_PACKING, ANY_PACKING_BYTES = 200, 32 << 20


class Contents(NamedTuple):
    recording: Recording
    is_whole: bool = False
    """Whether it is a run of its own, and not one level of a run."""


Reader = Callable[[Path, ReadOptions], Contents]


@dataclass(frozen=True)
class Format:
    name: str
    signature: bytes | None
    """A pattern for its first bytes."""
    endings: str
    read: Reader | None = None
    way_out: str = "export it as CSV from the program that wrote it"
    """How to convert a format that is not read."""
    is_by_product: bool = False
    """Whether such a file, among others, is more often a screenshot or a backup than a measurement."""


def read_file(path: Path, options: ReadOptions) -> Contents:
    if path.exists() and not path.is_file():
        raise InputError("it is not a regular file")
    with path.open("rb") as file:
        start = file.read(520)
    signed = [one for one in FORMATS if one.signature and re.match(one.signature, start, re.DOTALL)]
    # The ending tells the formats that are zip files apart, and names a format whose first bytes are damaged.
    named = [one for one in signed or FORMATS if path.suffix.lower() in one.endings.split()]
    found = next(iter(named or signed), FORMATS[0])
    if not signed and found.read in (_sheet, _hdf5) and start[:1].isascii() and b"\0" not in start:
        found = FORMATS[0]  # some instruments call their text .xls
    if found.read is None:
        raise InputError(f"it is {found.name}, which hwnoise does not read: {found.way_out}")
    return found.read(path, options)


def endings(by_products: bool) -> list[str]:
    """Of the files that are read from a folder."""
    return [end for one in FORMATS if one.read and one.is_by_product == by_products for end in one.endings.split()]


def _text(path: Path, options: ReadOptions) -> Contents:
    from hwnoise.io.importing.tables.text import read_text

    return Contents(recording_of(read_text(path, options), options))


def _sheet(path: Path, options: ReadOptions) -> Contents:
    return Contents(recording_of(read_sheet(path, options), options))


def _arrays(variables_in: Callable[[Path], list[Variable]]) -> Reader:
    return lambda path, options: Contents(recording_from(variables_in(path), options))


def _hdf5(path: Path, options: ReadOptions) -> Contents:
    from hwnoise.io.importing.arrays.hdf5 import hdf5_variables

    with open_hdf5(path) as file:
        if "hwnoise-products" in str(file.attrs.get("format")):
            raise InputError("it holds matrix products, not a recording: read it with `hn.read_products`")
        if "hwnoise-recording" not in str(file.attrs.get("format")):
            return Contents(recording_from(hdf5_variables(path, file), options))
    recording = read_netcdf(path)
    return Contents(picked(recording, options) if options.channels or options.units else recording, is_whole=True)


def _netcdf3(path: Path, options: ReadOptions) -> Contents:
    import xarray

    return Contents(read_object(xarray.load_dataset(path, engine="scipy", decode_timedelta=False), options))


def _parquet(path: Path, options: ReadOptions) -> Contents:
    with require("pyarrow.parquet", "parquet files").ParquetFile(path) as file:
        check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "it")
        return Contents(read_object(file.read(use_pandas_metadata=True).to_pandas(), options))


def _zip(path: Path, options: ReadOptions) -> Contents:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if path.suffix.lower() != ".npz" and not all(name.endswith(".npy") for name in members):
            if "xl/workbook.xml" in members or "content.xml" in members:
                return _sheet(path, options)
            if len(members) > 1:
                raise InputError(f"it is an archive of {len(members):,} files: unpack it, and give the folder")
            return _unpacked(lambda _: archive.open(members[0]), path, options, Path(members[0]).suffix)
    variables = readers.npz_variables(path)
    is_whole = any(one.name.strip().lower() == "readings" for one in variables)
    return Contents(recording_from(variables, options), is_whole)


def _unpacked(unpack: Callable[[Path], Any], path: Path, options: ReadOptions, ending: str | None = None) -> Contents:
    """Through a temporary file, so that every limit and fast path of the format inside holds."""
    limit = min(max(MAX_PACKING * path.stat().st_size, ANY_PACKING_BYTES), MAX_BYTES)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hwnoise-", ignore_cleanup_errors=True)))
        inner = folder / f"unpacked{Path(path.stem).suffix if ending is None else ending}"
        packed: IO[bytes] = stack.enter_context(unpack(path))
        if re.match(_PACKED, block := packed.read(1 << 20)):
            raise InputError("it is compressed twice: unpack it once")
        with inner.open("wb") as file:
            while block:
                if file.write(block) and file.tell() > limit:
                    raise InputError(
                        f"it unpacks to more than the limit of {MAX_PACKING} times its size, or of {MAX_BYTES >> 30} "
                        "GiB: unpack it yourself"
                    )
                block = packed.read(1 << 20)
        return read_file(inner, options)


_GZIP, _BZIP2, _XZ, _ZIP = rb"\x1f\x8b", rb"BZh\d1AY", rb"\xfd7zXZ", rb"PK\x03\x04"
_PACKED = b"|".join([_GZIP, _BZIP2, _XZ, _ZIP])
_BY_NUMPY = "load it with {}, and pass the array to `hn.read_recording` or save it with `numpy.save`"

FORMATS = (
    Format("text", None, ".csv .tsv .txt .dat .lvm .asc .mlb", _text),
    Format("HDF5 or netCDF-4", rb"(.{512})?\x89HDF\r\n\x1a\n", ".h5 .hdf5 .hdf .nc", _hdf5),
    Format("netCDF-3", rb"CDF[\x01\x02]", "", _netcdf3),
    Format("an .npz file", _ZIP, ".npz", _zip),
    Format("a zip archive", _ZIP, ".zip", _zip, is_by_product=True),
    Format("a spreadsheet", _ZIP + rb"|\xd0\xcf\x11\xe0", ".xlsx .xlsm .xls .ods", _sheet),
    Format("an .npy file", rb"\x93NUMPY", ".npy", _arrays(readers.npy_variables)),
    Format("a MAT file", rb"MATLAB 5", ".mat", _arrays(readers.mat_variables)),
    Format("TDMS", rb"TDSm", ".tdms", _arrays(readers.tdms_variables)),
    Format("parquet", rb"PAR1\x15", ".parquet .pq", _parquet),
    Format("TIFF", rb"II[*+]\0|MM\0[*+]", ".tif .tiff", _arrays(images.tiff_variables)),
    Format("FITS", rb"SIMPLE  =", ".fits .fit .fts", _arrays(images.fits_variables)),
    Format(
        "a picture",
        rb"\x89PNG|BM.{4}\0{4}|P5\s",
        ".png .bmp .pgm",
        _arrays(images.picture_variables),
        is_by_product=True,
    ),
    Format("gzip", _GZIP, ".gz", partial(_unpacked, gzip.open)),
    Format("bzip2", _BZIP2, ".bz2", partial(_unpacked, bz2.open)),
    Format("xz", _XZ, ".xz", partial(_unpacked, lzma.open)),
    Format("a JPEG image", rb"\xff\xd8\xff", ".jpg .jpeg", way_out="JPEG smooths the noise away, so save PNG or TIFF"),
    Format("a video", rb"RIFF.{4}AVI|.{4}ftyp", ".avi .mp4 .mov", way_out="save its frames as PNG or TIFF"),
    Format("a WAV file", rb"RIFF.{4}WAVE", ".wav", way_out=_BY_NUMPY.format("`scipy.io.wavfile.read`")),
    Format(
        "an archive",
        rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd|.{257}ustar",
        ".7z .rar .zst .tar",
        way_out="unpack it, and give the file or the folder",
    ),
    Format(
        "a Python pickle",
        rb"\x80[\x02-\x05]",
        ".pkl .pickle",
        way_out="a pickle can run any code. If you trust it, " + _BY_NUMPY.format("`pickle`"),
    ),
    Format(
        "an SQLite database",
        rb"SQLite format 3",
        ".db .sqlite",
        way_out='export the run as CSV, or from QCoDeS with `dataset.export("netcdf")`',
    ),
    Format("a Feather file", rb"ARROW1", ".feather", way_out="pass `pandas.read_feather(path)` to `hn.read_recording`"),
    Format("an oscilloscope's own waveform", rb".{0,21}WAVEDESC|..:WFM#|:WFMP|AG1\d\0?", ".trc .wfm .isf"),
    Format("a Princeton Instruments SPE file", None, ".spe", way_out="export it as TIFF, FITS or CSV"),
    Format("an Andor SIF file", rb"Andor Technology", ".sif", way_out="export it as TIFF, FITS or ASCII"),
    Format("a microscope's own file", rb"ZISRAW", ".nd2 .czi .lif .dcimg", way_out="export it as TIFF"),
    Format("an Origin or Igor file", rb"CPYU?A ", ".opj .opju .ibw .pxp"),
    Format("a PDF file", rb"%PDF-", ".pdf", way_out="give the file of readings that it was made from"),
    Format("JSON", None, ".json", way_out="if it holds readings, pass `pandas.read_json(path)` to `hn.read_recording`"),
    Format("a page or a file of settings", None, ".toml .html .xml", way_out="give the file of readings"),
)
