"""What the cells of a device that multiplies hold: from their settings, and with the errors of one programming."""

from typing import NamedTuple

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.by_weight import at_weight
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.response import Linear, Table
from hwnoise.emulator.sampling.streams import normals

_GAIN_STREAM, _PROGRAMMING_STREAM = 0, 1


def steps_to_one(bits: int | None, *, signed: bool) -> int:
    """A converter's steps from 0 to its full scale. 0: it does not round."""
    return 0 if bits is None else max(2 ** (bits - signed) - 1, 1)


def rounded(model: MatrixModel, settings: FloatArray) -> FloatArray:
    steps = steps_to_one(model.weight_bits, signed=model.signed_weights)
    return np.rint(settings * steps) / steps if steps else settings


def _by_cell(values: FloatArray) -> FloatArray:
    return values.reshape(*values.shape[:-2], -1)


def _curve(model: MatrixModel, seen: FloatArray) -> FloatArray:
    return model.cell_response(_by_cell(seen)).reshape(seen.shape)


def _with_gain(model: MatrixModel, weights: FloatArray) -> FloatArray:
    gain, offset = model.cell_gain, model.cell_offset
    return weights * (1.0 if gain is None else gain) + (0.0 if offset is None else offset)


def _branch(model: MatrixModel, shape: tuple[int, ...]) -> FloatArray:
    if model.cell_branch is not None:
        return model.cell_branch
    return np.broadcast_to(model.cell_response.branch(), (2, shape[0] * shape[1])).reshape(2, *shape)


def _is_pair(model: MatrixModel) -> bool:
    return model.encoding == "differential" and model.balanced


def respond(model: MatrixModel, settings: FloatArray) -> FloatArray:
    """What whole tiles (..., input, output) hold at these settings, without any random error."""
    settings = rounded(model, settings)
    if isinstance(model.cell_response, Linear) and model.cell_crosstalk is None:
        return _with_gain(model, settings)

    def through(own: FloatArray) -> FloatArray:
        if model.cell_crosstalk is not None:
            own = np.sqrt(np.maximum(_by_cell(own**2) @ model.cell_crosstalk.T, 0.0)).reshape(own.shape)
        return _curve(model, own)

    if _is_pair(model):
        return _with_gain(model, through(np.maximum(settings, 0)) - through(np.maximum(-settings, 0)))
    return _with_gain(model, 2 * through((settings + 1) / 2) - 1 if model.signed_weights else through(settings))


def reach(model: MatrixModel, shape: tuple[int, int]) -> FloatArray:
    """The lowest and the highest weight (2, input, output) that each cell can be set to."""
    ends = _curve(model, _branch(model, shape))
    if _is_pair(model):
        ends = np.multiply.outer([-1, 1], np.ptp(ends, axis=0))
    elif model.signed_weights:
        ends = 2 * ends - 1
    return np.sort(_with_gain(model, ends), axis=0)


def settings_for(model: MatrixModel, wanted: FloatArray) -> FloatArray:
    """The settings of whole tiles (..., input, output) that come nearest to the weights `wanted`."""
    offset = _with_gain(model, np.zeros(()))
    gain, branch = _with_gain(model, np.ones(())) - offset, _branch(model, wanted.shape[-2:])
    plain = (wanted - offset) / np.where(gain, gain, np.inf)

    def inverse(values: FloatArray) -> FloatArray:
        curve = model.cell_response
        if isinstance(curve, Table) and model.cell_branch is not None:
            seen = _inverse_on(model, branch, values)
        else:
            seen = np.clip(curve.inverse(_by_cell(values)).reshape(values.shape), *branch)
        if model.cell_crosstalk is not None:
            squares = _by_cell(seen**2) @ np.linalg.pinv(model.cell_crosstalk).T
            seen = np.sqrt(np.clip(squares, 0.0, 1.0)).reshape(seen.shape)
        return np.asarray(seen)

    if _is_pair(model):
        return np.asarray(np.sign(plain) * inverse(np.abs(plain) + _curve(model, branch).min(axis=0)))
    return 2 * inverse((plain + 1) / 2) - 1 if model.signed_weights else inverse(plain)


def _inverse_on(model: MatrixModel, branch: FloatArray, values: FloatArray) -> FloatArray:
    """By bisection, since a given branch need not be the one that the curve would choose."""
    rising = np.greater(*_curve(model, branch)[::-1])
    low, high = (np.broadcast_to(end, values.shape) for end in branch)
    for _ in range(24):
        middle = (low + high) / 2
        above = (_curve(model, middle) < values) == rising
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.asarray((low + high) / 2)


class Held(NamedTuple):
    """One programming, at one age."""

    weights: FloatArray
    light: FloatArray | None = None
    """What each weight passes to the detectors, if that is not its size."""
    compensation: float = 1.0
    """The factor on the outputs that makes up for ageing."""


def hold(model: MatrixModel, known: FloatArray, chip: int, programming: int, age_s: float) -> Held:
    """The weights (input, output) that `respond` gave, with their errors. `chip` and `programming` are random keys."""
    in_pairs = _is_pair(model) and (model.errors_by_cell or bool(model.stuck_on))
    wanted = np.stack([np.maximum(known, 0), np.maximum(-known, 0)]) if in_pairs else known[None]
    erring: FloatArray | float = 1.0
    if in_pairs and not model.errors_by_cell:
        erring = np.stack([known >= 0, known < 0]).astype(known.dtype)
    floor = 0.0 if model.errors_by_cell and model.encoding != "signed" else None
    luck = np.random.default_rng(chip).random(wanted.shape, np.float32) if model.stuck_off + model.stuck_on else None

    def draws(key: int, stream: int) -> FloatArray:
        return normals(key, stream, 0, 1, wanted.size).reshape(wanted.shape)

    def as_cells_allow(cells: FloatArray) -> FloatArray:
        cells = cells if floor is None else np.maximum(cells, floor)
        if luck is None:
            return cells
        full = np.where(wanted < 0, -1, 1).astype(cells.dtype)
        return np.where(luck < model.stuck_off, 0, np.where(luck >= 1 - model.stuck_on, full, cells))

    def weights_of(cells: FloatArray) -> FloatArray:
        return np.asarray(cells[0] - cells[1] if in_pairs else cells[0], known.dtype)

    cells = wanted * (1 + model.cell_gain_sd * draws(chip, _GAIN_STREAM)) if model.cell_gain_sd else wanted
    if model.programming_sd:
        errors = draws(programming, _PROGRAMMING_STREAM).astype(known.dtype, copy=False)
        errors *= erring * at_weight(model.programming_sd, wanted)
        cells = np.add(errors, cells, out=errors)
    cells, compensation = as_cells_allow(cells), 1.0
    if model.ageing is not None:
        aged = model.ageing.aged(cells, wanted, age_s, np.random.default_rng(programming))
        fresh, cells = cells, as_cells_allow(cells + erring * (aged - cells))
        if model.ageing.compensated and (now := np.abs(weights_of(cells)).mean()):
            compensation = float(np.abs(weights_of(fresh)).mean() / now)
    return Held(weights_of(cells), np.abs(cells).sum(axis=0) if in_pairs else None, compensation)
