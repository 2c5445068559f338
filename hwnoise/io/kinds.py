"""What kind of file a path holds, so that a slip such as `cal.save("raw.nc")` cannot cost a measurement."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from hwnoise.core.errors import FileError

# The first bytes of what hwnoise writes, what that is called, and the endings that it usually has.
_KINDS = (
    (rb"\x89HDF", "a recording", (".nc", ".h5", ".hdf5")),
    (rb'\s*\{\s*"format":\s*"hwnoise-calibration"', "a calibration", (".json",)),
    (rb'\s*\{\s*"format":\s*"hwnoise-sweep"', "the journal of a sweep", (".jsonl",)),
    (rb"(?i)<!doctype html", "a web page", (".html", ".htm")),
    (rb"<\?xml", "an XML file", (".xml", ".svg")),
    (rb"\x89PNG", "a PNG image", (".png",)),
    (rb"%PDF", "a PDF file", (".pdf",)),
    (rb"PK\x03\x04", "an archive of arrays", (".npz",)),
    (rb"(?s)\x08.\x12", "an ONNX model", (".onnx",)),
)


def require_same_kind(old: Path, new: Path) -> None:
    """A file that shows no kind, such as one that was cut short, goes by its ending."""
    if not old.is_file() or not old.stat().st_size:
        return
    (found, _), (wanted, endings) = _kind(old), _kind(new)
    if found != wanted and (found or old.suffix.lower() not in endings):
        what = f"is {found}" if found else f"is not {wanted}"
        raise FileError(f"{old} exists and {what}, so it is not replaced: choose another name, or delete it first")


def _kind(path: Path) -> tuple[str, tuple[str, ...]]:
    with path.open("rb") as file:
        start = file.read(200)
    name, endings = next(((name, endings) for first, name, endings in _KINDS if re.match(first, start)), ("", ()))
    if ".npz" in endings:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            for member in {"format.npy", "header.npy"}.intersection(archive.namelist()):
                with archive.open(member) as stream:  # numpy pads each letter to four bytes
                    stated = re.search(rb"hwnoise-([a-z]+)", stream.read(1000).replace(b"\0", b""))
                name = f"a hwnoise {stated[1].decode()} file" if stated else name
    return name, endings
