"""The entry points of the search."""

import math
import operator
import time
from collections.abc import Callable, Sequence

from factfold.ir import UsageError, check_seed, parse_bytes

from ...interrupt import run_interruptibly
from ...limits import Limits, StopReason
from .booleans import BACKENDS
from .bound import LowerBoundSearch, largest_step
from .dependences import DependenceIndex
from .driver import Search
from .problem import Problem
from .results import Bound, BudgetError, Progress, Reporter, SearchProgress, Solution
from .simulator import lifetimes, simulate

_PEAK_SHARE = 0.65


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
    """Return the cheapest schedule found whose peak is within ``budget``, or raise BudgetError.

    The search ends when it meets the lower bound, or at a limit. ``work_limit`` counts annealing
    moves, or their equal in solver work; with neither limit, one is chosen from the problem's
    size. The same ``seed`` and work limit give the same schedule, unless time runs out first.
    ``keep_order`` keeps first runs in the reference order. ``backend`` ("z3", "cpsat" or "auto")
    solves the neighbourhoods. If ``start`` fits, the answer costs no more than it does.
    ``progress`` is a callback, True for a bar, or None for a bar only where someone can see it.
    Ctrl-C returns the best schedule so far, and is raised again only if none fits yet.

    >>> from factfold.solver import Task
    >>> chain = [Task(1, [], [0]), Task(5, [0], [1]), Task(5, [1], [2]), Task(5, [2], [3])]
    >>> solution = search(Problem([*chain, Task(1, [0, 3], [4])], [8, 4, 8, 4, 1]), 13)
    >>> solution.schedule, solution.extra, solution.optimal
    ((0, 1, 2, 3, 0, 4), 1, True)
    """
    budget = parse_bytes(budget)
    session = _Session(problem, keep_order, time_limit, work_limit, seed, backend, progress)
    state = session.state
    state.aim_at(budget)

    def fit() -> StopReason:
        session.warm_up(start)
        reason = "optimal" if state.impossible else session.run()
        if state.impossible:
            # Only the smallest peak for the error is left to find, which deserves little effort.
            session.run(most_work=100_000 + 1500 * len(problem.tasks))
        return reason

    reason = "optimal" if state.fits else session.guard(fit)
    if state.fits:
        return session.solution(reason)
    if reason == "interrupted":
        raise KeyboardInterrupt
    raise _budget_error(state)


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
    """Return the schedule with the smallest peak found, and the cheapest found at that peak.

    The options are those of ``search``. The peak is proved smallest if it equals ``peak_bound``;
    ``bound`` is for schedules within that peak.
    """
    session = _Session(problem, keep_order, time_limit, work_limit, seed, backend, progress)
    state = session.state

    def lower_then_cheapen() -> StopReason:
        state.aim_at(-1)
        session.warm_up(start)
        lowering = session.run(share=_PEAK_SHARE)
        state.aim_at(state.best.peak)
        cheapening = session.run()
        proved = state.best.peak <= state.peak_bound
        return lowering if cheapening == "optimal" and not proved else cheapening

    return session.solution(session.guard(lower_then_cheapen))


def lower_bound(
    problem: Problem,
    budget: int,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    known: float | None = None,
) -> Bound:
    """Return a cost of recomputations that no schedule within ``budget`` can go below.

    ``known`` is the cost of the recomputations of some schedule that fits, which shortens the
    proof. The limits are those of ``search``; a bound cut short by one is weaker, but still holds.
    """
    limits = _limits(problem, time_limit, work_limit)
    dependences, budget = DependenceIndex(problem, keep_order), parse_bytes(budget)
    least, reason = largest_step(dependences)
    if least > budget:
        return reason
    bounding = LowerBoundSearch(dependences, budget)

    def raise_bound() -> None:
        while not bounding.finished and limits.has_room():
            bounding.advance(known, limits)

    run_interruptibly(raise_bound, limits.cancel)
    return bounding.bound


def _limits(problem: Problem, time_limit: float | None, work_limit: int | None) -> Limits:
    """Work is counted in annealing moves."""
    if work_limit is None and time_limit in (None, math.inf):
        work_limit = min(8_000_000 + 2000 * len(problem.tasks), 40_000_000)
    return Limits.start(time_limit, work_limit)


class _Session:
    """One call: its search, its limits and its progress."""

    def __init__(
        self,
        problem: Problem,
        keep_order: bool,
        time_limit: float | None,
        work_limit: int | None,
        seed: int,
        backend: str,
        progress: Progress,
    ) -> None:
        self.began = time.monotonic()
        self.whole = _limits(problem, time_limit, work_limit)
        if backend != "auto" and backend not in BACKENDS:
            raise UsageError(f"there is no backend {backend!r}: choose 'auto', 'z3' or 'cpsat'")
        check_seed(seed)
        dependences = DependenceIndex(problem, keep_order)
        reference = dependences.measure(range(len(problem.tasks)))
        backend = "cpsat" if backend == "auto" else backend
        repeatable = self.whole.allowed < math.inf
        self.state = Search(dependences, reference, operator.index(seed), backend, repeatable)
        # Taking in the last results takes a few times as long as the work above did.
        self.slack = 0.5
        if time_limit is not None:
            self.slack = min(3 * (time.monotonic() - self.began) + 0.01, time_limit / 4)
            self.whole.deadline -= self.slack
        self.reporter = Reporter(progress, self.state.base_cost)
        self.phase = Limits()

    def warm_up(self, start: Sequence[int] | None) -> None:
        state, dependences = self.state, self.state.dependences
        limits = Limits(deadline=self.whole.deadline)
        if start is not None:
            state.best = min(
                state.best, dependences.measure(start), key=lambda c: c.rank(state.budget)
            )
            if dependences.keep_order and list(dict.fromkeys(start)) != list(
                range(len(dependences.tasks))
            ):
                raise UsageError("start does not keep the reference order: drop it or keep_order")
            dependences.most_steps = max(dependences.most_steps, len(start))
        state.begin(limits)

    def run(self, share: float = 1.0, most_work: float = math.inf) -> StopReason:
        """Search with a share of what is left."""
        deadline = time.monotonic() + share * self.whole.seconds_left
        self.phase = Limits(min(share * self.whole.work_left, most_work), deadline)
        reason = self.state.run(self.phase, self.slack, self._tick)
        self.whole.spent += self.phase.spent
        return reason

    def guard(self, work: Callable[[], StopReason]) -> StopReason:
        """Do the work, taking Ctrl-C as a reason to stop."""
        try:
            return work()
        except KeyboardInterrupt:
            return "interrupted"
        finally:
            self.reporter.close()

    def solution(self, reason: StopReason) -> Solution:
        state = self.state
        schedule, peak, extra = state.best
        bound = min(state.bound.extra, extra)
        return Solution(
            schedule, peak, state.base_cost + extra, extra, bound, state.peak_bound, reason
        )

    def _tick(self) -> None:
        state, whole = self.state, self.whole
        by_time = (time.monotonic() - self.began) / max(whole.deadline - self.began, 1e-9)
        by_work = (whole.spent + self.phase.spent) / max(whole.allowed, 1)
        extra = state.best.extra if state.fits else None
        fraction = min(max(by_time, by_work), 1)
        self.reporter.report(SearchProgress(fraction, state.best.peak, extra, state.bound.extra))


def _budget_error(state: Search) -> BudgetError:
    dependences, (schedule, peak, _) = state.dependences, state.best
    task, buffers = state.peak_reason.task, state.peak_reason.buffers
    if task is None or not state.impossible:
        step = simulate(dependences.problem, schedule).memory.index(peak)
        copies = lifetimes(dependences.problem, schedule)
        task = schedule[step]
        buffers = dependences.largest_first(b for b, first, last in copies if first <= step <= last)
    return BudgetError(state.budget, peak, state.impossible, task, buffers, schedule)
