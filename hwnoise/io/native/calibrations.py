"""Calibrations as JSON files."""

import json
from pathlib import Path

from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import FileError, InputError
from hwnoise.core.noise.model import TERMS
from hwnoise.io.atomic import PathLike, checked_path, reason, write_text
from hwnoise.io.native.versions import require_version

_FORMAT, _FORMAT_VERSION = "hwnoise-calibration", 2
MAX_BYTES = 1 << 30
_LARGEST = 1e150  # its square is still a float


def write_calibration(calibration: Calibration, path: PathLike) -> None:
    header = json.dumps({"format": _FORMAT, "format_version": _FORMAT_VERSION})
    write_text(path, f"{header[:-1]},{calibration.model_dump_json()[1:]}\n")


def load_calibration(path: PathLike) -> Calibration:
    """Read a calibration. It equals the one that was saved.

    Parameters
    ----------
    path
        A file that `Calibration.save` wrote, in this release or an earlier one.

    Examples
    --------
    >>> import hwnoise as hn
    >>> cal = hn.calibrate(hn.acquire(hn.Emulator(2, hn.NoiseModel(shot=1e-3), rng=0)))
    >>> cal.save('cal.json')
    >>> hn.load_calibration('cal.json') == cal
    True
    """
    path = checked_path(path)
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise FileError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GB for a calibration")
        fields = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise FileError(f"cannot read {path}: {reason(error)}") from error
    except UnicodeDecodeError:
        fields = None  # such as the recording, given in its place
    except (ValueError, RecursionError, MemoryError) as error:
        raise FileError(f"{path} is damaged, or not JSON: {error}") from error
    if not isinstance(fields, dict) or fields.pop("format", None) != _FORMAT:
        raise FileError(f"{path} is not a hwnoise calibration: make one with `hwnoise calibrate FILE -o cal.json`")
    require_version(path, "calibration", fields.pop("format_version", None), _FORMAT_VERSION)
    try:
        return _checked(Calibration(**fields))
    except InputError as error:
        raise FileError(f"{path} is damaged: {error}") from error


def _checked(calibration: Calibration) -> Calibration:
    """An edited file could otherwise pass a check with an interval that is none."""
    for name, estimate in calibration.estimates.items():
        least = -1.001 if name == "output_correlation" else 0
        if estimate and not least <= estimate.low <= estimate.value <= estimate.high < _LARGEST:
            raise InputError(f"the estimate {name[:60]!r} does not have 0 ≤ low ≤ value ≤ high")
    covariance = calibration.term_covariance
    if covariance.shape != (len(TERMS),) * 2 or covariance.diagonal().min() < 0 or abs(covariance).max() > _LARGEST:
        raise InputError(f"term_covariance is not a covariance of {len(TERMS)} terms")
    return calibration
