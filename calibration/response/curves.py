"""The whole way from drive to signal, as the steps of a `NoiseModel`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hwnoise.calibration.data.cells import Cells
from hwnoise.calibration.fit.likelihood import Fit
from hwnoise.calibration.response.feeds import declared_feeds, find_feeds, is_matrix
from hwnoise.calibration.response.functions import UserFunction
from hwnoise.calibration.response.observations import Observations, observations_of
from hwnoise.calibration.response.reach import with_reach
from hwnoise.calibration.response.search import Path, Scope, as_matrix, find_path, first_path, with_function
from hwnoise.calibration.response.shapes import Shape, line
from hwnoise.calibration.response.slow_gain import without_slow_gain
from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.response import Linear, Table
from hwnoise.core.noise.signal_path import MixDrives, RoundDrive
from hwnoise.core.recording import Recording

_ALL_AT_ONCE, _WINDOW = 1024, 256  # channels: of more, a window decides on the steps
_TABLE_POINTS = (33, 65, 129, 257, 513, 1025)
_TABLE_ERROR, _MOST_TABLE_VALUES = 3e-4, 1 << 22
_NEGLIGIBLE_ROUNDING = 0.01  # of the noise variance: holding it would only slow every simulation down
_FUNCTION_FITS = 2.0  # times the squared held-out error of a free curve


@dataclass(frozen=True)
class Response:
    path: NoiseModel
    """Only the steps from drive to signal, and the spans, are set."""
    seen: Observations
    predicted: FloatArray
    """Each row of `seen`, by the fit to all other patterns."""
    miss: float
    """How far the curves are off the measured means beyond their noise: the rms, over the largest signal."""
    matrix_device: bool = False
    parameters: dict[str, tuple[Estimate, ...]] | None = None
    """Of the user's function. Empty if it does not fit, and None without one."""

    @property
    def fields(self) -> dict[str, Any]:
        """The keywords of `NoiseModel` that it found."""
        return dict(self.path.__repr_args__())

    def drive_of(self, cells: Cells) -> FloatArray:
        """What each channel's curve is a function of, in each lit burst."""
        return self.path.path.at_response(self._fed(cells))

    def _fed(self, cells: Cells) -> FloatArray:
        drive = np.array([burst.drive for burst in cells.bursts if not burst.is_dark], np.float64)
        return drive if self.path.feeds is None else drive[:, self.path.feeds]

    def added_to(self, cells: Cells) -> Cells:
        """The cells with what drive noise goes through: the slope, and the crosstalk."""
        path, slope, lit = self.path, np.zeros_like(cells.signal), np.flatnonzero(~cells.is_dark)
        for row, drive in zip(lit, self.drive_of(cells), strict=True):
            slope[row] = path.response.slope(drive) * (1.0 if path.gain is None else path.gain)
        if path.drive_crosstalk is not None:
            slope[lit] *= MixDrives(path.drive_power, path.drive_crosstalk).own_slope(self._fed(cells))
        if (leaks := path.crosstalk) is None:
            return replace(cells, slope=slope, crosstalk=None)
        from scipy.sparse import csr_array, diags_array

        matrix: Any = leaks
        if not leaks.ndim:
            matrix = diags_array([float(leaks), 1.0, float(leaks)], offsets=(-1, 0, 1), shape=(cells.channels,) * 2)
        return replace(cells, slope=slope, crosstalk=csr_array(matrix))


def fit_response(
    fit: Fit,
    dark: FloatArray | None = None,
    probes: Cells | None = None,
    *,
    recordings: Sequence[Recording] = (),
    feeds: object = None,
    function: object = None,
) -> Response | None:
    """`dark` is each burst's dark level. `feeds` and `function` are what the user gave `calibrate`."""
    formula = None if function is None else UserFunction.of(function)
    if (seen := observations_of(fit, dark, probes, recordings)) is None:
        if (feeds is not None or formula) and any(recording.drive is None for recording in recordings):
            raise InputError("feeds and response need the drive of each pattern, and the recording has none")
        return None
    drives, channels = seen.drive.shape[1], seen.signal.shape[1]
    wiring = find_feeds(seen) if feeds is None else declared_feeds(feeds, drives, channels)
    if matrix_device := is_matrix(seen):
        wiring = declared_feeds("in_order", drives, channels) if feeds is None else wiring
    bits = recordings[0].snapshot.drive_bits if recordings and recordings[0].snapshot else None
    path = _searched(seen, wiring, RoundDrive(False, 2**bits) if bits and bits <= 16 else None, matrix_device)
    if (steady := without_slow_gain(seen, path.fitted.T[seen.distinct])) is not seen:
        path = _searched(steady, wiring, path.rounding, matrix_device)
    parameters = None
    if formula:
        own = with_function(path, formula)
        assert own.formula is not None
        fits = own.excess < _FUNCTION_FITS * max(path.excess, 1.0)
        path, parameters = (own, formula.estimates(own.formula, own.points)) if fits else (path, {})
    model = _model(path, wiring, drives)
    if path.rounding and not (bits or path.rounding.down) and _is_negligible(path, fit):
        model = model.replace(drive_levels=None)
    predicted = (path.points.signal - path.held_out).T[seen.distinct]
    return Response(model, seen, predicted, _miss(path), matrix_device, parameters)


def _searched(seen: Observations, feeds: IntArray, rounding: RoundDrive | None, matrix_device: bool) -> Path:
    points = seen.points(feeds)
    scope = Scope(
        uneven=bool(np.ptp(points.drive, axis=0).any()),
        random=int(seen.distinct_is_random.sum()),
        own_drives=np.unique(feeds).size == feeds.size and not matrix_device,
        whole=len(points) <= _ALL_AT_ONCE,
    )
    if matrix_device and len(points) == seen.drive.shape[1] and (weighted := as_matrix(points)):
        return weighted
    if scope.whole:
        return find_path(first_path(points, rounding), scope)
    live = np.flatnonzero(points.counts)
    first = min(live[live.size // 2], len(points) - _WINDOW)
    found = find_path(first_path(points.of(slice(first, first + _WINDOW)), rounding), scope)
    own = replace(points, drive=found.rounding(points.drive)) if found.rounding else points
    if found.leaks:
        own = replace(own, signal=found.leaks.unmixed(own, own.signal))
    return Path(points, found.family.fit(own), found.family, found.rounding, leaks=found.leaks)


def _is_negligible(path: Path, fit: Fit) -> bool:
    steps = path.curves.slope(path.heat) * (path.set_drive - path.points.drive)
    return bool(np.mean(steps**2) < _NEGLIGIBLE_ROUNDING * np.mean(fit.total_variance))


def _model(path: Path, feeds: IntArray, drives: int) -> NoiseModel:
    used, curves = path.points.weight > 0, path.curves
    measured = np.array([np.where(used, path.heat, 1.0).min(axis=1), np.where(used, path.heat, 0.0).max(axis=1)])
    live = used.any(axis=1)
    curve: Linear | Table
    if curves.shape is line:
        curve, measured[0] = Linear(), 0.0
    else:
        curve = table_of(curves.shape or curves.at, measured[:, live] if curves.shape else measured, live.size)
    fields: dict[str, Any] = {"response": curve, "gain": curves.gain, "idle_drives": drives - 1 - int(feeds.max())}
    if drives != feeds.size or not np.array_equal(feeds, np.arange(drives)):
        fields["feeds"] = feeds
    if path.rounding:
        fields |= {"drive_levels": path.rounding.levels, "drive_rounding": "down" if path.rounding.down else "nearest"}
    if path.mixing:
        fields |= {"drive_crosstalk": path.mixing.shares, "drive_power": path.mixing.power}
    if path.leaks:
        fields["crosstalk"] = path.leaks.shares
    return with_reach(NoiseModel(**fields), measured * live)


def table_of(curve: Shape, measured: FloatArray, channels: int) -> Table:
    """The curves over the drives (2, channel) at which they were measured, at as many points as their bends need."""
    low, high = measured[0].min(), measured[1].max()
    low, high = (low, high) if low < high else (0.0, 1.0)
    for count in _TABLE_POINTS:
        drive = np.linspace(low, high, count)
        signal = curve(drive[None])
        size = np.ptp(signal, axis=1, keepdims=True)
        bends = np.abs(np.diff(signal, 2)) / 8 / (size + 0.1 * size.max() + 1e-300)
        if bends.max() < _TABLE_ERROR or 2 * signal.size > _MOST_TABLE_VALUES:
            break
    if len(signal) < channels:
        return Table(drive=drive, signal=signal[0])
    for end, beyond in ((measured[0], drive < measured[0, :, None]), (measured[1], drive > measured[1, :, None])):
        signal = np.where(beyond, curve(end[:, None]), signal)
    return Table(drive=drive, signal=signal[0] if channels == 1 else signal)


def _miss(path: Path) -> float:
    points, used = path.points, path.points.weight > 0
    excess = np.sum((points.signal - path.fitted) ** 2 - 3 * points.error, where=used)
    return float(np.sqrt(max(excess, 0.0) / used.sum()) / np.abs(points.signal).max())
