"""How should a few noisy neurons carry a wide signal, and how much better is that than PCA?"""

import functools
import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hwnoise.calibration import acquire, calibrate
from hwnoise.core import Calibration, InputError, NoiseModel
from hwnoise.core.arrays import FloatArray
from hwnoise.core.calibration import noise_of
from hwnoise.emulator import Emulator
from hwnoise.io.mnist import Mnist
from hwnoise.networks import LinearCode, Outputs, best_code, fit_code, pca_code, predict, simulate
from hwnoise.networks.running import run
from hwnoise.report.page import PageTable, Plot, Section
from hwnoise.studies.study import Findings, Setup
from hwnoise.studies.wording import describe_digits, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Bound = Literal["power", "weight"]

_CHANNELS, _REPEATS, _SHOWN = 32, 10, 8
_DEVICE = NoiseModel(
    additive_uncorrelated=2e-4,
    additive_correlated=1e-3,
    multiplicative_uncorrelated=4e-4,
    multiplicative_correlated=2e-3,
)
_LEVELS = (1e2, 1e1, 1.0, 1e-1, 1e-2, 1e-3, 1e-4)
_CHECKED_INPUTS, _CHECKED_CHANNELS = 24, 6


def study(setup: Setup) -> Findings:
    digits, rng = setup.digits().flat(), np.random.default_rng(setup.seed)
    device = Emulator(_CHANNELS, _DEVICE, rng=rng)
    calibration = calibrate(acquire(device, progress=False))
    codes = _codes(digits, calibration)
    method = (
        f"After “Noisy Linear Networks”. An encoder takes an image's 784 pixels to {_CHANNELS} noisy neurons, and the "
        "best linear decoder restores it. The error is the squared error summed over the pixels. The power is the "
        "variance summed over the neurons, where -1..1 fills the device's span. The part of the paper that we "
        "have gives the decoder and no figures; the best encoder is our own derivation."
    )
    terms = ", ".join(f"{spoken(name)} {value:g}" for name, value in _DEVICE if isinstance(value, float) and value)
    emulated = f"The emulator has these D: {terms}. It is calibrated first, and the codes know only the calibration."
    numbers: dict[str, Any] = {}
    on_emulator, numbers["emulator"] = _on_device(codes, digits, calibration, device)
    vanishing, numbers["vanishing_noise"] = _vanishing(codes["PCA"])
    optimizer, numbers["optimizer"] = _beside_optimizer(rng)
    sections = [
        Section("Method", [*setup.cautions("By default a sample of MNIST."), method, describe_digits(digits)]),
        Section("On a calibrated emulator", [emulated, *on_emulator]),
        Section("As the noise vanishes", vanishing),
        Section("Beside a numerical optimizer", [optimizer]),
    ]
    if (own := setup.calibration) is not None:
        twin = Emulator(noise_of(own).width or _CHANNELS, own, rng=rng)
        items, numbers["calibration"] = _on_device(_codes(digits, own), digits, own, twin)
        sections.insert(1, Section("Under your calibration", ["The measurements are on the device's twin.", *items]))
    return Findings("Noisy linear networks", sections, numbers)


def _codes(digits: Mnist, noise: NoiseModel | Calibration) -> dict[str, LinearCode]:
    fit, has_span = functools.partial(fit_code, digits.train_images, _CHANNELS, noise), noise_of(noise).span is not None
    pca = fit(power=None if has_span else 1.0, pca=True)
    codes = {"PCA": pca, "best at equal power": fit(power=pca.power)}
    return codes | {"best within the span": fit()} if has_span else codes


def squared_error(outputs: Outputs, x: FloatArray, repeats: float = math.inf) -> float:
    """Of one shot, summed over the outputs. `repeats` is how many shots stand behind a measured mean."""
    return float(np.sum((outputs.mean - x) ** 2) + outputs.variance.sum() * (1 - 1 / repeats)) / len(x)


def _on_device(
    codes: dict[str, LinearCode], digits: Mnist, noise: NoiseModel | Calibration, device: Emulator
) -> tuple[list[str | PageTable | Plot], Any]:
    x, pca = digits.test_images, codes["PCA"]
    floor = float(
        np.sum((LinearCode(pca.encoder, pca.signal, 0 * pca.noise, mean=pca.mean).network(x) - x) ** 2)
    ) / len(x)
    rows, numbers, remarks = [], {}, []
    for name, code in codes.items():
        predicted, measured = squared_error(predict(code.network, x, noise), x), None
        try:
            if noise_of(noise).span is None:
                raise InputError("the noise model has no span")
            measured = squared_error(run(code.network, x, device, noise, _REPEATS, progress=False), x, _REPEATS)
        except InputError as error:
            remarks = [f"Nothing is measured, since {error}."]
        bits = code.information_bits if math.isfinite(code.information_bits) else None
        numbers[name] = {"power": code.power, "bits": bits, "predicted": predicted, "measured": measured}
        cells = [f"{predicted:.3f}", "not run" if measured is None else f"{measured:.3f}", f"{predicted - floor:.3f}"]
        rows.append([name, f"{code.power:.3g}", "unbounded" if bits is None else f"{bits:.1f}", *cells])
    header = ["Encoder", "Power", "Information (bits)", "Predicted error", "Measured error", "Due to noise"]
    caption = (
        f"On the test images, with {_REPEATS} repeats. Without noise, {_CHANNELS} neurons leave an error of "
        f"{floor:.3f}. The information is that of a Gaussian signal with the images' covariance."
    )
    return [PageTable(caption, header, rows), *remarks, _pictures(codes, x[:_SHOWN], noise), _shares(codes)], numbers


def _pictures(codes: dict[str, LinearCode], x: FloatArray, noise: NoiseModel | Calibration) -> Plot:
    shots = [x, *(simulate(code.network, x, noise, 1, rng=0).mean for code in codes.values())]

    def draw(ax: "Axes") -> None:
        ax.imshow(np.block([list(row.reshape(-1, 28, 28)) for row in shots]), cmap="gray_r", vmin=0, vmax=1)
        ax.set_axis_off()

    return Plot(f"One simulated shot. From the top: the input; {'; '.join(codes)}.", draw)


def _shares(codes: dict[str, LinearCode]) -> Plot:
    def draw(ax: "Axes") -> None:
        for name, code in codes.items():
            powers = np.linalg.eigvalsh(code.encoder.T @ code.signal @ code.encoder)[::-1]
            ax.plot(np.arange(1, len(powers) + 1), powers, ".-", label=name)
        ax.set(xlabel="component of the code", ylabel="its power", ylim=(0, None))
        ax.legend()

    return Plot("The best encoder evens out the power, and keeps off the noise that channels share.", draw)


def _vanishing(pca: LinearCode) -> tuple[list[str | PageTable | Plot], Any]:
    floor, records = pca_code(pca.signal, 0 * pca.noise, power=pca.power).error, []
    for level in _LEVELS:
        best = best_code(pca.signal, level * pca.noise, power=pca.power)
        plain = LinearCode(pca.encoder, pca.signal, level * pca.noise)
        used = int(np.linalg.matrix_rank(best.encoder))
        records.append({"level": level, "best": best.error - floor, "pca": plain.error - floor, "components": used})
    rows = [[f"{each['level']:g}", f"{each['pca']:.3g}", f"{each['best']:.3g}", each["components"]] for each in records]
    caption = (
        f"Error on the training images, above that of PCA without noise ({floor:.3f}), at equal power. Under strong "
        "noise the best encoder drops the weak components. Under weak noise it keeps those of PCA."
    )
    return [PageTable(caption, ["Times the emulator's R", "PCA", "Best", "Components it keeps"], rows)], records


def _beside_optimizer(rng: np.random.Generator) -> tuple[PageTable, Any]:
    signal, noise = (np.cov(rng.normal(size=(size, 2 * size))) for size in (_CHECKED_INPUTS, _CHECKED_CHANNELS))
    bounds: tuple[Bound, ...] = ("power", "weight")
    found = {
        bound: {
            "closed_form": best_code(signal, noise, **{bound: 4.0}).error,
            "optimizer": optimized_error(signal, noise, bound, 4.0, rng),
        }
        for bound in bounds
    }
    rows = [
        [
            bound,
            *(f"{error:.9f}" for error in errors.values()),
            f"{errors['optimizer'] / errors['closed_form'] - 1:.0e}",
        ]
        for bound, errors in found.items()
    ]
    caption = f"Error on a random problem with {_CHECKED_INPUTS} inputs, {_CHECKED_CHANNELS} channels and correlated R."
    return PageTable(caption, ["Bound", "Closed form", "L-BFGS", "Relative difference"], rows), found


def optimized_error(
    signal: FloatArray, noise: FloatArray, bound: Bound, budget: float, rng: np.random.Generator, goal: float = 0.0
) -> float:
    """What L-BFGS reaches from a random encoder, with exact gradients. It stops early at an error of `goal`."""
    from scipy.optimize import minimize

    shape, total = (len(signal), len(noise)), np.trace(signal)

    def error_and_gradient(flat: Any) -> tuple[float, Any]:
        # The encoder is scaled to meet the bound, so the search is free.
        direction = flat.reshape(shape)
        pulled = signal @ direction
        normal = pulled if bound == "power" else direction
        cost = np.vdot(direction, normal)
        scale = math.sqrt(budget / cost)
        cross = scale * pulled
        decoder = np.linalg.solve(scale * direction.T @ cross + noise, cross.T).T
        gradient = 2 * (cross @ (decoder.T @ decoder) - signal @ decoder)
        along_bound = scale * (gradient - normal * (np.vdot(gradient, direction) / cost))
        return total - np.vdot(cross, decoder), along_bound.ravel()

    def stop_at_goal(intermediate_result: Any) -> None:
        if intermediate_result.fun <= goal:
            raise StopIteration

    options: Any = {"maxiter": 100_000, "maxfun": 200_000, "ftol": 1e-15, "gtol": 1e-12}
    start = rng.normal(size=math.prod(shape))
    found = minimize(error_and_gradient, start, jac=True, method="L-BFGS-B", options=options, callback=stop_at_goal)
    return float(found.fun)
