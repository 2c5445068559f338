"""Links, instrument drivers, and the `Bench` that makes a safe `Device` of them."""

from hwnoise.drivers.bench import Bench
from hwnoise.drivers.functions import FunctionDetector, FunctionSource
from hwnoise.drivers.generic import ScpiDetector, ScpiSource, SerialDetector, SerialSource
from hwnoise.drivers.instruments.keithley_2400 import Keithley2400Detector, Keithley2400Source
from hwnoise.drivers.instruments.keysight_3446x import Keysight3446x
from hwnoise.drivers.instruments.keysight_33500 import Keysight33500
from hwnoise.drivers.instruments.keysight_infiniivision import KeysightInfiniiVision
from hwnoise.drivers.instruments.keysight_n774x import KeysightN774x
from hwnoise.drivers.instruments.qontrol_q8iv import QontrolQ8iv
from hwnoise.drivers.instruments.red_pitaya import RedPitayaDetector, RedPitayaSource
from hwnoise.drivers.instruments.rigol_ds1000z import RigolDS1000Z
from hwnoise.drivers.instruments.thorlabs_pm100 import ThorlabsPM100
from hwnoise.drivers.links import Dialect, Link, LinkError, Links, Port
from hwnoise.drivers.matrix_bench import MatrixBench
from hwnoise.drivers.parts import Burst, Detector, Source
from hwnoise.drivers.regions import find_regions
from hwnoise.drivers.registry import find_driver
from hwnoise.drivers.waveforms import WaveformBench, WaveformDetector, WaveformSource
from hwnoise.drivers.wired import Channels, Scpi, ScpiOutputs, Wired

__all__ = [
    "Bench",
    "Burst",
    "Channels",
    "Detector",
    "Dialect",
    "FunctionDetector",
    "FunctionSource",
    "Keithley2400Detector",
    "Keithley2400Source",
    "Keysight3446x",
    "Keysight33500",
    "KeysightInfiniiVision",
    "KeysightN774x",
    "Link",
    "LinkError",
    "Links",
    "MatrixBench",
    "Port",
    "QontrolQ8iv",
    "RedPitayaDetector",
    "RedPitayaSource",
    "RigolDS1000Z",
    "Scpi",
    "ScpiDetector",
    "ScpiOutputs",
    "ScpiSource",
    "SerialDetector",
    "SerialSource",
    "Source",
    "ThorlabsPM100",
    "WaveformBench",
    "WaveformDetector",
    "WaveformSource",
    "Wired",
    "find_driver",
    "find_regions",
]
