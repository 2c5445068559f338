"""A network with products on a device, its inputs and its models: what `simulate` and the analyses start from."""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hwnoise.core.arrays import FloatArray
from hwnoise.core.blocks import map_blocks
from hwnoise.core.calibration import Calibration, Hardware, Model, model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.by_weight import rms
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.threads import one_blas_thread
from hwnoise.networks.execute import execute
from hwnoise.networks.layers.base import Dense
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.network import Network, network_of, widest
from hwnoise.networks.products.chip import Chip
from hwnoise.networks.products.step import Product, matrix_of, typical_rows
from hwnoise.networks.scenario import SAME_DRAWS, ranges_or_default
from hwnoise.networks.sites.analog_step import AnalogStep
from hwnoise.networks.sites.placement import placed
from hwnoise.networks.sites.selection import Noise, Picks, Selection, Site, multiplies, select

_TYPICAL_SAMPLES, _SAMPLES_FOR_LIGHT = 256, 2048  # the mean light needs more than a range does
_TYPICAL_VALUES = 1 << 20  # of the widest layer, unless that leaves fewer than 16 samples
_DENSE_VALUES = 1024  # for each row of a block, at most: BLAS needs a few hundred rows, however wide they are
_VISIBLE = 1e-4  # of the largest weight: far above the rounding of float32


def changed(hardware: Hardware, **fields: Any) -> Hardware:
    """With these fields of its `MatrixModel`, if it has one."""
    if not fields or not isinstance(model := model_of(hardware), MatrixModel):
        return hardware
    model = model.replace(**fields)
    return hardware.replace(matrix=model) if isinstance(hardware, Calibration) else model


def with_fields(selection: Selection, **fields: Any) -> Selection:
    """`changed` at each product, for the fields that are not None. Sites that share a calibration go on sharing it."""
    fields = {name: value for name, value in fields.items() if value is not None}
    new = {id(site.hardware): changed(site.hardware, **fields) for site in selection.products.values()}
    products = {index: Site(site.name, new[id(site.hardware)]) for index, site in selection.products.items()}
    return replace(selection, products=products)


def takes_products(noise: Noise | None, analog: Picks, metric: object = None, **for_products: object) -> bool:
    """`multiplies`, for a `Network`. Refuses the keywords that would have no effect."""
    if metric is not None:
        raise InputError("metric is for PyTorch modules: score a Network's result with accuracy or rms_error")
    found = multiplies(noise, analog)
    if not found and (given := [name for name, value in for_products.items() if value is not None]):
        raise InputError(f"{given[0]} is for a device that multiplies, and needs a MatrixModel")
    return found


def product_scenario_of(
    net: Network,
    x: ArrayLike,
    noise: Noise | None,
    analog: Picks = None,
    key: int = SAME_DRAWS,
    ranges: str | None = None,
    age_s: float | None = None,
) -> "ProductScenario":
    inputs, selection = (
        network_of(net).checked_inputs(x),
        with_fields(select(net, noise, analog), ranges=ranges, age_s=age_s),
    )
    if selection.sites:
        selection = placed(selection, inputs, ranges_or_default(ranges))
    return ProductScenario(selection, inputs, key)


def typical_inputs(selection: Selection, inputs: FloatArray) -> dict[int, FloatArray]:
    """What each product gets without noise, for evenly spaced samples and those with the most extreme values."""
    layers, products, each = selection.net.layers, selection.products, inputs[0].size
    lit = any(site.matrix.photons_per_multiply for site in products.values())
    affordable = max(16, (1 + 3 * lit) * _TYPICAL_VALUES // widest(selection.net.shapes(inputs.shape[1:])))
    count = min(len(inputs), affordable, _SAMPLES_FOR_LIGHT if lit else _TYPICAL_SAMPLES)
    extremes = map_blocks(lambda block: (inputs[block].min(), inputs[block].max(), block), len(inputs), each)
    lowest, highest = min(extremes, key=lambda found: found[0])[2], max(extremes, key=lambda found: found[1])[2]
    ends = [lowest.start + inputs[lowest].argmin() // each, highest.start + inputs[highest].argmax() // each]
    # Steps of the golden ratio follow no period in the data, such as that of classes that take turns.
    some = (np.arange(count) * 0.6180339887 % 1 * len(inputs)).astype(np.intp)
    found: dict[int, FloatArray] = {}

    def note(index: int, batch: FloatArray) -> FloatArray:
        found[index] = typical_rows(layers[index], batch)
        return batch if index == max(products) else layers[index].forward(batch)

    batch = inputs if count == len(inputs) else inputs[[*ends, *some]]
    with one_blas_thread():
        execute(layers, batch, stop=max(products) + 1, at=dict.fromkeys(products, note))
    return found


class ProductScenario:
    def __init__(
        self, selection: Selection, inputs: FloatArray, key: int, typical: dict[int, FloatArray] | None = None
    ) -> None:
        self.selection, self.net, self.inputs, self.key = selection, selection.net, inputs, key
        self.models = {name: model_of(hardware) for name, hardware in selection.hardware.items()}
        self.shapes = self.net.shapes(inputs.shape[1:])
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.typical = typical_inputs(selection, inputs) if typical is None else typical
        convolves = any(isinstance(layer, Conv2d) for layer in self.net.layers)
        self.values_per_sample = max(self.sizes) if convolves else min(max(self.sizes), _DENSE_VALUES)

    @functools.cached_property
    def products(self) -> dict[int, Product]:
        with one_blas_thread():
            return {
                index: Product(
                    matrix_of(self.net.layers[index]).astype(self.sampling_type, copy=False),
                    site.matrix,
                    self.typical[index],
                    rng=[self.key, *site.name.encode()],
                )
                for index, site in self.selection.products.items()
            }

    @functools.cached_property
    def steps(self) -> dict[int, AnalogStep]:
        return {
            index: AnalogStep(
                self.net.analog[index], self.sizes[index], site.model, rng=[self.key, *site.name.encode()]
            )
            for index, site in self.selection.sites.items()
        }

    @functools.cached_property
    def sampling_type(self) -> type[np.floating]:
        """float32, if that is the inputs' own type or its rounding is hidden under the devices' errors."""

        def is_coarse(model: MatrixModel) -> bool:
            bits = min(filter(None, (model.input_bits, model.weight_bits, model.output_bits)), default=32)
            sizes = rms(model.programming_sd), rms(model.read_sd), 2.0**-bits, model.shot**0.5
            return max(*sizes, (model.photons_per_multiply or math.inf) ** -0.5) > _VISIBLE

        peaks = [float(np.abs(rows).max()) or 1.0 for rows in self.typical.values()]
        peaks += [
            float(np.abs(layer.b).max()) + 1
            for layer in self.net.layers
            if isinstance(layer, Dense) and layer.b is not None
        ]
        coarse = any(is_coarse(site.matrix) for site in self.selection.products.values())
        fits = coarse and min(peaks, default=1) > 1e-12 and max(peaks, default=1) < 1e4
        return np.float32 if fits or self.inputs.dtype == np.float32 else np.float64

    @property
    def differs_by_programming(self) -> bool:
        drawn = {"programming", "ageing", "cell_gains", "stuck_cells"}
        return any(term.name in drawn for site in self.selection.products.values() for term in site.matrix.terms)

    @functools.cached_property
    def analog_values(self) -> int:
        """How many values of one sample can be clipped."""
        total = sum(self.sizes[index] for index in self.steps)
        for index, product in self.products.items():
            layout = product.layout
            total += self.sizes[index] + self.sizes[index + 1] // layout.outputs * layout.columns * len(layout.parts)
        return total

    @functools.cached_property
    def seconds(self) -> float:
        """Roughly what one pass of all samples takes on one core, with its programming."""
        each = sum(layer.cost_ns(shape) for layer, shape in zip(self.net.layers, self.shapes, strict=False))
        slow = sum(
            site.matrix.output is not None or site.matrix.has_cell_map for site in self.selection.products.values()
        )
        cells = sum(
            product.layout.known.size * (40 if product.model.ageing else 4) for product in self.products.values()
        )
        averages = max((product.model.averages for product in self.products.values()), default=1)
        return 1e-9 * (len(self.inputs) * (each + self.analog_values * averages * (30 if slow else 1)) + cells + 3e5)

    def under(self, models: Mapping[str, Model]) -> "ProductScenario":
        """With these models at the sites that they name, and ranges to suit. The other sites are clean."""
        sites, products = (
            {index: Site(name, models[name]) for index, (name, _) in kind.items() if name in models}
            for kind in (self.selection.sites, self.selection.products)
        )
        return ProductScenario(
            replace(self.selection, sites=sites, products=products), self.inputs, self.key, self.typical
        )

    def thinned(self, samples: int) -> "ProductScenario":
        """At most this many of the samples, evenly spaced, with the same ranges."""
        inputs = self.inputs[:: math.ceil(len(self.inputs) / samples)]
        return ProductScenario(self.selection, inputs, self.key, self.typical)

    def chips(self, number: int) -> dict[int, Chip]:
        return {index: product.programmed(number, self.sampling_type) for index, product in self.products.items()}

    def reaching(self, index: int) -> FloatArray:
        """What reaches a layer without noise, in float64."""
        inputs = self.inputs.astype(np.float64, copy=False)
        return Network(self.net.layers[:index])(inputs) if index else inputs

    def clean_outputs(self) -> FloatArray:
        return self.reaching(len(self.net.layers)).reshape(len(self.inputs), -1)
