"""Virtual twins of the instruments in a bench file."""

import sys
from pathlib import Path
from typing import Self

import numpy as np
import tomlkit

from hwnoise.benchfile.devices import BenchFile
from hwnoise.core.errors import FileError, InputError
from hwnoise.drivers import Keysight33500, RedPitayaSource, Source, Wired
from hwnoise.emulator.virtual import DRIVERS, Twin, TwinSpec, VirtualLab
from hwnoise.io.atomic import PathLike, write_text

_NOTICE = "# Written by `hwnoise serve`. It works for as long as that command runs.\n"
_TABLES = ("source", "weights", "detector")


class VirtualBench:
    """Inside its `with` block the twins listen on loopback, and `write` gives a bench file that points at them."""

    def __init__(self, path: PathLike) -> None:
        self._file = BenchFile(path)
        bench = self._file.bench()
        self.parts: list[Wired] = []
        self._weights = bench.weights
        for role, parts in zip(_TABLES, (bench.sources, bench.weights, bench.detectors), strict=True):
            for index, part in enumerate(parts):
                with self._file.document.blaming(role, index):
                    # Left as it is, its table would send the virtual bench to a real instrument.
                    if not (isinstance(part, Wired) and part.driver in DRIVERS):
                        raise InputError(f"driver {part.driver!r} has no virtual twin. These do: {', '.join(DRIVERS)}")
                self.parts.append(part)
        self._names = {part.endpoint: part.address for part in reversed(self.parts)}
        self.terminals: dict[str, str] = {}
        """The pseudo-terminal of each twin on a serial line, by its address in the bench file. None on Windows."""
        with self._file.document.blaming():
            physics, specs = self._file.emulator, map(self._spec, self.parts)
            self.lab = VirtualLab(specs, self._file.noise, physics.seed, delay_s=physics.delay_s, tail_s=physics.tail_s)

    def __enter__(self) -> Self:
        self.lab.__enter__()
        serial = [name for name in self._names.values() if self.lab.address(name).startswith("socket:")]
        self.terminals = {name: self.lab.pty(name) for name in serial if sys.platform != "win32"}
        return self

    def __exit__(self, *exception: object) -> None:
        self.lab.__exit__(*exception)

    def address(self, part: Wired) -> str:
        return self.lab.address(self._names[part.endpoint])

    @property
    def twins(self) -> dict[str, Twin]:
        """By their address in the bench file."""
        return {name: self.lab.twin(name) for name in self._names.values()}

    def output_histories(self) -> dict[str, list[float]]:
        """Every level that each source channel has really put out."""
        return {
            f"{part.label} channel {channel}": self.lab.twin(spec.address).history(channel)
            for part in self.parts
            if (spec := self._spec(part)).role == "source"
            for channel in spec.channels
        }

    def write(self, path: PathLike) -> None:
        """Only a file that this wrote before is replaced."""
        if Path(path).is_file() and Path(path).read_bytes()[:30] not in (b"", _NOTICE.encode()[:30]):
            raise FileError(f"{path} exists, and is not a virtual bench file: choose another name")
        sections, addresses = self._file.sections, map(self.address, self.parts)
        tables = self._file.document.tables | {"virtual": True}
        for role in _TABLES:
            if given := getattr(sections, role):
                tables[role] = [table | {"address": next(addresses)} for table in given]
        terminals = "".join(f"# The twin of {name} is also at {pty}\n" for name, pty in self.terminals.items())
        write_text(path, _NOTICE + terminals + tomlkit.dumps(tables))

    def _spec(self, part: Wired) -> TwinSpec:
        address = self._names[part.endpoint]
        if not isinstance(part, Source):
            return TwinSpec(driver=part.driver, role="detector", address=address, channels=part.channels)
        on_header = isinstance(part, RedPitayaSource) and part.outputs == "slow"
        return TwinSpec(
            driver=part.driver,
            role="source",
            address=address,
            channels=[f"AOUT{channel}" for channel in part.channels] if on_header else part.channels,
            limits=np.stack(part.bounds(), axis=1),
            hold=part.hold if part.scan is None else part.scan[0],
            dark=part.dark,
            lowest_weight=-int(self._file.sections.signed_weights) if part in self._weights else None,
            load_ohms=part.load if isinstance(part, Keysight33500) and part.load != "high_z" else None,
        )
