"""Puts noise, or a device, after named layers of any model. Hooks do it, so the model's `state_dict` stays as it is."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import torch

from hwnoise.core.arrays import Seed, generator
from hwnoise.core.calibration import Calibration, noise_of
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.formats.chain import names_in
from hwnoise.networks.layers.base import Analog
from hwnoise.torch.modules import AnalogNoise, DeviceLayer, Physical


class _After:
    """The hook. While the model is being placed it only notes the ends of what passes."""

    def __init__(self, module: Physical) -> None:
        self.module = module
        self.ends: list[float] | None = None

    @property
    def analog(self) -> Analog:
        return self.module.analog

    def __call__(self, layer: torch.nn.Module, inputs: Any, outputs: Any) -> torch.Tensor:
        if not isinstance(outputs, torch.Tensor):
            raise InputError(
                f"{type(layer).__name__} puts out a {type(outputs).__name__}: name one that gives a tensor"
            )
        if self.ends is None:
            return self.module.forward(outputs)
        self.ends += [float(end) for end in torch.aminmax(outputs)]
        return outputs


class Inserted:
    """What `insert` put into a model. As a `with` block, it takes everything out again at the end."""

    def __init__(self, model: torch.nn.Module, layers: dict[str, Physical]) -> None:
        self.model, self.layers = model, layers
        self._hooks = {name: _After(layer) for name, layer in layers.items()}
        self._handles = [model.get_submodule(name).register_forward_hook(hook) for name, hook in self._hooks.items()]

    def place(self, x: Any) -> None:
        """Set each range to what the clean activations cover on `model(x)`, and zero. A tuple is several arguments."""
        hooks = [hook for module in self.model.modules() for hook in _hooks_of(module)]
        modes = {module: module.training for module in self.model.modules()}
        try:
            for hook in hooks:
                hook.ends = []
            with torch.no_grad():
                self.model.eval()(*(x if isinstance(x, tuple) else (x,)))
            for name, hook in self._hooks.items():
                if not hook.ends:
                    raise InputError(f"the model never calls its layer {name!r} on x")
                low, high = (float(end) for end in torch.aminmax(torch.tensor([0.0, *hook.ends], dtype=torch.float64)))
                hook.module.analog = replace(hook.analog, range=(low, 1.0 if high == low else high))
        finally:
            for hook in hooks:
                hook.ends = None
            for module, training in modes.items():
                module.training = training

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _hooks_of(module: torch.nn.Module) -> list[_After]:
    return [hook for hook in module._forward_hooks.values() if isinstance(hook, _After)]


def insert(
    model: torch.nn.Module,
    after: str | int | Iterable[str | int],
    noise: NoiseModel | Calibration,
    x: Any = None,
    *,
    device: Device | None = None,
    shots: int = 1,
    batch_axes: int = 1,
    rng: Seed = None,
) -> Inserted:
    """Make the outputs of the layers named in `after` analog, in place: with `noise`, or through an open `device`.

    Names are those of `model.named_modules()`. Where the noise has a span, the ranges are taken from the inputs `x`.
    """
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    modules, names = dict(model.named_modules(remove_duplicate=False)), names_in(after)
    for name in names:
        if name not in modules:
            raise InputError(f"the model has no layer {name!r}: its layers are {list(modules)[1:]!r:.2000}")
        owner = modules[name.rpartition(".")[0]]
        listing = isinstance(modules[name], torch.nn.ModuleList | torch.nn.ModuleDict)
        if listing or (type(owner) is torch.nn.MultiheadAttention and name):
            raise InputError(f"torch never calls the layer {name!r} itself, so no noise would enter: name another")
        if _hooks_of(modules[name]):
            raise InputError(f"layer {name!r} is analog already: remove that first")
    if not names or len({modules[name] for name in names}) < len(names):
        raise InputError(f"after must name each analog layer once, not {names}")
    needs_ranges = device is not None or noise_of(noise).span is not None
    if needs_ranges and x is None:
        raise InputError("a device has a span, so give x: inputs from which to take each layer's range")
    options: dict[str, Any] = {"range": (0, 1) if needs_ranges else None, "shots": shots, "batch_axes": batch_axes}
    streams = [None] * len(names) if rng is None else generator(rng).spawn(len(names))
    layers: dict[str, Physical] = {
        name: AnalogNoise(noise, rng=stream, **options) if device is None else DeviceLayer(device, noise, **options)
        for name, stream in zip(names, streams, strict=True)
    }
    inserted = Inserted(model, layers)
    try:
        if x is not None:
            inserted.place(x)
    except BaseException:
        inserted.remove()
        raise
    return inserted
