"""One matrix product of a model, on a `MatrixModel` or through a device."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch

from hwnoise.core.arrays import FloatArray, Seed
from hwnoise.core.calibration import model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.emulator.sampling.streams import new_key
from hwnoise.networks.products.on_device import DeviceProduct, matrix_for
from hwnoise.networks.products.ranges import ProductRanges, needs_range
from hwnoise.networks.products.step import Product
from hwnoise.torch.bookkeeping import ClipCount, share_clipped
from hwnoise.torch.native import is_native
from hwnoise.torch.products.cells import Written, uploaded, written
from hwnoise.torch.products.geometry import Vectors, matrix_of
from hwnoise.torch.products.host import HostProduct
from hwnoise.torch.products.native import NativeProduct
from hwnoise.torch.products.typical import Typical
from hwnoise.torch.site import SiteModule, Watcher, is_frozen, on_host
from hwnoise.torch.wording import described


class MatrixProduct(SiteModule):
    """Is called with the inputs, the weights, the bias and the geometry. The bias is added digitally.

    The programming error stays until the weights change, or until `program` is called.
    """

    carries = False

    def __init__(self, model: MatrixModel, rng: Seed, hardware: Any = None) -> None:
        super().__init__(rng, hardware)
        self._model, self.programming = model if hardware is None else matrix_for(hardware, model), 0
        self._chip = self.shots.take(1, 1)  # without a seed, torch's generator chooses the chip
        self.placed: ProductRanges | None = None

    @property
    def noise(self) -> MatrixModel:
        """It may be assigned at any time. The ranges and the programming then stay, so `age_s` ages the same chip."""
        return self._model

    @noise.setter
    def noise(self, source: Any) -> None:
        if not isinstance(model := model_of(source), MatrixModel):
            raise InputError("this layer's product is analog, so it takes a MatrixModel: insert again for a NoiseModel")
        model = model if self.hardware is None else matrix_for(self.hardware, model)
        self.placed = self.placed and _carried_over(self.placed, self._model, model)
        self._model, self._prepared = model, {}

    def program(self, number: int | None = None) -> None:
        number = self.programming + 1 if number is None else number
        if number != self.programming:
            self.programming = number
            self._prepared.pop("host", None)

    def clean(self, *arguments: Any) -> torch.Tensor:
        x, weight, bias, geometry = arguments
        return cast(torch.Tensor, geometry.exact(x, weight, bias))

    def forward(self, x: torch.Tensor, weight: torch.Tensor, bias: Any, geometry: Vectors) -> torch.Tensor:
        if is_frozen() or not x.numel():
            return self.clean(x, weight, bias, geometry)
        passed = torch.compiler.disable(self._pass) if torch.compiler.is_compiling() else self._pass  # type: ignore[no-untyped-call]
        return cast(torch.Tensor, passed(x, weight, bias, geometry))

    def _pass(self, x: torch.Tensor, weight: torch.Tensor, bias: Any, geometry: Vectors) -> torch.Tensor:
        if x.shape[1] != weight.shape[1] * geometry.groups or not x.is_floating_point():
            raise InputError(
                f"the layer takes {weight.shape[1] * geometry.groups} floats, not {x.shape[1]} of {x.dtype}"
            )
        if self.placed is None and self.needs_data:
            raise InputError("this MatrixModel needs ranges that the layer does not have yet: call inserted.place(x)")
        dtype, wide = x.dtype, torch.promote_types(x.dtype, torch.float32)
        version = 0 if weight.is_inference() else weight._version
        x, weight = x.to(wide), weight.to(x.device, wide)  # under DataParallel, the weights are the original's
        with torch.no_grad(), torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            outputs, effective, clipped = self._multiplied(x, weight, geometry, version)
            if bias is not None:
                outputs += bias.to(outputs).reshape(-1, *[1] * (outputs.dim() - 2))
        model = self._model
        parts = math.ceil(weight[0].numel() / (model.inputs or weight[0].numel()))
        self.count.add(clipped, x.numel() + outputs.numel() * parts * model.copies * model.channels_per_weight)
        if torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, weight, bias)):
            bias = bias if bias is None else bias.to(outputs)
            outputs = _StraightThrough.apply(x, weight, bias, [outputs, effective()], geometry, self._input_ends())  # type: ignore[no-untyped-call]
        return outputs.to(dtype)

    def _multiplied(
        self, x: torch.Tensor, weight: torch.Tensor, geometry: Vectors, version: int
    ) -> tuple[torch.Tensor, Callable[[], torch.Tensor], Any]:
        if self.hardware is not None:
            if not x.isfinite().all():
                raise InputError("the activations hold NaN or infinity, so nothing was driven")
            host = self._host(weight)
            outputs, clipped = host.by_rows(x, geometry, DeviceProduct(host.product, self.hardware).in_layer_range)
            return torch.from_numpy(outputs).to(x), weight.detach, clipped
        if is_native(x) or geometry.groups > 1:
            if "native" not in self._prepared:
                self._prepared["native"] = NativeProduct(self._model, self._ranges(), len(weight))
            if (native := self._prepared["native"]).covers_the_model:
                copies = self._written(weight, version)
                found, clipped = native.forward(x, geometry, copies, self.shots.generator(x.device))
                return found, lambda: _effective(self._model, copies).T.reshape(weight.shape), clipped
        host = self._host(weight)
        outputs, clipped = host.sampled(x, geometry, self.shots.take)
        return torch.from_numpy(outputs).to(x.device), lambda: host.effective, clipped

    def _ranges(self) -> ProductRanges:
        return self.placed or ProductRanges(outputs=self._model.output_range, shot=self._model.shot)

    def _host(self, weight: torch.Tensor) -> HostProduct:
        host: HostProduct | None = self._prepared.get("host")
        if host is not None and host.holds(weight):
            return host
        self.programming += host is not None

        def build(matrix: FloatArray) -> Product:
            return Product(matrix, self._model, self._ranges(), rng=[self.shots.key, self._chip])

        self._prepared["host"] = host = HostProduct(weight, build, self.programming)
        return host

    def _written(self, weight: torch.Tensor, version: int) -> list[Written]:
        """To compare weights would wait for the GPU. So they are written for each call, with the same draws until
        torch has counted a change.
        """
        if self._model.has_cell_map:
            host = self._host(weight)
            if self._prepared.get("uploaded", [None])[0] is not host:
                self._prepared["uploaded"] = host, uploaded(host, weight)
            return cast(list[Written], self._prepared["uploaded"][1])
        seed = new_key([self.shots.key, self._chip, self.programming, version])
        generator = None if weight.is_meta else torch.Generator(weight.device).manual_seed(seed)
        return [written(self._model, matrix_of(weight), generator) for _ in range(self._model.copies)]

    def _input_ends(self) -> tuple[float, float] | None:
        model, ranges = self._model, self._ranges()
        if model.ranges == "per_sample" or not (needs_range(model) or self.hardware is not None):
            return None
        return -ranges.inputs * ranges.signed, ranges.inputs

    # Ranges.

    @property
    def needs_data(self) -> bool:
        model = self._model
        scaled = model.ranges != "per_sample" and (needs_range(model) or self.hardware is not None)
        return bool(scaled or model.photons_per_multiply or (model.output_bits and not model.output_range))

    def watcher(self) -> Watcher:
        return _ProductWatcher(self)

    def saved_ranges(self) -> dict[str, torch.Tensor]:
        fields = {} if self.placed is None else self.placed._asdict()
        return {name: torch.tensor(value, dtype=torch.float64) for name, value in fields.items() if value is not None}

    def load_ranges(self, saved: dict[str, torch.Tensor]) -> None:
        if not saved and not self.needs_data:
            return
        found = {name: float(value) for name, value in saved.items() if not value.dim()}
        model = self._model
        needed = {"inputs", "signed", "shot", *["outputs"] * bool(model.output_bits and not model.output_range)}
        if needed - set(found) or not all(0 <= value < math.inf for value in found.values()) or not found["inputs"]:
            raise InputError("no ranges of such a product are saved for it")
        outputs = model.output_range or (found["outputs"] if model.output_bits else None)
        shot = found["shot"] if model.photons_per_multiply else model.shot
        self.placed, self._prepared = ProductRanges(found["inputs"], bool(found["signed"]), outputs, shot), {}

    def extra_repr(self) -> str:
        return described(self._model)


def _carried_over(ranges: ProductRanges, old: MatrixModel, new: MatrixModel) -> ProductRanges | None:
    """None if the new model needs a range that only data can give."""
    outputs, shot = new.output_range or (ranges.outputs if new.output_bits else None), new.shot
    if new.photons_per_multiply:
        shot = ranges.shot * (old.photons_per_multiply or 0.0) / new.photons_per_multiply
    lacking = (new.output_bits and outputs is None) or (new.photons_per_multiply and not old.photons_per_multiply)
    if lacking or (old.ranges == "per_sample") != (new.ranges == "per_sample"):
        return None
    return ranges._replace(outputs=outputs, shot=shot)


def _effective(model: MatrixModel, copies: list[Written]) -> torch.Tensor:
    return torch.stack([copy.combined(model, copy.cells, 1.0) for copy in copies]).mean(0)


class _ProductWatcher(Watcher):
    def __init__(self, site: MatrixProduct) -> None:
        self._site, self._typical = site, Typical()

    def see(self, *arguments: Any) -> None:
        x, self._weight, _, geometry = arguments
        self._typical.add(x, geometry)

    def settle(self) -> None:
        site = self._site
        rows = self._typical.rows(site.noise.ranges)
        site.placed, site._prepared = Product(on_host(matrix_of(self._weight)), site.noise, rows, rng=0).ranges, {}


class _StraightThrough(torch.autograd.Function):
    """Backward through the weights as they were programmed, and straight through noise, rounding and the ADC."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, weight: Any, bias: Any, found: list[torch.Tensor], geometry: Vectors, ends: Any
    ) -> torch.Tensor:
        context.save_for_backward(x, found[1])
        context.geometry, context.ends = geometry, ends
        return found[0]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        held = x if context.ends is None else x.clamp(*context.ends)
        at_x, at_weight = context.geometry.backward(gradient, held, weight, list(wanted[:2]))
        if at_x is not None and held is not x:
            at_x.masked_fill_(held != x, 0.0)
        at_bias = gradient.sum([0, *range(2, gradient.dim())]) if wanted[2] else None
        return at_x, at_weight, at_bias, None, None, None


class BlockProducts(torch.nn.Module):
    """The products of one block, such as attention, under the names that they have in it."""

    def sites(self) -> list[MatrixProduct]:
        return [module for module in self.modules() if isinstance(module, MatrixProduct)]

    @property
    def noise(self) -> MatrixModel:
        return self.sites()[0].noise

    @noise.setter
    def noise(self, source: Any) -> None:
        for site in self.sites():
            site.noise = source

    @property
    def clipped(self) -> float:
        counts: list[ClipCount] = [site.count for site in self.sites()]
        return share_clipped(counts)
