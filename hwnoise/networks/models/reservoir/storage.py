"""Echo state networks as `.npz` files of plain arrays."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from hwnoise.core.arrays import finite_array
from hwnoise.core.errors import FileError
from hwnoise.io.atomic import PathLike, checked_path, replacing
from hwnoise.io.native.npz import read_npz
from hwnoise.io.native.versions import require_version
from hwnoise.networks.formats.native import to_json
from hwnoise.networks.layers.physical import Physical
from hwnoise.networks.models.reservoir.echo import EchoStateNetwork
from hwnoise.networks.models.reservoir.readout import Readout

_FORMAT, _FORMAT_VERSION = "hwnoise-reservoir", 2
_OPTIONS = ("input_weights", "bias", "leak", "recirculate")


def write_reservoir(esn: EchoStateNetwork, path: PathLike) -> None:
    arrays: dict[str, Any] = {name: getattr(esn, name) for name in (*_OPTIONS, "state")}
    if isinstance(esn.weights, np.ndarray):
        arrays["weights"] = esn.weights
    else:
        entries = esn.weights.tocoo()
        arrays |= {"weights": entries.data, "places": entries.coords}
    if esn.activation is not None:
        arrays["activation"] = to_json(esn.activation.named_fields())
    if esn.readout is not None:
        arrays |= {f"readout.{name}": value for name, value in asdict(esn.readout).items()}
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, format=_FORMAT, format_version=_FORMAT_VERSION, **arrays)


def load_reservoir(path: PathLike) -> EchoStateNetwork:
    """Read an echo state network.

    Parameters
    ----------
    path
        A file that `EchoStateNetwork.save` wrote.

    Examples
    --------
    >>> import hwnoise as hn
    >>> hn.EchoStateNetwork(50, rng=0).save('reservoir.npz')
    >>> hn.load_reservoir('reservoir.npz')
    EchoStateNetwork(50 neurons, no readout)
    """
    from scipy.sparse import coo_array

    path = checked_path(path)
    arrays = read_npz(path)
    if str(arrays.get("format")) != _FORMAT:
        raise FileError(f"{path} is not an echo state network: write one with EchoStateNetwork.save")
    try:
        require_version(path, "reservoir", arrays["format_version"].item(), _FORMAT_VERSION)
        state = finite_array(arrays["state"], "state", ["neuron"])
        weights: Any = arrays["weights"]
        if "places" in arrays:
            weights = coo_array((weights, tuple(arrays["places"])), shape=(len(state), len(state)))
        options: dict[str, Any] = {
            name: arrays[name] if arrays[name].ndim else arrays[name].item() for name in _OPTIONS
        }
        if "activation" in arrays:
            options["activation"] = Physical(**json.loads(str(arrays["activation"])))
        esn = EchoStateNetwork(len(state), weights=weights, spectral_radius=None, **options)
        esn.state = state.astype(np.float32)
        if "readout.w" in arrays:
            w, b, low, high, spread = (
                finite_array(arrays[f"readout.{name}"], name) for name in Readout.__annotations__
            )
            if w.shape != (len(state), *b.shape) or not b.shape == low.shape == high.shape == (b.size,):
                raise ValueError("the readout's shapes do not fit")
            esn.readout = Readout(w, b, low, high, spread.item())
    except KeyError as error:
        raise FileError(f"{path} is damaged: {error} is missing") from error
    except (ValueError, TypeError) as error:
        raise FileError(f"{path} is damaged: {error}") from error
    return esn
