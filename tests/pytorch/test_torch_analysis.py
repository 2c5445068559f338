import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import hwnoise as hn

from validation.device_accuracy import photonic

torch = pytest.importorskip("torch")
nn = torch.nn

from hwnoise.torch import AnalogNoise, insert, rank_layers  # noqa: E402

from support.torch_models import LanguageModel, ResNet, brute_force, of_full_scale, perplexity  # noqa: E402

OWN = hn.NoiseModel(additive_uncorrelated=2e-3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def chain():
    model = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 12), nn.GELU(), nn.Linear(12, 3))
    x = 2 * torch.randn(300, 6)
    return model, x, model(x).argmax(1)


@pytest.fixture(scope="module")
def calibration():
    with hn.Emulator(8, photonic(8).scaled(10), rng=0) as device:
        return hn.calibrate(hn.acquire(device))


def test_a_chain_gives_the_same_statistics_as_a_module_and_as_a_network(calibration):
    model, x, labels = chain()
    ours = hn.simulate(model, x, calibration, 100, analog=[nn.Tanh, nn.GELU], rng=0)
    theirs = hn.simulate(hn.load_network(model), x.numpy(), calibration, 100, rng=1)
    assert ours.variance.mean() == pytest.approx(theirs.variance.mean(), rel=0.03)
    assert ours.rms_error(theirs.mean) == pytest.approx(theirs.rms_error(theirs.mean), rel=0.03)
    found, wanted = ours.accuracy(labels), theirs.accuracy(labels.numpy())
    assert found.value == pytest.approx(wanted.value, abs=0.01)
    assert found.high - found.low == pytest.approx(wanted.high - wanted.low, rel=0.5)
    assert (ours.sites, ours.score_name, ours.score) == (("1", "3"), "agreement", found)
    assert not any(layer._forward_hooks for layer in model.modules())
    assert model.training


@pytest.mark.parametrize(
    "noise",
    [
        of_full_scale(0.03).replace(multiplicative_correlated=2e-3),
        hn.MatrixModel(inputs=8, programming_sd=0.03, read_sd=0.02, input_bits=4),
    ],
)
def test_a_chain_has_the_same_budget_as_a_module_and_as_a_network(noise):
    model, x, labels = chain()
    analog = [nn.Tanh, nn.GELU] if isinstance(noise, hn.NoiseModel) else None
    ours = hn.noise_budget(model, x, noise, labels, analog=analog, standard_error=0.005)
    theirs = hn.noise_budget(hn.load_network(model), x.numpy(), noise, labels.numpy(), standard_error=0.005)
    for part in ("sources", "layers"):
        found, wanted = ([share.squared_error for share in getattr(each, part).values()] for each in (ours, theirs))
        assert_allclose(found, wanted, atol=0.15 * theirs.total.squared_error)
    assert ours.total.lost_accuracy == pytest.approx(theirs.total.lost_accuracy, abs=0.03)
    assert "worst first" in repr(ours)


def test_the_tolerance_is_the_closed_forms_for_accuracy_and_for_a_metric():
    model, x = nn.Identity(), torch.tensor([[1.0, 0.0]]).expand(2000, 2)
    found = hn.noise_tolerance(model, x, OWN, None, 0.8413, analog="", standard_error=0.005)
    assert found.intensities["additive_uncorrelated"] == pytest.approx(0.25, rel=0.1)  # a margin of one deviation
    assert "agreement" in repr(found)
    found = hn.noise_tolerance(
        model, x, OWN, None, 0.02, analog="", metric=lambda y, x: (y - x) ** 2, standard_error=0.01
    )
    assert found.factor == pytest.approx(5, rel=0.1)


def test_a_tensor_a_dict_and_a_shuffled_loader_give_the_same_score():
    model, x, labels = chain()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, labels), batch_size=64, shuffle=True)
    found = [
        hn.simulate(model, data, OWN, 40, analog="[13]", rng=0)
        for data in (x.numpy(), {"input": x, "labels": labels}, loader)
    ]
    assert [each.score_name for each in found] == ["agreement", "accuracy", "accuracy"]
    assert_allclose([each.score.value for each in found], found[0].score.value, atol=0.012)
    assert 0.5 < found[0].score.low < found[0].score.high < 0.99


def test_a_model_whose_first_axis_is_time_is_not_cut():
    class Late(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0][-1]

    assert hn.rank_remedies(Late(3, 4), torch.randn(20, 9, 3), OWN, analog="", max_cost=2).samples == 9


def test_a_language_model_needs_a_range_for_each_token_and_its_padding_does_not_count():
    model, tokens = LanguageModel.with_outlier_token()
    options = {"analog": "Conv1D", "metric": perplexity, "rng": 0}
    data = {"input_ids": tokens}
    wide, own = (
        hn.simulate(model, data, of_full_scale(0.01), 4, ranges=ranges, **options)
        for ranges in ("min_max", "per_sample")
    )
    assert own.rms_error() < wide.rms_error() / 3
    assert own.score.low < own.score.value < 1.2 * own.clean_score
    mask = torch.arange(tokens.shape[1]).expand_as(tokens) < 5
    assert len(hn.simulate(model, data | {"attention_mask": mask}, OWN, 1, analog="Conv1D").mean) == mask.sum()


def test_each_layers_squared_error_is_that_of_brute_force_where_clipping_counts():
    model, x, noise = ResNet(width=4, classes=20).eval(), torch.randn(200, 3, 32, 32), of_full_scale(0.03)
    found, wanted = rank_layers(model, x, noise, analog=nn.Conv2d), brute_force(model, x, noise, nn.Conv2d)
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert_allclose([found[name] for name in wanted], list(wanted.values()), rtol=0.25)


@pytest.mark.parametrize("noise", [OWN.scaled(0.01), hn.NoiseModel(additive_correlated=1e-5, channels=4)])
def test_first_order_serves_where_it_holds(noise, monkeypatch):
    model = nn.Sequential(*(layer for _ in range(18) for layer in (nn.Linear(32, 32), nn.Tanh())))
    for layer in model[::2]:
        nn.init.orthogonal_(layer.weight)
    x = torch.randn(100, 32)
    wanted = brute_force(model, x.repeat(40, 1), noise, nn.Tanh)
    monkeypatch.setattr("hwnoise.torch.analysis.sensitivity._measured", lambda job, pieces, names: {})
    found = rank_layers(model, x, noise, analog=nn.Tanh)
    assert_allclose(list(found.values()), [wanted[name] for name in found], rtol=0.25)
    assert len(found) >= 6


def test_remedies_gain_what_their_closed_forms_say():
    model = nn.Sequential(nn.Identity(), nn.Identity(), nn.Identity())
    x = torch.rand(400, 20).gt(0.5) * torch.tensor([1.0] + [0.01] * 19)
    ranking = hn.rank_remedies(model, x, of_full_scale(0.001), analog="*", max_cost=4)
    by_name = {str(tried.remedy): tried for tried in ranking.remedies}
    assert by_name["4 shots"].gain == pytest.approx(2, rel=0.06)
    assert by_name["ranges per_channel"].gain == pytest.approx(20**0.5, rel=0.25)
    kept = next(tried for tried in ranking.remedies if tried.remedy.digital and not tried.remedy.ranges)
    assert (kept.gain, len(kept.analog)) == (pytest.approx(1.5**0.5, rel=0.06), 2)
    assert not by_name["ranges min_max"].recommended
    assert ranking.best().remedy.ranges == "per_channel"
    assert "200 held-out" in repr(ranking)


def test_what_was_inserted_keeps_its_ranges_and_is_not_counted_twice():
    model, x, noise = nn.Sequential(nn.Identity()), torch.rand(500, 4), of_full_scale(0.01)
    with insert(model, "0", noise, torch.tensor([[0.0, 10.0]]), ranges="min_max"):
        assert hn.predict(model, x, noise, standard_error=0.01).rms_error() == pytest.approx(0.1, rel=0.03)
        assert (model(x) - x).std() == pytest.approx(0.1, rel=0.06)
    with insert(model, "0", OWN, activation=hn.Physical(hn.MachZehnder())):
        assert_allclose(hn.simulate(model, x, OWN, 1).clean, torch.sin(torch.pi / 2 * x) ** 2, atol=1e-5)
    built = nn.Sequential(AnalogNoise(noise, range=(0, 10)))
    assert hn.simulate(built, x, noise.scaled(4), 5).rms_error() == pytest.approx(0.2, rel=0.03)


def test_a_run_meets_its_prediction(calibration):
    model, x, _ = chain()
    with hn.Emulator(8, photonic(8).scaled(10), rng=1) as device:
        measured = hn.run(model, x, device, calibration, 5, analog=nn.Tanh)
    predicted = hn.simulate(model, x, calibration, 10, analog=nn.Tanh)
    assert measured.method == "measured"
    assert measured.rms_error() == pytest.approx(predicted.rms_error(), rel=0.15)


def test_a_run_of_products_meets_its_prediction():
    model, x, _ = chain()
    chip = hn.MatrixModel(inputs=8, outputs=8, programming_sd=0.01, read_sd=0.03, signed_inputs=False, input_bits=6)
    with hn.Emulator(noise=chip, rng=0) as device:
        measured = hn.run(model, x, device, chip, 3)
    assert measured.rms_error() == pytest.approx(hn.simulate(model, x, chip, 10).rms_error(), rel=0.15)


def test_a_sweep_takes_the_score():
    model, x, _ = chain()
    found = hn.sweep(
        lambda point: hn.simulate(model, x, point.noise, 3, analog=nn.Tanh, rng=0).score,
        [0, 0.1],
        kinds=["additive_uncorrelated"],
    )
    quiet, loud = next(iter(found.data_vars.values())).values.ravel()
    assert loud < 0.9 < quiet


def test_mistakes_are_named():
    model, x, labels = chain()
    for job, words in (
        (lambda: hn.predict(model, x, OWN), "analog=nn.Linear"),
        (lambda: hn.predict(model, [], OWN, analog="1"), "no batches"),
        (lambda: hn.predict(model, x[:0], OWN, analog="1"), "no samples"),
        (lambda: hn.predict(model, x * torch.nan, OWN, analog="1"), "not finite"),
        (lambda: hn.predict(model, x, OWN, analog="1", metric=lambda y: "good"), "must return a number"),
        (lambda: hn.predict(model, x, OWN, analog="1", age_s=5), "MatrixModel"),
        (lambda: hn.noise_budget(model, x, OWN, labels[:5], analog="1"), "5 labels for 300"),
    ):
        with pytest.raises(hn.InputError, match=words):
            job()
        assert not any(layer._forward_hooks for layer in model.modules())


def test_the_example_writes_both_reports_on_small_models_of_the_same_shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hwnoise.torch.analysis._PREDICTION_S", 0.0)
    monkeypatch.setattr("hwnoise.report.page.Plot.image", lambda plot, kind: b"")  # other tests draw them
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pretrained_models.py"))["main"]
    main(
        ResNet(width=2, classes=5), torch.randn(4, 3, 16, 16), LanguageModel(), {"input_ids": torch.randint(50, (1, 9))}
    )
    for page, layer in (("resnet.html", "11.conv2"), ("gpt.html", "blocks.1.c_attn")):
        text = (tmp_path / page).read_text(encoding="utf-8")
        assert "The most sensitive layers" in text
        assert layer in text
