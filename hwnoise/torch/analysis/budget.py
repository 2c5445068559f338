"""The noise budget and the tolerance of a module."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hwnoise.core.arrays import finite_array
from hwnoise.core.errors import InputError
from hwnoise.networks.analysis.budget import (
    Budget,
    Share,
    by_source,
    effective_bits,
    trials_for_sources,
    with_interactions,
)
from hwnoise.networks.analysis.tolerance import Tolerance, limits_of
from hwnoise.networks.analysis.workload import scaled
from hwnoise.networks.uncertainty import Models
from hwnoise.torch.analysis.job import Job, Trial
from hwnoise.torch.analysis.sensitivity import squared_errors
from hwnoise.torch.site import SiteModule

_EVERY_LAYER_S = 4.0  # up to this cost, each layer gets a full trial
_SCORED_LAYERS = 3  # beyond it, the worst ones do
_TOLERANCE_TRIALS = 45
_CHIPS = 4  # one programming errs in the same way on all samples, so it may be a lucky one


def budget_of(job: Job) -> Budget:
    models, repeats = job.models, job.repeats_for(least=_CHIPS if job.programmed else 2)

    def effect(others: Models) -> Share:
        silent = not any(model.terms for model in others.values())
        return _share(job, job.trial(others, 1 if silent else repeats, moments=not silent))

    thorough = len(models) * repeats * job.pass_s <= _EVERY_LAYER_S or job.request.standard_error is not None
    job.expect("Noise budget", repeats * trials_for_sources(models) + len(models) * (repeats if thorough else 1))
    total = _share(job, everything := job.trial(models, repeats, moments=True))
    sources = by_source(models, effect, total, clips=bool(everything.clipped))
    if thorough or len(models) == 1:
        layers = {name: effect({name: model}) if len(models) > 1 else total for name, model in models.items()}
    else:
        errors = squared_errors(job, job.pieces)
        scored = total.lost_accuracy is not None or total.metric_change is not None
        worst = sorted(errors, key=errors.__getitem__)[-_SCORED_LAYERS:] if scored else []
        layers = {
            name: effect({name: models[name]}) if name in worst else Share(None, None, errors[name]) for name in models
        }
    lowest, highest = (
        min(float(one.clean.min()) for one in job.pieces),
        max(float(one.clean.max()) for one in job.pieces),
    )
    bits = _site_bits(job) | {"outputs": effective_bits(highest - lowest, total.squared_error)}
    return Budget(total, sources, with_interactions(layers, total), bits, exact=False)


def _share(job: Job, trial: Trial) -> Share:
    change, name = job.score(trial) - job.score(job.clean), job.score_name
    variance = trial.variance if trial.scatter else 0.0
    return Share(
        variance,
        -change if name == "accuracy" else None,
        float(trial.errors.mean()),
        change if name == "metric" else None,
    )


def _site_bits(job: Job) -> dict[str, float | None]:
    """From the first piece of the data. A block of several products has the bits of its worst."""
    found: dict[str, list[float]] = {name: [] for name in job.models}

    def visit(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
        clean = site.clean(*arguments)
        if site in job.sites and clean.numel():
            error = float((site.forward(*arguments) - clean).double().square().mean())
            if (bits := effective_bits(site.full_scale(clean), error)) is not None:
                found[job.sites[site]].append(bits)
        return clean

    job.use(job.models)
    job.through(job.pieces[0], visit)
    return {name: min(bits, default=None) for name, bits in found.items()}


def tolerance_of(job: Job, kept: float) -> Tolerance:
    """A metric may be better when higher or when lower: `kept` lies on the worse side of its clean value."""
    wanted, clean, name = float(finite_array(kept, "accuracy", [])), job.score(job.clean), job.score_name
    is_share = name in ("accuracy", "agreement")
    if is_share and not 0 < wanted <= 1:
        raise InputError(f"accuracy must be a fraction from 0 to 1, such as 0.95, not {kept}")
    sign, repeats = 1 if is_share or wanted < clean else -1, job.repeats_for(least=_CHIPS if job.programmed else 1)
    job.expect("Tolerance", _TOLERANCE_TRIALS * repeats)

    def margin(others: Models) -> float:
        # A hair above, so that a score that is met exactly is not taken for the crossing.
        found = sign * (job.score(job.trial(others, repeats, anew=True)) - wanted) + 1e-9
        # A metric such as perplexity explodes, which would slow the search.
        return math.tanh(found / (abs(clean - wanted) or 1.0)) if math.isfinite(found) else -1.0

    if (best := job.score(job.trial(scaled(job.models, 0.0), 1, anew=True))) * sign < wanted * sign - 1e-9:
        raise InputError(f"even without noise the {name} is {best:.4g}, which misses the {wanted:.4g} asked for")
    return replace(limits_of(job, margin, wanted), score=name)  # type: ignore[arg-type]


def scores_under(job: Job, factors: list[float]) -> list[float]:
    """The score with each factor on all of the noise."""
    job.expect("Scaling the noise", len(factors) * job.repeats_for())
    with np.errstate(over="ignore"):
        return [job.score(job.trial(scaled(job.models, factor))) for factor in factors]
