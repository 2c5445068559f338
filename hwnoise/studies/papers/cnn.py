"""How does the noise of a convolutional layer reach the outputs, with and without pooling?"""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hwnoise.core.arrays import FloatArray, IntArray
from hwnoise.io.mnist import Mnist
from hwnoise.networks import (
    Analog,
    Flatten,
    MaxPool,
    MeanPool,
    Network,
    predict,
    random_conv2d,
    random_dense,
    simulate,
    weight_statistics,
)
from hwnoise.networks.training.trainer import train
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.classifiers import Networks, clean_accuracy, under_calibration
from hwnoise.studies.points import KINDS, Point
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, percent, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAPER = "Impact of internal noise on convolutional neural networks"
POOLS = {"no pooling 1": (), "no pooling 2": (), "mean pooling": (MeanPool(2),), "max pooling": (MaxPool(2),)}
_PLAIN, _MAX = "no pooling 1", "max pooling"
# The paper's accuracies on the training and test sets, and the last rows of its Tables 1 and 2.
_PAPER_ACCURACY = dict(zip(POOLS, [(94.13, 92.32), (93.88, 92.11), (93.54, 92.66), (99.43, 96.65)], strict=True))
_PAPER_STATISTICS = {_PLAIN: (0.125, 1.435, 248298.924, 4850.66), "no pooling 2": (-0.023, 1.531, 73746.895, 5173.476)}
_INTENSITY, _REPEATS, _ACCURACY_REPEATS = 1e-3, 100, 20
_STRONG = (0.01, 0.1, 0.5)
_QUICK_IMAGES, _PLOTTED_IMAGES = 400, 200
_BIASED_MAXIMUM = (
    "Variance is not the whole cost. The largest of four noisy neurons lies above their clean value, so under "
    "uncorrelated noise max pooling also shifts the outputs' means."
)


def trained_cnn(name: str, digits: Mnist, seed: int, progress: bool | None = None) -> Network:
    """Five 3×3 filters with no activation, an optional pool, and ten outputs."""
    rng, pool = np.random.default_rng([seed, list(POOLS).index(name)]), POOLS[name]
    readout = random_dense(845 if pool else 3380, 10, rng=rng)
    net = Network([random_conv2d(1, 5, 3, rng=rng), Analog(), *pool, Flatten(), readout])
    return train(net, digits.train_images, digits.train_labels, rng=rng, progress=progress)


def study(setup: Setup) -> Findings:
    digits = setup.digits()
    nets = {name: trained_cnn(name, digits, setup.seed, setup.progress) for name in POOLS}
    every = 1 if setup.full else max(1, len(digits.test_labels) // _QUICK_IMAGES)
    images, labels, axes = digits.test_images[::every], digits.test_labels[::every], {"network": list(nets)}
    found = setup.sweep(functools.partial(_variances, nets, images), [_INTENSITY], axes=axes).squeeze()
    strong = setup.sweep(functools.partial(_accuracies, nets, images, labels), _STRONG, axes=axes).squeeze()
    parts = (digits.train_images, digits.train_labels), (digits.test_images, digits.test_labels)
    clean = {name: [clean_accuracy(net, *part) for part in parts] for name, net in nets.items()}

    method = (
        f"After “{PAPER}”. Five 3×3 filters with no activation give 3,380 noisy neurons. An optional 2×2 pool and ten "
        "outputs follow. Each network is trained without noise for 10 epochs by Adam (rate 0.001, batches of 32). "
        f"Noise is then studied on {len(labels):,} test images, with {_REPEATS} repeats for variances."
    )
    cautions = setup.cautions("Few test images, and by default a sample of MNIST.")
    sections = [
        Section("Method", [*cautions, method, describe_digits(digits)]),
        Section("Accuracy without noise", [_clean_table(clean)]),
        Section("Output variance", [_variance_table(found), *_differences(found, strong)]),
        Section("Accuracy under noise", [_accuracy_table(strong), _BIASED_MAXIMUM]),
        Section("Statistics of the readout's weights", _statistics(nets)),
        *(Section(f"{spoken(kind).capitalize()} noise", _plots(found, kind)) for kind in KINDS),
    ]
    numbers: dict[str, Any] = {
        "clean_accuracy": {name: {"train": train, "test": test} for name, (train, test) in clean.items()},
        "variance": _records(found[["simulated", "predicted", "from_weights", "snr"]]),
        "accuracy": _records(strong[["simulated"]]),
        "weight_statistics": {name: weight_statistics(net).table().tolist() for name, net in nets.items()},
    }
    if (noise := setup.calibration) is not None:
        section, numbers["calibration"] = under_calibration(
            nets, noise, digits.train_images, images, labels, setup.seed
        )
        sections.insert(1, section)
    return Findings("Noise in convolutional networks", sections, numbers)


def _variances(nets: Networks, images: FloatArray, point: Point) -> dict[str, Any]:
    net = nets[point["network"]]
    simulated, clean = simulate(net, images, point.noise, _REPEATS, rng=point.rng), net(images)
    activations = Network(net.layers[:-1])(images[:: max(1, len(images) // 1000)])
    square = float(np.mean(activations**2))
    estimate = weight_statistics(net).variance(point.noise, clean, mean_square_activation=square)
    return {
        "simulated": simulated.variance.mean(),
        "predicted": predict(net, images, point.noise).variance.mean(),
        "from_weights": estimate.mean(),
        "snr": np.sqrt(clean.var(axis=0).mean() / simulated.variance.mean()),
        "points": np.stack([simulated.mean, simulated.variance, clean, estimate])[:, :_PLOTTED_IMAGES],
    }


def _accuracies(nets: Networks, images: FloatArray, labels: IntArray, point: Point) -> dict[str, float]:
    outputs = simulate(nets[point["network"]], images, point.noise, _ACCURACY_REPEATS, rng=point.rng)
    return {"simulated": outputs.accuracy(labels).value}


def _records(found: xr.Dataset) -> list[dict[Any, Any]]:
    return list(found.drop_vars("seed").to_dataframe().reset_index().to_dict("records"))


def _clean_table(clean: Mapping[str, list[float]]) -> PageTable:
    rows = []
    for name, (on_train, on_test) in clean.items():
        paper_train, paper_test = _PAPER_ACCURACY[name]
        gap = f"{100 * on_test - paper_test:+z.1f}"
        rows.append([name, percent(on_train), f"{paper_train:.1f}", percent(on_test), f"{paper_test:.1f}", gap])
    return PageTable("In percent.", ["Network", "Training set", "Paper", "Test set", "Paper", "Difference"], rows)


def _variance_table(found: xr.Dataset) -> PageTable:
    names = ("simulated", "predicted", "from_weights", "snr")
    rows = [
        [spoken(kind), network, *(f"{float(found[name].sel(kind=kind, network=network)):.3g}" for name in names)]
        for kind in KINDS
        for network in POOLS
    ]
    caption = (
        f"Mean variance of an output at D = {_INTENSITY:g}. Equation 6 knows only the readout's weights and the mean "
        "square activation, and nothing of a pool. Signal to noise: the outputs' spread over images, over their noise."
    )
    return PageTable(caption, ["Noise", "Network", "Simulated", "Predicted", "Equation 6", "Signal to noise"], rows)


def _differences(found: xr.Dataset, strong: xr.Dataset) -> list[str]:
    hard = "multiplicative_uncorrelated"

    def ratio(name: str, kind: str, network: str) -> float:
        return float((found[name] / found["simulated"]).sel(kind=kind, network=network))

    def max_over_plain(name: str) -> float:
        values = found[name].sel(kind=hard)
        return float(values.sel(network=_MAX) / values.sel(network=_PLAIN))

    accuracy = strong["simulated"].sel(kind=hard, intensity=0.1)
    return [
        "The paper finds uncorrelated multiplicative noise hard to predict, and has no formula for pooling. Here, "
        f"predicted over simulated variance for that noise is {ratio('predicted', hard, _PLAIN):.3f} without pooling "
        f"and {ratio('predicted', hard, _MAX):.3f} with max pooling.",
        "The paper finds that pooling lowers uncorrelated noise. Here additive noise is "
        f"{ratio('from_weights', KINDS[0], 'mean pooling'):.2g} times below equation 6 with mean pooling, and "
        f"{ratio('from_weights', KINDS[0], _MAX):.2g} times with max pooling.",
        "The paper advises against max pooling under multiplicative noise, from the variance alone. But outputs of "
        f"different networks have different scales. Under uncorrelated multiplicative noise, max pooling here has "
        f"{max_over_plain('simulated'):.2g} times the variance of no pooling and {max_over_plain('snr'):.2g} times "
        f"its signal to noise ratio. At D = 0.1 its accuracy is {percent(accuracy.sel(network=_MAX))}%, against "
        f"{percent(accuracy.sel(network=_PLAIN))}%.",
    ]


def _accuracy_table(strong: xr.Dataset) -> PageTable:
    rows = [
        [spoken(kind), network, *map(percent, strong["simulated"].sel(kind=kind, network=network).values)]
        for kind in KINDS
        for network in POOLS
    ]
    header = ["Noise", "Network", *(f"D = {at:g}" for at in _STRONG)]
    return PageTable("Simulated accuracy of one pass, in percent. The paper gives none.", header, rows)


def _statistics(nets: Networks) -> list[str | PageTable]:
    items: list[str | PageTable] = []
    for number, (name, paper) in enumerate(_PAPER_STATISTICS.items(), 1):
        labels = [*range(10), "mean", f"mean in the paper's Table {number}"]
        values = [*weight_statistics(nets[name]).table(), paper]
        rows = [[label, *(f"{value:.4g}" for value in row)] for label, row in zip(labels, values, strict=True)]
        items.append(PageTable(f"The network “{name}”.", ["Output", "μ", "η", "(Nμ)²", "Nη"], rows))
    times = _PAPER_STATISTICS[_PLAIN][1] / weight_statistics(nets[_PLAIN]).mean_square.mean()
    return [
        *items,
        f"The mean square η of the paper's first readout is {times:.0f} times ours. Training does not fix how gain is "
        "shared between the filters and the readout, so variances under additive noise do not carry over from one "
        "trained network to another. Equation 6 does.",
    ]


def _plots(found: xr.Dataset, kind: str) -> list[Plot]:
    def draw(network: str, ax: "Axes") -> None:
        mean, variance, clean, estimate = found["points"].sel(kind=kind, network=network).values
        for output, order in enumerate(clean.argsort(axis=0).T):
            colour = f"C{output}"
            ax.plot(mean[:, output], variance[:, output], ".", color=colour, markersize=2, alpha=0.6, rasterized=True)
            ax.plot(clean[order, output], estimate[order, output], color=colour, linewidth=1)
        ax.set(xlabel="mean of an output", ylabel="its variance", ylim=(0, None))
        ax.ticklabel_format(axis="y", scilimits=(-2, 3))

    caption = "simulated points and equation 6 as lines, coloured by output."
    return [Plot(f"{network.capitalize()}: {caption}", functools.partial(draw, network)) for network in POOLS]
