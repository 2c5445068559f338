"""The analyses of a `Network`, for any PyTorch module. Users reach them through `hwnoise.simulate` and its like."""

from typing import Any

from torch import nn

from hwnoise.core.arrays import Seed, whole_number
from hwnoise.core.errors import InputError
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.analysis import Budget, Tolerance
from hwnoise.torch.analysis import budget
from hwnoise.torch.analysis.data import all_batches as all_batches
from hwnoise.torch.analysis.job import Request, job_for
from hwnoise.torch.analysis.outputs import ModuleOutputs
from hwnoise.torch.analysis.remedies import ModuleRanking, ranking_of
from hwnoise.torch.analysis.sensitivity import squared_errors

_PREDICTION_S = 2.0
_LEAST_REPEATS, _LEAST_CHIPS, _MOST_CHIPS = 4, 8, 200


def simulate(
    model: nn.Module, x: Any, noise: Any, repeats: int, *, rng: Seed = None, chips: int | None = None, **options: Any
) -> ModuleOutputs:
    repeats, chips = whole_number(repeats, "repeats"), None if chips is None else whole_number(chips, "chips")
    with job_for(Request(model, x, noise, key=new_key(rng), **options)) as job:
        return ModuleOutputs(job, repeats, chips)


def predict(model: nn.Module, x: Any, noise: Any, **options: Any) -> ModuleOutputs:
    with job_for(Request(model, x, noise, **options)) as job:
        repeats = job.repeats_for(_PREDICTION_S, _LEAST_CHIPS if job.programmed else _LEAST_REPEATS)
        return ModuleOutputs(job, repeats, _MOST_CHIPS)


def run(
    model: nn.Module, x: Any, device: Any, calibration: Any, repeats: int, *, out: Any = None, **options: Any
) -> ModuleOutputs:
    if out is not None:
        raise InputError(
            "the run of a PyTorch module cannot be stored or resumed: a chain can, as hn.load_network(model)"
        )
    if device is None:
        raise InputError("device must be a Device, such as an Emulator or a Bench, not None")
    repeats = whole_number(repeats, "repeats")
    with job_for(Request(model, x, calibration, device=device, **options)) as job:
        return ModuleOutputs(job, repeats)


def noise_budget(model: nn.Module, x: Any, noise: Any, labels: Any = None, **options: Any) -> Budget:
    with job_for(Request(model, x, noise, labels=labels, **options)) as job:
        return budget.budget_of(job)


def noise_tolerance(model: nn.Module, x: Any, noise: Any, labels: Any, accuracy: float, **options: Any) -> Tolerance:
    with job_for(Request(model, x, noise, labels=labels, **options)) as job:
        return budget.tolerance_of(job, accuracy)


def rank_remedies(
    model: nn.Module, x: Any, noise: Any, labels: Any, *, max_cost: float, **options: Any
) -> ModuleRanking:
    return ranking_of(Request(model, x, noise, labels=labels, **options), max_cost)


def scores_under(model: nn.Module, x: Any, noise: Any, factors: list[float], **options: Any) -> list[float]:
    with job_for(Request(model, x, noise, **options)) as job:
        return budget.scores_under(job, factors)


def rank_layers(
    model: nn.Module, x: Any, noise: Any, *, analog: Any = None, ranges: Any = None, progress: bool | None = None
) -> dict[str, float]:
    """The squared error of the outputs that each layer's hardware causes alone, the worst first.

    It is the part of `hwnoise.noise_budget` that ranks the layers, without the passes for each source of noise.

    Parameters
    ----------
    model, x
        Any module, and a tensor, a dict or a DataLoader.
    noise, analog, ranges
        As for `insert`, where `analog` is called `after`.
    progress
        Whether to show a bar. By default a long job does so in a terminal or a notebook.

    Examples
    --------
    >>> import torch, hwnoise as hn
    >>> model = nn.Sequential(nn.Tanh(), nn.Sigmoid())
    >>> list(rank_layers(model, torch.ones(50, 4), hn.NoiseModel(additive_uncorrelated=1e-3), analog="*"))
    ['1', '0']
    """
    with job_for(Request(model, x, noise, analog, ranges=ranges, progress=progress)) as job:
        job.expect("Ranking the layers", len(job.models) + 1)
        return dict(sorted(squared_errors(job, job.pieces).items(), key=lambda entry: -entry[1]))
