"""PyMeasure's and Qontrol's own drivers against the twins."""

import inspect
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from support.twin_clients import lab_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
CLIENTS = {
    "keithley_2400": ("keithley", "Keithley2400"),
    "keysight_33500": ("agilent", "Agilent33500"),
    "keysight_infiniivision": ("keysight", "KeysightDSOX1102G"),
    "thorlabs_pm100": ("thorlabs", "ThorlabsPM100USB"),
    "red_pitaya": ("redpitaya", "RedPitayaScpi"),
}
# No twin has an energy sensor, or saves its setup.
NOT_MODELLED = {"energy", "system_setup"}


@contextmanager
def pymeasure(driver, channels=(1,)):
    maker, name = CLIENTS[driver]
    kind = getattr(pytest.importorskip(f"pymeasure.instruments.{maker}"), name)
    endings = {} if driver == "red_pitaya" else {"read_termination": "\n", "write_termination": "\n"}
    with lab_of(driver, channels) as lab:
        client = kind(lab.address("it"), visa_library="@py", **endings)
        try:
            yield client, lab.twin("it")
            assert client.check_errors() == []
        finally:
            client.adapter.connection.close()


def test_keithley_2400():
    with pymeasure("keithley_2400") as (smu, twin):
        smu.reset()
        smu.source_mode, smu.compliance_current = "voltage", 0.01
        smu.enable_source()
        smu.ramp_to_voltage(1.5, steps=4, pause=0)
        assert (smu.source_voltage, smu.current, twin.history()) == (1.5, 4e-5, [0.5, 1, 1.5])
        assert smu.measure_all()["resistance"] == pytest.approx(1.5 / 4e-5)
        smu.config_buffer(8)
        smu.start_buffer()
        smu.wait_for_buffer()
        assert (smu.buffer_data.shape, smu.mean_current, smu.std_current) == ((40,), 4e-5, pytest.approx(0))
        smu.shutdown()
        assert not smu.source_enabled
        assert not twin.is_on()


def test_agilent_33500():
    with pymeasure("keysight_33500") as (generator, twin):
        second = generator.ch_2
        second.shape, second.offset, second.output = "DC", 1.0, True
        assert (second.offset, twin.level(2), twin.is_on(1)) == (1, 2, False)
        second.output_load = "INF"
        assert second.offset == 2
        generator.data_volatile_clear()
        generator.data_arb("steps", range(-10_000, 10_001, 20))
        generator.arb_file, generator.shape, generator.arb_srate = "steps", "ARB", 1e6
        generator.display = "Testing; please wait"
        generator.trigger()
        generator.wait_for_trigger(timeout=10)
        assert (generator.shape, generator.arb_srate) == ("ARB", 1e6)


def test_keysight_dsox1102g():
    with pymeasure("keysight_infiniivision") as (scope, _):
        scope.ch1.setup(coupling="dc", display=True, offset=0.3, probe_attenuation=1, scale=0.1, label="light")
        scope.timebase_setup(mode="main", offset=0, scale=1e-3)
        scope.digitize("channel1")
        volts, preamble = scope.download_data("channel1", points=1000)
        assert volts == pytest.approx(np.full(1000, 0.4), abs=0.004)
        assert (preamble["points"], preamble["xincrement"]) == (1000, 1e-5)
        assert (scope.ch1.current_configuration["RANG"], scope.timebase["MAIN:RANG"]) == (0.8, 0.01)


def test_thorlabs_pm100usb():
    with pymeasure("thorlabs_pm100") as (meter, _):
        meter.wavelength = 1310
        assert (meter.wavelength, meter.power, meter.is_power_sensor) == (1310, 4e-4, True)


def test_red_pitaya():
    with pymeasure("red_pitaya", [1, 2, "AIN0"]) as (board, twin):
        board.aoutslow1.voltage, board.led3.enabled = 1.2, True
        assert (board.led3.enabled, twin.level("AOUT1")) == (True, 1.2)
        assert board.ainslow0.voltage == pytest.approx(0.4, abs=1e-3)
        board.acquisition_reset()
        board.decimation, board.acq_format, board.acq_trigger_delay_samples = 8, "ASCII", 8192
        board.acquisition_start()
        board.acq_trigger_source = "NOW"
        while not (board.acq_trigger_status and board.acq_buffer_filled):
            pass
        assert board.ain2.get_data() == pytest.approx(np.full(16_384, 0.4), abs=1e-3)
        assert len(board.ain1.get_data(npts=100)) == 100


@pytest.mark.parametrize("driver", CLIENTS)
def test_every_property_of_a_client_can_be_read(driver):
    with pymeasure(driver) as (client, twin):
        if driver == "keithley_2400":
            twin.preset(":OUTP ON", ":TRAC:FEED:CONT NEXT", ":TRIG:COUN 2", ":INIT", ":TRIG:COUN 1")
        parts = [client, *(getattr(client, name) for name in ("ch1", "ch_2", "ain1", "dioP0") if hasattr(client, name))]
        for part in parts:
            for name, _ in inspect.getmembers(type(part), lambda member: isinstance(member, property)):
                if name not in NOT_MODELLED:
                    try:
                        getattr(part, name)
                    except LookupError as error:
                        if "can not be read" not in str(error):
                            raise


@pytest.mark.skipif(sys.platform == "win32", reason="Qontrol's client needs a pseudo-terminal")
def test_qontrol():
    qontrol = pytest.importorskip("qontrol")
    with lab_of("qontrol_q8iv", [0, 15]) as lab:
        twin = lab.twin("it")
        twin.set_conditions(load_ohms=1000)
        chain = qontrol.QXOutput(serial_port_name=lab.pty("it"), response_timeout=0.5)
        try:
            assert (chain.n_chs, chain.v_full, chain.i_full) == (16, 12, 24)
            chain.imax[9], chain.v[9] = 10, 2.5
            assert (chain.v[9], chain.i[9], twin.level(9)) == (2.5, 2.5, 2.5)
            chain.set_all_values("V", [n / 10 for n in range(16)])
            assert chain.get_all_values("V") == [twin.level(n) for n in range(16)] == [n / 10 for n in range(16)]
            chain.v[:] = 0
            assert not any(twin.level(n) for n in range(16))
        finally:
            chain.close()
