"""The twins, by the name of the driver that each stands in for."""

from hwnoise.emulator.virtual.instrument import VirtualInstrument
from hwnoise.emulator.virtual.instruments.keithley_2400 import Keithley2400
from hwnoise.emulator.virtual.instruments.keysight_3446x import VirtualKeysight3446x
from hwnoise.emulator.virtual.instruments.keysight_33500 import VirtualKeysight33500
from hwnoise.emulator.virtual.instruments.keysight_infiniivision import InfiniiVision
from hwnoise.emulator.virtual.instruments.keysight_n774x import VirtualKeysightN774x
from hwnoise.emulator.virtual.instruments.qontrol_q8iv import VirtualQontrolQ8iv
from hwnoise.emulator.virtual.instruments.red_pitaya import RedPitaya
from hwnoise.emulator.virtual.instruments.rigol_ds1000z import RigolDs1000z
from hwnoise.emulator.virtual.instruments.thorlabs_pm100 import ThorlabsPm100

DRIVERS: dict[str, type[VirtualInstrument]] = {
    "keithley_2400": Keithley2400,
    "keysight_33500": VirtualKeysight33500,
    "keysight_3446x": VirtualKeysight3446x,
    "keysight_infiniivision": InfiniiVision,
    "keysight_n774x": VirtualKeysightN774x,
    "qontrol_q8iv": VirtualQontrolQ8iv,
    "red_pitaya": RedPitaya,
    "rigol_ds1000z": RigolDs1000z,
    "thorlabs_pm100": ThorlabsPm100,
}
