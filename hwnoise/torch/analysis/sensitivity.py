"""Which layer hurts: the squared error of the outputs that each layer's hardware causes alone.

Noise that is zero on average and small passes to the outputs through the Jacobian J, so a few backward passes give
E|J e|² for all layers at once. That misses what clipping and a ReLU's rectifying of the noise add: on ResNet-18, up to
four fifths. So first order is checked against noisy passes, and the layers for which it fails are measured.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from hwnoise.core.arrays import FloatArray, generator
from hwnoise.torch.analysis.data import Piece
from hwnoise.torch.analysis.job import Job, mean_squares
from hwnoise.torch.attachments import is_transposed_linear
from hwnoise.torch.modules import AnalogNoise
from hwnoise.torch.site import SiteModule

_PROBES = 2
_SPARE_S, _MOST_PASSES = 0.5, 16  # a cheap model goes through its data again, to average the draws
_MOST_BIAS = 0.01  # of a layer's own squared error, for first order to be tried
_LEAST_TERMS = 256  # squares in a sum, which then errs by about 9%
_GROUP, _AGREEMENT = 6, 0.12  # layers that one noisy pass checks, and by how much their sum may miss
_STANDARD_ERROR, _LEAST_PIECES, _LEAST_ROWS = 0.07, 4, 16
_PURE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)
_PURE_TOO = (nn.MaxPool2d, nn.AvgPool2d, nn.GELU)


def squared_errors(job: Job, pieces: list[Piece]) -> dict[str, float]:
    """By layer, as the mean over samples and outputs."""
    job.use(job.models)
    order, rows = generator(job.request.key).permutation(len(pieces)), sum(len(piece.clean) for piece in pieces)
    passes = max(math.ceil(_LEAST_TERMS / (rows * min(job.outputs, 16))), _LEAST_PIECES // len(pieces) * job.programmed)
    pieces = [pieces[index] for index in order] * max(
        passes, min(int(_SPARE_S / job.pass_s / len(job.models)), _MOST_PASSES)
    )
    found = _by_first_order(job, pieces)
    return found | _measured(job, pieces, [name for name in job.models if name not in found])


class _Mean:
    """Of one layer's squared errors, as pieces come in."""

    def __init__(self, rows: int) -> None:
        self._rows, self._parts = rows, list[FloatArray]()

    def add(self, errors: FloatArray) -> None:
        self._parts.append(errors)

    @property
    def value(self) -> float:
        return float(np.concatenate(self._parts).mean())

    @property
    def settled(self) -> bool:
        """Whether the rest of the data could hardly change it. Rows of one piece may be alike, so pieces count too."""
        if len(self._parts) < _LEAST_PIECES or len(rows := np.concatenate(self._parts)) < _LEAST_ROWS:
            return False
        means = np.array([part.mean() for part in self._parts])
        variance = max(rows.var(ddof=1) / len(rows), means.var(ddof=1) / len(means)) * (1 - len(rows) / self._rows)
        return bool(variance <= (_STANDARD_ERROR * rows.mean()) ** 2)


def _measured(job: Job, pieces: list[Piece], names: list[str]) -> dict[str, float]:
    """One noisy pass for each layer, on as much of the data as it takes. What comes before the layer is replayed."""
    means = {name: _Mean(sum(len(piece.clean) for piece in pieces)) for name in names}
    for number, piece in enumerate(pieces):
        if not (waiting := [name for name, mean in means.items() if not mean.settled]):
            break
        job.program(number)
        with _replaying(job, piece) as noisy_pass:
            for name in waiting:
                means[name].add(noisy_pass({name}))
    return {name: mean.value for name, mean in means.items()}


@contextmanager
def _replaying(job: Job, piece: Piece) -> Iterator[Callable[[set[str]], FloatArray]]:
    """Yields a function from noisy layers to each row's squared error. Until the first of them, plain layers return
    what they gave in a clean pass.
    """
    recorded: list[tuple[torch.Tensor, torch.Tensor]] = []  # what a layer returned, and a copy that nothing changes
    state = {"recording": True, "next": 0}

    def replayed(forward: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if state["recording"]:
                outputs = forward(*arguments, **keywords)
                recorded.append((outputs, outputs.clone() if isinstance(outputs, torch.Tensor) else outputs))
                return outputs
            if state["next"] < 0:
                return forward(*arguments, **keywords)
            state["next"] += 1
            copy, overwritten = kept[state["next"] - 1]
            return copy.clone() if overwritten else copy

        return call

    def noisy_pass(names: set[str]) -> FloatArray:
        def visit(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
            if job.sites.get(site) not in names:
                return site.clean(*arguments)
            state["next"] = -1
            return cast(torch.Tensor, site.forward(*arguments))

        state["next"] = 0
        return mean_squares(piece.rows(job.through(piece, visit)).cpu() - piece.clean)

    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # or tensors would not count their changes
        stack.enter_context(torch.no_grad())
        for layer in job.model.modules():
            if (type(layer) in (*_PURE, *_PURE_TOO) or is_transposed_linear(layer)) and "forward" not in vars(layer):
                vars(layer)["forward"] = replayed(layer.forward)
                stack.callback(vars(layer).pop, "forward")
        job.through(piece, job.only(()))
        kept = [(copy, getattr(outputs, "_version", 0) > 0) for outputs, copy in recorded]
        state["recording"], recorded[:] = False, []
        yield noisy_pass


def _by_first_order(job: Job, pieces: list[Piece]) -> dict[str, float]:
    """For those layers where noisy passes on the first pieces bear it out."""
    names = _unbiased(job, pieces[0])
    if len(names) < 2 * _GROUP:  # the backward passes would cost more than they save
        return {}
    means = {name: _Mean(sum(len(piece.clean) for piece in pieces)) for name in names}
    checked, rows = list[Piece](), 0
    signs = torch.Generator().manual_seed(job.request.key)
    for piece in pieces:
        if (found := _first_order(job, piece, names, signs)) is None:
            return {}
        for name, error in found.items():
            means[name].add(np.full(len(piece.clean), error))
        if rows * min(job.outputs, 16) < _LEAST_TERMS:
            checked, rows = [*checked, piece], rows + len(piece.clean)
            if rows * min(job.outputs, 16) >= _LEAST_TERMS or len(checked) == len(pieces):
                names = _confirmed(job, checked, {name: means[name].value for name in names})
        if all(means[name].settled for name in names):
            break
    return {name: means[name].value for name in names}


def _confirmed(job: Job, pieces: list[Piece], expected: dict[str, float]) -> list[str]:
    """Layers of about the same size are checked together, so that no large one hides a small one."""
    groups: list[list[str]] = []
    for name in sorted(expected, key=expected.__getitem__, reverse=True):
        if not groups or len(groups[-1]) == _GROUP or expected[name] < expected[groups[-1][0]] / 4:
            groups.append([])
        groups[-1].append(name)
    confirmed = []
    for group in groups:
        changes = (piece.rows(job.through(piece, job.only(group))).cpu() - piece.clean for piece in pieces)
        measured = np.concatenate([mean_squares(change) for change in changes]).mean()
        if abs(sum(expected[name] for name in group) - measured) <= _AGREEMENT * measured:
            confirmed += group
    return confirmed


def _unbiased(job: Job, piece: Piece) -> list[str]:
    """The layers that only add noise. What two draws have in common is a bias, such as clipping."""
    biased = {name for site, name in job.sites.items() if not isinstance(site, AnalogNoise) or site.clips_its_data}
    if len(job.models) - len(biased) < 2 * _GROUP:
        return []

    def visit(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
        clean = site.clean(*arguments)
        if isinstance(site, AnalogNoise) and site in job.sites and job.sites[site] not in biased and clean.numel():
            first, second = (site.forward(*arguments) - clean for _ in range(2))
            terms = clean.numel() // _joined(site, clean)
            slack = _MOST_BIAS + 3 / math.sqrt(terms)
            if terms * _PROBES < _LEAST_TERMS or (first * second).sum() > slack * first.square().sum():
                biased.add(job.sites[site])
        return clean

    job.through(piece, visit)
    return [name for name in job.models if name not in biased]


def _joined(site: AnalogNoise, values: torch.Tensor) -> int:
    """How many neighbouring neurons share noise."""
    step = site.step(neurons := site.rows(values).shape[1])
    if any(map(step.moments.joins_tiles, step.noise.terms)):
        return neurons
    return min(step.placement.channels, neurons) if any(term.shared for term in step.noise.terms) else 1


def _first_order(job: Job, piece: Piece, names: list[str], signs: torch.Generator) -> dict[str, float] | None:
    """For random signs v at the outputs, E|J e|² = E (v'J e)², and independent parts of e add their squares."""
    taps: list[tuple[AnalogNoise, torch.Tensor, torch.Tensor]] = []

    def visit(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
        clean = site.clean(*arguments)
        if not isinstance(site, AnalogNoise) or job.sites.get(site) not in names or not clean.numel():
            return clean
        tap = torch.zeros((), dtype=clean.dtype, device=clean.device, requires_grad=True).expand_as(clean)
        taps.append((site, tap, site.forward(arguments[0].detach()) - clean.detach()))
        return clean + tap

    found = dict.fromkeys(names, 0.0)
    with torch.inference_mode(False), torch.enable_grad():
        try:
            rows = piece.rows(job.through(piece, visit))
            for _ in range(_PROBES):
                probe = torch.empty(rows.shape).bernoulli_(0.5, generator=signs).mul_(2).sub_(1).to(rows)
                gradients = torch.autograd.grad(rows, [tap for _, tap, _ in taps], probe, True, materialize_grads=True)
                for (site, _, error), gradient in zip(taps, gradients, strict=True):
                    parts, size = site.rows(gradient.float() * error), _joined(site, error)
                    parts = nn.functional.pad(parts, (0, -parts.shape[1] % size)).reshape(-1, size).sum(1)
                    found[job.sites[site]] += float(parts.square().sum()) / (_PROBES * rows.numel())
        except RuntimeError:  # the model has a step with no gradient
            return None
    return found
