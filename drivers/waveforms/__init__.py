"""A bench whose channels are the time slots of one waveform."""

from hwnoise.drivers.waveforms.bench import WaveformBench
from hwnoise.drivers.waveforms.functions import WaveformDetector, WaveformSource

__all__ = ["WaveformBench", "WaveformDetector", "WaveformSource"]
