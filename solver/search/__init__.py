"""Chooses what to discard and recompute, on a problem that is only numbers."""

from .api import lower_bound, minimize_peak, search
from .problem import Problem, Task
from .results import Bound, BudgetError, SearchProgress, Solution
from .simulator import Lifetime, ScheduleError, Usage, lifetimes, simulate

__all__ = [
    "Bound",
    "BudgetError",
    "Lifetime",
    "Problem",
    "ScheduleError",
    "SearchProgress",
    "Solution",
    "Task",
    "Usage",
    "lifetimes",
    "lower_bound",
    "minimize_peak",
    "search",
    "simulate",
]
