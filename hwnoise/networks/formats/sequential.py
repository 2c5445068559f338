"""Reads a `torch.nn.Sequential`, as it computes in `eval()`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hwnoise.core.errors import InputError
from hwnoise.networks.formats.chain import THROUGH_TORCH, Chain, Names, batch_normalization, convolution, pooling
from hwnoise.networks.layers.activations import GELU, Clip, LeakyReLU, ReLU, Sigmoid, SiLU, Softplus, Tanh
from hwnoise.networks.layers.base import Analog, Dense, Flatten, Layer
from hwnoise.networks.layers.imported import GlobalMeanPool, Reshape
from hwnoise.networks.layers.pooling import MaxPool, MeanPool
from hwnoise.networks.network import Network

_NO_EFFECT = ("Identity", "Dropout", "Dropout1d", "Dropout2d", "AlphaDropout")
_ACTIVATIONS = {"ReLU": ReLU, "Sigmoid": Sigmoid, "Tanh": Tanh, "SiLU": SiLU}


def read_sequential(model: Any, analog: Names) -> Network:
    if _kind(model) != "Sequential":
        raise InputError(
            f"a network comes from a file or a plain torch.nn.Sequential, not from {type(model).__name__}. "
            f"{THROUGH_TORCH}"
        )
    chain, modules = Chain(analog), list(_leaves(model, ""))
    if modules and _kind(last := modules[-1][1]) in ("Softmax", "LogSoftmax") and last.dim in (None, 1, -1):
        modules.pop()
    marked = False
    for name, module in modules:
        hooks = [_marker(hook) for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())]
        marker = _marker(module) or next(iter(hooks), None)
        marked |= marker is not None
        try:
            if None in hooks:
                raise InputError("it has a hook, which may change what it computes")
            if _marker(module) is None and _kind(module) not in _NO_EFFECT:
                chain.add(_layer(module))
        except InputError as error:
            raise InputError(f"module {name}, {type(module).__name__}: {error}") from None
        chain.reached([name], marker)
    return chain.network(mark_hidden=not marked)


def _marker(part: Any) -> Analog | None:
    """The modules and hooks of hwnoise.torch hold one."""
    return marker if isinstance(marker := getattr(part, "analog", None), Analog) else None


def _kind(module: Any) -> str | None:
    """The class in torch.nn whose `forward` the module uses."""
    owner = next((kind for kind in type(module).__mro__ if kind.__module__.startswith("torch.nn.modules.")), None)
    return owner.__name__ if owner and getattr(owner, "forward", None) is type(module).forward else None


def _leaves(model: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, module in model._modules.items():  # named_children would skip a module's second use
        if _kind(module) == "Sequential" and not (module._forward_hooks or module._forward_pre_hooks):
            yield from _leaves(module, f"{prefix}{name}.")
        else:
            yield prefix + name, module


def _array(tensor: Any) -> Any:
    if tensor is None:
        return None
    values = tensor.detach().cpu()
    return np.array((values if values.element_size() == 8 else values.float()).numpy())


def _pair(value: Any) -> list[int]:
    return list(value) if isinstance(value, tuple | list) else [value, value]


def _layer(module: Any) -> Layer:
    match kind := _kind(module):
        case "Linear":
            return Dense(np.ascontiguousarray(_array(module.weight).T), _array(module.bias))
        case "ReLU" | "Sigmoid" | "Tanh" | "SiLU":
            return _ACTIVATIONS[kind]()
        case "GELU":
            return GELU(module.approximate)
        case "LeakyReLU":
            return LeakyReLU(module.negative_slope)
        case "Softplus" if module.beta == 1 and module.threshold >= 20:
            return Softplus()
        case "Hardtanh" | "ReLU6":
            return Clip(module.min_val, module.max_val)
        case "Flatten" if (module.start_dim, module.end_dim) == (1, -1):
            return Flatten()
        case "Unflatten" if module.dim in (1, -1):
            return Reshape(tuple(module.unflattened_size))
        case "Conv2d" if module.padding_mode == "zeros":
            left, right, top, bottom = module._reversed_padding_repeated_twice
            weights = _array(module.weight), _array(module.bias)
            return convolution(*weights, module.stride, (top, left, bottom, right), module.dilation, module.groups)
        case "MaxPool2d" | "AvgPool2d":
            plain = _pair(module.padding) == [0, 0] and _pair(getattr(module, "dilation", 1)) == [1, 1]
            plain &= not (module.ceil_mode or getattr(module, "divisor_override", None))
            pool = MaxPool if kind == "MaxPool2d" else MeanPool
            return pooling(pool, _pair(module.kernel_size), _pair(module.stride), plain=plain)
        case "AdaptiveAvgPool2d" if _pair(module.output_size) == [1, 1]:
            return GlobalMeanPool()
        case "BatchNorm1d" | "BatchNorm2d" if module.running_mean is not None:
            mean, variance = _array(module.running_mean), _array(module.running_var)
            gain = np.ones_like(mean) if module.weight is None else _array(module.weight)
            bias = np.zeros_like(mean) if module.bias is None else _array(module.bias)
            return batch_normalization(gain, bias, mean, variance, module.eps, 1 if kind == "BatchNorm1d" else 3)
    raise InputError(f"a Network has no such layer, or not with these settings. {THROUGH_TORCH}")
