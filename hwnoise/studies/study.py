"""What every study is given and gives back, and how one is found by its name."""

import importlib
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hwnoise.core.arrays import whole_number
from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.io.atomic import PathLike
from hwnoise.io.mnist import Mnist, load_mnist, mnist_sample
from hwnoise.networks.sites.selection import multiplies
from hwnoise.report.page import Notice, Plot, Section, write_page
from hwnoise.studies import papers
from hwnoise.studies.sweeps import Job, sweep

if TYPE_CHECKING:
    import xarray as xr

_WITH_PRODUCTS = ("photons", "metric")


@dataclass(frozen=True)
class Setup:
    full: bool
    calibration: NoiseModel | Calibration | None
    mnist: PathLike | None
    seed: int
    executor: Executor | None
    progress: bool | None

    def digits(self) -> Mnist:
        return load_mnist(self.mnist) if self.full or self.mnist is not None else mnist_sample()

    def sweep(
        self, job: Job, intensities: Iterable[float] | None = None, *, seeds: int = 1, **options: Any
    ) -> "xr.Dataset":
        """`hn.sweep` on the study's executor, with seeds that count from the study's own."""
        labels = range(self.seed, self.seed + seeds)
        return sweep(job, intensities, seeds=labels, executor=self.executor, progress=self.progress, **options)

    def cautions(self, shortened: str) -> list[Notice]:
        """What a reader must know first: how a quick run was `shortened`, and any doubts about the calibration."""
        notices = [] if self.full else [Notice("Quick run.", f"{shortened} Use --full for the whole experiment.")]
        problems = self.calibration.problems if isinstance(self.calibration, Calibration) else ()
        return notices + [Notice(f"Calibration: {problem.code}.", problem.message) for problem in problems]


@dataclass(frozen=True)
class Findings:
    title: str
    sections: Sequence[Section]
    numbers: Mapping[str, Any]
    """The report's figures as plain data. What diverged or was lost is a word there, never NaN."""

    def save(self, path: PathLike) -> None:
        """Write the report as one HTML page."""
        write_page(path, self.title, _figures_first(self.sections))


def _figures_first(sections: Sequence[Section]) -> list[Section]:
    """The cautions, the sections that have plots, the others, and last the method, which a study gives first."""
    method, *results = sections
    cautions = [item for item in method.items if isinstance(item, Notice)]
    results = [Section(each.title, sorted(each.items, key=lambda item: not isinstance(item, Plot))) for each in results]
    results.sort(key=lambda each: not any(isinstance(item, Plot) for item in each.items))
    rest = [item for item in method.items if not isinstance(item, Notice)]
    return [Section("Read first", cautions), *results, Section(method.title, rest)]


def run_study(
    name: str,
    *,
    full: bool = False,
    calibration: NoiseModel | Calibration | None = None,
    mnist: PathLike | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Findings:
    """A paper's experiment: quick and offline, or `full`. With a calibration, it is also run under that noise."""
    names = [module.name for module in pkgutil.iter_modules(papers.__path__)]
    if name.lower() not in names:
        raise InputError(f"there is no study {name!r}: the studies are {', '.join(names)}")
    if calibration is not None and multiplies(calibration) and name.lower() not in _WITH_PRODUCTS:
        raise InputError(f"a device that multiplies suits the studies {' and '.join(_WITH_PRODUCTS)}, not {name}")
    study = importlib.import_module(f"{papers.__name__}.{name.lower()}").study
    findings: Findings = study(Setup(full, calibration, mnist, whole_number(seed, "seed", 0), executor, progress))
    return findings
