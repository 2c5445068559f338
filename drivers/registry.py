"""Finds a driver by the name that a bench file gives it."""

import difflib
from importlib.metadata import entry_points
from typing import TypeVar

from hwnoise.core.errors import InputError
from hwnoise.drivers.generic import ScpiDetector, ScpiSource, SerialDetector, SerialSource
from hwnoise.drivers.instruments.keithley_2400 import Keithley2400Detector, Keithley2400Source
from hwnoise.drivers.instruments.keysight_3446x import Keysight3446x
from hwnoise.drivers.instruments.keysight_33500 import Keysight33500
from hwnoise.drivers.instruments.keysight_infiniivision import KeysightInfiniiVision
from hwnoise.drivers.instruments.keysight_n774x import KeysightN774x
from hwnoise.drivers.instruments.qontrol_q8iv import QontrolQ8iv
from hwnoise.drivers.instruments.red_pitaya import RedPitayaDetector, RedPitayaSource
from hwnoise.drivers.instruments.rigol_ds1000z import RigolDS1000Z
from hwnoise.drivers.instruments.thorlabs_pm100 import ThorlabsPM100
from hwnoise.drivers.parts import Part

_ENTRY_POINTS = "hwnoise.drivers"
_BUILT_IN: tuple[type[Part], ...] = (
    Keithley2400Detector,
    Keithley2400Source,
    Keysight3446x,
    Keysight33500,
    KeysightInfiniiVision,
    KeysightN774x,
    QontrolQ8iv,
    RedPitayaDetector,
    RedPitayaSource,
    RigolDS1000Z,
    ScpiDetector,
    ScpiSource,
    SerialDetector,
    SerialSource,
    ThorlabsPM100,
)
_P = TypeVar("_P", bound=Part)


def find_driver(name: object, role: type[_P]) -> type[_P]:
    """The `Source` or `Detector` class of that name. Another package's is imported only if it is the one named."""
    if not isinstance(name, str):
        raise InputError("driver is missing" if name is None else f"driver must be a name in quotes, not {name!r:.40}")
    wanted = _plain(name)
    found: list[object] = [driver for driver in _BUILT_IN if driver.driver == wanted]
    if not found:
        added = {_plain(entry.name): entry for entry in entry_points(group=_ENTRY_POINTS)}
        if wanted not in added:
            known = sorted({driver.driver for driver in _BUILT_IN if issubclass(driver, role)} | set(added))
            close = difflib.get_close_matches(wanted, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the drivers are {', '.join(known)}"
            raise InputError(f"driver {name!r:.60} is unknown: {hint}")
        try:
            loaded = added[wanted].load()
        except Exception as error:
            raise InputError(f"driver {name!r} cannot be loaded from {added[wanted].value}: {error}") from error
        found = list(loaded) if isinstance(loaded, tuple | list) else [loaded]
    for driver in found:
        if isinstance(driver, type) and issubclass(driver, role):
            return driver
    raise InputError(f"driver {name!r} cannot be a {role.__name__.lower()}")


def _plain(name: str) -> str:
    return name.strip(" ").lower().replace("-", "_").replace(" ", "_")
