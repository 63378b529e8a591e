"""Runs one planning method on a numeric problem. All here pickles, so workers can do it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from factfold.ir import check_limits, check_seed

from ..limits import Limits, StopReason
from .search.api import check_method, lower_bound, minimize_peak, search
from .search.backends import solver_for
from .search.dependences import DependenceIndex
from .search.families import first_schedule
from .search.problem import Problem
from .search.results import BudgetError, Improvement, Progress, Solution
from .search.simulator import lifetimes, simulate
from .sublinear import SplitSearch, Sublinear

DEFAULT_SECONDS = 10.0
# The most of the default method's time that goes to the sublinear plan that it has to beat.
_BASELINE_SHARE = 0.15


@dataclass(frozen=True)
class SearchOptions:
    """The options of a search. ``method`` applies where ``sublinear`` is None."""

    keep_order: bool
    time_limit: float | None
    work_limit: int | None
    seed: int
    backend: str
    sublinear: Sublinear | None = None
    endpoints: tuple[int, ...] = ()
    method: str = "default"
    patience: float = 1.0
    """The share of the time after which to give up, if no schedule fits yet."""

    def __post_init__(self) -> None:
        check_limits(self.time_limit, self.work_limit)
        check_seed(self.seed)
        check_method(self.method, solver_for(self.backend))
        if self.time_limit is None and self.work_limit is None:
            object.__setattr__(self, "time_limit", DEFAULT_SECONDS)

    def remaining(self, since: float, share: float = 1.0) -> "SearchOptions":
        """Return these options with a share of the time that is left, counted from ``since``."""
        if self.time_limit is None:
            return self
        return replace(self, time_limit=share * max(self.time_limit + since - time.monotonic(), 0))

    def solve(
        self,
        problem: Problem,
        budget: int | None,
        start: Sequence[int] | None = None,
        progress: Progress = False,
    ) -> Solution:
        """Return the cheapest schedule found in ``budget``; for None, the one of smallest peak."""
        began = time.monotonic()
        share = 1.0 if self.sublinear else _BASELINE_SHARE
        settings, fallback = self.sublinear or Sublinear(), self._with_drops(problem, budget)
        baseline = SplitSearch(problem, settings, self.endpoints, self.seed, fallback)
        try:
            finished = baseline.run(self.remaining(began, share).time_limit)
        except KeyboardInterrupt:
            found = _as_solution(problem, baseline.schedule, "interrupted")
            if budget is not None and found.peak > budget:
                raise
            return found
        found = _as_solution(problem, baseline.schedule, "converged" if finished else "time_limit")
        if self.sublinear:
            return self.remaining(began)._bounded(problem, found, budget)
        start = _better_start(problem, budget, start, found)
        solution = self.remaining(began)._search(problem, budget, start, progress)
        if start is not found.schedule:
            return solution
        stages = (
            i._replace(stage="sublinear") if i.stage == "start" else i
            for i in solution.improvements
        )
        return replace(solution, improvements=tuple(stages))

    def _with_drops(self, problem: Problem, budget: int | None) -> Sequence[int] | None:
        """A schedule that makes the problem's forced discards, if it has any."""
        if not any(task.drops for task in problem.tasks):
            return None
        dependences = DependenceIndex(problem, self.keep_order)
        limits = Limits.start(self.time_limit)
        return first_schedule(dependences, budget or 0, solver_for(self.backend), limits)

    def _search(
        self, problem: Problem, budget: int | None, start: Sequence[int] | None, progress: Progress
    ) -> Solution:
        run = (
            minimize_peak
            if budget is None
            else partial(search, budget=budget, patience=self.patience)
        )
        return run(
            problem,
            keep_order=self.keep_order,
            time_limit=self.time_limit,
            work_limit=self.work_limit,
            seed=self.seed,
            method=self.method,
            backend=self.backend,
            start=start,
            progress=progress,
        )

    def _bounded(self, problem: Problem, found: Solution, budget: int | None) -> Solution:
        """Add a lower bound to a sublinear plan, or raise if the plan is over the budget."""
        limit = found.peak if budget is None else budget
        try:
            bound = lower_bound(
                problem,
                limit,
                keep_order=self.keep_order,
                time_limit=self.time_limit,
                work_limit=self.work_limit,
                known=found.extra if found.peak <= limit else None,
                backend=self.backend,
            )
        except KeyboardInterrupt:
            if found.peak > limit:
                raise
            return replace(found, stop_reason="interrupted")
        if found.peak <= limit:
            return replace(found, bound=min(bound.extra, found.extra))
        if bound.impossible and bound.task is not None:
            raise BudgetError(limit, found.peak, True, bound.task, bound.buffers, found.schedule)
        step = simulate(problem, found.schedule).memory.index(found.peak)
        alive = [
            b for b, first, last in lifetimes(problem, found.schedule) if first <= step <= last
        ]
        largest = tuple(sorted(alive, key=lambda buffer: -problem.sizes[buffer]))
        raise BudgetError(limit, found.peak, False, found.schedule[step], largest, found.schedule)


def _as_solution(problem: Problem, schedule: Sequence[int], reason: StopReason) -> Solution:
    usage = simulate(problem, schedule)
    extra = usage.cost - problem.base_cost
    found = Improvement("sublinear", usage.peak, extra / (problem.base_cost or 1))
    return Solution(tuple(schedule), usage.peak, usage.cost, extra, 0, 0, reason, (found,))


def _better_start(
    problem: Problem, budget: int | None, start: Sequence[int] | None, baseline: Solution
) -> Sequence[int] | None:
    """Start from the baseline where it is the better; the search never returns worse."""

    def rank(solution: Solution) -> tuple[int, float]:
        return max(solution.peak, budget or 0), solution.cost

    if start is None:
        return baseline.schedule if budget is None or baseline.peak <= budget else None
    return min(_as_solution(problem, start, "converged"), baseline, key=rank).schedule
