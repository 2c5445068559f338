"""The estimate of output noise from the statistics of the readout's weights alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray, finite_array
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.core.noise.signal_path import INVERTIBLE
from hwnoise.core.noise.terms import OwnGain, OwnOffset, SharedGain, SharedOffset
from hwnoise.networks.layers.base import Dense
from hwnoise.networks.network import Network, network_of


@dataclass(frozen=True)
class WeightStatistics:
    """Of the N weights that lead to each output, as in "Impact of internal noise on convolutional neural networks"."""

    neurons: int
    mean: FloatArray
    """μ, as (output,)."""
    mean_square: FloatArray
    """η, as (output,)."""
    bias: FloatArray

    @property
    def correlated_factor(self) -> FloatArray:
        """(N μ)²: what multiplies 2 D_A^C."""
        return (self.neurons * self.mean) ** 2

    @property
    def uncorrelated_factor(self) -> FloatArray:
        """N η: what multiplies 2 D_A^U."""
        return self.neurons * self.mean_square

    def table(self) -> FloatArray:
        """The paper's Tables 1 and 2: μ, η, (N μ)² and N η for each output, then the mean of each column."""
        rows = np.column_stack([self.mean, self.mean_square, self.correlated_factor, self.uncorrelated_factor])
        return np.vstack([rows, rows.mean(axis=0)])

    def variance(
        self, noise: NoiseModel | Calibration, outputs: ArrayLike, *, mean_square_activation: float | None = None
    ) -> FloatArray:
        """Equation 6, for clean `outputs` as (..., output), with the noise on the neurons just before the readout:

            2 D_A^C (N μ)² + 2 D_A^U N η + 2 D_M^C (output − bias)² + 2 D_M^U (1 + 2 D_M^C) Σ (W x)²

        The weights cannot give the last sum. It is taken as N η · `mean_square_activation`; `predict` has it exactly.
        """
        model = noise_of(noise)
        supported = model.is_made_of(OwnOffset, SharedOffset, OwnGain, SharedGain, *INVERTIBLE)
        if model.span or model.width or not (supported and model.split_known):
            raise InputError(
                "equation 6 holds for the four terms alone, acting on activations as they are: use predict"
            )
        if model.multiplicative_uncorrelated and mean_square_activation is None:
            raise InputError("uncorrelated multiplicative noise needs mean_square_activation; or use predict")
        clean = finite_array(outputs, "outputs")
        if clean.shape[-1:] != self.bias.shape:
            raise InputError(f"outputs must have the shape (..., {len(self.bias)}), not {clean.shape}")
        square = finite_array(mean_square_activation or 0.0, "mean_square_activation")
        if square.min() < 0:
            raise InputError("mean_square_activation cannot be negative")
        gain = 2 * model.multiplicative_correlated
        private = 2 * model.additive_uncorrelated + 2 * model.multiplicative_uncorrelated * (1 + gain) * square
        shared = 2 * model.additive_correlated * self.correlated_factor + gain * (clean - self.bias) ** 2
        return np.asarray(shared + private * self.uncorrelated_factor)


def weight_statistics(net: Network) -> WeightStatistics:
    """The statistics of the network's last layer, which must be `Dense`."""
    readout = network_of(net).layers[-1]
    if not isinstance(readout, Dense):
        raise InputError(f"the last layer must be Dense, not {readout}")
    weights = readout.w.astype(np.float64)
    bias = np.zeros(weights.shape[1]) if readout.b is None else readout.b.astype(np.float64)
    return WeightStatistics(len(weights), weights.mean(axis=0), (weights**2).mean(axis=0), bias)
