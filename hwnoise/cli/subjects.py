"""What `hwnoise predict` judges: a network from a file, the stock one, or a model that the user's own code builds."""

import importlib
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.estimate import Estimate
from hwnoise.io.datasets import read_dataset
from hwnoise.io.mnist import CREDIT, mnist_sample
from hwnoise.networks import Analog, Flatten, Network, ReLU, load_network, predict, train
from hwnoise.networks.formats.samples import Samples, read_samples
from hwnoise.networks.layers.random_weights import random_dense
from hwnoise.networks.modules import for_modules, is_module
from hwnoise.networks.outputs import percent
from hwnoise.networks.products.scenario import takes_products

_IMPORTABLE = re.compile(r"([A-Za-z_][\w.]*?)(?:\.py)?:([A-Za-z_]\w*)")
_STOCK_NEURONS, _STOCK_EPOCHS = 100, 12


@dataclass(frozen=True)
class Predicted:
    outputs: Any
    samples: int
    errors: dict[str, float]
    """Rms, by what they are taken against."""
    score_name: str = "rms error"
    score: Estimate | None = None
    clean_score: float = 0.0

    def lines(self) -> list[str]:
        lines, name = [repr(self.outputs)], self.score_name
        if self.score and name in ("accuracy", "agreement"):
            lines.append(
                f"{name.capitalize()}: {percent(self.score)}, and {100 * self.clean_score:.2f} % without noise"
            )
        elif name == "metric":
            lines.append(f"Metric: {self.score}, and {self.clean_score:.4g} without noise")
        return [*lines, *(f"Rms error against the {against}: {error:.3g}" for against, error in self.errors.items())]


@dataclass(frozen=True)
class Subject:
    net: Any
    x: Any
    labels: Any = None
    targets: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    """The keywords that every analysis of it takes."""
    notes: tuple[str, ...] = ()

    @property
    def is_module(self) -> bool:
        return is_module(self.net)

    def predicted(self, cal: Calibration, standard_error: float | None) -> Predicted:
        options: dict[str, Any] = self.options | {"standard_error": standard_error}
        if self.is_module:
            found = for_modules().predict(self.net, self.x, cal, labels=self.labels, **options)
            clean, score = found.clean, (found.score_name, found.score, found.clean_score)
        else:
            found, clean = predict(self.net, self.x, cal, **options), self.net(self.x).reshape(len(self.x), -1)
            score = ("rms error", None, 0.0)
            if self.labels is not None:
                score = "accuracy", found.accuracy(self.labels), float((clean.argmax(axis=1) == self.labels).mean())
        against = {"clean outputs": clean} | ({} if self.targets is None else {"targets": self.targets})
        return Predicted(found, len(clean), {name: found.rms_error(each) for name, each in against.items()}, *score)


def subject_of(
    network: str, data: str | None, analog: list[str] | None, ranges: str | None, metric: str | None, cal: Calibration
) -> Subject:
    """From the command's options."""
    options: dict[str, Any] = {"ranges": ranges, "analog": analog or None}
    notes, samples = tuple[str, ...](), None
    net: Any
    if network == "mnist" and not Path(network).is_file():
        net, samples = _stock()
        notes = (f"A 784-{_STOCK_NEURONS}-10 network with ReLU, trained without noise on {CREDIT}.",)
    elif _is_importable(network):
        net = _imported(network, "--network")()
        if not (is_module(net) or isinstance(net, Network)):
            raise InputError(f"--network {network} returned a {type(net).__name__}, not a PyTorch model or a Network")
    elif takes_products(cal, None):
        net = load_network(network)
    else:
        net, options["analog"] = load_network(network, analog or None), None
    if data is None and samples is None:
        raise InputError("--data must give the network's inputs: an .npz file with the arrays x and, if known, labels")
    if is_module(net):
        if not analog and not takes_products(cal, None) and not any(map(_is_analog, net.modules())):
            raise InputError("--analog must pick the PyTorch model's analog layers, as in --analog Linear")
        assert data is not None
        return _with_module_data(net, data, options | {"metric": metric and _imported(metric, "--metric")})
    if metric or (data and _is_importable(data)):
        raise InputError("--metric, and --data as MODULE:FUNCTION, are for PyTorch models")
    samples = read_samples(data, net) if data else samples
    assert samples is not None
    return Subject(net, samples.x, samples.labels, samples.targets, options, notes)


def _is_analog(layer: Any) -> bool:
    return any(type(part).__module__.startswith("hwnoise.") for part in (layer, *layer._forward_hooks.values()))


def _stock() -> tuple[Network, Samples]:
    digits, rng = mnist_sample(), np.random.default_rng(0)
    hidden = random_dense(784, _STOCK_NEURONS, rng=rng), ReLU(), Analog(name="hidden")
    net = Network([Flatten(), *hidden, random_dense(_STOCK_NEURONS, 10, rng=rng)])
    net = train(net, digits.train_images, digits.train_labels, epochs=_STOCK_EPOCHS, rng=rng)
    return net, Samples(digits.test_images, digits.test_labels)


def _with_module_data(model: Any, data: str, options: dict[str, Any]) -> Subject:
    if _is_importable(data):
        return Subject(model, for_modules().all_batches(_imported(data, "--data")()), options=options)
    found = read_dataset(data)
    x, labels = found.x, found.labels
    if any(type(layer).__name__ == "Embedding" for layer in model.modules()) and np.array_equal(x, np.rint(x)):
        x = x.astype(np.int64)  # tokens
    if labels is None or options["metric"] or (labels.size == len(x) and labels.dtype.kind in "iub"):
        return Subject(model, x, labels, options=options)
    rows = labels.reshape(len(x), -1)
    if rows.dtype.kind not in "fiub":
        raise InputError(f"the labels in {data} must be class numbers or the wanted outputs, not names")
    if rows.shape[1] > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
        return Subject(model, x, rows.argmax(axis=1), options=options)
    classes = rows.shape[1] == 1 and np.array_equal(rows, np.rint(rows))
    return Subject(model, x, rows[:, 0] if classes else None, None if classes else labels, options)


def _is_importable(name: str) -> bool:
    return bool(_IMPORTABLE.fullmatch(name)) and not Path(name).exists()


def _imported(name: str, option: str) -> Any:
    """The user names their own code here, as they would to `python -m`. No file is ever unpickled."""
    if not (parts := _IMPORTABLE.fullmatch(name)):
        raise InputError(f"{option} must be MODULE:FUNCTION, such as my_models:build, not {name!r}")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        found = getattr(importlib.import_module(parts[1]), parts[2], None)
    except ModuleNotFoundError as error:
        raise InputError(f"{option} {name}: there is no module {error.name!r}, here or among those installed") from None
    if not callable(found):
        raise InputError(f"{option} {name}: the module {parts[1]} has no function {parts[2]!r}")
    return found if not is_module(found) or option == "--metric" else lambda: found
