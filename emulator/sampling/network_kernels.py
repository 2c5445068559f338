"""Kernels that give the neurons of a network their noise. They take their unit Gaussians as arrays."""

import numpy as np
from numba import njit
from numpy import float32, uint64
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray


@njit(cache=True, nogil=True, error_model="numpy")
def fill_neurons(
    activations: FloatArray,
    draws: NDArray[float32],
    channels: int,
    shared: FloatArray,
    private: FloatArray,
    out: FloatArray,
    slopes: FloatArray,
) -> None:
    """Noisy activations (shot, neuron), with equally many shots for each row of `activations`, in tiles of `channels`.

    A row of `draws` holds one for each neuron, then each tile's gain and offset. `shared` holds the shift from
    activation to signal, and the deviations of gain and offset. `slopes` gets d out / d activation, unless it is empty.
    """
    shots, neurons = out.shape
    repeats = shots // len(activations)
    shift, gain_deviation, offset_deviation = shared[0], shared[1], shared[2]
    one, half, tiny = float32(1), float32(0.5), float32(1e-30)
    for shot in range(shots):
        clean, unit, noisy = activations[shot // repeats], draws[shot], out[shot]
        for tile in range((neurons + channels - 1) // channels):
            excess = gain_deviation * unit[neurons + 2 * tile]
            offset = offset_deviation * unit[neurons + 2 * tile + 1]
            squared_gain = (one + excess) * (one + excess)
            start, stop = uint64(tile * channels), uint64(min(tile * channels + channels, neurons))
            for j in range(start, stop):
                x = clean[j] + shift
                variance = private[0, j] + private[1, j] * squared_gain * x * x + private[2, j] * abs(x)
                noisy[j] = clean[j] + (excess * x + offset + np.sqrt(variance) * unit[j])
            if len(slopes):
                for j in range(start, stop):
                    x = clean[j] + shift
                    variance = private[0, j] + private[1, j] * squared_gain * x * x + private[2, j] * abs(x)
                    growth = private[1, j] * squared_gain * x + half * private[2, j] * np.sign(x)
                    slopes[shot, j] = one + excess + unit[j] * growth / (np.sqrt(variance) + tiny)


@njit(cache=True, nogil=True, error_model="numpy")
def read_neurons(values: FloatArray, detector: FloatArray, slopes: FloatArray) -> int:
    """Clips and rounds values (shot, neuron) in place, and counts the clipped ones. Their `slopes`, if any, become 0.

    `detector` holds each neuron's lowest value, its highest, and the converter's step or 0.
    """
    lows, highs, steps = detector[0], detector[1], detector[2]
    clipped, neurons = 0, uint64(values.shape[1])
    for shot in range(len(values)):
        row = values[shot]
        if len(slopes):
            for j in range(neurons):
                slopes[shot, j] = slopes[shot, j] if lows[j] <= row[j] <= highs[j] else 0
        for j in range(neurons):
            held = min(max(row[j], lows[j]), highs[j])
            clipped += held != row[j]
            row[j] = held
        if steps[0] > 0:
            for j in range(neurons):
                row[j] = lows[j] + steps[j] * np.rint((row[j] - lows[j]) / steps[j])
    return clipped
