"""Writes that either finish or leave the earlier file whole, by one writer at a time."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hwnoise.core.errors import FileError, InputError
from hwnoise.io.kinds import require_same_kind
from hwnoise.io.mapping import replace_file

PathLike = str | os.PathLike[str]

_held: set[tuple[int, Path]] = set()
"""The locks that each thread holds."""


def checked_path(path: object, name: str = "path") -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"{name} must be the name of a file, not {path!r:.60}")
    return Path(path)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path to write. When the block ends without error, it takes the place of `path`.

    A file of another kind is never replaced, nor one that is being recorded.
    """
    target = checked_path(path).resolve()
    temporary = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    with sole_writer(path if os.path.exists(_lock_of(target)) else None):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            require_same_kind(target, temporary)
            replace_file(temporary, target)
        except OSError as error:
            raise FileError(f"cannot write {path}: {reason(error)}") from error
        finally:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def sole_writer(path: PathLike | None) -> Iterator[None]:
    """Refuses every other thread and process that would write `path` until the block ends. Blocks may be nested.

    The operating system holds the lock, so a run that was killed does not leave it locked.
    """
    claim = None if path is None else (threading.get_ident(), _lock_of(checked_path(path).resolve()))
    if claim is None or claim in _held:
        yield
        return
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(claim[1])
        lock.acquire(blocking=False)
    except Timeout:
        raise FileError(f"{path} is being written by another run: wait for it to end, or choose another name") from None
    except OSError as error:
        raise FileError(f"cannot write {path}: {reason(error)}") from error
    _held.add(claim)
    try:
        yield
    finally:
        _held.remove(claim)
        with suppress(OSError):  # Windows cannot delete it yet, and there filelock does
            claim[1].unlink()
        lock.release()


def _lock_of(target: Path) -> Path:
    return target.parent / f".{target.name}.lock"


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def reason(error: Exception) -> str:
    """The cause of a failed read or write, without the path."""
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
