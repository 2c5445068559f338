"""Networks through a device."""

from hwnoise.networks.running.reservoir import DeviceReservoir
from hwnoise.networks.running.results import Run
from hwnoise.networks.running.runner import plan_run, run

__all__ = ["DeviceReservoir", "Run", "plan_run", "run"]
