"""Running and training networks through devices that multiply."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.networks import plan_run

from support.multipliers import Crossbar

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(6, 2, 5, 5))
CNN = hn.Network(
    [
        hn.Conv2d(RNG.normal(size=(3, 2, 2, 2)), RNG.normal(size=3), name="conv"),
        hn.ReLU(name="neurons"),
        hn.Flatten(),
        hn.Dense(RNG.normal(size=(48, 5)), RNG.normal(size=5), name="out"),
    ]
)
X = RNG.normal(size=(300, 20))
DENSE = hn.Network([hn.Dense(RNG.normal(size=(20, 6)))])
LABELS = DENSE(X).argmax(axis=1)
MICROAMPERES = hn.NoiseModel(gain=5.0)


def flawless(**options):
    return Crossbar(6, 4, programming_sd=0, read_sd=0, input_bits=30, output_bits=40, full_scale=9, **options)


@pytest.mark.parametrize(
    ("signed", "use"),
    [(True, {}), (False, {}), (False, {"encoding": "offset", "ranges": "per_sample", "copies": 2, "averages": 2})],
)
def test_a_flawless_device_gives_the_network_and_each_tile_is_written_once(signed, use):
    device, chip = flawless(signed=signed), hn.MatrixModel(output=MICROAMPERES, **use)
    plans = plan_run(CNN, IMAGES, device, chip, 3)
    assert device.writes == 0
    result = hn.run(CNN, IMAGES, device, chip, 3)
    assert_allclose(result.mean, CNN(IMAGES), atol=1e-3)
    assert result.writes == device.writes == sum(plan.writes for plan in plans) == sum(plan.tiles for plan in plans)


@pytest.mark.parametrize(
    "noise",
    [
        {"programming_sd": 0.02, "read_sd": 0.03, "input_bits": 6, "output_bits": 6},
        {"photons_per_multiply": 20, "balanced": False},
        {
            "read_sd": 0.01,
            "input_response": hn.Table(drive=[0, 0.5, 1], signal=[0.1, 0.3, 0.9]),
            "cell_response": hn.Table(drive=[0, 0.3, 1], signal=[0.05, 0.5, 1]),
            "encoding": "offset",
        },
    ],
)
def test_a_run_on_the_emulator_errs_as_predicted(noise):
    chip = hn.MatrixModel(inputs=8, outputs=4, **noise)
    result = hn.run(DENSE, X, hn.Emulator(noise=chip, rng=0), chip)
    assert result.layers[0].agrees
    assert result.rms_error(DENSE(X)) == pytest.approx(result.predicted.rms_error(DENSE(X)), rel=0.1)


def test_a_device_that_is_worse_than_its_model_is_reported(tmp_path):
    chip = hn.MatrixModel(programming_sd=0.01, output=MICROAMPERES)
    result = hn.run(DENSE, X, Crossbar(8, 4, programming_sd=0.1, signed=True), chip, 2)
    result.report(tmp_path / "run.html", LABELS)
    assert "is not as predicted" in (tmp_path / "run.html").read_text(encoding="utf-8")


def test_read_back_corrects_what_repeats_and_leaves_what_is_drawn():
    class Faded(Crossbar):
        def hold(self, weights):
            return super().hold(weights * np.linspace(0.7, 1.2, weights.size).reshape(weights.shape))

    def run(kind, read_back):
        device = kind(10, 6, programming_sd=0.005, read_sd=0.002, signed=True)
        return hn.run(
            DENSE, X, device, hn.MatrixModel(programming_sd=0.005, output=MICROAMPERES), 1, read_back=read_back
        )

    assert run(Faded, 3).rms_error(DENSE(X)) < 0.5 * run(Faded, 0).rms_error(DENSE(X))
    assert run(Crossbar, 3).writes == 2


def test_an_interrupted_run_resumes_at_its_tile_but_not_with_other_weights(tmp_path):
    class Failing(Crossbar):
        def program(self, weights):
            if self.writes == self.lasts:
                raise hn.DeviceError("lost")
            super().program(weights)

    device, chip, out = flawless(signed=True), hn.MatrixModel(output=MICROAMPERES), tmp_path / "run.nc"
    device.__class__, device.lasts = Failing, 5
    with pytest.raises(hn.DeviceError):
        hn.run(DENSE, X[:3], device, chip, 2, out=out)
    device.lasts = None
    with pytest.raises(hn.FileError, match="cannot resume"):
        hn.run(hn.Network([hn.Dense(-DENSE.layers[0].w)]), X[:3], device, chip, 2, out=out, resume=True)
    assert_allclose(hn.run(DENSE, X[:3], device, chip, 2, out=out, resume=True).mean, DENSE(X[:3]), atol=1e-3)
    assert device.writes == 8


def test_one_device_multiplies_and_another_carries():
    devices = {"conv": flawless(), "neurons": hn.Emulator(16)}
    models = {"conv": hn.MatrixModel(output=MICROAMPERES), "neurons": hn.NoiseModel()}
    result = hn.run(CNN, IMAGES, devices, models, 2)
    assert result.sites == ("conv", "neurons")
    assert_allclose(result.mean, CNN(IMAGES), atol=1e-3)


@pytest.mark.parametrize(
    ("chip", "message"),
    [
        (hn.MatrixModel(inputs=8, outputs=4), "tile of 8 inputs × 4 outputs, but the device has 6 drives"),
        (hn.MatrixModel(encoding="signed"), "the device takes 0..1"),
    ],
)
def test_the_calibration_of_another_device_writes_nothing(chip, message):
    device = flawless()
    with pytest.raises(hn.InputError, match=message):
        hn.run(DENSE, X, device, chip)
    assert device.writes == 0


def test_a_device_that_cannot_multiply_is_refused():
    with pytest.raises(hn.InputError, match="no program"):
        hn.run(DENSE, X, hn.Emulator(4), hn.MatrixModel())


def test_training_through_a_device_learns_what_its_model_lacks():
    class Uneven(Crossbar):
        def hold(self, weights):
            return weights * np.linspace(0.2, 1, weights.size).reshape(weights.shape)

    device, chip = Uneven(20, 6, signed=True), hn.MatrixModel(output=MICROAMPERES)
    trained = hn.train(
        DENSE, X, DENSE(X), chip, device=device, loss="squared_error", learning_rate=0.1, epochs=20, rng=0
    )
    before, after = (hn.run(net, X, device, chip, 1).rms_error(DENSE(X)) for net in (DENSE, trained))
    assert after < 0.4 * before


def test_frozen_layers_keep_their_weights():
    chip = hn.MatrixModel(inputs=16, programming_sd=0.1, input_bits=8, column_scales=True)
    for frozen, kept, moved in (("conv", 0, 3), (hn.Dense, 3, 0)):
        trained = hn.train(CNN, IMAGES, np.arange(6) % 5, chip, frozen=frozen, epochs=2, rng=0)
        assert_array_equal(trained.layers[kept].w, CNN.layers[kept].w.astype(np.float32))
        assert not np.allclose(trained.layers[moved].w, CNN.layers[moved].w, atol=1e-4)


def test_the_limit_on_weights_lets_a_sparse_matrix_grow_under_faint_noise():
    start = hn.Network([hn.Dense(0.05 * RNG.normal(size=(20, 20)))])
    options = {"loss": "squared_error", "learning_rate": 0.02, "epochs": 30, "rng": 0}
    assert_allclose(hn.train(start, X, X, hn.MatrixModel(read_sd=1e-3), **options).layers[0].w, np.eye(20), atol=0.1)


def test_training_under_shot_noise_does_not_inflate_the_layers():
    start = hn.Network([hn.random_dense(20, 30, rng=0), hn.ReLU(), hn.random_dense(30, 30, rng=1), hn.ReLU()])
    net, epochs = hn.train(hn.Network([*start.layers, hn.random_dense(30, 6, rng=2)]), X, LABELS, epochs=30, rng=0), []
    dim = hn.MatrixModel.intensity(photons_per_multiply=3)
    hn.train(net, X, LABELS, dim, epochs=15, learning_rate=0.01, rng=0, after_epoch=epochs.append)
    assert epochs[-1].loss < min(epochs[0].loss, np.log(6))
