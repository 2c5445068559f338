"""The pytest plugin. It loads with every pytest run, so it imports nothing heavy until a test asks for a fixture."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import numpy as np

    from hwnoise.core import Calibration, Device
    from hwnoise.core.calibration import Hardware

_DEFAULT_CHANNELS = 8
_DEFAULT_NOISE = {
    "additive_uncorrelated": 1e-4,
    "additive_correlated": 2e-5,
    "multiplicative_uncorrelated": 1e-3,
    "multiplicative_correlated": 3e-4,
}
_FILE_CALIBRATION: "pytest.StashKey[Calibration | None]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    twin = "a calibration file: hwnoise_device is then its twin"
    group = parser.getgroup("hwnoise")
    group.addoption("--hwnoise-calibration", type=Path, metavar="FILE", help=twin)
    # It has no entry in the configuration file: hardware moves only when the command line says so.
    group.addoption("--hwnoise-bench", type=Path, metavar="FILE", help="a bench file: hwnoise_device is then the bench")
    group.addoption("--hwnoise-seed", type=int, default=0, metavar="N", help="changes the seed of every test")
    parser.addini("hwnoise_calibration", twin)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hwnoise_hardware: skip this test unless --hwnoise-bench names a bench")
    config.addinivalue_line("markers", "hwnoise_emulator(channels, noise): hwnoise_device is always this emulator")
    bench, calibration = _option_path(config, "hwnoise_bench"), _option_path(config, "hwnoise_calibration")
    if calibration is None and (name := config.getini("hwnoise_calibration")):
        calibration = (config.inipath.parent if config.inipath else config.rootpath) / name
    config.stash[_FILE_CALIBRATION] = None
    if bench and getattr(config.option, "numprocesses", None):
        raise pytest.UsageError("--hwnoise-bench cannot go with -n: tests would drive the bench at the same time")
    if bench or calibration:
        import hwnoise as hn

        try:
            if bench:
                hn.open_device(bench)  # touches no instrument
            config.stash[_FILE_CALIBRATION] = hn.load_calibration(calibration) if calibration else None
        except hn.HwnoiseError as error:
            raise pytest.UsageError(str(error)) from error


def _option_path(config: pytest.Config, name: str) -> Path | None:
    given: Path | None = config.getoption(name)
    return given and config.invocation_params.dir / given  # a test may change the working folder


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in [] if config.getoption("hwnoise_bench") else items:
        if item.get_closest_marker("hwnoise_hardware"):
            item.add_marker(pytest.mark.skip(reason="needs hardware: name a bench with --hwnoise-bench"))


def _seed(request: pytest.FixtureRequest, use: str) -> int:
    """From the test's own name, so it does not depend on which tests run, in what order or on which worker."""
    text = f"{request.config.getoption('hwnoise_seed')} {use} {request.node.nodeid}"
    return int.from_bytes(hashlib.sha256(text.encode(errors="backslashreplace")).digest()[:8])


@pytest.fixture
def hwnoise_rng(request: pytest.FixtureRequest) -> "np.random.Generator":
    """A generator that is seeded for this test, apart from the device's."""
    import numpy as np

    return np.random.default_rng(_seed(request, "rng"))


@pytest.fixture
def hwnoise_device(request: pytest.FixtureRequest) -> Iterator["Device"]:
    """An open device: a noisy emulator that is seeded for this test, a calibration's twin, or the named bench."""
    import hwnoise as hn
    from hwnoise.core.calibration import model_of
    from hwnoise.networks.products.scenario import changed

    calibration, bench = request.config.stash[_FILE_CALIBRATION], _option_path(request.config, "hwnoise_bench")
    device: Device
    if marker := request.node.get_closest_marker("hwnoise_emulator"):
        options = dict(zip(("channels", "noise"), marker.args, strict=False)) | marker.kwargs
        noise = options.setdefault("noise", hn.NoiseModel(**_DEFAULT_NOISE))
        if isinstance(model := model_of(noise), hn.MatrixModel):
            outputs = model.outputs or options.get("channels", _DEFAULT_CHANNELS)
            options["noise"] = changed(noise, inputs=model.inputs or outputs, outputs=outputs)
        else:
            options.setdefault("channels", model.width or _DEFAULT_CHANNELS)
        device = hn.Emulator(**{"rng": _seed(request, "device")} | options)
    elif bench:
        device = hn.open_device(bench)
    elif calibration:
        device = calibration.emulator(rng=_seed(request, "device"))
    else:
        device = hn.Emulator(_DEFAULT_CHANNELS, hn.NoiseModel(**_DEFAULT_NOISE), rng=_seed(request, "device"))
    with device:
        yield device


@pytest.fixture
def hwnoise_calibration(request: pytest.FixtureRequest, hwnoise_device: "Device") -> "Hardware":
    """What describes `hwnoise_device`: the named calibration, or else the emulator's own model."""
    from hwnoise.emulator import Emulator
    from hwnoise.networks.products.on_device import matrix_for
    from hwnoise.networks.sites.matching import require_same_conditions

    calibration = request.config.stash[_FILE_CALIBRATION]
    if calibration and not request.node.get_closest_marker("hwnoise_emulator"):
        if calibration.matrix:
            matrix_for(hwnoise_device, calibration)
        else:
            calibration.noise.require_width(hwnoise_device.channels)
        require_same_conditions(hwnoise_device.snapshot(), calibration)
        return calibration
    if not isinstance(hwnoise_device, Emulator):
        pytest.fail("this test needs the bench's calibration: add --hwnoise-calibration", pytrace=False)
    model: Hardware = getattr(hwnoise_device, "matrix", None) or hwnoise_device.noise
    return model
