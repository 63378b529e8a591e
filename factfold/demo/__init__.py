"""``factfold demo``: one training step goes through every stage."""

from .report import DemoReport
from .stages import run_demo

__all__ = ["DemoReport", "run_demo"]
