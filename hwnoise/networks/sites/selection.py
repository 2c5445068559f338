"""Which layers of a network are analog, and on what hardware."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from hwnoise.core.calibration import Hardware, model_of, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.core.noise.model import NoiseModel
from hwnoise.networks.layers.base import Analog, Dense, Layer
from hwnoise.networks.layers.convolution import Conv2d
from hwnoise.networks.network import Network, network_of

Pick: TypeAlias = str | int | type
"""A layer's name, a glob over names, a layer's index, or a class of layers."""
Noise: TypeAlias = Hardware | Mapping[Any, Hardware]
"""One model for all sites, or a model for each `Pick`."""
Picks: TypeAlias = Pick | Iterable[Pick] | Mapping[Any, Hardware] | None


class Site(NamedTuple):
    """A place where hardware acts."""

    name: str
    hardware: Hardware

    @property
    def model(self) -> NoiseModel:
        return noise_of(self.hardware)

    @property
    def matrix(self) -> MatrixModel:
        model = model_of(self.hardware)
        assert isinstance(model, MatrixModel)
        return model


@dataclass(frozen=True)
class Selection:
    net: Network
    """With an `Analog` layer after each other layer that was picked."""
    sites: dict[int, Site]
    """Where a device carries the values or is the activation, by their index in `net`, in order."""
    again: Noise
    """The model or models that pick the same sites in `net`, and in a network that is rebuilt from it."""
    left_clean: tuple[str, ...] = ()
    """The names of the marked layers that were not picked."""
    keys: dict[int, Any] = field(default_factory=dict)
    """The key that picked each site, if the models came in a dictionary."""
    products: dict[int, Site] = field(default_factory=dict)
    """Where a device does the product, likewise."""

    @property
    def hardware(self) -> dict[str, Hardware]:
        return dict(site for _, site in sorted((self.sites | self.products).items()))


def multiplies(noise: Noise | None, analog: Picks = None) -> bool:
    """Whether any of the models is of a device that multiplies."""
    given = analog if isinstance(analog, Mapping) else noise
    each: Iterable[Any] = given.values() if isinstance(given, Mapping) else [given]
    return any(isinstance(model_of(hardware), MatrixModel) for hardware in each)


def _places(net: Network, pick: Pick | Iterable[Pick] | None, hardware: Any) -> list[int]:
    if not multiplies(hardware):
        return list(net.analog) if pick is None else picked(net, pick)
    among = range(len(net.layers)) if pick is None else picked(net, pick)
    if not (found := [index for index in among if isinstance(net.layers[index], Dense | Conv2d)]):
        where = "the network has" if pick is None else f"analog={pick!r:.60} picks"
        raise InputError(f"a MatrixModel does the product of a Dense or Conv2d layer, but {where} none")
    return found


def picked(net: Network, pick: Pick | Iterable[Pick]) -> list[int]:
    """The indices of the layers that `pick` stands for."""
    count, names = len(net.layers), net.names
    if isinstance(pick, type):
        found = [index for index, layer in enumerate(net.layers) if isinstance(layer, pick)]
    elif isinstance(pick, Integral) and not isinstance(pick, bool):
        found = [int(pick) % count] if -count <= int(pick) < count else []
    elif isinstance(pick, str):
        found = [index for index, name in enumerate(names) if name == pick]
        found = found or [index for index, name in enumerate(names) if fnmatchcase(name, pick)]
    elif isinstance(pick, Iterable):
        return [index for one in pick for index in picked(net, one)]
    else:
        raise InputError(f"analog picks layers by name, glob, index or class, not by {pick!r:.60}")
    if not found:
        shown = pick.__name__ if isinstance(pick, type) else repr(pick)
        raise InputError(f"analog={shown} picks no layer: their names are {list(dict.fromkeys(names))!r:.2000}")
    return found


def select(net: Network, noise: Noise | None, analog: Picks = None) -> Selection:
    """Without `analog` or a dictionary, a `NoiseModel` acts at each `Analog`, and a `MatrixModel` at each product."""
    layers, names = network_of(net).layers, net.names
    if isinstance(analog, Mapping):
        noise, analog = analog, None
    if isinstance(noise, Mapping):
        if analog is not None:
            raise InputError("a dictionary of models names its own sites: leave out analog")
        wanted = {index: (pick, each) for pick, each in noise.items() for index in _places(net, pick, each)}
    else:
        wanted = dict.fromkeys(_places(net, analog, noise), (None, _checked(noise)))
    if not wanted:
        raise InputError(
            "the network has no Analog() layer, and analog picks none, so no noise would enter: "
            "put one after the physical neurons"
        )
    by_default = analog is None and not isinstance(noise, Mapping)
    rebuilt: list[Layer] = []
    sites: dict[int, Site] = {}
    products: dict[int, Site] = {}
    keys = {}
    for index, layer in enumerate(layers):
        is_product = index in wanted and multiplies(wanted[index][1])
        if index in wanted and not is_product and index + 1 in net.analog and index not in net.analog:
            # The layer's output is marked already, so it must not be read twice.
            wanted.setdefault(index + 1, wanted.pop(index))
            names[index + 1] = layers[index + 1].name or names[index]
        if index not in wanted:
            rebuilt.append(layer)
            continue
        name = names[index] + f" (layer {index})" * any(
            site.name == names[index] for site in (sites | products).values()
        )
        if is_product:
            keys[len(rebuilt)], hardware = wanted[index]
            products[len(rebuilt)] = Site(name, hardware)
            rebuilt.append(layer if name == names[index] and len(rebuilt) == index else replace(layer, name=name))
            continue
        marker = layer if isinstance(layer, Analog) else Analog()
        # Inserted layers shift the indices, so a picked site keeps its name with it.
        rebuilt += [layer] * (marker is not layer) + [marker if by_default else replace(marker, name=name)]
        keys[len(rebuilt) - 1], hardware = wanted[index]
        sites[len(rebuilt) - 1] = Site(name, _checked(hardware))
    again = noise if by_default and noise is not None else dict((sites | products).values())
    left_clean = tuple(names[index] for index in net.analog if index not in wanted)
    return Selection(Network(rebuilt), sites, again, left_clean, keys, products)


def _checked(hardware: Any) -> Hardware:
    model_of(hardware)
    return hardware  # type: ignore[no-any-return]
