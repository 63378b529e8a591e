"""Runs one planning method on a numeric problem. All here pickles, so workers can do it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from factfold.ir import UsageError, check_limits, check_seed

from ..limits import StopReason
from .search.api import lower_bound, minimize_peak, search
from .search.problem import Problem
from .search.results import BudgetError, Progress, Solution
from .search.simulator import lifetimes, simulate
from .sublinear import SplitSearch, Sublinear

DEFAULT_SECONDS = 10.0
# The most of the default method's time that goes to the sublinear plan that it has to beat.
_BASELINE_SHARE = 0.15


@dataclass(frozen=True)
class SearchOptions:
    """The options of a search; ``sublinear`` is None for the default method."""

    keep_order: bool
    time_limit: float | None
    work_limit: int | None
    seed: int
    backend: str
    sublinear: Sublinear | None = None
    endpoints: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_limits(self.time_limit, self.work_limit)
        check_seed(self.seed)
        if self.backend not in ("auto", "z3", "cpsat"):
            raise UsageError(f"backend must be 'auto', 'z3' or 'cpsat', not {self.backend!r}")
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
        baseline = SplitSearch(problem, self.sublinear or Sublinear(), self.endpoints, self.seed)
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
        return self.remaining(began)._search(problem, budget, start, progress)

    def _search(
        self, problem: Problem, budget: int | None, start: Sequence[int] | None, progress: Progress
    ) -> Solution:
        run = minimize_peak if budget is None else partial(search, budget=budget)
        return run(
            problem,
            keep_order=self.keep_order,
            time_limit=self.time_limit,
            work_limit=self.work_limit,
            seed=self.seed,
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
    return Solution(tuple(schedule), usage.peak, usage.cost, extra, 0, 0, reason)


def _better_start(
    problem: Problem, budget: int | None, start: Sequence[int] | None, baseline: Solution
) -> Sequence[int] | None:
    """Start from the baseline where it is the better; the search never returns worse."""

    def rank(solution: Solution) -> tuple[int, float]:
        return max(solution.peak, budget or 0), solution.cost

    if start is None:
        return baseline.schedule if budget is None or baseline.peak <= budget else None
    return min(_as_solution(problem, start, "converged"), baseline, key=rank).schedule
