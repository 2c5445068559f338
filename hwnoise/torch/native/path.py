"""A `SignalPath` from drives to signals, and back. Values are (..., channel)."""

from typing import Any

import numpy as np
import torch

from hwnoise.core.noise.response import Linear
from hwnoise.core.noise.signal_path import Amplify, Crosstalk, MixDrives, Respond, RoundDrive, SignalPath
from hwnoise.torch.native.constants import Constants, looked_up

STEPS = (RoundDrive, MixDrives, Respond, Amplify, Crosstalk)
MOST_CHANNELS = 4096  # crosstalk is held as a dense matrix, and curves as tables
_SHARES = np.linspace(0, 1, 2049)[:, None]
_BEYOND = 0.5  # noise and heat take a drive past 0..1, so the tables go this far


class NativePath:
    def __init__(self, path: SignalPath, channels: int) -> None:
        self._steps, self._channels, self._constant = path.to_signal, channels, Constants()

    def signal(self, drive: torch.Tensor, disturbance: Any = 0.0) -> torch.Tensor:
        """`disturbance` is the drives' own noise, which comes after their rounding."""
        for step in self._steps:
            if not isinstance(step, RoundDrive):
                drive, disturbance = drive + disturbance, 0.0
            drive = self._forward(step, drive)
        return drive

    def drive_for(self, signal: torch.Tensor) -> torch.Tensor:
        for step in reversed(self._steps):
            signal = self._undone(step, signal)
        return signal

    def _forward(self, step: Any, values: torch.Tensor) -> torch.Tensor:
        if isinstance(step, RoundDrive):
            codes = (values * (step.levels - 1) + (1e-4 if step.down else 0.5)).floor()
            return values + (codes / (step.levels - 1) - values).detach()
        if isinstance(step, Amplify):
            return values * self._constant(step, values, lambda: step.gain)
        if not isinstance(step, Respond):
            matrix = self._constant(step, values, lambda: Crosstalk(step.shares)(np.eye(self._channels)))
            on_power = isinstance(step, MixDrives) and step.power == 2
            return (values.square() @ matrix).clamp(min=1e-12).sqrt() if on_power else values @ matrix
        if isinstance(step.curve, Linear):
            return values
        drives = (1 + 2 * _BEYOND) * _SHARES - _BEYOND
        table = self._constant(step, values, lambda: step.curve(drives + np.zeros(self._channels)))
        return looked_up(table, (values + _BEYOND) / (1 + 2 * _BEYOND))

    def _undone(self, step: Any, values: torch.Tensor) -> torch.Tensor:
        if isinstance(step, RoundDrive):
            return (((values * (step.levels - 1)).round() + 0.5 * step.down) / (step.levels - 1)).clamp(max=1)
        if isinstance(step, Amplify):
            return values / self._constant((step, "undo"), values, lambda: np.where(step.gain, step.gain, 1.0))
        if not isinstance(step, Respond):
            values = values ** getattr(step, "power", 1) @ self._constant(
                (step, "undo"), values, lambda: Crosstalk(step.shares).undo(np.eye(self._channels))
            )
            return values.clamp(0, 1) ** (1 / step.power) if isinstance(step, MixDrives) else values

        def ends() -> Any:
            return np.sort(step.curve(np.reshape(step.curve.branch(), (2, -1)) + np.zeros(self._channels)), axis=0)

        def drives() -> Any:
            # The signals crowd toward both ends, where a curve may turn and its inverse is steep.
            low, high = ends()
            return step.curve.inverse(low + (high - low) * np.sin(np.pi / 2 * _SHARES) ** 2)

        low, high = self._constant((step, "ends"), values, ends)
        share = ((values - low) / torch.where(high > low, high - low, 1.0)).clamp(0, 1)
        return looked_up(self._constant((step, "undo"), values, drives), share.sqrt().asin() * (2 / np.pi))
