"""`predict` with products on a device: in closed form for one of them before linear layers, and else by sampling."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.calibration import Model
from hwnoise.core.errors import InputError
from hwnoise.core.noise.signal_path import AddDark, Amplify, Respond
from hwnoise.networks.execute import execute
from hwnoise.networks.outputs import Distribution, Reruns, Votes, checked_error
from hwnoise.networks.products.chip import batch_of, peaks_of, rows_of, with_bias
from hwnoise.networks.products.sampling import ProductOutputs, ProductSampling, product_reruns
from hwnoise.networks.products.scenario import ProductScenario
from hwnoise.networks.simulation.projection import affine_end, collapse

_ERROR = 0.0015  # of the accuracy
_FIRST_REPEATS, _MOST_REPEATS, _MOST_S = 16, 1 << 12, 3.0


def closed_form(scenario: ProductScenario) -> tuple[FloatArray, FloatArray, float, bool] | None:
    """The outputs' mean and variance, the share clipped, and whether that is exact. None if there is no such form."""
    if scenario.selection.sites or len(scenario.products) != 1:
        return None
    ((index, product),), layers, shapes = scenario.products.items(), scenario.net.layers, scenario.shapes
    model, layer, is_last = product.model, layers[index], index == len(layers) - 1
    if model.ageing or model.errors_by_cell or model.cell_gain_sd or model.stuck_off + model.stuck_on:
        return None
    if product.ranges.outputs is not None or affine_end(layers, index + 1, ()) < len(layers):
        return None
    if (output := model.output) is not None:
        plain = {type(step) for step in (*output.path.to_signal, *output.path.to_reading)} <= {
            Respond,
            Amplify,
            AddDark,
        }
        single = is_last and product.layout.columns == product.layout.outputs
        steady = model.averages * product.layout.across == 1 or all(
            term.white and not term.held for term in output.terms
        )
        if not (plain and steady and all(term.exact and (single or not term.shared) for term in output.terms)):
            return None
    if not is_last and len(shapes[index]) > 1:  # a convolution's positions share their programming error
        return None
    readout = None if is_last else collapse(layers, shapes, index + 1, len(layers))
    mean, variance = np.empty((2, len(scenario.inputs), scenario.sizes[-1]))

    def fill(block: slice) -> int:
        batch = execute(layers, scenario.inputs[block].astype(np.float64), stop=index)
        peaks = peaks_of(batch) if model.ranges == "per_sample" else 1.0
        rows = rows_of(layer, batch / peaks)
        centre, clipped = product.mean(rows)
        centre = with_bias(layer, batch_of(layer, batch, centre) * peaks).reshape(len(batch), -1)
        spread = (batch_of(layer, batch, product.variance(rows, programming=True)) * peaks**2).reshape(centre.shape)
        mean[block], variance[block] = (readout.forward(centre), spread @ readout.w**2) if readout else (centre, spread)
        return clipped

    positions = scenario.sizes[index + 1] // product.layout.outputs
    clipped = sum(map_blocks(fill, len(mean), max(scenario.values_per_sample, positions * product.layout.inputs)))
    # Noise that follows the weights held is taken at the weights meant.
    follows = isinstance(model.read_sd, tuple) or product.ranges.shot or (output and any(t.power for t in output.terms))
    return mean, variance, clipped / (len(mean) * scenario.analog_values), not (model.programming_sd and follows)


class ProductPrediction(ProductOutputs):
    def __init__(
        self,
        scenario: ProductScenario,
        standard_error: float | None,
        *,
        fallback: bool = True,
        progress: bool | None = None,
    ) -> None:
        self._scenario, self._error, self._progress = scenario, checked_error(standard_error), progress
        self._reruns_sampled = product_reruns(scenario, _FIRST_REPEATS)
        super().__init__(None, ProductSampling(scenario), Reruns(self._variance_under, self._reruns_sampled.votes))
        if not fallback and self._closed_form is None:
            raise InputError("these products have no closed form, and must be sampled: allow fallback")

    @functools.cached_property
    def _closed_form(self) -> tuple[FloatArray, FloatArray, float, bool] | None:
        return closed_form(self._scenario)

    @functools.cached_property
    def _sampled(self) -> Distribution:
        """A first round shows how much the decisions vary, and so how many programmings any set of labels needs."""
        scenario, sampling = self._scenario, self._sampling
        first = sampling.run(_FIRST_REPEATS, progress=self._progress)
        votes, error = first.votes(), self._error or _ERROR
        between = np.mean(sampling.winners == votes.shares.argmax(axis=1), axis=1).var()
        within = votes.standard_error(votes.shares.max(axis=1).clip(0.5)) ** 2 * votes.shots
        wanted = max(between, within) / error**2
        if self._error is None:
            # Spare time goes to each sample's variance.
            wanted = min(
                max(wanted, min(256, _MOST_S / 3 / scenario.seconds)), _MOST_S / scenario.seconds, _MOST_REPEATS
            )
        more = math.ceil(wanted) - _FIRST_REPEATS
        return sampling.run(more, progress=self._progress) if more > 0 else first

    @functools.cached_property
    def _votes(self) -> Votes:
        return self._sampled.votes()

    @functools.cached_property
    def _distribution(self) -> Distribution:
        if self._closed_form is None:
            return self._sampled
        mean, variance, clipped, exact = self._closed_form
        return Distribution(mean, variance, lambda: self._votes, "exact" if exact else "moments", clipped)

    def _variance_under(self, models: Mapping[str, Model]) -> FloatArray:
        found = None if self._closed_form is None else closed_form(self._scenario.under(models))
        return self._reruns_sampled.variance(models) if found is None else found[1]
