"""Covariance between neighbours, as sources that can be sampled."""

from dataclasses import dataclass

import numpy as np

from hwnoise.calibration.fit.model import Stationary
from hwnoise.core.arrays import FloatArray
from hwnoise.core.noise.drift import Drift
from hwnoise.core.noise.structure import Groups, Neighbours


@dataclass(frozen=True)
class Blur:
    """Variances per channel. They come out of the private term, which was fitted to the whole diagonal."""

    grid: tuple[int, int]
    kernel: FloatArray | None
    near_variance: float
    row_variance: float
    column_variance: float
    offsets: int
    """How many covariances were fitted."""

    @property
    def variance(self) -> float:
        return self.near_variance + self.row_variance + self.column_variance

    def parts(self, follows_signal: bool, drift: Drift | None) -> list[Neighbours | Groups]:
        common = {"follows_signal": follows_signal, "drift": drift}
        parts: list[Neighbours | Groups] = []
        if self.kernel is not None:
            grid, kernel = (self.grid[1:], self.kernel[0]) if self.grid[0] == 1 else (self.grid, self.kernel)
            parts.append(Neighbours(intensity=self.near_variance / 2, grid=grid, kernel=kernel, **common))
        for labels, variance in zip(np.indices(self.grid), (self.row_variance, self.column_variance), strict=True):
            if variance:
                parts.append(
                    Groups(labels=labels.ravel(), intensities=np.full(labels.max() + 1, variance / 2), **common)
                )
        return parts


def blur_of(part: Stationary, available: float) -> Blur:
    """The least variance that gives these covariances. Any more of it cannot be told from private noise."""
    rows = float(np.clip(part.along_rows, 0.0, available))
    columns = float(np.clip(part.along_columns, 0.0, available - rows))
    radii = np.array(part.near.shape) // 2
    margins = [(3 * radius + 8 * (radius > 0),) * 2 for radius in radii]
    spectrum = np.fft.fft2(np.fft.ifftshift(np.pad(part.near, margins))).real
    # The lowest point of a noisy spectrum lies below its true floor, so all that could be the floor is averaged.
    floor = spectrum[spectrum <= spectrum.min() + 5 * part.near_error].mean()
    variance = float(min(max(-floor, np.abs(part.near).max()), available - rows - columns))
    if variance <= 0:
        return Blur(part.grid, None, 0.0, rows, columns, 0)
    whole = np.fft.fftshift(np.fft.ifft2(np.sqrt(np.maximum(spectrum + variance, 0.0))).real)
    reach = radii + 2 * (radii > 0)
    kernel = whole[
        tuple(slice(side // 2 - far, side // 2 + far + 1) for side, far in zip(whole.shape, reach, strict=True))
    ]
    kernel = kernel / kernel.max()
    return Blur(part.grid, np.where(np.abs(kernel) > 3e-3, kernel, 0.0), variance, rows, columns, part.near.size - 1)
