"""Reads a recording from any supported file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hwnoise.core.errors import FileError, InputError
from hwnoise.core.recording import Recording
from hwnoise.io.atomic import PathLike, reason
from hwnoise.io.netcdf import read_netcdf
from hwnoise.io.npz import read_npz

_NPZ_ARRAYS = ("readings", "dark", "drive", "times_s", "grid", "interval_s", "bandwidth_hz", "integration_s")


def read_recording(path: PathLike) -> Recording:
    """A netCDF recording (the finished patterns, if its run was interrupted), or an `.npz` file with `readings`."""
    with reading_errors(path):
        return _from_npz(path) if Path(path).suffix.lower() == ".npz" else read_netcdf(path)


def read_runs(paths: Sequence[PathLike], **options: object) -> list[Recording]:
    return [read_recording(path) for path in paths]


@contextmanager
def reading_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    except (OSError, KeyError, ValueError, RuntimeError, TypeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"cannot read {path}: {reason(error)}") from error
        raise FileError(f"{path} is damaged, or neither a netCDF recording nor an .npz file: {error}") from error


def _from_npz(path: PathLike) -> Recording:
    arrays = {name.strip().lower(): array for name, array in read_npz(path).items()}
    if "readings" not in arrays:
        raise FileError(f"{path} has no array named 'readings', as (pattern, repeat, channel); it has {list(arrays)}")
    labels = {name: arrays[name].item() for name in ("units", "simultaneous") if name in arrays}
    return Recording(**{name: arrays[name] for name in _NPZ_ARRAYS if name in arrays}, **labels)  # type: ignore[arg-type]
