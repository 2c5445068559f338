"""Recordings and calibrations, to and from files."""

from hwnoise.io.importing.recordings import read_recording
from hwnoise.io.native.calibrations import load_calibration, write_calibration
from hwnoise.io.native.netcdf import write_recording

__all__ = ["load_calibration", "read_recording", "write_calibration", "write_recording"]
