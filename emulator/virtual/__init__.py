"""Virtual twins of real instruments, on loopback, around one emulated optical system.

    specs = [
        TwinSpec(driver="keysight_33500", role="source", address="awg", channels=[1], limits=(0.0, 2.5), dark=0.0),
        TwinSpec(driver="rigol_ds1000z", role="detector", address="scope", channels=[1, 2, 3, 4]),
    ]
    with VirtualLab(specs, noise=None, rng=0) as lab:
        lab.address("awg")          # "TCPIP::127.0.0.1::<port>::SOCKET", or "socket://127.0.0.1:<port>" if serial
        lab.pty("awg")              # a pseudo-terminal's path (POSIX only)
        lab.noise("V")              # the model behind readings in "V", "W" or "A"
        twin = lab.twin("awg")
        twin.preset("FUNC DC", "VOLT:OFFS 3", "OUTP ON")    # as a previous user left it; empties the history
        twin.level(1), twin.is_on(1), twin.history(1)       # true output: 6.0 V, as the load setting is 50 ohms
        twin.messages                                       # what clients have sent
        twin.inject("late", match="OFFS?", after=2, delay_s=0.3)    # one scripted fault, of a kind in FAULTS
        twin.inject_random(0.05, rng=1, delay_s=0.3)                # each message, with this probability
        twin.faults, twin.clear_faults(), twin.reboot(), twin.trigger()
        twin.set_conditions(trigger_signal=True)                    # see Conditions

Drives are the channels of the sources without `hold`, and the model's channels are those of the detectors, both in
the order of the specs. A drive is the true output's place within its `limits`, clipped to 0..1. Channel i is fed by
drive i modulo the number of drives, unless `noise.feeds` says otherwise. The light is off while a held source is at
its `dark` level, or every drive is at its own.

`noise` is in the detector's unit (V, W or A) and per reading, whatever the integration time. If it has no `gain`, full
drive gives 0.8 V, 0.8 mW or 80 µA. The default noise has a deviation of 2.4% of that in the dark.
"""

from hwnoise.emulator.virtual.faults import FAULTS
from hwnoise.emulator.virtual.instruments import DRIVERS
from hwnoise.emulator.virtual.lab import VirtualLab
from hwnoise.emulator.virtual.spec import Fixtures, TwinSpec
from hwnoise.emulator.virtual.twin import Twin

__all__ = ["DRIVERS", "FAULTS", "Fixtures", "Twin", "TwinSpec", "VirtualLab"]
