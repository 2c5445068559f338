"""How sites are fixed to a model's layers. Hooks do it, so the model's `state_dict` and classes stay as they are."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from hwnoise.core.errors import InputError
from hwnoise.torch.carrying import AnalogModule
from hwnoise.torch.site import SiteModule

Visit: TypeAlias = Callable[[SiteModule, tuple[Any, ...]], torch.Tensor]
"""From a site and its arguments, to what leaves it."""


def clean(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
    return site.clean(*arguments)


class Switch:
    """One for each call of `insert`. Copies of the model share it, so they are switched off and freed with it."""

    def __init__(self) -> None:
        self.attachments: weakref.WeakSet[Attachment] = weakref.WeakSet()
        self._visit: Visit | None = None

    def through(self, site: SiteModule, *arguments: Any) -> torch.Tensor:
        return site.forward(*arguments) if self._visit is None else self._visit(site, arguments)

    @contextmanager
    def visiting(self, visit: Visit) -> Iterator[None]:
        before, self._visit = self._visit, visit
        try:
            yield
        finally:
            self._visit = before

    def __deepcopy__(self, memo: dict[int, Any]) -> "Switch":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Switch, ()


class Attachment:
    """A forward hook on one layer. Any hook also keeps a transformer layer off its fused path, which skips modules."""

    def __init__(self, layer: nn.Module, switch: Switch) -> None:
        self.__setstate__({"layer": layer, "switch": switch})
        layer.register_forward_hook(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.layer: nn.Module = state["layer"]
        self.switch: Switch = state["switch"]
        self.switch.attachments.add(self)

    def __call__(self, layer: nn.Module, inputs: Any, outputs: Any) -> Any:
        return None

    def detach(self) -> None:
        for key in [key for key, hook in self.layer._forward_hooks.items() if hook is self]:
            del self.layer._forward_hooks[key]
        self.switch.attachments.discard(self)


def attachments_in(model: nn.Module) -> list[Attachment]:
    return [hook for layer in model.modules() for hook in layer._forward_hooks.values() if isinstance(hook, Attachment)]


class Unnested(Attachment):
    """Given a padding mask, `nn.TransformerEncoder` would pass nested tensors, which have no plain shape."""

    def __init__(self, layer: nn.TransformerEncoder, switch: Switch) -> None:
        super().__init__(layer, switch)
        self._nested, layer.use_nested_tensor = layer.use_nested_tensor, False

    def detach(self) -> None:
        super().detach()
        others = [hook for hook in self.layer._forward_hooks.values() if isinstance(hook, Unnested)]
        if self._nested and others:
            others[0]._nested = True
        elif self._nested:
            vars(self.layer)["use_nested_tensor"] = True


class After(Attachment):
    """Passes a layer's output through a site. Of a tuple or a dict, that is the first entry."""

    def __init__(self, layer: nn.Module, switch: Switch, site: AnalogModule) -> None:
        super().__init__(layer, switch)
        self.site = site

    def _is_replaced(self) -> bool:
        """Whether an analysis has put a site of its own here, which would else apply a `Physical` curve twice."""
        return [hook for hook in self.layer._forward_hooks.values() if isinstance(hook, After)][-1] is not self

    @property
    def analog(self) -> Any:
        """For `load_network`."""
        return self.site.analog

    def __call__(self, layer: nn.Module, inputs: Any, outputs: Any) -> Any:
        if len(self.layer._forward_hooks) > 1 and self._is_replaced():
            return outputs
        if isinstance(layer, AnalogModule):  # an analysis has silenced it, and stands in for it
            return self.switch.through(self.site, inputs[0])
        if isinstance(layer, nn.RNNBase) and isinstance(outputs, tuple):
            return self._passed(outputs[0]), self._final_state(layer, outputs[1])
        return self._passed(outputs)

    def _passed(self, outputs: Any) -> Any:
        if isinstance(outputs, torch.Tensor):
            if outputs.dim() == 3 and _time_first(self.layer):
                return self.switch.through(self.site, outputs.transpose(0, 1)).transpose(0, 1)
            return self.switch.through(self.site, outputs)
        if isinstance(outputs, PackedSequence):
            return outputs._replace(data=self._passed(outputs.data))
        if isinstance(outputs, tuple | list) and outputs:
            parts = self._passed(outputs[0]), *outputs[1:]
            return getattr(outputs, "_make", type(outputs))(parts)
        if isinstance(outputs, Mapping) and outputs:
            changed: Any = copy.copy(outputs)
            first = next(iter(outputs))
            changed[first] = self._passed(outputs[first])
            return changed
        raise InputError(
            f"{type(self.layer).__name__} puts out a {type(outputs).__name__}: pick a layer that gives a tensor"
        )

    def _final_state(self, layer: nn.RNNBase, state: Any) -> Any:
        """The last layer's final state repeats part of the output. Many models read it there, so it gets noise too."""
        if isinstance(state, tuple):
            return self._final_state(layer, state[0]), state[1]
        ways = 1 + layer.bidirectional
        last = state[-ways:].movedim(0, -2)
        noisy = self.switch.through(self.site, last.reshape(-1, 1, ways * state.shape[-1]))
        return torch.cat([state[:-ways], noisy.reshape(last.shape).movedim(-2, 0)])


def _time_first(layer: nn.Module) -> bool:
    """Whether it gives (time, batch, feature). Samples must come first, since each is a shot."""
    return getattr(getattr(layer, "self_attn", layer), "batch_first", True) is False


def channel_axis_of(layer: nn.Module) -> int | None:
    """Where the layer's kind tells it. Layers that work token by token have their channels last."""
    if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d | nn.BatchNorm1d):
        return 1
    by_token = nn.Linear | nn.Embedding | nn.LayerNorm | nn.RMSNorm | nn.MultiheadAttention | nn.RNNBase
    return -1 if isinstance(layer, by_token) or is_transposed_linear(layer) else None


def is_transposed_linear(layer: nn.Module) -> bool:
    """Hugging Face's `Conv1D`, which is a linear layer with its weights as (in, out)."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf") and hasattr(layer, "weight")
