import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

torch = pytest.importorskip("torch")
nn = torch.nn

from hwnoise.torch import AnalogNoise, insert, remove  # noqa: E402

from support.torch_models import of_full_scale  # noqa: E402

OWN, SHARED = hn.NoiseModel(additive_uncorrelated=0.005), hn.NoiseModel(additive_correlated=0.5)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True), 2).eval()


def test_an_assigned_model_acts_at_once():
    module, x = AnalogNoise(OWN), torch.zeros(400, 50)
    assert module(x).std() == pytest.approx(0.1, rel=0.03)
    module.noise = OWN.scaled(100)
    assert module(x).std() == pytest.approx(1.0, rel=0.03)
    assert "additive_uncorrelated=0.5" in repr(module)
    with pytest.raises(hn.InputError, match="range"):
        module.noise = of_full_scale(0.1)


def test_copies_of_a_seeded_layer_draw_apart_and_reproducibly():
    def draws():
        module = AnalogNoise(OWN, rng=0)
        copies = [copy.deepcopy(module) for _ in range(2)]
        return np.array([one(torch.zeros(1, 4000))[0] for one in (module, *copies, copy.deepcopy(copies[0]))])

    assert_allclose(np.corrcoef(draws()), np.eye(4), atol=0.06)
    assert np.array_equal(draws(), draws())


def test_a_copy_is_switched_off_and_freed_with_its_original_or_by_itself():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.ones(2, 3)
    clean = model(x)
    with insert(model, nn.Tanh, OWN) as inserted:
        twin, teacher = copy.deepcopy(model), copy.deepcopy(model)
        remove(teacher)
        assert [torch.equal(each(x), clean) for each in (model, twin, teacher)] == [False, False, True]
        with inserted.off():
            assert torch.equal(model(x), clean)
            assert torch.equal(twin(x), clean)
        assert not torch.equal(model(x), clean)
    assert torch.equal(twin(x), clean)
    assert not twin[1]._forward_hooks


def test_the_last_axis_always_holds_neurons():
    assert len(AnalogNoise(SHARED, batch_axes=2)(torch.zeros(5, 4)).unique()) == 5


def test_replicas_keep_each_devices_count_and_draw_apart():
    module, x = AnalogNoise(of_full_scale(0.1), range=(0, 1), rng=0), torch.tensor([[0.5, 2.0]])
    replicas = [module._replicate_for_data_parallel() for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda replica: replica(x), replicas[:2])
    assert not torch.equal(first, second)
    assert replicas[2](x.to("meta")).is_meta
    assert module.count.clipped == 2


@pytest.mark.parametrize(
    ("pick", "names"),
    [
        ("layers.*", ["layers.0", "layers.1"]),
        ("*.linear2", ["layers.0.linear2", "layers.1.linear2"]),
        ([nn.MultiheadAttention, "layers.0.norm1"], ["layers.0.self_attn", "layers.0.norm1", "layers.1.self_attn"]),
        (nn.Linear, [f"layers.{n}.{name}" for n in (0, 1) for name in ("self_attn.out_proj", "linear1", "linear2")]),
    ],
)
def test_layers_are_picked_by_glob_and_class_and_no_fused_path_skips_them(pick, names):
    model, x, padding = encoder(), torch.randn(2, 5, 8), torch.arange(5).expand(2, 5) > 3
    with torch.no_grad(), insert(model, pick, OWN) as inserted:
        model(x, src_key_padding_mask=padding)
    assert [name for name, layer in inserted.layers.items() if layer.count.values] == names
    assert model.use_nested_tensor


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_is_noisy_in_its_output_and_its_final_state_with_a_shot_for_each_sample(kind):
    layer, x = kind(3, 4, num_layers=2, bidirectional=True), torch.randn(6, 5, 3)
    clean, state = layer(x)
    with insert(layer, kind, SHARED):
        noisy, noisy_state = layer(x)
        packed = layer(nn.utils.rnn.pack_padded_sequence(x, [6, 5, 4, 3, 2]))[0]
    assert_allclose((noisy - clean).detach(), (noisy - clean).detach()[:1, :, :1].expand(6, 5, 8), atol=1e-5)
    moved = (noisy_state[0] - state[0] if kind is nn.LSTM else noisy_state - state).detach()
    assert not moved[:2].any()
    assert_allclose(moved[2:], moved[2:3, :, :1].expand(2, 5, 4), atol=1e-5)
    assert moved[2:].all()
    assert packed.batch_sizes.tolist() == [5, 5, 4, 3, 2, 1]


@pytest.mark.parametrize(
    ("ranges", "axes"), [("min_max", (0, 1, 2)), ("per_channel", (0, 1)), ("per_sample", (1, 2)), ("per_token", 2)]
)
def test_noise_is_a_share_of_whichever_range_applies(ranges, axes):
    x = (
        (torch.rand(40, 10, 30) - 0.2)
        * torch.rand(40, 1, 1).add(1)
        * torch.arange(1, 11)[:, None]
        * torch.arange(1, 31)
    )
    x = x.sign() if ranges == "per_channel" else x  # with no tail, nothing is clipped
    x = x * torch.arange(1, 31)
    model, widths = nn.Identity(), x.amax(axes, keepdim=True).clamp(min=0) - x.amin(axes, keepdim=True).clamp(max=0)
    with insert(model, nn.Identity, of_full_scale(0.01), x, ranges=ranges):
        errors = (model(x) - x) / widths
    for axis in ((0, 1), (1, 2), (0, 2)):
        assert_allclose(errors.square().mean(axis).sqrt(), 0.01, rtol=0.16)


def test_one_bright_sample_does_not_set_the_range_of_the_others():
    x, model = torch.randn(2000, 64).relu(), nn.Identity()
    bright = torch.cat([10 * x[:1], x[1:]])
    for ranges in ("least_error", "per_channel"):
        errors = []
        for data in (x, bright):
            with insert(model, "", of_full_scale(0.03), data, ranges=ranges):
                errors.append((model(x) - x).std())
        assert errors[1] < 1.05 * errors[0]


@pytest.mark.parametrize("ranges", ["least_error", "per_channel"])
def test_saved_ranges_give_the_same_model_again(ranges):
    model, x, noise = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2)), torch.randn(50, 3), of_full_scale(0.1)
    keys, file = list(model.state_dict()), io.BytesIO()
    with insert(model, nn.Linear, noise, 0.3 * x, ranges=ranges, rng=0) as inserted:
        torch.save(inserted.state_dict(), file)
        wanted = model(x)
        assert list(model.state_dict()) == keys
    saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    with insert(model, nn.Linear, noise, ranges=saved, rng=0):
        assert torch.equal(model(x), wanted)
    with insert(model, nn.Linear, noise, x, rng=0) as inserted:
        before = repr(inserted)
        with pytest.raises(hn.InputError, match="layer '2': no range"):
            inserted.load_state_dict({key: value for key, value in saved.items() if key[0] != "2"})
        assert repr(inserted) == before
        inserted.load_state_dict(saved)
        assert torch.equal(model(x), wanted)


def test_batches_of_any_length_give_the_range_of_them_all():
    batches = [torch.randn(size, tokens, 4) for size, tokens in ((3, 9), (1, 2), (40_000, 3), (2, 30))]
    with insert(nn.Identity(), "", of_full_scale(0.1), batches, ranges="min_max") as inserted:
        ends = inserted.layers[""].analog.range
    assert ends == (min(batch.min() for batch in batches), max(batch.max() for batch in batches))


@pytest.mark.parametrize("ranges", ["least_error", "per_channel"])
def test_ranges_do_not_depend_on_the_batches(ranges):
    x, found = torch.randn(50, 4, 40, 40) ** 3, []
    for data in (x, list(x.split(7))):
        with insert(nn.Identity(), "", of_full_scale(0.01), data, ranges=ranges) as inserted:
            found.append(list(inserted.state_dict().values())[1])
    assert torch.equal(*found)


def test_mistakes_are_named_and_leave_the_model_as_it_was():
    model, x = encoder(), torch.randn(2, 5, 8)
    for job, words in (
        (lambda: insert(model, nn.Conv2d, OWN), "no layer of the class Conv2d"),
        (lambda: insert(model, nn.Linear, OWN, x, ranges="per_token"), "no span"),
        (lambda: insert(model, nn.Linear, OWN, x, ranges="best"), "ranges must be"),
        (lambda: insert(model, nn.Linear, of_full_scale(0.1), x * torch.nan), "NaN"),
        (lambda: insert(model, nn.Linear, of_full_scale(0.1), ranges=model.state_dict()), "no ranges"),
    ):
        with pytest.raises(hn.InputError, match=words):
            job()
        assert not any(layer._forward_hooks for layer in model.modules())
