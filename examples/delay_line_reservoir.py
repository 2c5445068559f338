"""A reservoir computer made of one modulator and one photodiode: its 64 neurons are the time slots of a waveform.

`Link` stands in for a waveform generator and a digitizer: put your own calls in place of its methods. For the
instruments that have drivers, use `hn.open_device("waveform_bench.toml")` in place of the bench below.
"""

import numpy as np

import hwnoise as hn
from hwnoise.networks import DeviceReservoir, mackey_glass

NEURONS = 64


class Link:
    """A modulator with a half-wave voltage of 2.5 V, some fibre, and a slow photodiode that is sampled twice a slot."""

    def __init__(self):
        self.rng, self.volts = np.random.default_rng(0), np.zeros(1)

    def play(self, volts):
        self.volts = volts

    def capture(self):
        light = np.convolve(np.sin(np.pi / 2 * self.volts / 2.5) ** 2, [0.75, 0.25])
        trace = np.pad(np.repeat(light, 2), (83, 40))
        return trace + self.rng.normal(0, 0.005, len(trace))


def main():
    link = Link()
    generator = hn.WaveformSource(link.play, limits=(0.3, 2.2), safe=0.3)
    digitizer = hn.WaveformDetector(link.capture, samples_per_slot=2, units="V")

    # In a delay line each neuron hears its neighbour of one round trip before, and the input through a fixed mask.
    # The computer closes that loop.
    mask = np.random.default_rng(1).uniform(-1, 1, (2, NEURONS))
    ring = np.roll(np.eye(NEURONS), 1, axis=1)
    reservoir = hn.EchoStateNetwork(
        weights=ring, spectral_radius=0.9, input_weights=2 * mask[:1], bias=mask[1] - 1.8 * mask[0]
    )
    series = mackey_glass(905)
    inputs, targets = series[:-5], series[5:]

    with hn.WaveformBench(generator, digitizer, slots=NEURONS) as bench:
        print("found on opening:", bench.snapshot().instruments[-1].measured)
        calibration = hn.calibrate(hn.acquire(bench, repeats=50))
        on_bench = DeviceReservoir(reservoir, bench, calibration).fit(inputs[:600], targets[:600])
        measured = on_bench.open_loop(inputs[600:]).score(targets[600:])
    on_twin = reservoir.fit(inputs[:600], targets[:600], calibration, rng=0)
    predicted = on_twin.open_loop(inputs[600:], calibration, rng=1).score(targets[600:])
    print(f"five steps ahead, on the bench: {measured}\nas the calibration predicts: {predicted}")
    return measured, predicted


if __name__ == "__main__":
    main()
