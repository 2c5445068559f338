"""Which modules of a model are analog, and on what hardware."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import nn

from hwnoise.core.calibration import model_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.torch.products.layers import multiplying_layers


class Picked(NamedTuple):
    layer: nn.Module
    hardware: Any
    by_name: bool
    """Whether it was asked for itself. If only its class or a glob was, the model need not use it."""
    key: Any = None
    """Its key, if the models came in a dictionary."""


def picked_layers(model: nn.Module, picks: Any, hardware: Any) -> dict[str, Picked]:
    """By name, in the model's order. Either `picks` or `hardware` may be a dictionary from picks to models."""
    if isinstance(picks, Mapping):
        picks, hardware = None, picks
    if isinstance(hardware, Mapping) and picks is not None:
        raise InputError("a dictionary of models names its own layers: leave out analog")
    modules = dict(model.named_modules(remove_duplicate=False))
    wanted = hardware.items() if isinstance(hardware, Mapping) else [(picks, hardware)]
    found: dict[int, tuple[str, Picked]] = {}
    for pick, its_hardware in wanted:
        multiplies = isinstance(model_of(its_hardware), MatrixModel)
        everywhere = [(name, False) for name in multiplying_layers(model)] if multiplies and pick is None else []
        if multiplies and pick is None and not everywhere:
            raise InputError("the model has no Linear, convolution or attention layer that a MatrixModel could take")
        for name, by_name in everywhere or _names(modules, pick):
            layer, key = _called(modules, name), pick if isinstance(hardware, Mapping) else None
            name = name.rpartition(".")[0] if multiplies and layer is not modules[name] else name
            found[id(layer)] = name, Picked(layer, its_hardware, by_name, key)
    if not found:
        raise InputError("no layer is picked, so no noise would enter")
    blocks = [name for name, picked in found.values() if isinstance(model_of(picked.hardware), MatrixModel)]
    products = [id(layer) for name in blocks for layer in multiplying_layers(modules[name]).values()]
    if len(set(products)) < len(products):
        raise InputError("a layer's product is picked twice: once by itself, or in a block, and once in another block")
    order = {name: place for place, name in enumerate(modules)}
    return dict(sorted(found.values(), key=lambda entry: order[entry[0]]))


def _names(modules: dict[str, nn.Module], pick: Any) -> list[tuple[str, bool]]:
    if pick is None:
        raise InputError("a NoiseModel acts on the outputs of the layers that you pick, as in analog=nn.Linear")
    if isinstance(pick, str | int) and str(pick) in modules:
        if _is_listing(modules[str(pick)]):
            raise InputError(f"torch never calls the layer {pick!r} itself: pick its members, as in '{pick}.*'")
        return [(str(pick), True)]
    if isinstance(pick, type):
        names = [name for name, module in modules.items() if isinstance(module, pick) and not _is_listing(module)]
    elif isinstance(pick, str | int):
        names = []
        for name, module in list(modules.items())[1:]:
            # "blocks.*" also matches all that is inside each block, which would then get the noise twice.
            inside = bool(names) and name.startswith(f"{names[-1]}.")
            if fnmatchcase(name, str(pick)) and not _is_listing(module) and not inside:
                names.append(name)
        of_class = (
            name for name, module in modules.items() if str(pick) in (kind.__name__ for kind in type(module).__mro__)
        )
        names = names or [name for name in of_class if not _is_listing(modules[name])]
    elif isinstance(pick, nn.Module):
        names = [name for name, module in modules.items() if module is pick]
    elif isinstance(pick, Iterable):
        return [entry for one in pick for entry in _names(modules, one)]
    else:
        raise InputError(f"layers are picked by name, glob or class, such as nn.Linear, not by {pick!r:.60}")
    if not names:
        shown = f"of the class {pick.__name__}" if isinstance(pick, type) else repr(pick)
        raise InputError(f"the model has no layer {shown}: its layers are {list(modules)[1:]!r:.2000}")
    first_names = {id(modules[name]): name for name in reversed(names)}
    return [(name, False) for name in first_names.values()]


def _is_listing(module: nn.Module) -> bool:
    return isinstance(module, nn.ModuleList | nn.ModuleDict | nn.ParameterList | nn.ParameterDict)


def _called(modules: dict[str, nn.Module], name: str) -> nn.Module:
    """Attention never calls its `out_proj`, but uses its weights. Their outputs are the same."""
    owner = modules[name.rpartition(".")[0]]
    return owner if isinstance(owner, nn.MultiheadAttention) else modules[name]
