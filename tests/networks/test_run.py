import numpy as np
import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hwnoise as hn
from hwnoise.core.provenance import Provenance
from hwnoise.networks import DeviceReservoir, mackey_glass, plan_run
from hwnoise.networks.sites.device_step import DeviceStep

from validation.device_accuracy import FOUR, digits, measured, photonic, share, won_back

RANDOM = np.random.default_rng(0)
W = [RANDOM.normal(size=shape) / 2 for shape in ((6, 20), (20, 7), (7, 3))]
NET = hn.Network([hn.Dense(W[0]), hn.Tanh(), hn.Analog(), hn.Dense(W[1]), hn.ReLU(), hn.Analog(), hn.Dense(W[2])])
X = RANDOM.normal(size=(40, 6))
QUIET = dict.fromkeys(FOUR, 0.0)


class Watched:
    """An emulator that looks like any other device, and can fail."""

    def __init__(self, noise=None, calls=10**9, spoil=None, **labels):
        self.inner = hn.Emulator(8, noise or photonic(), rng=0)
        self.calls, self.left, self.spoil, self.labels = 0, calls, spoil, labels
        self.channels, self.drives, self.simultaneous, self.has_dark = 8, self.inner.drives, True, True
        self.seek, self.measure_dark = self.inner.seek, self.inner.measure_dark

    def measure(self, drive, repeats=1):
        if self.calls == self.left:
            raise hn.DeviceError("the cable fell out")
        self.calls += 1
        readings = self.inner.measure(drive, repeats)
        if self.spoil is not None and self.calls == 1:
            readings[0, 0, 0] = self.spoil
        return readings

    def snapshot(self):
        return hn.Snapshot(kind="bench", **self.labels)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


def calibration_of(noise, **provenance):
    return hn.Calibration(
        noise=noise, estimates={}, term_covariance=np.zeros((5, 5)), provenance=Provenance(**provenance)
    )


@given(
    channels=st.integers(1, 24),
    response=st.sampled_from(["linear", "mach_zehnder", "saturating", hn.Table(drive=[0, 0.3, 1], signal=[2, 1, 0.5])]),
    sign=st.sampled_from([1, -1]),
    shots=st.integers(1, 3),
    shuffled=st.booleans(),
)
def test_a_device_without_noise_gives_the_clean_outputs(channels, response, sign, shots, shuffled):
    noise = photonic(channels, **QUIET, response=response, feeds=np.arange(channels)[::-1] if shuffled else None)
    device = hn.Emulator(channels, noise.replace(gain=sign * noise.gain))
    net = hn.Network(hn.Analog(shots=shots) if isinstance(layer, hn.Analog) else layer for layer in NET.layers)
    result = hn.run(net, X, device, device.noise, repeats=2)
    assert_allclose(result.mean, np.maximum(np.tanh(X @ W[0]) @ W[1], 0) @ W[2], atol=1e-6)
    assert result.clipped == 0
    assert all(layer.agrees for layer in result.layers)


@given(seed=st.integers(0, 10**6), points=st.integers(2, 40), shared=st.booleans())
def test_the_look_up_kernel_is_the_inverse_of_the_model(seed, points, shared):
    rng = np.random.default_rng(seed)
    table = hn.Table(drive=np.linspace(0.1, 1, points), signal=rng.normal(size=(5, points))[0 if shared else ...])
    noise = hn.NoiseModel(response=table, gain=rng.uniform(1, 2, 5), crosstalk=0.05, span=(-3, 3), channels=5)
    step = DeviceStep(hn.Analog(range=(-3, 3)), 5, noise, hn.Emulator(5))
    signals = rng.uniform(-3, 3, (30, 5))
    assert_allclose(step.drives(signals)[0], noise.drive_for(signals), atol=1e-9)


@pytest.mark.parametrize(("channels", "seed"), [(4, 0), (8, 1), (16, 2)])
def test_predict_meets_run_after_acquiring_and_calibrating(channels, seed):
    result, labels = measured(channels, seed), digits().test_labels
    assert result.predicted.accuracy(labels).value == pytest.approx(result.accuracy(labels).value, abs=0.01)
    assert result.predicted.variance.mean() == pytest.approx(result.variance.mean(), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_training_through_the_device_wins_back_what_noise_alone_cannot(seed):
    found = won_back(seed)
    assert found["clean"] - found["on the device"] >= 0.05
    assert share(found, "through the device") >= 0.75 > 2 * share(found, "with noise alone")


@pytest.mark.parametrize(
    "changes", [{}, {"crosstalk": 0.1}, {"settle_readings": 1.5}, {"clip": (0.0, 1.2), "adc_bits": 6}]
)
def test_two_analog_layers_scatter_as_simulated(changes):
    device = hn.Emulator(8, photonic(**changes), rng=0)
    result, simulated = hn.run(NET, X, device, device.noise, 400), hn.simulate(NET, X, device.noise, 400, rng=1)
    assert result.variance.mean() == pytest.approx(simulated.variance.mean(), rel=0.06)
    assert np.abs((result.mean - simulated.mean) / np.sqrt(simulated.variance / 200)).max() < 4.5
    assert result.clipped == pytest.approx(simulated.clipped, rel=0.2, abs=1e-3)
    assert all(layer.agrees for layer in result.layers)


@pytest.mark.parametrize("net", [hn.Network([*NET.layers[:3], hn.Dense(W[1])]), NET])
def test_a_narrow_drifting_device_scatters_as_predicted(net):
    drift = hn.Drift(wanders=[hn.Wander(fraction=0.9, memory_readings=10)])
    device = hn.Emulator(5, hn.NoiseModel(additive_correlated=1e-4, drift={"additive_correlated": drift}), rng=0)
    result = hn.run(net, np.tile(X, (20, 1)), device, device.noise, repeats=10)
    assert result.variance.mean() == pytest.approx(result.predicted.variance.mean(), rel=0.1)
    assert result.layers[0].measured.noise_rms == pytest.approx(result.layers[0].predicted.noise_rms, rel=0.05)
    assert all(layer.agrees for layer in result.layers)
    plans = plan_run(net, result.inputs, device, device.noise)
    assert [layer.recording.readings.shape[:2] for layer in result.layers] == [(p.patterns, p.repeats) for p in plans]


def test_readings_at_an_end_that_float32_cannot_hold_count_as_clipped():
    device = hn.Emulator(8, hn.NoiseModel(additive_uncorrelated=1e-2, clip=(-0.02, 0.9)), rng=0)
    expected = hn.simulate(NET, X, device.noise, rng=0).clipped
    assert hn.run(NET, X, device, device.noise, repeats=100).clipped == pytest.approx(expected, rel=0.05)


def test_images_go_through_in_tiles():
    rng = np.random.default_rng(1)
    net = hn.Network([hn.Conv2d(rng.normal(size=(2, 1, 3, 3))), hn.ReLU(), hn.Analog(), hn.MaxPool(2), hn.Analog()])
    x, device = rng.normal(size=(5, 1, 6, 6)).astype(np.float32), hn.Emulator(7)
    assert_allclose(hn.run(net, x, device, device.noise, 1).mean, net(x).reshape(5, -1), atol=1e-5)
    assert [(plan.tiles, plan.patterns) for plan in plan_run(net, x, device, device.noise, 3)] == [(5, 25), (2, 30)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"dark_offset": 0.5}, "the same in each repeat"), ({"additive_uncorrelated": 0.03}, "The noise itself differs")],
)
def test_the_report_says_where_and_why_the_device_parts(tmp_path, changes, words):
    device = Watched(photonic(**changes), instruments=[hn.Instrument(driver="scope", identity="<b>x</b>")])
    result = hn.run(NET, X, device, photonic())
    result.report(tmp_path / "run.html", NET(X).argmax(axis=1))
    page = (tmp_path / "run.html").read_text(encoding="utf-8")
    assert "Layer 2 is not as predicted." in page
    assert words in page
    assert "&lt;b&gt;x" in page


@pytest.mark.parametrize("calls", [0, 4, 11])
def test_a_resumed_run_gives_the_same_bits_and_measures_nothing_twice(tmp_path, calls):
    whole, out = hn.run(NET, X[:3], Watched(), photonic(), 2), tmp_path / "run.nc"
    with pytest.raises(hn.DeviceError, match="cable"):
        hn.run(NET, X[:3], Watched(calls=calls), photonic(), 2, out=out)
    with pytest.raises(hn.FileError, match="exists"):
        hn.run(NET, X[:3], Watched(calls=0), photonic(), 2, out=out)
    resumed = hn.run(NET, X[:3], device := Watched(), photonic(), 2, out=out, resume=True)
    assert device.calls == 3 * 3 + 3 * 2 - calls
    assert_array_equal(resumed.mean, whole.mean)
    assert_array_equal(hn.read_recording(tmp_path / "run.layer5.nc").readings, whole.layers[1].recording.readings)
    with pytest.raises(hn.FileError, match="changed"):
        hn.run(NET, X[3:6], Watched(calls=0), photonic(), 2, out=out, resume=True)


def test_an_overload_is_clipped_and_nan_is_refused():
    result = hn.run(NET, X[:3], Watched(spoil=np.inf), photonic(), 2)
    assert result.layers[0].clipped == pytest.approx(1 / (3 * 2 * 20))
    assert np.isinf(result.layers[0].recording.readings).sum() == 1
    with pytest.raises(hn.DeviceError, match="NaN"):
        hn.run(NET, X[:3], Watched(spoil=np.nan), photonic(), 2)


def scope(**fields):
    return [hn.Instrument(**{"driver": "scope", "identity": "A", "settings": {"limits": [0, 1]}} | fields)]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"units": "W"}, "unit is W, not V"),
        ({"bandwidth_hz": 2e3}, "bandwidth is 2000 Hz"),
        ({"instruments": scope(identity="B")}, "identity of instrument 1 is 'B'"),
        ({"instruments": scope(driver="meter")}, "is a meter"),
        ({"instruments": scope(settings={"limits": [0, 2]})}, "limits"),
        ({"instruments": scope() * 2}, "2 instruments"),
    ],
)
def test_another_devices_calibration_is_refused_before_anything_is_driven(labels, words):
    then = hn.Snapshot(kind="bench", instruments=scope())
    calibration = calibration_of(photonic().on_device(8), units="V", bandwidth_hz=1e3, snapshot=then)
    device = Watched(calls=0, **labels)
    for job in (
        lambda: hn.run(NET, X, device, calibration),
        lambda: hn.train(NET, X, np.zeros(40), calibration, device=device),
        lambda: DeviceReservoir(hn.EchoStateNetwork(8), device, calibration),
    ):
        with pytest.raises(hn.InputError, match=words):
            job()
    for stand_in in (calibration.emulator(), Watched(virtual=True, instruments=scope(identity="VIRTUAL"))):
        assert hn.run(NET, X[:2], stand_in, calibration, 1).mean.shape == (2, 3)


@pytest.mark.parametrize(
    ("device", "calibration", "words"),
    [
        (Watched(calls=0), photonic(4), "4 channels, but the device has 8"),
        (Watched(photonic(feeds=[0] * 8), calls=0), photonic(), "a drive for each channel"),
        (Watched(calls=0), calibration_of(hn.NoiseModel(span=(0, 1), channels=8)), "no response"),
        (photonic(), photonic(), "must be a Device"),
    ],
)
def test_a_device_that_cannot_run_the_network_is_refused(device, calibration, words):
    with pytest.raises(hn.InputError, match=words):
        hn.run(NET, X, device, calibration)


def test_a_reservoir_on_a_device_does_as_under_the_devices_model():
    series = mackey_glass(900)
    esn = hn.EchoStateNetwork(30, spectral_radius=0.9, rng=0)
    quiet = hn.Emulator(8, photonic(**QUIET))
    assert_allclose(DeviceReservoir(esn, quiet, quiet.noise).run(series[:50]), esn.run(series[:50]), atol=1e-4)
    device = hn.Emulator(8, photonic(**dict.fromkeys(FOUR, 1e-4)), rng=0)
    fitted = DeviceReservoir(esn, device, device.noise).fit(series[:700], series[1:701])
    modelled = esn.fit(series[:700], series[1:701], device.noise, rng=0)
    scores = [
        forecast.score(series[701:]).median
        for forecast in (
            fitted.open_loop(series[700:-1], repeats=10),
            hn.run(modelled, series[700:-1], device, device.noise),
            modelled.open_loop(series[700:-1], device.noise, repeats=10, rng=1),
        )
    ]
    assert scores[:2] == pytest.approx([scores[2]] * 2, rel=0.15)
    assert fitted.closed_loop(series[700:710], 5).outputs.shape == (1, 5, 1)


def arguments(bench):
    return "run", bench, "--calibration", "cal.json", "--network", "net.npz", "--data", "test.npz"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = hn.Network(
        [hn.Dense(W[0][:, :4]), hn.Sigmoid(), hn.Analog(), hn.Dense(4 * (W[1] - W[1][:4].mean(0))[:4, :3])]
    )
    net.save("net.npz")
    np.savez("test.npz", x=X, labels=net(X).argmax(axis=1))
    return tmp_path


def test_the_command_on_an_emulator(folder, cli):
    (folder / "bench.toml").write_text("[emulator]\nchannels = 3\nseed = 0\nnoise.additive_correlated = 1e-3\n")
    calibration_of(hn.NoiseModel(additive_correlated=1e-3, gain=1.0).on_device(3)).save("cal.json")
    run = arguments("bench.toml")
    assert cli(*run, "--dry-run", "--json").json["layers"][0]["patterns"] == 80
    found = cli(*run, "--json", "-o", "run.nc", "--samples", 30).json
    assert (found["samples"], found["clean_accuracy"], found["layers"][0]["agrees"]) == (30, 1, True)
    assert cli(*run, "--json", "-o", "run.nc", "--samples", 30, "--resume").json == found
    assert "follows its calibration" in cli(*run, "--repeats", 1, "--report", "run.html").out
    for bad in (["-o", "run.nc"], ["--resume"], ["-o", "cal.json", "--overwrite"], ["--report", "run.nc"]):
        assert cli(*run, *bad).status == 2
    assert hn.read_recording("run.nc").readings.shape == (60, 10, 3)


def test_through_pyvisa_and_virtual_instruments(folder, cli):
    # The addresses are only names for the twins: nothing connects to them.
    generator = {"driver": "keysight_33500", "load": "high_z", "safe": 0.0, "settle_s": 0.0}
    drives = generator | {"address": "GPIB0::1::INSTR", "channels": [1, 2], "limits": [0.0, 2.5]}
    laser = generator | {"address": "GPIB0::2::INSTR", "channels": [1], "hold": 1.0, "dark": 0.0}
    meter = {"driver": "keysight_n774x", "address": "GPIB0::3::INSTR", "channels": [1, 2], "wavelength_nm": 1310}
    noise = dict(zip(FOUR, (2e-10, 5e-10, 1e-3, 4e-3), strict=True))
    noise |= {"response": "mach_zehnder", "gain": [4e-4, 5e-4], "dark_offset": 1.5e-4}
    tables = {"source": [drives, laser], "detector": [meter], "emulator": {"seed": 0, "noise": noise}}
    (folder / "bench.toml").write_text(tomlkit.dumps(tables))
    with hn.VirtualBench("bench.toml") as twins:
        twins.write("virtual.toml")
        with hn.open_device("virtual.toml") as device:
            calibration = hn.calibrate(hn.acquire(device, repeats=1000))
        calibration.save("cal.json")
        found = cli(*arguments("virtual.toml"), "--repeats", 500, "--json").json
        ours, theirs = found["measured"], found["predicted"]
        assert theirs["accuracy"]["value"] == pytest.approx(ours["accuracy"]["value"], abs=0.01)
        assert theirs["variance"] == pytest.approx(ours["variance"], rel=0.1)
        assert ours["accuracy"]["value"] < 0.97
        assert hn.read_recording(found["readings"][0]).snapshot.virtual

        sources = [twins.lab.twin(table["address"]) for table in (drives, laser)]
        before = [len(source.history(1)) for source in sources]
        assert "expected duration: about" in cli(*arguments("virtual.toml"), "--dry-run").out
        calibration.replace(provenance=calibration.provenance.replace(units="V")).save("cal.json")
        refused = cli(*arguments("virtual.toml"), "-o", "other.nc")
        assert (refused.status, "the unit is W, not V" in refused.err) == (2, True)
        assert [len(source.history(1)) for source in sources] == before


def test_a_detector_with_one_rail_clips_nothing_below_it():
    # A calibration that met only the upper rail puts the lower one far away.
    device = hn.Emulator(4, hn.NoiseModel(additive_uncorrelated=1e-6, clip=(-1e30, 2.0)), rng=0)
    net = hn.Network([hn.Dense(np.eye(4)), hn.Sigmoid(), hn.Analog(), hn.Dense(np.eye(4))])
    assert hn.run(net, np.random.default_rng(0).normal(size=(20, 4)), device, device.noise).clipped == 0
