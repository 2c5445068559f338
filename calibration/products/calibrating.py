"""Chooses the calibration that fits the data on a device that multiplies."""

from hwnoise.calibration.products.from_device import calibrate_device
from hwnoise.calibration.products.from_table import calibrate_table
from hwnoise.core.calibration import Calibration
from hwnoise.core.errors import InputError
from hwnoise.core.products.measured import Products
from hwnoise.core.products.recording import MatrixRecording


def calibrate_products(data: Products | MatrixRecording, *, absent: object = ()) -> Calibration:
    if absent:
        raise InputError("absent is for recordings of patterns, and does not apply to matrix products")
    return calibrate_table(data) if isinstance(data, Products) else calibrate_device(data)
