"""From a bench file to a `Device`."""

from hwnoise.benchfile.devices import open_device

__all__ = ["open_device"]
