"""Recordings and calibrations, to and from files."""

from hwnoise.io.calibrations import load_calibration, write_calibration
from hwnoise.io.netcdf import write_recording
from hwnoise.io.recordings import read_recording

__all__ = ["load_calibration", "read_recording", "write_calibration", "write_recording"]
