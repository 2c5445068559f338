"""The whole path through pyvisa and pyserial."""

import tomllib

import numpy as np
import pytest

import hwnoise as hn
from hwnoise.testing import DeviceContract

from support.bench_tables import DETECTORS, detector, served, source
from support.fault_campaign import ANONYMOUS_PAIRS, FULL_SCALE, PAIRS, UNITS, Tally, campaign
from support.noise_recovery import EACH, recovered


class TestEveryDriver(DeviceContract):
    @pytest.fixture(scope="class", params=PAIRS, ids=" with ".join)
    @staticmethod
    def device(request, tmp_path_factory):
        tables = [source(request.param[0])], [detector(request.param[1])]
        with served(tmp_path_factory.mktemp("bench"), *tables) as (bench, _), hn.open_device(bench) as device:
            yield device


@pytest.mark.parametrize("pair", EACH, ids=" with ".join)
def test_calibration_recovers_the_noise_of_the_twin(tmp_path, pair):
    for name, (estimate, truth) in recovered(tmp_path, pair, seed=0, repeats=300).items():
        # Twice the 95% interval, as some sixty estimates are checked.
        assert abs(estimate.value - truth) < estimate.high - estimate.low < 1.5 * truth, name


@pytest.mark.parametrize("name", DETECTORS)
def test_too_much_light_is_marked(tmp_path, name):
    gain = 30 * FULL_SCALE[UNITS.get(name.split()[0], "V")]
    with (
        served(tmp_path, [source()], [detector(name)], emulator={"noise": {"gain": gain}}) as (bench, _),
        hn.open_device(bench) as device,
    ):
        readings = device.measure([[0.01, 0.01], [1, 1]], 3)
    assert np.isfinite(readings[0]).all()
    assert np.isposinf(readings[1]).all()


@pytest.mark.parametrize(
    ("name", "memory"),
    [("rigol_ds1000z", 3000), ("keysight_infiniivision", 1000), ("red_pitaya", 16_384)],
)
def test_a_long_burst_is_split_and_never_repeats_itself(tmp_path, name, memory):
    with served(tmp_path, [source()], [detector(name)]) as (bench, _), hn.open_device(bench) as device:
        readings = device.measure([[0.5, 0.5]], 2 * memory + 5)[0]
        times = device.reading_times_s()
    assert len(readings) == len(times) == 2 * memory + 5
    assert np.all(np.diff(times) > 0)
    assert abs(np.corrcoef(readings[:memory, 0], readings[memory:-5, 0])[0, 1]) < 5 / np.sqrt(memory)


def test_a_multimeter_is_never_asked_for_more_than_it_holds(tmp_path):
    with served(tmp_path, [source()], [detector()]) as (bench, twin_of), hn.open_device(bench) as device:
        assert device.measure([[0.5, 0.5]], 50_003).shape == (1, 50_003, 1)
        counts = [int(message.split()[1]) for message in twin_of(detector()).messages if "SAMP:COUN" in message]
    assert sum(counts) == 50_003
    assert max(counts) <= 50_000


def test_a_scope_that_triggers_itself_gives_new_records(tmp_path):
    scope = detector("rigol_ds1000z")
    with served(tmp_path, [source()], [scope]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(scope).set_conditions(trigger_signal=True)
        assert device.measure([[1, 1], [0, 0]], 100).mean(axis=(1, 2)) == pytest.approx([0.8, 0], abs=0.02)


@pytest.mark.parametrize("fault", ["garbled", "drop", "reboot"])
def test_a_failed_burst_is_taken_again(tmp_path, fault, caplog):
    scope = detector("keysight_infiniivision")
    with served(tmp_path, [source()], [scope]) as (bench, twin_of), hn.open_device(bench) as device:
        twin_of(scope).inject(fault, match="WAV:DATA?", after=1)
        assert device.measure([[1, 1]], 100).mean(axis=1) == pytest.approx(0.8, abs=0.02)
    assert "again" in caplog.text


def test_one_instrument_as_source_and_detector_and_several_detectors(tmp_path):
    board = detector("red_pitaya")
    sources = [source("red_pitaya", address=board["address"]), source("red_pitaya slow", address=board["address"])]
    with served(tmp_path, sources, [board, detector()]) as (bench, _), hn.open_device(bench) as device:
        assert not device.simultaneous
        assert device.measure([[1, 0.5, 0.25, 0]], 200).mean(axis=1)[0] == pytest.approx([0.8, 0.4, 0.2], abs=0.02)


def test_generic_drivers_run_instruments_that_they_do_not_know(tmp_path):
    with served(tmp_path, [source()], [detector()]) as (bench, twin_of):
        tables = tomllib.loads(bench.read_text())
        generator = hn.drivers.ScpiSource(
            address=tables["source"][0]["address"],
            **{"limits": (0, 2.5), "safe": 0, "setup": ["OUTP1:LOAD INF", "FUNC DC"], "settings": ["OUTP1:LOAD?"]},
            **{"set": "VOLT:OFFS {level}", "read": "VOLT:OFFS?", "max_step": 1},
            **{"on": "OUTP ON", "read_on": "OUTP?", "off": "OUTP OFF", "off_gives": 0},
        )
        meter = hn.drivers.ScpiDetector(address=tables["detector"][0]["address"], read="READ?", units="V")
        with hn.Bench(generator, meter) as device:
            assert device.measure([[0.5]], 100).mean() == pytest.approx(0.4, abs=0.02)
            assert device.snapshot().virtual
        assert not twin_of(source()).is_on(1)


@pytest.mark.parametrize(
    ("seed", "pair", "options"),
    [
        (0, PAIRS[0], {"rate": 0.003}),
        (3, PAIRS[3], {"lateness": 3, "rate": 0.003}),
        (1, ANONYMOUS_PAIRS[0], {"lateness": 3, "anonymous_over": "serial server", "rate": 0.04}),
    ],
)
def test_no_fault_puts_a_wrong_number_in_a_recording(tmp_path, seed, pair, options):
    tally = Tally()
    campaign(tmp_path, pair, 5, seed, tally, timeout_s=0.25, **options)
    assert tally.recordings
    assert (tally.wrong, tally.outside_limits, tally.live_unreported) == (0, 0, 0)


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("rigol_ds1000z", [":CHAN1:INV 1", ":CHAN1:COUP AC", ":ACQ:TYPE AVER", ":WAV:FORM ASC"]),
        ("keysight_infiniivision", [":CHAN1:INV 1", ":TIM:MODE ROLL", ":WAV:UNS 0", ":TRIG:SWE NORM"]),
        ("keithley_2400", [":ARM:SOUR BUS", ":SOUR:CLE:AUTO ON", ":FORM:DATA REAL", ":SENS:AVER ON"]),
        ("keysight_3446x", ["TRIG:SOUR BUS", "INIT"]),
        ("keysight_n774x", [":TRIG:CONF DIS", ":SENS8:FUNC:STAT LOGG,STAR"]),
        ("thorlabs_pm100", ["POW:UNIT DBM", "AVER 100"]),
        ("red_pitaya", ["ACQ:DATA:FORMAT BIN", "ACQ:DATA:UNITS RAW"]),
    ],
    ids=lambda value: f"{value!s:.22}",
)
def test_what_the_last_user_left_changes_no_reading(tmp_path, name, left):
    with served(tmp_path, [source()], [detector(name)]) as (bench, twin_of):
        twin_of(detector(name)).preset(*left)
        with hn.open_device(bench) as device:
            readings = device.measure([[1, 1]], 100)[0, :, 0] / FULL_SCALE[UNITS.get(name, "V")]
    assert (readings.mean(), readings.std()) == pytest.approx((1, 1.2e-3**0.5), abs=0.012)
