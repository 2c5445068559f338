import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

torch = pytest.importorskip("torch")
nn = torch.nn

from hwnoise.torch import insert  # noqa: E402

from support.torch_models import Conv1D  # noqa: E402

TILES = hn.MatrixModel(inputs=7, outputs=4)
CHIP = TILES.replace(programming_sd=0.05, read_sd=0.02, input_bits=8, output_bits=8)


@pytest.fixture(params=["kernels", "torch's operations"])
def path(request, monkeypatch):
    """The second is what a GPU runs."""
    monkeypatch.setattr("hwnoise.torch.products.site.is_native", lambda x: request.param != "kernels")
    torch.manual_seed(0)


LAYERS = {
    "linear": (lambda: nn.Linear(17, 6), (3, 2, 17)),
    "one vector": (lambda: nn.Linear(17, 6, bias=False), (17,)),
    "transposed": (lambda: Conv1D(6, 17), (3, 2, 17)),
    "conv": (lambda: nn.Conv2d(3, 5, 3, stride=(2, 1), padding=1), (2, 3, 6, 7)),
    "dilated": (lambda: nn.Conv2d(3, 5, (2, 3), dilation=2, padding=(2, 1), padding_mode="reflect"), (3, 6, 7)),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2, padding="same"), (2, 4, 5, 5)),
    "conv1d": (lambda: nn.Conv1d(3, 5, 4, stride=2, padding=2), (2, 3, 9)),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("options", [{}, {"encoding": "offset", "signed_inputs": False, "ranges": "per_sample"}])
def test_flawless_tiles_give_torchs_own_outputs_and_gradients(path, name, options):
    layer, x = LAYERS[name][0](), torch.randn(LAYERS[name][1], requires_grad=True)

    def results():
        y = layer(x).relu_()
        return [y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])]

    wanted = results()
    with insert(layer, None, TILES.replace(**options), x) as inserted:
        found = results()
    assert inserted.layers[""].count.values
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours.detach(), theirs.detach(), atol=2e-5 * float(theirs.detach().abs().max()))
    assert not {"forward", "_conv_forward"} & set(vars(layer))


@pytest.mark.parametrize(
    "options", [{"batch_first": True}, {"kdim": 5, "vdim": 3, "add_bias_kv": True, "add_zero_attn": True}]
)
@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_on_flawless_tiles_is_torchs_own(path, options, need_weights):
    layer = nn.MultiheadAttention(8, 2, **options).eval()
    inputs = [torch.randn(3, length, width) for length, width in ((4, 8), (5, layer.kdim), (5, layer.vdim))]
    inputs = inputs if layer.batch_first else [each.transpose(0, 1) for each in inputs]
    masks = {"attn_mask": torch.arange(5).expand(6, 4, 5) == 1, "key_padding_mask": torch.eye(3, 5, dtype=bool)}
    wanted = layer(*inputs, **masks, need_weights=need_weights)
    with insert(layer, nn.Linear, TILES) as inserted:
        found = layer(*inputs, **masks, need_weights=need_weights)
    assert sum(bool(site.count.values) for *_, site in inserted.sites()) == 4
    for ours, theirs in zip(found[: 1 + need_weights], wanted, strict=False):
        assert_allclose(ours.detach(), theirs.detach(), atol=1e-5)


def test_noise_has_the_closed_forms_size(path):
    layer, x = nn.Conv2d(4, 40, 2, groups=2, bias=False), torch.rand(1, 4, 2, 2)
    size = layer.weight.detach().abs().max() * x.reshape(2, -1).norm(dim=1)
    with torch.no_grad(), insert(layer, None, TILES.replace(read_sd=0.1)):
        spread = layer(x.expand(2000, -1, -1, -1)).var(0).reshape(2, -1).mean(1).sqrt()
    assert_allclose(spread, 0.1 * size, rtol=0.02)


READOUT = hn.NoiseModel(additive_correlated=1.0, shot=0.1, gain=[9, 10, 11, 12], clip=(-15, 15), adc_bits=5)
MODELS = {
    "bits": CHIP.replace(input_bits=3, weight_bits=3, output_bits=4, column_scales=True, ranges="per_sample"),
    "phase change": hn.MatrixModel.phase_change(inputs=7, age_s=1e5),
    "light": TILES.replace(photons_per_multiply=5, balanced=False, signed_inputs=False, copies=2, averages=2),
    "homodyne": hn.MatrixModel.homodyne(inputs=7),
    "flawed cells": CHIP.replace(encoding="offset", stuck_on=0.02, stuck_off=0.05, cell_gain_sd=0.1, read_sd=[0, 0.2]),
    "readout": CHIP.replace(
        output=READOUT, cell_gain=np.linspace(0.7, 1.2, 28).reshape(7, 4), undo=False, output_bits=None
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_layer_errs_as_in_a_network(path, name):
    layer, x = nn.Linear(17, 24), torch.randn(100, 17)
    net = hn.Network([hn.Dense(layer.weight.detach().numpy().T, layer.bias.detach().numpy())])
    ours, theirs = hn.simulate(layer, x, MODELS[name], 40, rng=0), hn.simulate(net, x.numpy(), MODELS[name], 40, rng=1)
    assert ours.variance.mean() == pytest.approx(theirs.variance.mean(), rel=0.12)
    assert ours.rms_error() == pytest.approx(theirs.rms_error(ours.clean), rel=0.06)


def test_programming_error_stays_until_the_weights_are_written_again_and_ages(path):
    layer, x = nn.Linear(30, 30, bias=False), torch.eye(30)
    chip = hn.MatrixModel(programming_sd=0.05, ageing=hn.Ageing(exponent=0.1, compensated=False))
    with torch.no_grad(), insert(layer, None, chip, rng=0) as inserted:

        def error():
            return ((layer(x) - layer.weight.T) / layer.weight.abs().max()).flatten()

        first, fresh = error(), layer(x)
        assert torch.equal(first, error())
        assert first.std() == pytest.approx(0.05, rel=0.1)
        inserted.age(20 * (np.e - 1))
        assert_allclose(layer(x), fresh * np.exp(-0.1), atol=1e-6)
        inserted.age(0)
        inserted.program()
        second = error()
        layer.weight.mul_(2)
        assert_allclose(np.corrcoef([first, second, error()]), np.eye(3), atol=0.12)
        layer.weight.data.neg_()
        assert error().std() < 0.06


def test_the_gradient_passes_the_programmed_weights_and_stops_at_clipped_inputs(path):
    layer, x = nn.Linear(3, 1, bias=False), torch.tensor([[0.5, -0.2, 5.0]], requires_grad=True)
    with insert(layer, None, hn.MatrixModel(programming_sd=0.3, input_bits=20), x.clamp(max=1), ranges="min_max"):
        programmed = layer(torch.eye(3)).detach()[:, 0]
        layer(x).sum().backward()
    assert_allclose(x.grad[0], programmed * torch.tensor([1, 1, 0]), atol=1e-5)
    assert_allclose(layer.weight.grad[0], [0.5, -0.2, 1.0])


def test_a_block_is_one_layer_whose_ranges_are_saved_and_whose_copies_are_freed():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), 2).eval()
    x = torch.randn(4, 5, 8)
    with torch.no_grad():
        clean = model(x)
        with insert(model, "layers.*", CHIP, x, rng=0) as inserted:
            wanted, saved, twin = model(x), inserted.state_dict(), copy.deepcopy(model)
            assert not torch.equal(twin(x), wanted)
            with pytest.raises(hn.InputError, match="analog already"):
                insert(model, "*.linear1", CHIP, x)
        with insert(model, "layers.*", CHIP, ranges=saved, rng=0):
            assert torch.equal(model(x), wanted)
        assert torch.equal(twin(x), clean)
    assert list(inserted.layers) == ["layers.0", "layers.1"]
    assert "layers.1.self_attn.v_proj.inputs" in saved
    assert 0.01 < (wanted - clean).std() < 0.5


def test_products_that_cannot_be_analog_are_refused_or_listed():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory, self.head = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)

        def forward(self, x):
            return self.head(self.memory(x)[1][0])

    with pytest.raises(hn.InputError, match="cannot do the work of GRU"):
        insert(Recurrent(), "memory", TILES)
    found = hn.simulate(Recurrent(), torch.randn(6, 5, 3), CHIP, 2)
    assert (found.sites, found.left_clean) == (("head",), ("memory",))


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"readout"}))
def test_products_need_no_copy_to_the_host(name):
    model = nn.Sequential(nn.Conv1d(3, 8, 3), nn.TransformerEncoderLayer(4, 2, 8))
    with insert(model, None, MODELS[name].replace(inputs=7), torch.randn(2, 3, 6), rng=0):
        model.to("meta")(torch.empty(2, 3, 6, device="meta")).sum().backward()  # a meta tensor has no data to copy
    assert model[0].weight.grad.is_meta
