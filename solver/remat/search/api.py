"""The entry points of the search."""

import math
import operator
import time
from collections.abc import Callable, Mapping, Sequence

from factfold.ir import UsageError, check_seed, parse_bytes

from ...interrupt import run_interruptibly
from ...limits import Limits, StopReason
from .backends import solver_for
from .bound import LowerBoundSearch, largest_step
from .dependences import Candidate, DependenceIndex
from .driver import Search
from .families import first_schedule
from .problem import Problem
from .results import (
    Bound,
    BudgetError,
    NoScheduleError,
    Progress,
    Reporter,
    SearchProgress,
    Solution,
)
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
    method: str = "default",
    backend: str = "auto",
    start: Sequence[int] | None = None,
    progress: Progress = False,
    patience: float = 1.0,
) -> Solution:
    """Return the cheapest schedule found whose peak is within ``budget``, or raise BudgetError.

    The search ends when it meets the lower bound, or at a limit. ``work_limit`` counts annealing
    moves, or their equal in solver work; with neither limit, one is chosen from the problem's
    size. The same ``seed`` and work limit give the same schedule, unless time runs out first.
    ``keep_order`` keeps first runs in the reference order. ``method`` is "default" or "solver", and
    ``backend`` ("z3", "cpsat", "auto" or "none") solves every model. If ``start`` fits, the answer
    costs no more than it does. If nothing fits after the share ``patience`` of the time, it ends.
    ``progress`` is a callback, True for a bar, or None for a bar only where someone can see it.
    Ctrl-C returns the best schedule so far, and is raised again only if none fits yet.

    >>> from factfold.solver import Task
    >>> chain = [Task(1, [], [0]), Task(5, [0], [1]), Task(5, [1], [2]), Task(5, [2], [3])]
    >>> solution = search(Problem([*chain, Task(1, [0, 3], [4])], [8, 4, 8, 4, 1]), 13)
    >>> solution.schedule, solution.extra, solution.optimal
    ((0, 1, 2, 3, 0, 4), 1, True)
    """
    budget = parse_bytes(budget)
    limits = _limits(problem, time_limit, work_limit)
    session = _Session(problem, budget, keep_order, limits, seed, method, backend, progress)
    state = session.state
    state.give_up_at = time.monotonic() + patience * limits.seconds_left

    def fit() -> StopReason:
        session.warm_up(start)
        reason = "optimal" if state.impossible else session.run()
        if state.impossible:
            # Only the smallest peak for the error is left to find, which deserves little effort.
            session.run(most_work=100_000 + 1500 * len(problem.tasks))
        return reason

    reason = "optimal" if state.fits and not state.best.extra else session.guard(fit)
    if state.fits:
        return session.solution(reason)
    if reason == "interrupted":
        raise KeyboardInterrupt
    raise _budget_error(state)


def find_any(
    problem: Problem, budget: int, keep_order: bool, limits: Limits, seed: int, backend: str
) -> tuple[bool, StopReason]:
    """Whether some schedule was found to fit, and why the search ended: "optimal" if it is sure."""
    try:
        session = _Session(problem, budget, keep_order, limits, seed, "default", backend, False)
    except NoScheduleError as error:
        return (
            False,
            "optimal" if error.proved else "time_limit" if limits.stopped() else "converged",
        )
    state = session.state
    state.any_will_do = True
    if not state.fits:
        session.warm_up(None)
    reason = "optimal" if state.fits or state.impossible else session.run()
    return state.fits, reason


def minimize_peak(
    problem: Problem,
    *,
    keep_order: bool = False,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    method: str = "default",
    backend: str = "auto",
    start: Sequence[int] | None = None,
    progress: Progress = False,
) -> Solution:
    """Return the schedule with the smallest peak found, and the cheapest found at that peak.

    The options are those of ``search``. The peak is proved smallest if it equals ``peak_bound``;
    ``bound`` is for schedules within that peak.
    """
    limits = _limits(problem, time_limit, work_limit)
    session = _Session(problem, -1, keep_order, limits, seed, method, backend, progress)
    state = session.state

    def lower_then_cheapen() -> StopReason:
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
    backend: str = "auto",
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
    best = None if known is None else Candidate(tuple(range(len(problem.tasks))), budget, known)
    return _finish(LowerBoundSearch(dependences, budget, solver_for(backend)), best, limits).bound


def conflicting_caps(
    problem: Problem,
    budget: int,
    caps: Sequence[Mapping[int, int]],
    keep_order: bool,
    limits: Limits,
    backend: str,
) -> list[int] | None:
    """Number some of the caps on runs that leave no schedule, from the solver's unsat core.

    Return None unless it is proved that all of them together leave none.
    """
    dependences = DependenceIndex(problem, keep_order)
    if largest_step(dependences)[0] > budget:
        return []
    bounding = _finish(
        LowerBoundSearch(dependences, budget, solver_for(backend), caps), None, limits
    )
    return bounding.core if bounding.bound.impossible else None


def _finish(bounding: LowerBoundSearch, best: Candidate | None, limits: Limits) -> LowerBoundSearch:
    def raise_bound() -> None:
        while not bounding.finished and limits.has_room():
            bounding.advance(best, limits)

    run_interruptibly(raise_bound, limits.cancel)
    return bounding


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
        budget: int,
        keep_order: bool,
        limits: Limits,
        seed: int,
        method: str,
        backend: str,
        progress: Progress,
    ) -> None:
        self.began, self.whole, time_limit = time.monotonic(), limits, limits.time_limit
        backend = solver_for(backend)
        check_method(method, backend)
        check_seed(seed)
        dependences = DependenceIndex(problem, keep_order)
        reference = dependences.measure(first_schedule(dependences, budget, backend, limits))
        repeatable = limits.allowed < math.inf
        self.state = Search(
            dependences, reference, operator.index(seed), method, backend, repeatable
        )
        self.state.aim_at(budget)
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
            state.adopt(dependences.measure(start), "start")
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
            schedule,
            peak,
            state.base_cost + extra,
            extra,
            bound,
            state.peak_bound,
            reason,
            tuple(state.improvements),
            state.covered,
        )

    def _tick(self) -> None:
        state, whole = self.state, self.whole
        by_time = (time.monotonic() - self.began) / max(whole.deadline - self.began, 1e-9)
        by_work = (whole.spent + self.phase.spent) / max(whole.allowed, 1)
        extra = state.best.extra if state.fits else None
        fraction = min(max(by_time, by_work), 1)
        self.reporter.report(SearchProgress(fraction, state.best.peak, extra, state.bound.extra))


def check_method(method: str, backend: str) -> None:
    if method not in ("default", "solver"):
        raise UsageError(f"method must be 'default' or 'solver', not {method!r}")
    if (method, backend) == ("solver", "none"):
        raise UsageError("method='solver' needs a backend: choose 'auto', 'z3' or 'cpsat'")


def _budget_error(state: Search) -> BudgetError:
    dependences, (schedule, peak, _) = state.dependences, state.best
    task, buffers = state.peak_reason.task, state.peak_reason.buffers
    if task is None or not state.impossible:
        step = simulate(dependences.problem, schedule).memory.index(peak)
        copies = lifetimes(dependences.problem, schedule)
        task = schedule[step]
        buffers = dependences.largest_first(b for b, first, last in copies if first <= step <= last)
    proved = state.impossible
    return BudgetError(state.budget, peak, proved, task, buffers, schedule, state.peak_bound)
