"""What a module puts out under noise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from hwnoise.core.arrays import FloatArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Z_95, Estimate
from hwnoise.networks.analysis.workload import scaled
from hwnoise.networks.outputs import Method, checked_labels, percent
from hwnoise.networks.uncertainty import Case, Variants, reach
from hwnoise.torch.analysis.data import as_rows, labels_by_row
from hwnoise.torch.analysis.job import Job, Trial

_RERUN_S = 0.1
_SLIGHT = 0.01  # of the squared error: a calibration that is this certain moves no score


class ModuleOutputs:
    """The result of `predict`, `simulate` and `run` on a PyTorch module. Each token or pixel counts as a sample."""

    exact = False

    def __init__(self, job: Job, repeats: int, chips: int | None = None) -> None:
        measured = job.request.device is not None
        self.method: Method = "measured" if measured else "sampled"
        self.sites, self.left_clean, self.repeats = tuple(job.models), job.left_clean, repeats
        self._pieces, self._clean_winners = job.pieces, job.clean.winners[0]
        self._chips = min(chips or repeats, repeats) if job.programmed else None
        variants, few = (
            Variants({} if measured else job.hardware, _readings(job)),
            min(repeats, job.repeats_for(_RERUN_S)),
        )
        job.expect("Measuring" if measured else "Sampling", repeats + 3 * few * len(variants.cases))
        self._trial = job.trial(job.models, repeats, moments=True, chips=chips)
        self._reruns = _reruns(job, variants, few)
        self.clipped = self._trial.clipped
        """The fraction of analog values that met an end of a range."""
        self.score_name, self.clean_score = job.score_name, job.score(job.clean)
        self.score: Estimate
        """The metric if one was given; else the accuracy if the data has labels; else `agreement`."""
        if job.score_name in ("accuracy", "agreement"):
            self.score = self._share_right(self._clean_winners if job.classes is None else job.classes)
        else:
            scores = job.scores(self._trial)
            self.score = self._estimate(float(scores.mean()), self._spread(scores), job.score)

    @property
    def clean(self) -> FloatArray:
        """The outputs without noise, as (sample, output)."""
        return torch.cat([piece.clean for piece in self._pieces]).numpy()

    @property
    def mean(self) -> FloatArray:
        """(sample, output)."""
        return np.asarray(self.clean + torch.cat(self._trial.bias).numpy())

    @property
    def variance(self) -> FloatArray:
        """Of one shot, as (sample, output), with ddof=1."""
        if self.repeats < 2:
            raise InputError("one repeat gives no variance: ask for at least 2")
        return np.asarray(torch.cat(self._trial.scatter).numpy() / (self.repeats - 1))

    @property
    def agreement(self) -> Estimate:
        """The fraction of shots whose largest output is that of the clean model."""
        return self._share_right(self._clean_winners)

    def accuracy(self, labels: Any) -> Estimate:
        """The fraction of shots whose largest output is the label, on these samples."""
        shape = len(self._clean_winners), self._pieces[0].clean.shape[1]
        return self._share_right(checked_labels(labels_by_row(self._pieces, labels), *shape))

    def rms_error(self, wanted: Any = None) -> float:
        """Of one shot against `wanted`, by default the clean outputs. It includes any bias."""
        if wanted is None:
            return math.sqrt(self._trial.errors.mean())
        mean, reference = self.mean, as_rows(torch.as_tensor(wanted).detach().cpu()).numpy()
        if reference.shape != mean.shape:
            raise InputError(f"wanted must have the outputs' shape {mean.shape}, not {reference.shape}")
        scatter = self._trial.variance * (1 - 1 / self.repeats) if self.repeats > 1 else 0.0
        return math.sqrt(np.mean((mean - reference) ** 2, dtype=np.float64) + scatter)

    def _share_right(self, classes: Any) -> Estimate:
        right = self._trial.winners == classes
        shares, value = right.mean(axis=0), float(right.mean())
        # One shot cannot show which samples are in doubt, so all count as equally so.
        spread = np.mean(shares * (1 - shares)) / (self.repeats - 1) if self.repeats > 1 else value * (1 - value)
        error = max(Z_95 * math.sqrt(spread / len(shares)), 3 / right.size)
        if (self._chips or 0) > 1:
            error = max(error, self._spread(right.mean(axis=1)))
        found = self._estimate(value, error, lambda trial: float((trial.winners == classes).mean()))
        return Estimate(value, max(found.low, 0.0), min(found.high, 1.0))

    def _spread(self, scores: FloatArray) -> float:
        """The 95% reach of the mean; or, where weights are written, of the score of a fresh programming."""
        if fresh := (self._chips or 0) > 1:
            chip = np.arange(self.repeats) * (self._chips or 1) // self.repeats
            scores = np.bincount(chip, scores) / np.bincount(chip)
        if len(scores) < 2 or not np.isfinite(scores).all():
            return math.inf
        return float(stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) * math.sqrt(fresh + 1 / len(scores)))

    def _estimate(self, value: float, error: float, score: Callable[[Trial], float]) -> Estimate:
        below, above = reach(self._reruns, lambda trial: np.array([score(trial)]), error)
        return Estimate(value, value - below.item(), value + above.item())

    def __repr__(self) -> str:
        share = self.score_name in ("accuracy", "agreement")
        clean = f"{100 * self.clean_score:.2f} %" if share else f"{self.clean_score:.4g}"
        notes = [f"{len(self._clean_winners)} samples × {self._pieces[0].clean.shape[1]} outputs", self.method]
        notes += [f"{self.score_name} {percent(self.score) if share else self.score}"]
        notes += [f"{clean} without noise"] * (self.score_name in ("accuracy", "metric"))
        notes += [f"{100 * self.clipped:.2g}% of analog values clipped"] if self.clipped else []
        notes += [f"left clean: {', '.join(self.left_clean)}"] if self.left_clean else []
        return f"ModuleOutputs({', '.join(notes)})"


def _readings(job: Job) -> int:
    """Roughly those of a run of two passes, over which a slow drift may differ from its calibration."""
    width = min(getattr(model, "width", None) or math.inf for model in job.models.values())
    return 2 * max(job.rows, math.ceil(job.analog_values / width))


def _reruns(job: Job, variants: Variants, repeats: int) -> list[Case[Trial]]:
    """Trials at the ends of what a calibration leaves open.

    A score is too coarse, and a model too costly, to try each direction of error. So their effects on the squared error
    are found on one piece of the data. All the noise is then scaled to the two ends that they reach together.
    """

    def squared_error(models: Any) -> float:
        return float(job.trial(models, 1, pieces=job.pieces[:1]).errors.sum())

    found = []
    for case in variants.cases:
        centre = {name: job.adapted(name, model) for name, model in case.centre.items()}
        factors = []
        if case.axes and (middle := squared_error(centre)) > 0:
            ends = [[squared_error({n: job.adapted(n, m) for n, m in end.items()}) for end in one] for one in case.axes]
            below, above = reach([Case(middle, ends)], lambda error: np.array([error / middle]), 0.0)
            factors = [max(1 - below.item(), 0.0), 1 + above.item()] if max(below, above) > _SLIGHT else []
        if factors or len(variants.cases) > 1:
            moved = [job.trial(scaled(centre, factor), repeats) for factor in factors]
            found.append(Case(job.trial(centre, repeats), [moved] if moved else []))
    return found
