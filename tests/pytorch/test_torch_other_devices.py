"""The path that a GPU takes. On the meta device a tensor has no data, so any copy to the host raises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_conformance import BASE, CASES, SLOW, assert_same_distribution

import hwnoise as hn

torch = pytest.importorskip("torch")
nn = torch.nn

from hwnoise.torch import AnalogNoise, insert  # noqa: E402

from support.torch_models import of_full_scale  # noqa: E402

DWELL = {"wanders": [{"fraction": 1, "memory_readings": 4}]}
HUM = SLOW | {"lines": [{"fraction": 0.15, "cycles_per_reading": 0.1}]}
FURTHER = {
    "hum": {"additive_correlated": 1e-3, "drift": {"additive_correlated": HUM}},
    "dwelling": {"telegraph": [{"size": 0.05, "high_share": 0.3, "drift": DWELL, "shared": True}]},
    "EMCCD": {"shot": 0.05, "counting": {"excess": 2, "dark_share": 0.5}, "additive_uncorrelated": 1e-3},
    "held": CASES["setting_error"] | CASES["spikes"],
    "out of reach": {"crosstalk": 0.2, "response": "mach_zehnder", "span": (0.0, 1.3)},
}


@pytest.mark.parametrize("name", CASES | FURTHER)
def test_no_term_needs_the_host(name):
    noise = hn.NoiseModel(**BASE | (CASES | FURTHER)[name])
    x = torch.empty(3, 10, device="meta", requires_grad=True)
    for options in ({"range": "per_sample", "shots": 2}, {"activation": hn.Physical(range=(-1, 1))}):
        AnalogNoise(noise, rng=0, **options)(x).sum().backward()
    assert x.grad.is_meta


@pytest.mark.parametrize("ranges", ["least_error", "per_channel", "per_token"])
def test_no_kind_of_range_needs_the_host(ranges):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Linear(4, 2))
    with insert(model, "*", of_full_scale(0.01), torch.randn(5, 2, 6, 6), ranges=ranges):
        assert model.to("meta")(torch.empty(1, 2, 6, 6, device="meta")).shape == (1, 3, 4, 2)


@pytest.mark.parametrize("name", FURTHER)
def test_averaged_readings_of_several_tiles_are_the_general_samplers(name, monkeypatch):
    noise, x = hn.NoiseModel(**BASE | FURTHER[name]), torch.tensor([0.9, -0.9, 0.5, 0.0] * 2 + [0.3, -1.0])
    wanted = AnalogNoise(noise, range=(-1, 1), shots=3, rng=0)(x.expand(40_000, -1)).numpy()
    monkeypatch.setattr("hwnoise.torch.modules.is_native", lambda rows: True)
    assert_same_distribution(AnalogNoise(noise, range=(-1, 1), shots=3, rng=1)(x.expand(40_000, -1)).numpy(), wanted)


@pytest.mark.parametrize("native", [False, True], ids=["kernels", "torch's operations"])
def test_a_physical_activation_is_the_devices_curve(native, monkeypatch):
    monkeypatch.setattr("hwnoise.torch.modules.is_native", lambda rows: native)
    gain, model = np.array([50.0, 100.0]), nn.Identity()
    noise = hn.NoiseModel(response="mach_zehnder", gain=gain, additive_uncorrelated=0.5).on_device(2)
    x = torch.tensor([-5.0, -2.0, 0.0, 3.0], dtype=torch.float64).repeat(4000, 1).requires_grad_()
    wanted = torch.sin(np.pi / 2 * ((x + 4) / 8).clamp(0, 1)) ** 2 * torch.tensor(np.tile(gain, 2) / 100)
    with insert(model, "", noise, activation=hn.Physical(range=(-4, 4)), rng=0) as inserted:
        found = model(x)
        with inserted.off():
            assert_allclose(model(x).detach(), wanted.detach(), atol=1e-6)
    assert_allclose((found - wanted).detach().square().mean(0).sqrt(), 0.01, rtol=0.05)
    assert_allclose(*(torch.autograd.grad(each.sum(), x)[0] for each in (found, wanted)), atol=1e-3)
    with (
        hn.Emulator(2, noise, rng=0) as device,
        insert(model, "", noise, device=device, activation=hn.Physical(range=(-4, 4))),
    ):
        assert_allclose(model(x).detach().mean(0), wanted.detach()[0], atol=1e-3)
