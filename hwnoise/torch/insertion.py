"""Puts noise, or a device, into any model."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import nn

from hwnoise.core.arrays import Seed, generator
from hwnoise.core.calibration import model_of
from hwnoise.core.device import Device
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.networks.layers.physical import Physical
from hwnoise.torch.attachments import After, Switch, Unnested, attachments_in, clean
from hwnoise.torch.batches import batches_of
from hwnoise.torch.building import Options, attached
from hwnoise.torch.products.layers import Instead
from hwnoise.torch.ranges import Ranges
from hwnoise.torch.selection import Picked, picked_layers
from hwnoise.torch.site import SiteModule, Watcher

_STATE_VERSION = 1


class Inserted:
    """What `insert` put into a model. As a `with` block, it takes everything out again at the end."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        if isinstance(model, torch.jit.ScriptModule):
            raise InputError("a scripted or traced model runs no hooks, so no noise would enter: pass the plain module")
        self.model, self.switch = model, Switch()
        self.layers: dict[str, Any] = {}
        """By the names of the model's modules. Each has `noise`, which may be assigned, and `clipped`."""
        self.picked: dict[str, Picked] = {}

    def attach(self, picks: dict[str, Picked], options: Options, rng: Seed) -> None:
        streams = [None] * len(picks) if rng is None else generator(rng).spawn(len(picks))
        for (name, picked), stream in zip(picks.items(), streams, strict=True):
            with _naming(name):
                self.layers[name], self.picked[name] = attached(picked, options, self.switch, stream), picked
        for encoder in (layer for layer in self.model.modules() if isinstance(layer, nn.TransformerEncoder)):
            Unnested(encoder, self.switch)

    def sites(self) -> Iterator[tuple[str, str, SiteModule]]:
        """Each site's layer, its own name, and itself. A block on a device that multiplies has several."""
        for name, layer in self.layers.items():
            yield from (
                (name, own, site) for own, site in layer.named_modules(prefix=name) if isinstance(site, SiteModule)
            )

    def place(self, x: Any) -> None:
        """Take each range again from the clean activations on `x`: a tensor, a dict, a DataLoader, or a tuple of
        the model's arguments.
        """
        with self.placing():
            for batch in batches_of(x):
                batch.through(self.model)

    @contextmanager
    def placing(self) -> Iterator[dict[SiteModule, Watcher]]:
        """Ranges follow the calls within. Layers that were not named, and are not called, are dropped."""
        ours, watchers = {site for *_, site in self.sites()}, dict[SiteModule, Watcher]()

        def watch(site: SiteModule, arguments: tuple[Any, ...]) -> torch.Tensor:
            if site in ours and arguments[0].numel():
                watchers.setdefault(site, site.watcher()).see(*arguments)
                watchers[site].values += arguments[0].numel()
            return site.clean(*arguments)

        with evaluating(self.model), all_off(self.model), self.switch.visiting(watch), torch.no_grad():
            yield watchers
        called = {name for name, _, site in self.sites() if site in watchers}
        for name in [name for name in self.layers if name not in called]:
            if self.picked[name].by_name or not called:
                raise InputError(f"the model never calls its layer {name!r} on x")
            for attachment in list(self.switch.attachments):
                if getattr(attachment, "site", None) in set(self.layers[name].modules()):
                    attachment.detach()
            del self.layers[name], self.picked[name]
        for _, name, site in self.sites():
            if site in watchers:
                with _naming(name):
                    watchers[site].settle()

    def program(self) -> None:
        """Write the weights again, with fresh errors. That also happens by itself whenever they change."""
        for *_, site in self.sites():
            site.program()

    def age(self, age_s: float) -> None:
        """Set the time since the weights were written. Their programming stays the same."""
        if not (sites := [site for *_, site in self.sites() if not site.carries and site.noise.ageing]):
            raise InputError("no layer has a MatrixModel with ageing, so nothing would change")
        for site in sites:
            site.noise = site.noise.replace(age_s=age_s)

    def off(self) -> AbstractContextManager[None]:
        """Within `with inserted.off():` the model computes without noise."""
        return self.switch.visiting(clean)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The ranges, as plain tensors. Save them beside the weights: a fine-tuned model has learnt to fit them."""
        state = {f"{name}.{key}": ends for _, name, site in self.sites() for key, ends in site.saved_ranges().items()}
        return {"version": torch.tensor(_STATE_VERSION), **state}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Take the ranges that `state_dict` gave. If they do not fit, nothing changes."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise InputError("these are no ranges: pass what inserted.state_dict() gave, not the model's own")
        if int(state["version"]) > _STATE_VERSION:
            raise InputError(f"the ranges have version {int(state['version'])}: upgrade hwnoise to read them")
        sites = {name: site for _, name, site in self.sites()}
        saved: dict[str, dict[str, torch.Tensor]] = {name: {} for name in sites}
        for key in (key for key in state if key != "version"):
            name, _, kind = key.rpartition(".")
            if name not in sites:
                raise InputError(f"there is a range for the layer {name!r}, which is not analog here")
            saved[name][kind] = torch.as_tensor(state[key])
        before = {name: dict(vars(site)) for name, site in sites.items()}
        try:
            for name, site in sites.items():
                with _naming(name):
                    site.load_ranges(saved[name])
        except InputError:
            for name, site in sites.items():
                vars(site).update(before[name])
            raise

    def remove(self) -> None:
        """Take everything out of the model, and out of the copies that were made of it meanwhile."""
        for attachment in list(self.switch.attachments):
            attachment.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return "\n".join(["Inserted(", *(f"  ({name}): {site!r}" for _, name, site in self.sites()), ")"])


def remove(model: nn.Module) -> None:
    """Take all that `insert` put in out of this model alone, which may be a copy.

    Examples
    --------
    >>> import copy, hwnoise as hn
    >>> model = nn.Linear(2, 2)
    >>> with insert(model, nn.Linear, hn.NoiseModel(additive_uncorrelated=1e-3)):
    ...     teacher = copy.deepcopy(model)
    ...     remove(teacher)
    """
    for attachment in attachments_in(model):
        attachment.detach()


@contextmanager
def _naming(layer: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"layer {layer!r}: {error}") from None


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """In `eval()`, and afterwards each module in its own mode again."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def all_off(model: nn.Module) -> Iterator[None]:
    """With no noise from what was inserted, nor from the modules of hwnoise that the model is built with."""
    with ExitStack() as stack:
        for site in (module for module in model.modules() if isinstance(module, SiteModule)):
            stack.callback(setattr, site, "quiet", site.quiet)
            site.quiet = True
        for switch in {attachment.switch for attachment in attachments_in(model)}:
            stack.enter_context(switch.visiting(clean))
        yield


def insert(
    model: nn.Module,
    after: Any,
    noise: Any,
    x: Any = None,
    *,
    device: Device | Mapping[Any, Device] | None = None,
    ranges: Ranges | Mapping[str, torch.Tensor] | None = None,
    activation: Physical | None = None,
    shots: int = 1,
    batch_axes: int = 1,
    rng: Seed = None,
) -> Inserted:
    """Make layers of a model analog, in place.

    Parameters
    ----------
    model
        Any module. Its weights, its classes and the keys of its `state_dict` stay as they are.
    after
        Names from `model.named_modules()`, globs such as "blocks.*.mlp", or classes such as `nn.Linear`.
    noise
        A `NoiseModel` acts on those layers' outputs, and a `MatrixModel` does their products. A `Calibration` counts
        as the model that it holds. With `after=None`, it may be a dictionary from picks to models.
    x
        The data from which ranges are taken: a tensor, a dict, a DataLoader, or a tuple of the model's arguments.
    device
        An open device to go through, in the place of the model.
    ranges
        "least_error" (the default), "min_max", "per_channel", "per_sample" or "per_token"; or a saved
        `inserted.state_dict()`.
    activation
        With `hn.Physical(range=(low, high))`, the device's response follows each layer as its activation.
    shots
        How many readings are averaged.
    batch_axes
        How many leading axes count shots. With 2, each token of (batch, token, feature) is a shot.
    rng
        Without it the draws follow torch's own generator.

    Examples
    --------
    >>> import hwnoise as hn
    >>> model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
    >>> with insert(model, nn.Tanh, hn.NoiseModel(additive_uncorrelated=1e-3)) as inserted:
    ...     print(inserted.layers)
    {'1': AnalogNoise(additive_uncorrelated=0.001)}
    """
    saved = ranges if isinstance(ranges, Mapping) else None
    inserted = Inserted(model)
    try:
        picks = picked_layers(model, after, noise)
        for name, picked in picks.items():
            multiplies = isinstance(model_of(picked.hardware), MatrixModel)
            taken = (
                isinstance(one, Instead) if multiplies else isinstance(one, After) and one.layer is picked.layer
                for one in attachments_in(picked.layer)
            )
            if isinstance(picked.layer, SiteModule) or any(taken):
                raise InputError(f"layer {name!r} is analog already: remove that first")
        inserted.attach(picks, Options(device, None if saved else ranges, activation, shots, batch_axes), rng)
        if x is not None:
            inserted.place(x)
        elif saved is None and any(site.needs_data for *_, site in inserted.sites()):
            raise InputError(
                "a device has a span, so give x: inputs from which to take each layer's range. "
                "Or give ranges: a saved inserted.state_dict(), or 'per_sample'"
            )
        if saved is not None:
            inserted.load_state_dict(saved)
    except BaseException:
        inserted.remove()
        raise
    return inserted
