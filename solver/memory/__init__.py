"""Memory plans for graphs: the model, the planners, the frontier, arenas and plan files."""

from .errors import GraphBudgetError, PlanError
from .frontiers import Frontier, frontier
from .model import MemoryModel
from .plan_files import load_plan
from .planner import plan
from .plans import Plan, check_plan
from .sublinear import Sublinear

__all__ = [
    "Frontier",
    "GraphBudgetError",
    "MemoryModel",
    "Plan",
    "PlanError",
    "Sublinear",
    "check_plan",
    "frontier",
    "load_plan",
    "plan",
]
