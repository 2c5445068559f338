"""Devices with no hardware behind them."""

from hwnoise.emulator.emulator import Emulator
from hwnoise.emulator.replay import Replay
from hwnoise.emulator.sampling.sampler import Sampler

__all__ = ["Emulator", "Replay", "Sampler"]
