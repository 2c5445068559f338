"""Sweeps, and the papers' experiments built on them."""

from hwnoise.studies.points import KINDS, Point
from hwnoise.studies.study import Findings, run_study
from hwnoise.studies.sweeps import sweep

__all__ = ["KINDS", "Findings", "Point", "run_study", "sweep"]
