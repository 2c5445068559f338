"""Help for testing with pytest."""

import importlib
from typing import TYPE_CHECKING

import pytest

pytest.register_assert_rewrite("hwnoise.testing.contract")

__all__ = [
    "DeviceContract",
    "MatrixDeviceContract",
    "assert_accuracy",
    "assert_mean",
    "assert_noise",
    "assert_variance",
]

if TYPE_CHECKING:
    from hwnoise.testing.assertions import assert_accuracy, assert_mean, assert_noise, assert_variance
    from hwnoise.testing.contract import DeviceContract, MatrixDeviceContract
else:
    # Loaded on first use, since every pytest run on this machine imports the plugin beside them.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'hwnoise.testing' has no attribute {name!r}")
        home = "contract" if name.endswith("Contract") else "assertions"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
