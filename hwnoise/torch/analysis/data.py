"""The user's data in pieces that the analyses go through again and again, with the model's clean outputs."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from hwnoise.core.arrays import IntArray
from hwnoise.core.errors import InputError
from hwnoise.networks.outputs import checked_labels
from hwnoise.torch.batches import Batch, batches_of, main_tensor

MOST_VALUES = 1 << 30
"""Of the inputs, and of the outputs. Both are held in memory."""
_PIECE_VALUES = 1 << 25  # of all layers together
_MULTIPLY_NS, _VALUE_NS, _CALL_NS = 0.025, 1.5, 30_000.0


class Cost(NamedTuple):
    """Of one sample, counted and not timed, so that no timing changes a result."""

    seconds: float
    values: float
    call_s: float
    """Of a call, whatever its size."""


def all_batches(data: Any) -> list[Batch]:
    """A loader may shuffle, or be used up, so it is gone through only once."""
    batches, values = [], 0
    for batch in batches_of(data):
        batches.append(batch)
        values += sum(math.prod(tensor.shape) for tensor in batch.tensors())
        if not batch.tensors() or any(tensor.ndim and not len(tensor) for tensor in batch.tensors()):
            raise InputError("x holds no samples")
        if values > MOST_VALUES:
            raise InputError(f"x holds over {MOST_VALUES:,} values, which must stay in memory: pass a part of it")
    return batches


def survey(model: nn.Module, batch: Batch, *, may_cut: bool) -> tuple[Cost, bool]:
    """The cost of a sample, and whether the batch gives the same outputs when it is cut along its first axis."""
    if may_cut and batch.samples > 2:
        try:
            cost, second = _counted(model, batch.part(slice(1, 2)))
            both = main_tensor(batch.part(slice(2)).through(model))
            slack = max(1e-4, 8 * torch.finfo(both.dtype).eps) * float(both.abs().max())
            if len(second) == 1 and both.shape == (2, *second.shape[1:]) and (both[1] - second[0]).abs().max() <= slack:
                return cost, True
        except Exception:  # a model whose first axis is not the samples may fail in any way
            pass
    cost, samples = _counted(model, batch)[0], max(batch.samples, 1)
    return Cost(cost.seconds / samples, cost.values / samples, cost.call_s), False


def _counted(model: nn.Module, batch: Batch) -> tuple[Cost, torch.Tensor]:
    counts = np.zeros(3)

    def count(layer: nn.Module, inputs: Any, outputs: Any) -> None:
        first = outputs[0] if isinstance(outputs, tuple) and outputs else outputs
        if isinstance(first, torch.Tensor) and first.numel() and first.dim():
            weights = sum(weight.numel() for weight in layer.parameters(recurse=False) if weight.dim() > 1)
            uses = first.numel() / getattr(layer, "out_channels", first.shape[-1])
            counts[:] += (0 if isinstance(layer, nn.Embedding) else uses * weights), first.numel(), 1

    with ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, nn.MultiheadAttention) or not layer._modules:
                stack.enter_context(layer.register_forward_hook(count))
        outputs = main_tensor(batch.through(model))
    multiplies, values, calls = counts.tolist()
    return Cost(1e-9 * (_MULTIPLY_NS * multiplies + _VALUE_NS * values), values, 1e-9 * _CALL_NS * (calls + 3)), outputs


def cut(batches: list[Batch], cost: Cost, least: int = 1) -> list[Batch]:
    """Into at least this many pieces, each of which fits in memory with all its activations."""
    samples = sum(batch.samples for batch in batches)
    size = max(1, min(int(_PIECE_VALUES / max(cost.values, 1)), math.ceil(samples / least)))
    return [
        batch.part(slice(start, start + size)) if batch.samples > size else batch
        for batch in batches
        for start in range(0, max(batch.samples, 1), size)
    ]


def as_rows(outputs: torch.Tensor) -> torch.Tensor:
    """As (row, output). Each token of (sample, token, output) is a row, and each pixel of an image."""
    outputs = outputs.movedim(1, -1) if outputs.dim() > 3 else outputs
    rows = outputs.reshape(-1, outputs.shape[-1] if outputs.dim() > 1 else 1)
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


@dataclass
class Piece:
    batch: Batch
    clean: torch.Tensor
    """(row, output), on the CPU."""
    kept: torch.Tensor | None
    """Which rows count: not those that an `attention_mask` marks as padding."""
    first: int
    """The number of its first row, among those of all pieces."""

    @classmethod
    def of(cls, batch: Batch, returned: Any, first: int) -> "Piece":
        outputs = main_tensor(returned)
        mask = batch.inputs.get("attention_mask") if isinstance(batch.inputs, Mapping) else None
        padded = mask is not None and outputs.dim() == 3 and tuple(mask.shape) == outputs.shape[:2]
        piece = cls(batch, outputs, torch.as_tensor(mask).flatten().bool().cpu() if padded else None, first)
        piece.clean = piece.rows(returned).cpu().clone()
        if not outputs.is_floating_point() or not piece.clean.isfinite().all():
            raise InputError("even without noise, the model's outputs on x are not finite floats, such as logits")
        return piece

    def rows(self, returned: Any) -> torch.Tensor:
        rows = as_rows(main_tensor(returned))
        return rows if self.kept is None else rows[self.kept.to(rows.device)]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.clean))


def labels_by_row(pieces: list[Piece], labels: Any) -> Any:
    """Without those of padding."""
    flat = np.asarray(labels.detach().cpu() if isinstance(labels, torch.Tensor) else labels).reshape(-1)
    kept = np.concatenate([np.ones(len(one.clean), bool) if one.kept is None else one.kept.numpy() for one in pieces])
    return flat[kept] if len(flat) == len(kept) else flat


def classes_in(pieces: list[Piece]) -> IntArray | None:
    """The labels that came with the batches, if they are one class for each sample. Others are for a metric."""
    if not all(isinstance(piece.batch.labels, torch.Tensor | np.ndarray) for piece in pieces):
        return None
    labels = [torch.as_tensor(piece.batch.labels).cpu() for piece in pieces]
    if (
        any(one.is_floating_point() or one.shape[1:] not in ((), (1,)) for one in labels)
        or pieces[0].clean.shape[1] < 2
    ):
        return None
    return checked_labels(torch.cat(labels).flatten().numpy(), pieces[-1].span.stop, pieces[0].clean.shape[1])


def with_labels(batches: list[Batch], labels: Any) -> list[Batch]:
    """Each batch with its part of `labels`, for a metric."""
    given, ends = torch.as_tensor(labels), np.cumsum([0, *(batch.samples for batch in batches)])
    if len(batches) == 1:
        return [batches[0]._replace(labels=given)]
    if not given.dim() or len(given) != ends[-1]:
        raise InputError(f"labels must have one entry for each of the {ends[-1]} samples")
    return [batch._replace(labels=given[ends[at] : ends[at + 1]]) for at, batch in enumerate(batches)]


def metric_on(metric: Callable[..., Any]) -> Callable[[Any, Batch], float]:
    """The user's metric takes what the model returns and, if it has a second parameter, the batch's targets."""
    if not callable(metric):
        raise InputError(f"metric must be a function of the model's outputs and the batch, not {metric!r:.60}")
    try:
        inspect.signature(metric).bind(None)
        takes_targets = isinstance(metric, nn.Module)
    except TypeError:
        takes_targets = True
    except ValueError:  # a built-in function has no signature
        takes_targets = False

    def measured(returned: Any, batch: Batch) -> float:
        targets = batch.inputs if batch.labels is None or isinstance(batch.inputs, Mapping) else batch.labels
        if isinstance(targets, torch.Tensor | np.ndarray):
            targets = torch.as_tensor(targets).to(main_tensor(returned).device)
        found = metric(returned, targets) if takes_targets else metric(returned)
        try:
            return float(torch.as_tensor(found, dtype=torch.float64).mean())
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"metric must return a number, or one for each sample, not {found!r:.60}") from None

    return measured
