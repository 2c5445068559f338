"""Noise shared by neighbours on a line or a grid, and by whole rows or columns of a grid.

Far too weak to show in eigenvalues, it shows in the mean product of whitened residuals at each offset.
"""

from dataclasses import replace

import numpy as np

from hwnoise.calibration.fit.likelihood import Fit, Inverse
from hwnoise.calibration.fit.model import Carrier, Model, Stationary, amplitude, drive_band
from hwnoise.calibration.structure.modes import CARRIERS
from hwnoise.core.arrays import FloatArray

_SAMPLE_VALUES, _PATCH_CHANNELS = 1 << 20, 1 << 14
_LINE_REACH, _GRID_REACH, _LEAK_REACH = 128, 8, 8
_SIGMAS = 4.0


class Offsets:
    """The score and information of the covariance at each offset, for each carrier, on a patch of the grid.

    The score includes the covariance already fitted, so that one solve gives the new one.
    Arrays end in (row offset, column offset), with zero at the centre.
    """

    def __init__(self, fit: Fit, grid: tuple[int, int], inflation: float) -> None:
        from scipy import fft

        cells, model = fit.cells, fit.model
        self._model, self._grid, self._inflation = model, grid, inflation * (1 + 4 * model.gain_variance)
        height = min(grid[0], max(128, _PATCH_CHANNELS // grid[1]))
        width = min(grid[1], _PATCH_CHANNELS // height)
        limit = _LINE_REACH if 1 in grid else _GRID_REACH
        self._reach = (min(limit, height // 2), min(limit, width // 2))
        extent = (height - 1, width - 1) if 1 not in grid else self._reach
        padded = [fft.next_fast_len(side + more, real=True) for side, more in zip((height, width), extent, strict=True)]
        top, left = (grid[0] - height) // 2, (grid[1] - width) // 2
        patch = np.arange(cells.channels).reshape(grid)[top : top + height, left : left + width].ravel()
        shots = min(max(2, _SAMPLE_VALUES // (patch.size * len(cells.bursts))), cells.kept_shots)

        self._sampled_share = patch.size / cells.channels * np.minimum(cells.repeats, shots).sum() / cells.repeats.sum()

        def spectra(values: FloatArray) -> np.ndarray:
            images = values.reshape(*values.shape[:-1], height, width)
            return fft.rfft(images, padded[1]) if height == 1 else fft.rfft2(images, padded)

        def power(values: FloatArray) -> FloatArray:
            transformed = spectra(values)
            return np.asarray(transformed.real**2 + transformed.imag**2)

        def sums(rows: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
            leaked = np.zeros((len(CARRIERS), min(_LEAK_REACH, extent[1]) if model.leaking_drives else 0))
            inverse = Inverse(cells, model, rows)
            amplitudes = np.array([amplitude(cells, carrier, rows)[:, patch] for carrier in CARRIERS])
            weight, leak, filters = inverse.weight[:, patch], inverse.leak[..., patch], inverse.filters[..., patch]
            # With z = Σ⁻¹r and O the covariance already fitted, E[zz'] = Σ⁻¹ + Σ⁻¹OΣ⁻¹.
            # Its low-rank part is leak' partner.
            partner = -filters
            if model.subtracts:
                spread = model.subtracted_times(cells, rows, inverse.filters)
                partner = partner - 2 * weight[:, None] * spread[..., patch] + spread @ inverse.filters.mT @ leak
            dof = inverse.dof_of_first(shots)
            low_rank = (spectra(amplitudes[:, :, None] * leak) * spectra(amplitudes[:, :, None] * partner).conj()).real
            excess = -np.einsum("b,hbkij->hij", dof, low_rank)
            for offset in range(1, leaked.shape[1] + 1):
                images = (amplitudes * weight).reshape(*amplitudes.shape[:2], height, width)
                band = drive_band(cells, rows, offset)[:, patch.reshape(height, width)[:, :-offset]]
                products = np.einsum("b,hbij,hbij,bij->h", dof, images[..., :-offset], images[..., offset:], band)
                leaked[:, offset - 1] = model.leaking_drives * products
            pairs = amplitudes[:, None] * amplitudes * weight
            information = np.einsum("b,hgbij->hgij", dof, power(pairs))
            for local in np.flatnonzero(dof).tolist():
                whitened = inverse.whitened(local, fit.series[rows][local], patch, shots)
                excess = excess + power(amplitudes[:, local, None] * whitened).sum(axis=1)
            return excess, information, leaked

        excess, information, leaked = (
            np.sum(parts, axis=0) for parts in zip(*model.map_chunks(sums, cells), strict=True)
        )
        down, across = np.ix_(*(np.arange(-more, more + 1) for more in extent))
        self._centre = extent
        self._score = fft.irfft2(excess, padded)[..., down, across]
        for side in (-1, 1):
            self._score[:, extent[0], extent[1] + side * np.arange(1, leaked.shape[1] + 1)] -= leaked
        self._information = fft.irfft2(information, padded)[..., down, across]
        self._score[(..., *extent)] = self._information[(..., *extent)] = 0.0
        offsets = np.abs(np.indices(self._score.shape[1:]) - np.reshape(extent, (2, 1, 1)))
        self._ring = np.where((offsets[0] <= self._reach[0]) & (offsets[1] <= self._reach[1]), offsets.max(axis=0), -1)
        self._lines = [(offsets[axis] == 0) & (offsets[1 - axis] > 0) & (1 not in grid) for axis in (0, 1)]
        self._far, self._beside = (
            [(offsets[axis] == aside) & (offsets[1 - axis] > self._reach[1 - axis]) for axis in (0, 1)]
            for aside in (0, 1)
        )

    def _sigmas(self, score: FloatArray, information: FloatArray, where: np.ndarray) -> float:
        """Of a covariance that is the same at these offsets. Each pair of channels stands at two of them."""
        total = information[where].sum()
        return float(score[where].sum() / np.sqrt(2 * total * self._inflation)) if total > 0 else 0.0

    def evidence(self) -> tuple[Carrier, float] | None:
        """Of the carriers not yet in the model, the one with the clearest covariance, and its χ²."""
        best = None
        for index, carrier in enumerate(CARRIERS):
            if carrier in self._model.stationary:
                continue
            score, information = self._score[index].copy(), self._information[index, index].copy()
            if self._model.stationary:
                other = 1 - index
                through = self._information[index, other] / np.maximum(
                    self._information[other, other], np.finfo(np.float64).tiny
                )
                score -= through * self._score[other]
                information -= through * self._information[index, other]
            information[information < 1e-3 * self._information[index, index]] = 0.0
            tests = [(self._ring == 1) & line for line in self._lines] + [self._ring == 1, self._ring > 0, *self._lines]
            if max(abs(self._sigmas(score, information, where)) for where in tests) > _SIGMAS:
                seen = ((self._ring > 0) | self._lines[0] | self._lines[1]) & (information > 0)
                chi_square = float(np.sum(score[seen] ** 2 / information[seen] / self._inflation - 1)) / 2
                chi_square /= self._sampled_share
                best = (carrier, chi_square) if best is None or chi_square > best[1] else best
        return best

    def _window(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(
            slice(middle - side // 2, middle + side // 2 + 1) for middle, side in zip(self._centre, shape, strict=True)
        )

    def updated(self, model: Model, added: Carrier | None = None) -> Model:
        """`model` with the covariances solved again, each cut off where it is no longer clear of its error."""
        active = [index for index, carrier in enumerate(CARRIERS) if carrier in model.stationary or carrier == added]
        information = np.moveaxis(self._information[np.ix_(active, active)], (0, 1), (2, 3))
        scale = np.sqrt(np.einsum("ijhh->ijh", information).clip(np.finfo(np.float64).tiny))
        covariance = np.linalg.inv(information / scale[..., None] / scale[..., None, :] + 1e-6 * np.eye(len(active)))
        covariance /= scale[..., None]
        values = np.einsum("ijhg,ijg->hij", covariance, np.moveaxis(self._score[active], 0, 2) / scale)
        parts = {}
        for position, index in enumerate(active):
            weight = scale[..., position] / covariance[..., position, position]
            weight[self._information[index, index] <= 1e-9 * self._information[index, index].max()] = 0.0
            if part := self._trimmed(np.where(weight > 0, values[position], 0.0), weight):
                parts[CARRIERS[index]] = part
        return replace(model, stationary=parts)

    def _trimmed(self, covariance: FloatArray, weight: FloatArray) -> Stationary | None:
        levels = [0.0, 0.0]
        for axis, (line, far) in enumerate(zip(self._lines, self._far, strict=True)):
            if not (line.any() and weight[far].any() and weight[self._beside[axis]].any()):
                continue
            # The tail of a wide blur reaches the next row too. A source that a whole row shares does not.
            beside = max(float(np.average(covariance[self._beside[axis]], weights=weight[self._beside[axis]])), 0.0)
            if self._sigmas((covariance - 2 * beside) * weight, weight, far) > _SIGMAS:
                levels[axis] = float(np.average(covariance[far], weights=weight[far]))
                covariance = covariance - levels[axis] * line
        rings = np.maximum(self._ring, 0).ravel()
        gains = np.bincount(rings, ((covariance**2 * weight / self._inflation - 3) * (weight > 0)).ravel() / 2)[1:]
        radius = int(np.argmax(np.cumsum([_SIGMAS, *gains]) - _SIGMAS * (np.arange(gains.size + 1) > 0)))
        if not (radius or any(levels)):
            return None
        window = self._window(tuple(2 * min(radius, reach) + 1 for reach in self._reach))
        near, error = covariance[window].copy(), np.sqrt((1 / weight[window][weight[window] > 0]).sum())
        near[near.shape[0] // 2, near.shape[1] // 2] = 0.0
        return Stationary(self._grid, near, float(error), *levels)
