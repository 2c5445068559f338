"""The remedies that suit any module: other ranges, averaging, and keeping the worst layers digital."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hwnoise.core.display import Grid
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.patience import patient_bar
from hwnoise.core.settings import Settings
from hwnoise.networks.analysis.remedies.ranking import Ranking, Tried
from hwnoise.torch.analysis.data import all_batches
from hwnoise.torch.analysis.job import Job, Request, Trial, job_for
from hwnoise.torch.analysis.sensitivity import squared_errors

_LEAST_GAIN, _STANDARD_ERRORS, _ACCURACY_SLACK = 1.02, 3, 0.001
_MOST_DIGITAL = 1 / 3  # of the layers
_CHIPS = 4


class ModuleRemedy(Settings):
    """`ranges` and `shots` are keywords of `insert`. The layers in `digital` are left out of `analog`."""

    ranges: str | None = None
    shots: int = 1
    digital: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = self.digital[0] if len(self.digital) == 1 else f"the {len(self.digital)} worst layers"
        parts = [f"ranges {self.ranges}" * bool(self.ranges), f"{self.shots} shots" * (self.shots > 1)]
        return " + ".join(filter(None, [*parts, f"keep {names} digital" * bool(self.digital)])) or "no remedy"


@dataclass(frozen=True)
class TriedOnModule(Tried):
    """`network` is the module itself, unchanged. Digital work is not counted in `cost`, and saves none of it."""

    score: float = math.nan
    analog: tuple[str, ...] = ()
    """The layers that stay analog."""
    digital_share: float = 0.0
    """Of the values that were analog."""


@dataclass(frozen=True, repr=False)
class ModuleRanking(Ranking):
    score_name: str = "accuracy"
    clean_score: float = math.nan
    held_out: bool = True

    def tables(self) -> list[Grid]:
        def shown(score: float) -> str:
            return f"{score:.2%}" if self.score_name in ("accuracy", "agreement") else f"{score:.4g}"

        def row(rank: str, tried: Any) -> list[str]:
            verdict = "" if tried is self.baseline else "yes" if tried.recommended else "no"
            costs = [f"{tried.cost:.3g}", f"{tried.digital_share:.0%}", f"{tried.merit:.2f}"]
            return [
                f"{rank}{tried.remedy}",
                f"{tried.rms_error:.3g}",
                f"{tried.gain:.2f}",
                shown(tried.score),
                *costs,
                verdict,
            ]

        header = ["Remedy", "Rms error", "Gain", self.score_name.capitalize(), "Cost", "Digital", "Merit", "Advised"]
        rows = [row("", self.baseline), *(row(f"#{rank}: ", tried) for rank, tried in enumerate(self.remedies, 1))]
        caption = (
            f"Remedies by merit (gain / √cost), on {self.samples:,} {'held-out ' * self.held_out}samples. "
            f"Without noise the {self.score_name} there is {shown(self.clean_score)}."
        )
        return [Grid(caption, header, rows)]


def ranking_of(request: Request, max_cost: float) -> ModuleRanking:
    """Ranges and the worst layers are found on one half of the data, and judged on the other, if it can be halved."""
    progress, request = request.progress, request._replace(x=all_batches(request.x), halved=True, progress=False)
    with job_for(request) as job:
        judge = _Judge(job)
        others = [
            ranges
            for ranges in _other_ranges(job)
            if isinstance(request.ranges, Mapping) or ranges != (request.ranges or "least_error")
        ]
    found: list[TriedOnModule] = []
    shots = sorted({count for count in (2, 4, int(max_cost)) if 1 < count <= max_cost})
    with patient_bar("Remedies", len(others) + 2, progress) as advance:
        for ranges in others:
            with job_for(request._replace(ranges=ranges)) as job:
                found.append(judge.tried(job, ModuleRemedy(ranges=ranges)))
            advance(1)
        best: Any = max([judge.baseline, *(one for one in found if one.recommended)], key=lambda one: one.gain).remedy
        for base in dict.fromkeys([ModuleRemedy(), best]):
            with job_for(request._replace(ranges=base.ranges or request.ranges)) as job:
                counts = [count for count in (1, 2, 4, 8) if count <= max(1, _MOST_DIGITAL * len(job.models))]
                errors = squared_errors(job, job.fitting) if len(job.models) > 1 else {}
                worst = sorted(errors, key=errors.__getitem__, reverse=True)
                remedies = [base.replace(digital=tuple(worst[:count])) for count in counts if worst]
                found += [judge.tried(job, remedy) for remedy in (*remedies, *(base.replace(shots=n) for n in shots))]
            advance(1)
    ranked = tuple(sorted(found, key=lambda tried: (not tried.recommended, -tried.merit)))
    clean = judge.clean_score if job.score_name == "accuracy" else None
    held_out = job.fitting is not job.judging
    return ModuleRanking(
        judge.baseline,
        ranked,
        clean,
        int(judge.rows.sum()),
        tuple(job.models),
        job.score_name,
        judge.clean_score,
        held_out,
    )


def _other_ranges(job: Job) -> list[str]:
    if job.programmed:
        return (
            ["per_sample"]
            if all(model.ranges != "per_sample" for model in job.models.values() if isinstance(model, MatrixModel))
            else []
        )
    if not all(site.noise.span and not site.is_activation for site in job.sites):
        return []
    return ["least_error", "min_max", "per_channel", "per_sample"]


class _Judge:
    def __init__(self, job: Job) -> None:
        self.rows = np.zeros(job.rows, bool)
        for piece in job.judging:
            self.rows[piece.span] = True
        if self.rows.sum() < 2:
            raise InputError("remedies are judged by how they differ over samples, so x needs more of them")
        self._repeats = job.repeats_for(least=_CHIPS if job.programmed else 1)
        self.clean_score = self._score(job, job.trial({}, 1, pieces=job.judging))
        self._before: Trial | None = None
        self.baseline = self.tried(job, ModuleRemedy())

    def _score(self, job: Job, trial: Trial) -> float:
        return float(job.scores(trial, self.rows).mean())

    def tried(self, job: Job, remedy: ModuleRemedy) -> TriedOnModule:
        readings = {site: site.readings for site in job.sites if site.carries}
        for site, count in readings.items():
            site.readings = count * remedy.shots
        models = {
            name: model.replace(averages=model.averages * remedy.shots) if isinstance(model, MatrixModel) else model
            for name, model in job.models.items()
            if name not in remedy.digital
        }
        trial = job.trial(models, self._repeats, anew=True, pieces=job.judging)
        for site, count in readings.items():
            site.readings = count
        before = self._before = self._before or trial
        old, new = (each.errors.mean(axis=0)[self.rows] for each in (before, trial))
        saved, score = old - _LEAST_GAIN**2 * new, self._score(job, trial)
        helps = saved.mean() > _STANDARD_ERRORS * saved.std(ddof=1) / math.sqrt(len(saved))
        if job.score_name == "accuracy":
            helps &= score >= min(self._score(job, before), self.clean_score) - _ACCURACY_SLACK
        values = sum(job.values[name] for name in models)
        return TriedOnModule(
            remedy=remedy,  # type: ignore[arg-type]
            network=job.model,  # type: ignore[arg-type]
            rms_error=math.sqrt(new.mean()),
            gain=math.sqrt((old.mean() + 1e-300) / (new.mean() + 1e-300)),
            accuracy=score if job.score_name == "accuracy" else None,
            channels=round(values / sum(max(piece.batch.samples, 1) for piece in job.fitting)),
            shots=remedy.shots,
            cost=remedy.shots,
            recommended=bool(helps),
            score=score,
            analog=tuple(models),
            digital_share=1 - values / job.analog_values,
        )
