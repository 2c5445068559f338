"""Stands in for the `forward` of layers that multiply, so that their products go through sites."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from hwnoise.core.errors import InputError
from hwnoise.torch.attachments import Attachment, Switch, is_transposed_linear
from hwnoise.torch.products.geometry import Patches, Vectors
from hwnoise.torch.products.site import BlockProducts, MatrixProduct

_VECTORS = Vectors()
_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
_OTHER_PRODUCTS = (nn.RNNBase, nn.RNNCellBase, nn.Conv3d, nn.Bilinear, nn.modules.conv._ConvTransposeNd)


class Instead(Attachment):
    """The layer's own class and weights stay. Only this instance gets another `forward`."""

    def __init__(self, layer: nn.Module, switch: Switch, site: Any) -> None:
        super().__init__(layer, switch)
        self.site, self._before = site, vars(layer).get(self.method)
        vars(layer)[self.method] = self.forward

    method = "forward"

    def detach(self) -> None:
        super().detach()
        if vars(self.layer).get(self.method) == self.forward:
            del vars(self.layer)[self.method]
            vars(self.layer).update({self.method: self._before} if self._before else {})

    def forward(self, input: torch.Tensor) -> Any:
        layer: Any = self.layer
        weight = layer.weight.T if is_transposed_linear(layer) else layer.weight
        return self._linear(self.site, input, weight, layer.bias)

    def _linear(self, site: MatrixProduct, x: torch.Tensor, weight: torch.Tensor, bias: Any) -> torch.Tensor:
        if x.dim() == 2:
            return self.switch.through(site, x, weight, bias, _VECTORS)
        outputs = self.switch.through(site, x.reshape(-1, x.shape[-1]), weight, bias, _VECTORS)
        return outputs.reshape(*x.shape[:-1], len(weight))


class _Convolution(Instead):
    method = "_conv_forward"  # so a subclass keeps what its `forward` does to the inputs or the weights

    def forward(self, input: torch.Tensor, weight: Any = None, bias: Any = None) -> Any:
        layer: Any = self.layer
        pads, batched = list(layer._reversed_padding_repeated_twice), input.dim() == weight.dim()
        x, flat = input if batched else input[None], isinstance(layer, nn.Conv1d)
        even = layer.padding_mode == "zeros" and len(set(pads)) == 1 and not flat
        if any(pads) and not even:
            x = functional.pad(x, pads, "constant" if layer.padding_mode == "zeros" else layer.padding_mode)
        x, weight = (x[:, :, None], weight[:, :, None]) if flat else (x, weight)
        outputs = self.switch.through(self.site, x, weight, bias, Patches.of(layer, pads[0] * even))
        outputs = outputs[:, :, 0] if flat else outputs
        return outputs if batched else outputs[0]


class _Attention(Instead):
    """Its four projections are analog. The products of two activations stay digital."""

    def forward(  # type: ignore[override]
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        key_padding_mask: torch.Tensor | None = None,
        need_weights: bool = True,
        attn_mask: torch.Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        layer: Any = self.layer
        if is_causal and attn_mask is None:
            raise InputError("is_causal only describes attn_mask, so give that too")
        batched, packed = query.dim() == 3, layer.in_proj_weight is not None
        weights = layer.in_proj_weight.chunk(3) if packed else [getattr(layer, f"{n}_weight") for n in _PROJECTIONS[:3]]
        biases = [None] * 3 if layer.in_proj_bias is None else layer.in_proj_bias.chunk(3)
        projected = []
        for name, x, weight, bias, extra in zip(
            _PROJECTIONS, (query, key, value), weights, biases, (None, layer.bias_k, layer.bias_v), strict=False
        ):
            x = x[None] if not batched else x if layer.batch_first else x.transpose(0, 1)
            y = self._linear(getattr(self.site, name), x, weight, bias)
            y = y if extra is None else torch.cat([y, extra.expand(len(y), 1, -1)], 1)
            y = functional.pad(y, (0, 0, 0, 1)) if layer.add_zero_attn and name != "q_proj" else y
            projected.append(torch.unflatten(y, 2, (layer.num_heads, -1)).transpose(1, 2))
        q, k, v = projected
        mask, dropout, shares = _mask(attn_mask, key_padding_mask, q, k.shape[2]), layer.dropout * layer.training, None
        if need_weights:
            scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[3])
            shares = functional.dropout((scores if mask is None else scores + mask).softmax(3), dropout)
            mixed, shares = shares @ v, shares.mean(1) if average_attn_weights else shares
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, mask, dropout)
        out = layer.out_proj
        y = self._linear(self.site.out_proj, mixed.transpose(1, 2).flatten(2), out.weight, out.bias)
        if not batched:
            return y[0], shares if shares is None else shares[0]
        return y if layer.batch_first else y.transpose(0, 1), shares


def _mask(pairs: torch.Tensor | None, padding: torch.Tensor | None, q: torch.Tensor, keys: int) -> torch.Tensor | None:
    """What is added to the scores (sample, head, query, key)."""
    masks = [] if pairs is None else [torch.unflatten(pairs, 0, q.shape[:2]) if pairs.dim() == 3 else pairs]
    masks += [] if padding is None else [padding.reshape(len(q), 1, 1, -1)]
    added = [one if one.is_floating_point() else torch.where(one, -math.inf, 0.0) for one in masks]
    total = sum(added[1:], added[0]) if added else None
    return total if total is None else functional.pad(total.to(q.dtype), (0, keys - total.shape[-1]))


def _stand_in(layer: nn.Module) -> type[Instead] | None:
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        return _Convolution
    for kind, stand_in in ((nn.Linear, Instead), (nn.MultiheadAttention, _Attention)):
        if isinstance(layer, kind) and type(layer).forward is kind.forward:
            return stand_in
    return Instead if is_transposed_linear(layer) else None


def multiplying_layers(block: nn.Module) -> dict[str, nn.Module]:
    """Those whose products can be analog, by their names in the block."""
    found: dict[str, nn.Module] = {}
    for name, layer in block.named_modules():
        within_attention = isinstance(found.get(name.rpartition(".")[0]), nn.MultiheadAttention) and name
        if _stand_in(layer) and not within_attention:
            found[name] = layer
    return found


def left_digital(model: nn.Module) -> list[str]:
    """The layers that multiply in a way of their own."""
    kinds = (*_OTHER_PRODUCTS, nn.Linear, nn.MultiheadAttention)
    return [name for name, layer in model.named_modules() if isinstance(layer, kinds) and not _stand_in(layer)]


def attach_products(block: nn.Module, switch: Switch, new_site: Callable[[], MatrixProduct]) -> nn.Module:
    """The block's one site, or a group of them."""
    layers = multiplying_layers(block)
    if not layers or left_digital(block):
        kind = type(block.get_submodule((left_digital(block) or [""])[0])).__name__
        raise InputError(
            f"a MatrixModel cannot do the work of {kind}. It takes Linear, Conv1d, Conv2d and MultiheadAttention "
            "with their own forward, Hugging Face's Conv1D, and blocks that hold these"
        )
    group = BlockProducts()
    for name, layer in layers.items():
        site: nn.Module = new_site() if (stand_in := _stand_in(layer)) is not _Attention else BlockProducts()
        for projection in _PROJECTIONS if stand_in is _Attention else ():
            site.add_module(projection, new_site())
        assert stand_in is not None
        stand_in(layer, switch, site)
        if not name:
            return site
        owner: nn.Module = group
        for step in name.split(".")[:-1]:
            owner = owner._modules.setdefault(step, BlockProducts())  # type: ignore[assignment]
        owner._modules[name.rpartition(".")[2]] = site
    return group
