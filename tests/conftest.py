import json
import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from hwnoise.cli import main

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
_DATA = Path(os.environ["HWNOISE_DATA"]).resolve() if os.environ.get("HWNOISE_DATA") else None


@pytest.fixture(scope="session")
def data():
    """The folder of real measurements."""
    if _DATA is None or not _DATA.is_dir():
        pytest.skip("HWNOISE_DATA does not name the folder of reference data")
    return _DATA


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process: cli("inspect", path, "--json").json"""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(stopped.value.code or 0, *capsys.readouterr())

    return run


def pytest_sessionstart():
    """A background job inherits ignored signals, and the tests that send them would then wait for ever."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
