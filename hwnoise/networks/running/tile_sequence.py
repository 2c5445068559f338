"""Lets the recorder store a layer's tiles as one recording, and resume it."""

import hashlib

import numpy as np

from hwnoise.core.arrays import FloatArray
from hwnoise.core.device import Instrument, Snapshot, Timed
from hwnoise.networks.products.on_device import DeviceProduct


class TileSequence:
    """A device that writes the next tile after each `patterns` patterns. A resumed tile is written again."""

    def __init__(self, layer: DeviceProduct, patterns: int, repeats: int) -> None:
        self._layer, self._device, self._patterns, self._repeats = layer, layer.device, patterns, repeats
        self.channels, self.drives, self.simultaneous = (
            layer.device.channels,
            layer.device.drives,
            layer.device.simultaneous,
        )
        self._next, self._written, self._times = 0, -1, list[FloatArray]()

    def snapshot(self) -> Snapshot:
        """With a hash of the weights, so that a run cannot be resumed with others."""
        digest = hashlib.sha256(self._layer.settings.astype(np.float32).tobytes()).hexdigest()
        own = self._device.snapshot()
        return own.replace(instruments=[*own.instruments, Instrument(driver="weights", settings={"sha256": digest})])

    def seek(self, shot: int) -> None:
        self._next = shot // self._repeats

    def measure(self, drive: FloatArray, repeats: int) -> FloatArray:
        pieces, self._times = [], []
        while len(drive):
            tile, done = divmod(self._next, self._patterns)
            if tile != self._written:
                self._layer.write(self._layer.tiles[tile])
            piece, drive = np.split(drive, [self._patterns - done])
            pieces.append(self._device.measure(piece, repeats))
            self._times.append(self._device.reading_times_s() if isinstance(self._device, Timed) else np.empty(0))
            self._next, self._written = self._next + len(piece), tile
        return np.concatenate(pieces)

    def reading_times_s(self) -> FloatArray:
        return np.concatenate(self._times)
