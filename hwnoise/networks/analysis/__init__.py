"""Which noise hurts a network, and how much of it the network can stand."""

from hwnoise.networks.analysis.budget import Budget, Share, noise_budget
from hwnoise.networks.analysis.tolerance import Tolerance, noise_tolerance

__all__ = ["Budget", "Share", "Tolerance", "noise_budget", "noise_tolerance"]
