"""Networks in files. Our own is an `.npz`: a JSON header that lists the layers, and an array for each parameter."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from hwnoise.core.errors import FileError, InputError
from hwnoise.core.settings import Settings
from hwnoise.io.atomic import PathLike, checked_path, replacing
from hwnoise.io.native.npz import read_npz
from hwnoise.io.native.versions import require_version
from hwnoise.networks.formats.chain import Names
from hwnoise.networks.formats.onnx_reader import read_onnx
from hwnoise.networks.formats.onnx_writer import export_onnx
from hwnoise.networks.formats.sequential import read_sequential
from hwnoise.networks.layers.base import Layer
from hwnoise.networks.network import Network

_FORMAT, _FORMAT_VERSION = "hwnoise-network", 2
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib")


def write_network(net: Network, path: PathLike) -> None:
    path = checked_path(path)
    if Path(path).suffix.lower() == ".onnx":
        export_onnx(net, path)
        return
    layers = []
    arrays: dict[str, Any] = {}
    for index, layer in enumerate(net.layers):
        settings = {name: value for name, value in layer.named_fields().items() if name not in layer.parameters}
        layers.append({"kind": type(layer).__name__, "settings": settings, "arrays": list(layer.parameters)})
        arrays |= {f"{index}.{name}": array for name, array in layer.parameters.items()}
    header = to_json({"format": _FORMAT, "format_version": _FORMAT_VERSION, "layers": layers})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.array(header), **arrays)


def to_json(settings: object) -> str:
    """For settings that hold models and numpy numbers."""
    return json.dumps(settings, default=lambda v: v.model_dump(mode="json") if isinstance(v, Settings) else v.item())


def load_network(source: PathLike | Any, analog: Names = None) -> Network:
    """Read a network. An imported model ends at its logits, and keeps the names of its layers.

    Parameters
    ----------
    source
        A file that `Network.save` wrote, an `.onnx` file, or a `torch.nn.Sequential`.
    analog
        For an imported model: the ONNX nodes, their outputs, or the modules after which the hardware acts. By
        default, each activation that has weights after it.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.Network([hn.random_dense(4, 2), hn.Analog()]).save('net.npz')
    >>> hn.load_network('net.npz')
    Network([Dense(w=4×2, b=2), Analog()])
    """
    if not isinstance(source, str | os.PathLike):
        return read_sequential(source, analog)
    suffix = Path(source).suffix.lower()
    if suffix == ".onnx":
        return read_onnx(source, analog)
    if suffix in _PICKLES:
        raise FileError(f"{source} is a pickle, which could run code: export the model to an .onnx file")
    if analog is not None:
        raise InputError(f"analog is for imported models, but {source} holds its own Analog layers")
    return _read_own(source)


def _read_own(path: PathLike) -> Network:
    arrays = read_npz(path)
    try:
        header = json.loads(str(arrays.get("header", "{}")))
        if header.get("format") != _FORMAT:
            raise FileError(f"{path} is not a hwnoise network: write one with Network.save")
        require_version(path, "network", header["format_version"], _FORMAT_VERSION)
        layers = []
        for index, entry in enumerate(header["layers"]):
            if header["format_version"] == 1 and entry["kind"] == "Limit":
                entry["kind"] = "Clip"
            if entry["kind"] not in Layer.kinds:
                raise FileError(f"layer {index} of {path} is of the unknown kind {entry['kind']!r:.60}")
            parameters = {name: arrays[f"{index}.{name}"] for name in entry["arrays"]}
            settings = {
                name: tuple(item) if isinstance(item, list) else item for name, item in entry["settings"].items()
            }
            kind: Any = Layer.kinds[entry["kind"]]
            layers.append(kind(**settings, **parameters))
        return Network(layers)
    except KeyError as error:
        raise FileError(f"{path} is damaged: {error} is missing") from error
    except (InputError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"{path} is damaged: {error}") from error
