"""The entry points of the search."""

import math
from collections.abc import Callable, Sequence

from .problem import Problem
from .results import Bound, BudgetError, SearchProgress, Solution
from .simulator import ScheduleError, lifetimes, simulate

Progress = bool | Callable[[SearchProgress], object] | None


def search(
    problem: Problem,
    budget: int,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    backend: str = "auto",
    start: Sequence[int] | None = None,
    progress: Progress = False,
) -> Solution:
    """Return the cheapest schedule found whose peak is within ``budget``, or raise BudgetError."""
    schedule = _descend(problem, budget, start)
    usage = simulate(problem, schedule)
    if usage.peak > budget:
        step = usage.memory.index(usage.peak)
        live = tuple(b for b, first, last in lifetimes(problem, schedule) if first <= step <= last)
        raise BudgetError(budget, usage.peak, False, schedule[step], live, schedule)
    extra = usage.cost - problem.base_cost
    return Solution(schedule, usage.peak, usage.cost, extra, 0, 0, "converged")


def minimize_peak(
    problem: Problem,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    backend: str = "auto",
    start: Sequence[int] | None = None,
    progress: Progress = False,
) -> Solution:
    """Return the schedule with the smallest peak found, and the cheapest found at that peak."""
    schedule = _descend(problem, 0, start)
    return search(problem, simulate(problem, schedule).peak, start=schedule)


def lower_bound(
    problem: Problem,
    budget: int,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    backend: str = "auto",
) -> Bound:
    """Return a cost of repeats that no schedule within ``budget`` can go below."""
    for index, task in enumerate(problem.tasks):
        buffers = (*task.inputs, *task.outputs)
        if task.workspace + sum(problem.sizes[b] for b in buffers) > budget:
            return Bound(math.inf, index, buffers)
    return Bound(0)


def _descend(problem: Problem, budget: int, start: Sequence[int] | None) -> tuple[int, ...]:
    schedule = tuple(range(len(problem.tasks)) if start is None else start)
    usage = simulate(problem, schedule)
    while usage.peak > budget:
        step = usage.memory.index(usage.peak)
        live = [b for b, first, last in lifetimes(problem, schedule) if first < step < last]
        for buffer in sorted(live, key=lambda b: -problem.sizes[b]):
            reads = (s for s in range(step, len(schedule)))
            at = next(s for s in reads if buffer in problem.tasks[schedule[s]].inputs)
            trial = (*schedule[:at], problem.producers[buffer], *schedule[at:])
            try:
                tried = simulate(problem, trial)
            except ScheduleError:
                continue
            if sorted(tried.memory, reverse=True) < sorted(usage.memory, reverse=True):
                schedule, usage = trial, tried
                break
        else:
            break
    return schedule
