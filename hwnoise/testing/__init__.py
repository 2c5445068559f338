"""Help for testing with pytest."""

import pytest

pytest.register_assert_rewrite("hwnoise.testing.contract")

from hwnoise.testing.contract import DeviceContract  # noqa: E402

__all__ = ["DeviceContract"]
