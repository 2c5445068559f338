"""The one walk through a network's layers. Placing, simulating, training and running differ only at the sites."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from hwnoise.core.arrays import FloatArray
from hwnoise.networks.layers.base import Gradients, Layer

Action: TypeAlias = Callable[[int, FloatArray], FloatArray]
"""From a site's index and the batch that reaches it, to what leaves it."""


def execute(
    layers: Sequence[Layer],
    batch: FloatArray,
    start: int = 0,
    stop: int | None = None,
    *,
    at: Mapping[int, Action] | None = None,
    kept: list[FloatArray] | None = None,
) -> FloatArray:
    """Take a batch through the layers start..stop. An action in `at` stands in for the layer of its index.

    `kept` gets each layer's output, for `backpropagate`.
    """
    for index in range(start, len(layers) if stop is None else stop):
        batch = at[index](index, batch) if at and index in at else layers[index].forward(batch)
        if kept is not None:
            kept.append(batch)
    return batch


def backpropagate(
    layers: Sequence[Layer],
    values: Sequence[FloatArray],
    gradient: FloatArray,
    start: int = 0,
    *,
    at: Mapping[int, Callable[[FloatArray], Gradients]] | None = None,
    to_inputs: bool = True,
) -> Iterator[tuple[int, Gradients]]:
    """Each layer's index and gradients, from the last back to `start`. `values` are the batch and all outputs."""
    for index in reversed(range(start, len(layers))):
        if at and index in at:
            found = at[index](gradient)
        else:
            onwards = to_inputs or index > start
            found = layers[index].backward(values[index], values[index + 1], gradient, to_inputs=onwards)
        yield index, found
        if found.inputs is not None:
            gradient = found.inputs
