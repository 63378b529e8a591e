"""The search itself: hands jobs to two threads and keeps the best of what they find.

Under a work limit, results are taken in the order in which their jobs were handed out, and a job
sees only what was known at that moment. So the outcome does not depend on thread timing.
"""

from __future__ import annotations

import math
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Literal

from ...limits import Limits, StopReason
from .annealing import COOL, FROM_SUGGESTION, Cooling, anneal, cooling_for
from .bound import LowerBoundSearch, largest_step, least_memory_at
from .dependences import Candidate, DependenceIndex
from .families import FamilySearch
from .greedy import STYLES, Style, greedy, prune
from .loading import KERNEL
from .neighbourhood import FIRST_SIZE, MOST_ROUND_WORK, improve, recombine
from .results import Bound, Improvement, good_enough
from .simulator import simulate

Kind = Literal["greedy", "annealing", "neighbourhood", "relaxation", "encoding"]

_THREADS = 2
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.3
_WORK_WHILE_LOADING = 4_000_000
_DONORS = 4
_FEW_TASKS = 10  # The whole encoding settles a problem of this size at once.
_SUGGESTIONS, _SUGGESTED_SHARE = 3, 0.5  # The share is of the annealing runs.
_LEAST_SOLVER_WORK = 100_000
# How each method divides its work while no schedule fits, and once one does.
_SHARES: dict[tuple[str, bool], dict[Kind, float]] = {
    ("default", False): {"relaxation": 0.25, "greedy": 0.15, "annealing": 0.6},
    ("default", True): {"relaxation": 0.42, "annealing": 0.45, "neighbourhood": 0.13},
    ("solver", False): {"relaxation": 0.3, "encoding": 0.7},
    ("solver", True): {"relaxation": 0.3, "encoding": 0.7},
}


@dataclass
class Job:
    """Its results can be read at any moment, so nobody has to wait for a job that is cancelled."""

    kind: Kind
    dependences: DependenceIndex
    start: Candidate
    goal: float
    """A cost of recomputations at which there is no need to go on."""
    limits: Limits
    rng: random.Random
    found: Sequence[int] | None = None
    bound: Bound = field(default_factory=lambda: Bound(0))
    peak_bound: tuple[int, Bound] | None = None
    size: float | None = None
    covered: tuple[str, ...] = ()

    def greedy(self, schedule: Sequence[int], budget: int, style: Style) -> None:
        self.found = greedy(self.dependences, schedule, budget, style, self.limits)

    def anneal(self, reference: Candidate, budget: int, cooling: Cooling) -> None:
        bests = anneal(
            self.dependences, self.start, reference, budget, cooling, self.rng, self.limits
        )
        for schedule, fits, extra in bests:
            self.found = schedule
            if fits and extra <= self.goal:
                return

    def solve(
        self, budget: int, size: float, donors: Sequence[Sequence[int]], backend: str
    ) -> None:
        """Rounds of neighbourhood search, the first of them on what other schedules offer."""
        schedule: Sequence[int] = self.start.schedule
        while self.limits.has_room():
            if donors:
                better = recombine(self.dependences, schedule, donors, budget, backend, self.limits)
                donors = ()
            else:
                better, size = improve(
                    self.dependences, schedule, budget, size, backend, self.rng, self.limits
                )
                self.size = size
            if better is not schedule:
                self.found = schedule = better
                if self.dependences.extra(schedule) <= self.goal:
                    return

    def solve_whole(self, families: FamilySearch, bound: float) -> None:
        """One round of the solver method."""
        self.found = families.advance(self.start, bound, self.limits)
        if families.bound < math.inf:
            self.bound = Bound(families.bound)
        else:
            self.peak_bound = families.budget + 1, Bound(math.inf)
        self.covered = tuple(families.covered.values())

    def raise_bound(self, bounding: LowerBoundSearch, repair: bool) -> None:
        """One round of the bound. Its schedule is often a few repairs from the best."""
        schedule = bounding.advance(self.start, self.limits)
        if bounding.bound.impossible:
            self.peak_bound = bounding.budget + 1, bounding.bound
        else:
            self.bound = bounding.bound
        if schedule is not None and repair:
            self.found = schedule
            self.greedy(schedule, bounding.budget, self.rng.choice(STYLES))

    def raise_peak_bound(self, bounding: LowerBoundSearch, repair: bool) -> None:
        """Try to prove that no peak is below the present one: by one point, then by many."""
        if not bounding.rounds:
            schedule = self.start.schedule
            step = simulate(self.dependences.problem, schedule).memory.index(self.start.peak)
            firsts = self.dependences.first_steps(schedule)
            task = schedule[min((at for at in firsts if at >= step), default=step)]
            self.peak_bound = least_memory_at(self.dependences, task, bounding.backend, self.limits)
            if self.peak_bound[0] >= self.start.peak:
                return
        self.raise_bound(bounding, repair)


class Search:
    """The best schedule for a problem so far, and what has been proved about it."""

    def __init__(
        self,
        dependences: DependenceIndex,
        reference: Candidate,
        seed: int,
        method: str,
        backend: str,
        repeatable: bool,
    ) -> None:
        self.dependences, self.method, self.backend = dependences, method, backend
        self.reference = self.best = reference
        self.repeatable = repeatable
        self.rng = random.Random(seed)
        self.base_cost = dependences.problem.base_cost
        self.peak_bound, self.peak_reason = largest_step(dependences)
        self.size = FIRST_SIZE.get(backend, 0)
        self.improvements: list[Improvement] = []
        self.any_will_do = False
        """Whether to stop at the first schedule that fits."""
        self.give_up_at = math.inf
        """When to stop, if no schedule fits by then."""
        self.aim_at(0)

    def aim_at(self, budget: int) -> None:
        """Set the budget. While it is proved too small, the search lowers the peak."""
        self.budget, self.bound = budget, Bound(0)
        self.bounding: LowerBoundSearch | None = None
        self.families: FamilySearch | None = None
        self.covered: tuple[str, ...] = ()
        self.donors: deque[Sequence[int]] = deque(maxlen=_DONORS)
        self.suggested: deque[Candidate] = deque(maxlen=_SUGGESTIONS)
        """The relaxation's latest schedules. They may overflow, but make good broad choices."""
        self.styles = list(STYLES)
        self.turns = count()
        self.spent: Counter[Kind] = Counter()
        self.fruitless = 0
        self.anneal_work = 5000.0 + 200 * len(self.dependences.tasks)

    @property
    def fits(self) -> bool:
        return self.best.peak <= self.budget

    @property
    def impossible(self) -> bool:
        return self.peak_bound > self.budget

    @property
    def goal(self) -> float:
        return math.inf if self.any_will_do else good_enough(self.bound.extra, self.base_cost)

    def begin(self, limits: Limits) -> None:
        """Make the greedy start, in the calling thread, before anything heavy is loaded."""
        target = max(self.budget, self.peak_bound)
        style = self.styles.pop(0)
        for schedule in dict.fromkeys((self.best.schedule, self.reference.schedule)):
            self.offer(greedy(self.dependences, schedule, target, style, limits), "greedy", limits)

    def offer(self, schedule: Sequence[int], stage: str, limits: Limits) -> None:
        """Keep a schedule if, with its needless recomputations dropped, it is the best so far."""
        if not limits.stopped():
            schedule = prune(self.dependences, schedule, self.budget, limits.stopped)
        candidate = self.dependences.measure(schedule)
        previous = self.best
        if stage == "relaxation" and len(schedule) <= self.dependences.most_steps:
            self.suggested.append(candidate)
        loser = previous if self.adopt(candidate, stage) else candidate
        if loser.peak <= self.budget and loser.schedule not in self.donors:
            self.donors.append(loser.schedule)

    def adopt(self, candidate: Candidate, stage: str) -> bool:
        """Keep a schedule as it is, if it is the best so far."""
        new, old = candidate.rank(self.budget), self.best.rank(self.budget)
        if new[:2] < old[:2]:
            self.fruitless = 0
            overhead = candidate.extra / (self.base_cost or 1)
            self.improvements.append(Improvement(stage, candidate.peak, overhead))
        if new < old:
            self.best = candidate
        return new < old

    def run(self, limits: Limits, slack: float, tick: Callable[[], object]) -> StopReason:
        """Search until done, until impossibility is newly proved, or until a limit is reached.

        ``slack`` is the time after the deadline for taking in the last results.
        """
        running: dict[Future[None], Job] = {}
        pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="factfold-search")
        was_impossible = self.impossible
        reason: StopReason | None = "interrupted"
        try:
            while (stop := self._stop_reason(limits, running, was_impossible)) is None:
                while len(running) < _THREADS and self._work_left(limits, running) > 0:
                    if (kind := self._next_kind(list(running.values()))) is None:
                        break
                    job, work = self._next_job(kind, limits, running)
                    running[pool.submit(work)] = job
                watched = list(running)[: 1 if self.repeatable else None]
                timeout = min(_POLL_SECONDS, max(limits.seconds_left, 0))
                for future in wait(watched, timeout, FIRST_COMPLETED).done:
                    future.result()
                    self._take(running[future], limits, Limits(deadline=limits.deadline + slack))
                    del running[future]
                for job in () if self.repeatable else running.values():
                    job.goal = self.goal
                tick()
            reason = stop
        finally:
            pool.shutdown(wait=False)
            grace = min(slack / 4, _GRACE_SECONDS)
            _cancel(running, grace)
            if reason in ("time_limit", "interrupted"):
                last = Limits(deadline=min(limits.deadline + slack, time.monotonic() + 0.5))
                for job in running.values():
                    self._take(job, limits, last)
        return "optimal" if self._solved() else stop

    def _solved(self) -> bool:
        return self.best.extra <= self.goal if self.fits else self.best.peak <= self.peak_bound

    def _stop_reason(
        self, limits: Limits, running: dict[Future[None], Job], was_impossible: bool
    ) -> StopReason | None:
        if self._solved() or self.impossible != was_impossible:
            return "optimal"
        if limits.stopped() or (not self.fits and time.monotonic() > self.give_up_at):
            return "time_limit"
        if not running and not self._shares([]):
            return "converged"
        return "work_limit" if limits.work_left <= 0 and not running else None

    def _work_left(self, limits: Limits, running: dict[Future[None], Job]) -> float:
        return limits.work_left - sum(job.limits.allowed for job in running.values())

    def _take(self, job: Job, limits: Limits, pruning: Limits) -> None:
        limits.spent += max(job.limits.spent, 1)
        self.spent[job.kind] += int(job.limits.spent)
        self.fruitless += int(job.limits.spent) if job.kind == "annealing" else 0
        self.size = job.size or self.size
        if not self.impossible:  # Otherwise the job had another budget.
            self.covered = job.covered or self.covered
            self.bound = max(self.bound, job.bound, key=lambda bound: bound.extra)
        if job.peak_bound and job.peak_bound[0] > self.peak_bound:
            self.peak_bound, self.peak_reason = job.peak_bound
        if job.found is not None:
            self.offer(job.found, job.kind, pruning)

    def _next_job(
        self, kind: Kind, limits: Limits, running: dict[Future[None], Job]
    ) -> tuple[Job, Callable[[], None]]:
        rng = random.Random(self.rng.getrandbits(64))
        own = Limits(self._work_left(limits, running), limits.deadline)
        job = Job(kind, self.dependences, self.best, self.goal, own, rng)
        # Under a work limit, one call of the solver leaves work for the other jobs.
        solver_work = min(own.allowed, max(own.allowed / 3, _LEAST_SOLVER_WORK))
        if kind == "relaxation":
            assert self.bounding is not None
            own.allowed = min(solver_work, self.bounding.round_work)
            raise_it = job.raise_peak_bound if self.impossible else job.raise_bound
            return job, partial(raise_it, self.bounding, self.method == "default")
        if kind == "encoding":
            assert self.families is not None
            own.allowed = min(own.allowed, self.families.round_work)
            bound = 0 if self.impossible else self.bound.extra  # It holds for no larger budget.
            return job, partial(job.solve_whole, self.families, bound)
        if kind == "neighbourhood":
            own.allowed = min(
                solver_work, max(self.anneal_work, MOST_ROUND_WORK / 6), MOST_ROUND_WORK
            )
            return job, partial(job.solve, self.budget, self.size, list(self.donors), self.backend)
        own.allowed = min(own.allowed, self.anneal_work)
        target = self._target(rng)
        if kind == "greedy":
            reference = self.reference.schedule
            if self.styles and not self.impossible:
                return job, partial(job.greedy, reference, self.budget, self.styles.pop(0))
            start = rng.choice((reference, self.best.schedule))
            return job, partial(job.greedy, start, target, rng.choice(STYLES))
        cooling, fresh = rng.choice(COOL), self.reference
        if self.fits and self.suggested and rng.random() < _SUGGESTED_SHARE:
            cooling, fresh = rng.choice(FROM_SUGGESTION), rng.choice(self.suggested)
        elif self.fits:
            cooling = cooling_for(self.dependences, self.best, next(self.turns))
            self.anneal_work *= 1.4**cooling.length
        else:
            self.anneal_work *= 1.05
            job.goal = math.inf
        own.allowed = min(own.allowed, self.anneal_work * cooling.length)
        if not self.repeatable:
            # Leave time to polish the result, and for shorter runs from it.
            own.deadline -= 0.3 * limits.seconds_left
        return job, partial(job.anneal, fresh, target, cooling)

    def _target(self, rng: random.Random) -> int:
        """The budget for one job: the real one, or while that is out of reach a step towards it."""
        if not self.impossible and (self.fits or rng.random() < 0.5):
            return self.budget
        step = int(self.best.peak * rng.choice((0, 0.003, 0.01, 0.03, 0.1, 0.2))) + 1
        return max(self.best.peak - step, self.budget, self.peak_bound)

    def _next_kind(self, running: list[Job]) -> Kind | None:
        """The kind of job that is furthest behind its share of the work, if any can start."""
        shares, busy = self._shares(running), {job.kind for job in running}
        if self.styles and not self.impossible and "greedy" not in busy:
            return "greedy"
        if "annealing" in shares and not KERNEL.ready() and not self.repeatable:
            # Use the wait, but not with so much Python that the compiler never gets the GIL.
            useful: dict[Kind, float] = {
                kind: share for kind, share in shares.items() if kind != "annealing"
            }
            idle = not busy - {"annealing"} and self.spent.total() < _WORK_WHILE_LOADING
            shares = useful if useful and (idle or "relaxation" in useful) else {"annealing": 1}
        spent = self.spent + Counter({job.kind: int(job.limits.allowed) for job in running})
        return min(shares, key=lambda kind: spent[kind] / shares[kind], default=None)

    def _shares(self, running: list[Job]) -> dict[Kind, float]:
        """The kinds of job that have something to do. Each of the two searches makes one round."""
        shares, busy = self._wanted_shares(), {job.kind for job in running}
        budget = self.best.peak - 1 if self.impossible else self.budget
        if "relaxation" not in busy and (self.bounding is None or self.bounding.budget != budget):
            self.bounding = LowerBoundSearch(self.dependences, budget, self.backend)
        if "relaxation" in busy or (self.bounding and self.bounding.finished):
            del shares["relaxation"]
        if "encoding" in shares:
            if "encoding" not in busy and (self.families is None or self.families.budget != budget):
                self.families = FamilySearch(self.dependences, budget, self.backend)
            if "encoding" in busy or (self.families and self.families.finished):
                del shares["encoding"]
        if self.backend == "none":
            shares.pop("neighbourhood", None)
        return shares

    def _wanted_shares(self) -> dict[Kind, float]:
        count = len(self.dependences.tasks)
        # A small problem has only so many schedules that annealing can see.
        if self.fruitless <= 20_000 + 1500 * count**2:
            return dict(_SHARES[self.method, self.fits])
        is_open = not self.fits and not self.impossible
        if self.backend != "none" and (is_open or count <= _FEW_TASKS):
            return dict(_SHARES["solver", self.fits])
        return {"relaxation": 1}


def _cancel(running: dict[Future[None], Job], grace: float) -> None:
    """Stop the jobs, waiting only briefly: one that is slow to notice ends by itself."""
    end = time.monotonic() + grace
    while True:
        # A request made before a solver has started is lost, so repeat it.
        for job in running.values():
            job.limits.cancel()
        if not wait(running, min(0.005, grace)).not_done or time.monotonic() >= end:
            return
