"""Carrying out memory plans: running them in NumPy, and writing them out as graphs."""

from .explicit import apply_plan
from .runner import PlanRun, PlanRunner, run_plan

__all__ = ["PlanRun", "PlanRunner", "apply_plan", "run_plan"]
