"""A device that is one function in plain numpy."""

import numpy as np

import hwnoise as hn


class PlainDevice:
    """`read(drives, numbers)` gives readings (reading, channel) for each reading's drives and its running number."""

    simultaneous = has_dark = True

    def __init__(self, read, channels):
        self._read, self.channels, self.drives, self.count = read, channels, channels, 0

    def measure(self, drive, repeats=1):
        drives = np.repeat(np.asarray(drive, float), repeats, axis=0)
        self.count += len(drives)
        return self._read(drives, np.arange(self.count - len(drives), self.count)).reshape(-1, repeats, self.channels)

    def measure_dark(self, repeats=1):
        return self.measure(np.zeros((1, self.drives)), repeats)[0]

    def snapshot(self):
        return hn.Snapshot(kind="numpy")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass
