"""Carrying out memory plans: running them in NumPy, and writing them out as graphs."""

from .runner import PlanRun, PlanRunner, run_plan

__all__ = ["PlanRun", "PlanRunner", "run_plan"]
