"""The check on the version that every stored format carries."""

from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike


def require_version(path: PathLike, kind: str, found: object, newest: int) -> None:
    if not isinstance(found, int | float):
        raise FileError(f"{path} is damaged: its format_version is {found!r:.20}, not a number")
    if found not in range(1, newest + 1):
        raise FileError(
            f"{path} is a {kind} of format version {found}, but this hwnoise reads up to {newest}: upgrade it"
        )
