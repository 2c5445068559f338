"""A folder for numba's compiled kernels, where neither the install nor the home folder can be written."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_kernel_cache() -> None:
    """Without a folder, numba refuses to define a cached function at all."""
    probe = Path(__file__).with_name("__pycache__") / f"{os.getpid()}.probe"
    try:
        probe.parent.mkdir(exist_ok=True)
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError:
        _fall_back()


def _fall_back() -> None:
    import numba

    try:
        numba.njit(cache=True)(ensure_kernel_cache)  # looks for a folder, and compiles nothing
    except RuntimeError:
        # numba unpickles what it finds there, so the folder must be one that nobody else can write.
        os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="hwnoise-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        numba.core.config.reload_config()
