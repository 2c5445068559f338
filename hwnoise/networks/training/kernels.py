"""The losses and Adam's update, each one pass over its arrays."""

import math

import numpy as np
from numba import njit
from numpy import float32
from numpy.typing import NDArray

from hwnoise.core.arrays import FloatArray

FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.999, 1e-8
_TINY = float32(1e-30)  # an unused weight's moments would decay into subnormal numbers, which are slow


@njit(cache=True, nogil=True, error_model="numpy")
def cross_entropy(logits: FloatArray, labels: NDArray[np.int64], gradient: FloatArray) -> tuple[float, int]:
    """The summed loss and the number of right answers. Writes the gradient of the mean loss."""
    samples, classes = logits.shape
    loss, right = 0.0, 0
    for sample in range(samples):
        winner = 0
        for output in range(1, classes):
            if logits[sample, output] > logits[sample, winner]:
                winner = output
        largest, total = logits[sample, winner], 0.0
        for output in range(classes):
            gradient[sample, output] = math.exp(max(logits[sample, output] - largest, float32(-40)))
            total += gradient[sample, output] + 0 * logits[sample, output]  # so that any NaN reaches the loss
        for output in range(classes):
            gradient[sample, output] = (gradient[sample, output] / total - (output == labels[sample])) / samples
        loss += math.log(total) + largest - logits[sample, labels[sample]]
        right += winner == labels[sample]
    return loss, right


def squared_error(outputs: FloatArray, targets: FloatArray, gradient: FloatArray) -> tuple[float, int]:
    """Like `cross_entropy`, for the squared error averaged over the outputs."""
    errors = outputs - targets
    np.multiply(errors, 2 / errors.size, out=gradient)
    return float(np.vdot(errors, errors)) / errors.shape[1], 0


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def adam(
    values: FloatArray, first: FloatArray, second: FloatArray, gradient: FloatArray, rate: float, epsilon: float
) -> None:
    """One step of Adam (Kingma and Ba, 2015). `rate` and `epsilon` hold the corrections for its start from zero."""
    for index in range(values.size):
        slope = gradient[index]
        mean = float32(FIRST_DECAY) * first[index] + float32(1 - FIRST_DECAY) * slope
        square = float32(SECOND_DECAY) * second[index] + float32(1 - SECOND_DECAY) * slope * slope
        first[index] = float32(0) if abs(mean) < _TINY else mean
        second[index] = float32(0) if square < _TINY else square
        values[index] -= float32(rate) * mean / (np.sqrt(square) + float32(epsilon))
