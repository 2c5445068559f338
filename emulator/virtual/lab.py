"""A bench of virtual instruments."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from hwnoise.core.arrays import Seed, generator
from hwnoise.core.errors import DeviceError, InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.emulator.emulator import Emulator
from hwnoise.emulator.virtual.faults import Faults
from hwnoise.emulator.virtual.instrument import VirtualInstrument
from hwnoise.emulator.virtual.instruments import DRIVERS
from hwnoise.emulator.virtual.optics import Light, Optics
from hwnoise.emulator.virtual.server import HOST, Server, Station
from hwnoise.emulator.virtual.spec import Fixtures, TwinSpec
from hwnoise.emulator.virtual.twin import Twin


class VirtualLab:
    """One twin for each address in `specs`. Inside a `with` block each listens on a free loopback port.

    A waveform reaches the detectors after `delay_s`, through a low pass with the time constant `tail_s`.
    """

    def __init__(
        self,
        specs: Iterable[TwinSpec],
        noise: NoiseModel | None = None,
        rng: Seed = None,
        *,
        delay_s: float = 0.0,
        tail_s: float = 0.0,
    ) -> None:
        tables: dict[str, list[TwinSpec]] = {}
        for spec in (specs := list(specs)):
            tables.setdefault(spec.address, []).append(spec)
        inputs = [(spec.address, channel) for spec in specs if spec.role == "detector" for channel in spec.channels]
        self._optics = Optics(noise, len(inputs), delay_s, tail_s)
        self._stations: dict[str, Station] = {}
        for number, (address, stream) in enumerate(zip(tables, generator(rng).spawn(len(tables)), strict=True), 1):
            light_rng, fault_rng = stream.spawn(2)
            columns = {channel: column for column, (owner, channel) in enumerate(inputs) if owner == address}
            instrument = _build(tables[address], f"VIRTUAL{number:03d}", Light(self._optics, columns, light_rng))
            self._stations[address] = Station(instrument, Faults(fault_rng))
        for spec in specs:
            if spec.role == "source":
                outputs = [self._stations[spec.address].instrument.outputs[channel] for channel in spec.channels]
                group = self._optics.drives if spec.hold is None else self._optics.held
                if spec.lowest_weight is not None:
                    group, self._optics.signed_weights = self._optics.weights, spec.lowest_weight < 0
                group += zip(outputs, spec.spans(), strict=True)
        if (cells := len(self._optics.weights)) not in (0, len(self._optics.drives) * len(inputs)):
            raise InputError(f"{cells} weights do not join {len(self._optics.drives)} drives to {len(inputs)} channels")
        self._probe = Emulator(self._optics.channels, self.noise("V"), rng=0) if inputs else None
        self._server = Server(list(self._stations.values()))
        self._ports: dict[Station, int] = {}

    def __enter__(self) -> Self:
        if self._probe:  # compiles the kernels now, or the first reading would time out
            for patterns in (1, 2):
                self._probe.measure(np.zeros((patterns, self._probe.drives)))
        self._server.start()
        try:
            self._ports = {station: self._server.listen(station) for station in self._stations.values()}
        except OSError as error:
            self._server.stop()
            raise DeviceError(f"cannot listen on {HOST}: {error}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        self._ports = {}
        self._server.stop()

    def address(self, spec_address: str) -> str:
        """Where the twin listens: a VISA resource, or a pyserial URL for an instrument on a serial line."""
        station = self._station(spec_address)
        if station not in self._ports:
            raise DeviceError("the virtual lab is not open: use it in a with block")
        port = self._ports[station]
        return f"socket://{HOST}:{port}" if station.instrument.serial else f"TCPIP::{HOST}::{port}::SOCKET"

    def pty(self, spec_address: str) -> str:
        """The path of a new pseudo-terminal to the twin, for clients that cannot open a URL. POSIX only."""
        return self._server.open_terminal(self._station(spec_address))

    def twin(self, spec_address: str) -> Twin:
        return Twin(self._station(spec_address), self._server)

    def noise(self, unit: str) -> NoiseModel:
        """The model behind readings in "V", "W" or "A", with its defaults filled in."""
        return self._optics.noise(unit)

    def _station(self, spec_address: str) -> Station:
        if spec_address not in self._stations:
            raise InputError(f"no twin has the address {spec_address!r}: the addresses are {list(self._stations)}")
        return self._stations[spec_address]


def _build(tables: Sequence[TwinSpec], serial_number: str, light: Light) -> VirtualInstrument:
    driver, address = tables[0].driver, tables[0].address
    if any(table.driver != driver for table in tables):
        raise InputError(f"{address!r} is the address of several drivers: {[table.driver for table in tables]}")
    if driver not in DRIVERS:
        raise InputError(f"there is no twin for the driver {driver!r}, only for {', '.join(DRIVERS)}")
    kind = DRIVERS[driver]
    model = next((table.model for table in tables if table.model), kind.models[0])
    if model not in kind.models:
        raise InputError(f"the twin of {driver} cannot be a {model!r}, only one of {', '.join(kind.models)}")
    instrument = kind(model, serial_number, address, light)
    instrument.conditions = Fixtures(load_ohms=next((table.load_ohms for table in tables if table.load_ohms), None))
    for role, known in (("source", instrument.output_channels), ("detector", instrument.input_channels)):
        channels = [channel for table in tables if table.role == role for channel in table.channels]
        if unknown := [channel for channel in channels if channel not in known]:
            raise InputError(f"the {model} at {address!r} has no {role} channel {unknown[0]!r}")
        if len(set(channels)) < len(channels):
            raise InputError(f"a {role} channel of the {model} at {address!r} is listed twice: {channels}")
    instrument.fit([channel for table in tables for channel in table.channels])
    return instrument
