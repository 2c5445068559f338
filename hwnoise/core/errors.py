"""Every error that hwnoise raises on purpose."""


class HwnoiseError(Exception):
    """Base of all hwnoise errors."""


class InputError(HwnoiseError, ValueError):
    """An argument, a setting or an array is unusable."""


class LimitError(InputError):
    """A request lies outside a device's limits. Nothing was applied."""


class FileError(HwnoiseError):
    """A file cannot be read or written."""


class DeviceError(HwnoiseError):
    """A device failed, or cannot do what was asked."""
