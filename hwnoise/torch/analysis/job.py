"""A module, its data and its sites, under one set of models after another."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.calibration import Hardware, model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.patience import patient_bar
from hwnoise.core.progress import Advance
from hwnoise.networks.outputs import checked_error, checked_labels
from hwnoise.networks.scenario import SAME_DRAWS
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.uncertainty import Models
from hwnoise.torch.analysis import data
from hwnoise.torch.analysis.data import Piece
from hwnoise.torch.attachments import Visit, attachments_in
from hwnoise.torch.batches import Batch
from hwnoise.torch.bookkeeping import share_clipped
from hwnoise.torch.building import Options, marked_site
from hwnoise.torch.insertion import Inserted, all_off, evaluating
from hwnoise.torch.modules import AnalogNoise
from hwnoise.torch.products.layers import left_digital
from hwnoise.torch.selection import picked_layers
from hwnoise.torch.site import SiteModule, on_host

_SHOTS, _TRIAL_S = 1 << 17, 0.05
_NOISE_NS, _SITE_NS = 4.0, 200_000.0  # for each value, and for each call
_COSTLY_S = 0.5
_LEAST_PIECES = 8  # of a costly job, so that a part of the data can stand for all of it


class Request(NamedTuple):
    """What the user asked about."""

    model: nn.Module
    x: Any
    noise: Any
    analog: Any = None
    labels: Any = None
    metric: Callable[..., Any] | None = None
    ranges: Any = None
    device: Any = None
    age_s: float | None = None
    standard_error: float | None = None
    progress: bool | None = None
    key: int = SAME_DRAWS
    halved: bool = False
    """Whether ranges are taken from every second piece alone."""


@dataclass
class Trial:
    """The outputs of a few passes through the data."""

    winners: IntArray
    """The largest output, as (repeat, row)."""
    errors: FloatArray
    """Each row's mean square against the clean outputs, as (repeat, row)."""
    metrics: FloatArray
    """(repeat,), or NaN without a metric."""
    bias: list[torch.Tensor] = field(default_factory=list)
    """The mean less the clean outputs, for each piece."""
    scatter: list[torch.Tensor] = field(default_factory=list)
    clipped: float = 0.0

    @property
    def variance(self) -> float:
        """The mean over all outputs."""
        total = sum(float(part.sum(dtype=torch.float64)) for part in self.scatter)
        return total / sum(part.numel() for part in self.scatter) / (len(self.errors) - 1)


@contextmanager
def job_for(request: Request) -> Iterator["Job"]:
    """The model is in `eval()` and analog within the block, and as it was after it."""
    inserted = Inserted(request.model)
    with evaluating(request.model), all_off(request.model), torch.no_grad(), inserted, ExitStack() as stack:
        yield Job(request, inserted, stack)


class Job:
    """All trials meet the same random numbers, so that their differences are precise."""

    def __init__(self, request: Request, inserted: Inserted, stack: ExitStack) -> None:
        self.request, self.model, self.inserted, self._stack = request, request.model, inserted, stack
        self._advance: Advance = lambda steps: None
        self._error = checked_error(request.standard_error)
        self._metric = None if request.metric is None else data.metric_on(request.metric)
        batches, marked = data.all_batches(request.x), self._attach()
        if self._metric and request.labels is not None:
            batches = data.with_labels(batches, request.labels)
        with inserted.off():
            self.cost, separable = data.survey(self.model, batches[0], may_cut=self._metric is None)
        self.samples = sum(max(batch.samples, 1) for batch in batches)
        if separable:
            costly = self.cost.seconds * self.samples > _COSTLY_S
            batches = data.cut(batches, self.cost, _LEAST_PIECES if costly or request.halved else 1)
        self.pieces: list[Piece] = []
        self.pass_s = self.cost.seconds * self.samples + self.cost.call_s * len(batches)
        self._place(batches, marked)
        self.sites = {site: name for name, _, site in inserted.sites()}
        self.models: dict[str, Any] = {name: site.noise for site, name in self.sites.items()}
        self.hardware: dict[str, Hardware] = {name: picked.hardware for name, picked in inserted.picked.items()}
        self.rows, self.outputs = self.pieces[-1].span.stop, self.pieces[0].clean.shape[1]
        halved = request.halved and len(self.pieces) > 1
        self.fitting, self.judging = (self.pieces[::2], self.pieces[1::2]) if halved else (self.pieces, self.pieces)
        self.analog_values = sum(self.values.values())
        self.pass_s += 1e-9 * (_NOISE_NS * self.analog_values + _SITE_NS * len(self.sites) * len(self.pieces))
        self.classes = None if self._metric else self._classes()
        self.programmed = any(isinstance(model, MatrixModel) for model in self.models.values())

    def _attach(self) -> dict[str, dict[str, torch.Tensor]]:
        """Returns the ranges of those sites that the user has placed already."""
        request, analog = self.request, self.request.analog
        layers = dict(self.model.named_modules())
        present = {name: found for name, layer in layers.items() if (found := marked_site(layer)) is not None}
        if analog is None and not isinstance(request.noise, Mapping):
            analog = None if isinstance(model_of(request.noise), MatrixModel) else list(present) or None
        picks = picked_layers(self.model, analog, request.noise)
        self.left_clean = tuple(name for name in present if name not in picks)
        if analog is None and not isinstance(request.noise, Mapping):
            self.left_clean += tuple(left_digital(self.model))
        names = {layer: name for name, layer in layers.items()}
        before = {
            (own, site.carries): site
            for one in attachments_in(self.model)
            if hasattr(one, "site")
            for own, site in one.site.named_modules(prefix=names[one.layer])
            if isinstance(site, SiteModule)
        } | {(name, True): site for name, site in present.items()}
        saved = isinstance(request.ranges, Mapping)
        options = Options(request.device, None if saved else request.ranges, age_s=request.age_s)
        self.inserted.attach(picks, options, request.key)
        marked = {}
        for _, name, site in self.inserted.sites() if request.ranges is None else ():
            if (old := before.get((name, site.carries))) is not None and old.saved_ranges():
                if not site.carries:
                    site.noise = site.noise.replace(ranges=old.noise.ranges)
                marked[name] = old.saved_ranges()
        return marked

    def _place(self, batches: list[Batch], marked: dict[str, dict[str, torch.Tensor]]) -> None:
        metrics, rows, values = [], 0, 0
        shown = False if self.request.progress is False else None
        with patient_bar("Clean outputs", len(batches), shown) as advance, self.inserted.placing() as watchers:
            for number, batch in enumerate(batches):
                with self.inserted.off() if self.request.halved and number % 2 else nullcontext():
                    returned = batch.through(self.model)
                self.pieces.append(piece := Piece.of(batch, returned, rows))
                metrics.append(self._metric(returned, batch) if self._metric else math.nan)
                rows, values = piece.span.stop, values + piece.clean.numel()
                if values > data.MOST_VALUES:
                    raise InputError(f"the outputs hold over {data.MOST_VALUES:,} values: pass a part of x")
                if piece.clean.shape[1] != self.pieces[0].clean.shape[1]:
                    raise InputError("the model's outputs must have the same width for every batch")
                advance(1)
        self._watchers, self.values = dict(watchers), dict.fromkeys(self.inserted.layers, 0)
        """How many values each layer's hardware takes for all of the data."""
        for name, _, site in self.inserted.sites():
            self.values[name] += watchers[site].values if site in watchers else 0
        self._kept: set[SiteModule] = set()
        """The sites whose ranges are the user's."""
        for _, name, site in self.inserted.sites():
            if name in marked and site.needs_data:
                site.load_ranges(marked[name])
                self._kept.add(site)
        if isinstance(self.request.ranges, Mapping):
            self.inserted.load_state_dict(self.request.ranges)
            self._kept = set(watchers)
        winners = np.concatenate([piece.clean.argmax(1).numpy() for piece in self.pieces])[None]
        self.clean = Trial(winners, np.zeros(winners.shape), np.array([self._mean(metrics, self.pieces)]))

    def _classes(self) -> IntArray | None:
        if self.request.labels is None:
            return data.classes_in(self.pieces)
        return checked_labels(data.labels_by_row(self.pieces, self.request.labels), self.rows, self.outputs)

    # The score.

    @property
    def score_name(self) -> str:
        if self._metric:
            return "metric"
        return "accuracy" if self.classes is not None else "agreement" if self.outputs > 1 else "rms error"

    def scores(self, trial: Trial, rows: Any = slice(None)) -> FloatArray:
        """One for each repeat."""
        if self.score_name in ("metric", "rms error"):
            return trial.metrics if self._metric else np.sqrt(trial.errors[:, rows].mean(axis=1))
        right = trial.winners == (self.clean.winners if self.classes is None else self.classes)
        return np.asarray(right[:, rows].mean(axis=1))

    def score(self, trial: Trial) -> float:
        return float(self.scores(trial).mean())

    @staticmethod
    def _mean(metrics: Sequence[float], pieces: Sequence[Piece]) -> float:
        return float(np.average(metrics, weights=[len(piece.clean) for piece in pieces]))

    # Trials.

    def repeats_for(self, seconds: float = _TRIAL_S, least: int = 1) -> int:
        """Those that the standard error asks for; without one, as many as fit into about this time."""
        if self._error is not None:
            return max(least, math.ceil(0.25 / self._error**2 / self.rows))
        return max(least, min(math.ceil(_SHOTS / self.rows), int(seconds / self.pass_s)))

    def expect(self, label: str, passes: float) -> None:
        """From here on a bar shows the progress, if so many passes take long."""
        self._stack.close()
        total = max(1, round(passes * self.rows))
        self._advance = self._stack.enter_context(patient_bar(label, total, self.request.progress))

    def adapted(self, name: str, model: Any) -> Any:
        """Another model of a layer's device, used in the same way."""
        now = self.models[name]
        if not isinstance(model, MatrixModel):
            return model
        return model.replace(ranges=now.ranges, age_s=now.age_s, averages=now.averages, column_scales=now.column_scales)

    def use(self, models: Models, *, anew: bool = False) -> None:
        """Give the sites these models, and rewind them. With `anew`, ranges are chosen again for the new noise."""
        for site, name in self.sites.items():
            if changed := name in models and site.noise is not models[name]:
                site.noise = models[name]
            # As on a Network, a product's ranges always suit its model.
            wanted = (anew and name in models if site.carries else changed) and site not in self._kept
            if site in self._watchers and (wanted or (changed and site.needs_data and not site.saved_ranges())):
                self._watchers[site].settle()
            site.rewind()

    def program(self, number: int) -> None:
        for site in self.sites:
            site.program(number)

    def only(self, names: Any) -> Visit:
        """With the other layers clean."""
        return lambda site, given: site.forward(*given) if self.sites.get(site) in names else site.clean(*given)

    def through(self, piece: Piece, visit: Visit) -> Any:
        with self.inserted.switch.visiting(visit):
            returned = piece.batch.through(self.model)
        self._advance(len(piece.clean))
        return returned

    def trial(
        self,
        models: Models,
        repeats: int | None = None,
        *,
        anew: bool = False,
        moments: bool = False,
        chips: int | None = None,
        pieces: Sequence[Piece] | None = None,
    ) -> Trial:
        """With these models at the layers that they name, and the others clean. Rows outside `pieces` count as 0."""
        self.use(models, anew=anew)
        repeats, pieces = repeats or self.repeats_for(least=1 + moments), pieces or self.pieces
        found = Trial(np.zeros((repeats, self.rows), np.int32), np.zeros((repeats, self.rows)), np.zeros(repeats))
        if moments:
            found.bias, found.scatter = ([torch.zeros_like(piece.clean) for piece in pieces] for _ in range(2))
        for repeat in range(repeats):
            self.program(repeat * min(chips or repeats, repeats) // repeats)
            metrics = []
            for at, piece in enumerate(pieces):
                rows = piece.rows(returned := self.through(piece, self.only(models))).cpu()
                change = rows - piece.clean
                found.winners[repeat, piece.span] = rows.numpy().argmax(1)
                found.errors[repeat, piece.span] = mean_squares(change)
                metrics.append(self._metric(returned, piece.batch) if self._metric else math.nan)
                if moments:  # Welford's method
                    step = change.sub_(found.bias[at])
                    found.bias[at].add_(step, alpha=1 / (repeat + 1))
                    found.scatter[at].addcmul_(step, step, value=repeat / (repeat + 1))
            found.metrics[repeat] = self._mean(metrics, pieces)
        found.clipped = share_clipped([site.count for site, name in self.sites.items() if name in models])
        return found

    def site(self, name: str, values: int) -> tuple[AnalogStep, FloatArray]:
        """For the tolerance: a layer's step, and some rows that reach it without noise."""
        site, seen = self.inserted.layers[name], []
        assert isinstance(site, AnalogNoise)

        def note(visited: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
            if visited is site:
                seen.append(on_host(site.rows(site.normalized(arguments[0]))).astype(np.float64))
            return visited.clean(*arguments)

        self.through(self.pieces[0], note)
        return site.step(seen[0].shape[1]), seen[0][:: math.ceil(seen[0].size / values)]


def mean_squares(change: torch.Tensor) -> FloatArray:
    """Of each row."""
    squares = torch.linalg.vector_norm(change, dim=1).cpu().double().square() / change.shape[1]
    if not squares.isfinite().all():
        raise InputError("the outputs overflow: the weights, x or the noise are far too large")
    return np.asarray(squares.numpy())
