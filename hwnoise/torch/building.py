"""From a picked layer and its hardware to the sites that stand for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from hwnoise.core.arrays import Seed, generator, whole_number
from hwnoise.core.calibration import model_of, noise_of
from hwnoise.core.errors import InputError
from hwnoise.core.noise.matrix import MatrixModel
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.products.on_device import matrix_for
from hwnoise.networks.sites.matching import model_for, require_same_conditions
from hwnoise.torch.attachments import After, Switch, channel_axis_of
from hwnoise.torch.carrying import AnalogModule
from hwnoise.torch.modules import AnalogNoise, DeviceLayer
from hwnoise.torch.products.layers import attach_products
from hwnoise.torch.products.site import MatrixProduct
from hwnoise.torch.ranges import FROM_EACH_CALL, checked_ranges
from hwnoise.torch.selection import Picked


class Options(NamedTuple):
    """Those of `insert`."""

    device: Any = None
    ranges: Any = None
    activation: Physical | None = None
    shots: int = 1
    batch_axes: int = 1
    age_s: float | None = None


def attached(picked: Picked, options: Options, switch: Switch, rng: Seed) -> nn.Module:
    """The site, or group of sites, which from now on acts in the picked layer."""
    if isinstance(options.device, Mapping):
        if picked.key not in options.device:
            raise InputError("a dictionary of devices needs a dictionary of calibrations with the same keys")
        options = options._replace(device=options.device[picked.key])
    if isinstance(model := model_of(picked.hardware), MatrixModel):
        used = _as_used(model, options)
        streams = generator(rng)
        if options.device is not None:
            matrix_for(options.device, used)
            require_same_conditions(options.device.snapshot(), picked.hardware)
        return attach_products(
            picked.layer, switch, lambda: MatrixProduct(used, rng and streams.spawn(1)[0], options.device)
        )
    if options.age_s is not None:
        raise InputError("age_s is the time since weights were written, so it needs a MatrixModel")
    if (marked := marked_site(picked.layer)) is not None:
        ranges = options.ranges or (marked.ranges if marked.ranges in FROM_EACH_CALL else None)
        activation = marked.analog if isinstance(marked.analog, Physical) else None
        shots = options.shots * (1 if activation else marked.readings)
        options = Options(options.device, ranges, activation, shots, marked.batch_axes)
    site = _carrying(picked, options, rng)
    After(picked.layer, switch, site)
    return site


def _as_used(model: MatrixModel, options: Options) -> MatrixModel:
    if options.activation is not None:
        raise InputError("a Physical activation takes a NoiseModel, not the model of a device that multiplies")
    if options.ranges is not None and checked_ranges(options.ranges) == "per_channel":
        raise InputError("a device that multiplies scales its outputs' channels with MatrixModel(column_scales=True)")
    ranges = "per_sample" if options.ranges == "per_token" else options.ranges  # each token is a vector of its own
    changes = {
        "ranges": ranges,
        "age_s": options.age_s,
        "averages": model.averages * whole_number(options.shots, "shots"),
    }
    return model.replace(**{name: value for name, value in changes.items() if value is not None})


def marked_site(layer: nn.Module) -> AnalogModule | None:
    """What the user has put here already. An analysis stands in for it, with the same settings."""
    sites = [layer, *(hook.site for hook in layer._forward_hooks.values() if isinstance(hook, After))]
    return next((site for site in sites if isinstance(site, AnalogModule)), None)


def _carrying(picked: Picked, options: Options, rng: Seed) -> AnalogModule:
    device, ranges = options.device, checked_ranges(options.ranges)
    noise = noise_of(picked.hardware) if device is None else model_for(device, picked.hardware)
    ends: Any = ranges if ranges in FROM_EACH_CALL else (0, 1) if noise.span and not options.activation else None
    if options.activation and ranges.startswith("per_"):
        raise InputError(f"a Physical activation has one range of its own, so it takes no ranges={ranges!r}")
    given = {"range": ends, "activation": options.activation, "shots": options.shots, "batch_axes": options.batch_axes}
    site = AnalogNoise(noise, rng=rng, **given) if device is None else DeviceLayer(device, picked.hardware, **given)
    site.ranges, site.channel_axis = ranges, channel_axis_of(picked.layer)
    site.require_span(noise)
    return site
