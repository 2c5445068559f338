"""Builds the device that a bench file describes."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, StrictBool

from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.plan import Plan
from hwnoise.core.settings import NonNegative, Positive, Settings
from hwnoise.drivers import Bench, Detector, Source, WaveformBench, find_driver
from hwnoise.drivers.waveforms.bench import Slots
from hwnoise.io.atomic import PathLike, checked_path
from hwnoise.io.toml_files import Document

Table = dict[str, Any]
_Tables = Annotated[list[Table], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)]
_MAX_CHANNELS = 1 << 26
_P = TypeVar("_P", Source, Detector)


class _Sections(Settings):
    source: _Tables = Field(default_factory=list)
    detector: _Tables = Field(default_factory=list)
    weights: _Tables = Field(default_factory=list)
    signed_weights: StrictBool = False
    waveform: Table | None = None
    emulator: Table | None = None
    plan: Table | None = None
    virtual: StrictBool = False
    one_at_a_time: StrictBool = False
    grid: tuple[PositiveInt, ...] | None = None


class _EmulatorTable(Settings):
    channels: Annotated[int, Field(ge=1, le=_MAX_CHANNELS)] | None = None
    seed: NonNegativeInt | None = None
    interval_s: Positive | None = None
    units: str | None = None
    grid: tuple[PositiveInt, ...] | None = None
    noise: Table | None = None
    matrix: Table | None = None
    delay_s: NonNegative = 0.0
    tail_s: NonNegative = 0.0


class BenchFile:
    """A checked bench file. Nothing here touches an instrument."""

    def __init__(self, path: PathLike) -> None:
        self.document = Document(checked_path(path), "bench file")
        with self.document.blaming():
            self.sections = _Sections(**self.document.tables)
        with self.document.blaming("plan"):
            self.plan = None if self.sections.plan is None else Plan(**self.sections.plan)
        with self.document.blaming("emulator"):
            self.emulator = _EmulatorTable(**(self.sections.emulator or {}))
        with self.document.blaming("emulator.noise"):
            self.noise = None if self.emulator.noise is None else NoiseModel(**self.emulator.noise)
        with self.document.blaming("emulator.matrix"):
            if self.emulator.matrix is not None and (self.sections.source or self.noise is not None):
                raise InputError("it stands alone: give the outputs' noise as [emulator.matrix.output], and no sources")
            self.matrix = None if self.emulator.matrix is None else MatrixModel(**self.emulator.matrix)

    def device(self) -> Device:
        if self.sections.source or self.sections.detector or self.sections.weights:
            return self.bench()
        if self.sections.emulator is None:
            raise InputError(f"{self.document.path} has no device: add [[source]] and [[detector]], or [emulator]")
        return self._emulator()

    def _emulator(self) -> Device:
        from hwnoise.emulator import Emulator

        table = self.emulator
        with self.document.blaming():
            if self.sections.waveform is not None:
                raise InputError("[waveform] needs instruments: add [[source]] and [[detector]], and serve their twins")
            if self.sections.one_at_a_time:
                raise InputError("one_at_a_time needs instruments: an emulator reads all its channels at once")
        with self.document.blaming("emulator"):
            return Emulator(
                table.channels,
                self.matrix or self.noise,
                rng=table.seed,
                interval_s=table.interval_s,
                units=table.units,
                grid=table.grid or self.sections.grid,
                plan=self.plan,
            )

    def bench(self) -> Bench:
        sources = self._parts("source", self.sections.source, Source)  # type: ignore[type-abstract]
        detectors = self._parts("detector", self.sections.detector, Detector)  # type: ignore[type-abstract]
        weights = self._parts("weights", self.sections.weights, Source)  # type: ignore[type-abstract]
        with self.document.blaming():
            for name, parts in (("source", sources), ("detector", detectors)):
                if not parts:
                    raise InputError(f"a bench needs at least one [[{name}]]")
        if self.sections.waveform is not None:
            return self._waveform_bench(sources, detectors, self.sections.waveform)
        with self.document.blaming():
            return Bench(
                sources,
                detectors,
                weights=weights or None,
                signed_weights=self.sections.signed_weights,
                plan=self.plan,
                one_at_a_time=self.sections.one_at_a_time,
                grid=self.sections.grid,
                virtual=self.sections.virtual,
            )

    def _waveform_bench(self, sources: list[Source], detectors: list[Detector], table: Table) -> Bench:
        with self.document.blaming("waveform"):
            if unused := {"weights", "signed_weights", "one_at_a_time", "grid"} & self.sections.model_fields_set:
                raise InputError(f"a waveform's channels are its slots, so the file cannot have {min(unused)}")
            timing = Slots(**table)
            return WaveformBench(sources, detectors, **dict(timing), plan=self.plan, virtual=self.sections.virtual)

    def _parts(self, name: str, tables: list[Table], role: type[_P]) -> list[_P]:
        parts = []
        for index, table in enumerate(tables):
            with self.document.blaming(name, index):
                if "one_at_a_time" in table:
                    raise InputError("one_at_a_time is for the whole bench: move it to the top, above the first table")
                settings = {key: value for key, value in table.items() if key != "driver"}
                parts.append(find_driver(table.get("driver"), role)(**settings))
        return parts


def open_device(path: PathLike) -> Device:
    """The device that a bench file describes. No instrument is touched until its `with` block begins.

    Parameters
    ----------
    path
        A bench file in TOML, of instruments or of an emulator.

    Examples
    --------
    >>> import pathlib, hwnoise as hn
    >>> _ = pathlib.Path("bench.toml").write_text("emulator.channels = 3")
    >>> with hn.open_device("bench.toml") as device:
    ...     device.channels
    3
    """
    file = BenchFile(path)
    device = file.device()
    if file.plan is not None:
        from hwnoise.calibration.measuring.plans import complete_plan

        with file.document.blaming("plan"):
            complete_plan(device)
    return device
