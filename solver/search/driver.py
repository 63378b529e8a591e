"""The search itself: hands jobs to two threads and keeps the best of what they find.

Under a work limit, results are taken in the order in which their jobs were handed out, and a job
sees only what was known at that moment. So the outcome does not depend on thread timing.
"""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import count

from .annealing import COOL, cooling_for
from .bounds import Bounder, largest_step
from .greedy import STYLES, greedy
from .jobs import Job, Kind
from .limits import Meter
from .links import Candidate, Links
from .loading import KERNEL
from .neighbourhood import FIRST_SIZE
from .pruning import prune
from .results import Bound, StopReason, good_enough

_THREADS = 2
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.3
_WORK_WHILE_LOADING = 4_000_000
# How the work is divided while no schedule fits, and once one does.
_SHARES: dict[bool, dict[Kind, float]] = {
    False: {"bound": 0.25, "greedy": 0.15, "anneal": 0.6},
    True: {"bound": 0.25, "anneal": 0.6, "solver": 0.15},
}


class Search:
    """The best schedule for a problem so far, and what has been proved about it."""

    def __init__(
        self, links: Links, best: Candidate, seed: int, backend: str, repeatable: bool
    ) -> None:
        self.links, self.best, self.backend, self.repeatable = links, best, backend, repeatable
        self.rng = random.Random(seed)
        self.base_cost = links.problem.base_cost
        self.peak_floor, self.peak_reason = largest_step(links)
        self.size = FIRST_SIZE[backend]
        self.aim_at(0)

    def aim_at(self, budget: int) -> None:
        """Set the budget. While it is proved too small, the search lowers the peak."""
        self.budget, self.bound = budget, Bound(0)
        self.bounder: Bounder | None = None
        self.styles = list(STYLES)
        self.turns = count()
        self.spent: Counter[Kind] = Counter()
        self.fruitless = 0
        self.anneal_work = 5000.0 + 200 * len(self.links.tasks)

    @property
    def fits(self) -> bool:
        return self.best.peak <= self.budget

    @property
    def impossible(self) -> bool:
        return self.peak_floor > self.budget

    @property
    def goal(self) -> float:
        return good_enough(self.bound.extra, self.base_cost)

    def begin(self, meter: Meter) -> None:
        """Make the greedy start, in the calling thread, before anything heavy is loaded."""
        target = max(self.budget, self.peak_floor)
        style, reference = self.styles.pop(0), tuple(range(len(self.links.tasks)))
        for schedule in dict.fromkeys((self.best.schedule, reference)):
            self.offer(greedy(self.links, schedule, target, style, meter), meter)

    def offer(self, schedule: Sequence[int], meter: Meter) -> None:
        """Keep a schedule if, with its needless repeats dropped, it is the best so far."""
        if not meter.stopped():
            schedule = prune(self.links, schedule, self.budget, meter.stopped)
        candidate = self.links.measure(schedule)
        if candidate.rank(self.budget) < self.best.rank(self.budget):
            if candidate.rank(self.budget)[:2] < self.best.rank(self.budget)[:2]:
                self.fruitless = 0
            self.best = candidate

    def run(self, meter: Meter, slack: float, tick: Callable[[], object]) -> StopReason:
        """Search until done, until impossibility is newly proved, or until the meter runs out.

        ``slack`` is the time after the meter's deadline for taking in the last results.
        """
        running: dict[Future[None], Job] = {}
        pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="factfold-search")
        was_impossible = self.impossible
        reason: StopReason | None = "interrupted"
        try:
            while (stop := self._stop_reason(meter, running, was_impossible)) is None:
                while len(running) < _THREADS and self._work_left(meter, running) > 0:
                    job, work = self._next_job(meter, running)
                    running[pool.submit(work)] = job
                watched = list(running)[: 1 if self.repeatable else None]
                timeout = min(_POLL_SECONDS, max(meter.seconds_left, 0))
                for future in wait(watched, timeout, FIRST_COMPLETED).done:
                    future.result()
                    self._take(running[future], meter, Meter(deadline=meter.deadline + slack))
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
                last = Meter(deadline=min(meter.deadline + slack, time.monotonic() + 0.5))
                for job in running.values():
                    self._take(job, meter, last)
        return "optimal" if self._solved() else stop

    def _solved(self) -> bool:
        return self.best.extra <= self.goal if self.fits else self.best.peak <= self.peak_floor

    def _stop_reason(
        self, meter: Meter, running: dict[Future[None], Job], was_impossible: bool
    ) -> StopReason | None:
        if self._solved() or self.impossible != was_impossible:
            return "optimal"
        if meter.stopped():
            return "time_limit"
        # A small problem has only so many schedules worth seeing.
        if self.fruitless > 20_000 + 1500 * len(self.links.tasks) ** 2:
            return "converged"
        return "work_limit" if meter.work_left <= 0 and not running else None

    def _work_left(self, meter: Meter, running: dict[Future[None], Job]) -> float:
        return meter.work_left - sum(job.meter.allowed for job in running.values())

    def _take(self, job: Job, meter: Meter, pruning: Meter) -> None:
        meter.spent += max(job.meter.spent, 1)
        self.spent[job.kind] += job.meter.spent
        self.fruitless += job.meter.spent if job.kind == "anneal" else 0
        self.size = job.size or self.size
        if job.bound.extra > self.bound.extra:
            self.bound = job.bound
        if job.peak_floor and job.peak_floor[0] > self.peak_floor:
            self.peak_floor, self.peak_reason = job.peak_floor
        if job.found is not None:
            self.offer(job.found, pruning)

    def _next_job(
        self, meter: Meter, running: dict[Future[None], Job]
    ) -> tuple[Job, Callable[[], None]]:
        kind = self._next_kind(list(running.values()))
        rng = random.Random(self.rng.getrandbits(64))
        own = Meter(self._work_left(meter, running), meter.deadline)
        job = Job(kind, self.links, self.best, self.goal, own, rng)
        if kind == "bound":
            assert self.bounder is not None
            own.allowed = min(own.allowed, self.bounder.round_work)
            raise_it = job.raise_peak_floor if self.impossible else job.raise_bound
            return job, partial(raise_it, self.bounder)
        own.allowed = min(own.allowed, self.anneal_work)
        if kind == "solver":
            own.allowed = min(own.allowed, 1_000_000)
            return job, partial(job.solve, self.budget, self.size, self.backend)
        target = self._target(rng)
        if kind == "greedy":
            reference = range(len(self.links.tasks))
            if self.styles and not self.impossible:
                return job, partial(job.greedy, reference, self.budget, self.styles.pop(0))
            start = rng.choice((reference, self.best.schedule))
            return job, partial(job.greedy, start, target, rng.choice(STYLES))
        cooling = rng.choice(COOL)
        if self.fits:
            cooling = cooling_for(self.links, self.best, next(self.turns))
            self.anneal_work *= 1.4**cooling.length
        else:
            self.anneal_work *= 1.05
            job.goal = math.inf
        own.allowed = min(own.allowed, self.anneal_work * cooling.length)
        if not self.repeatable:
            # Leave time to polish the result, and for shorter runs from it.
            own.deadline -= 0.3 * meter.seconds_left
        return job, partial(job.anneal, target, cooling)

    def _target(self, rng: random.Random) -> int:
        """The budget for one job: the real one, or while that is out of reach a step towards it."""
        if not self.impossible and (self.fits or rng.random() < 0.5):
            return self.budget
        step = int(self.best.peak * rng.choice((0, 0.003, 0.01, 0.03, 0.1, 0.2))) + 1
        return max(self.best.peak - step, self.budget, self.peak_floor)

    def _next_kind(self, running: list[Job]) -> Kind:
        """The kind of job that is furthest behind its share of the work."""
        shares = dict(_SHARES[self.fits])
        busy = {job.kind for job in running}
        if "bound" in busy or self._bounder().finished:
            del shares["bound"]
        if self.styles and not self.impossible and "greedy" not in busy:
            return "greedy"
        if not KERNEL.ready() and not self.repeatable:
            # Use the wait, but not with so much Python that the compiler never gets the GIL.
            useful: dict[Kind, float] = {
                kind: share for kind, share in shares.items() if kind != "anneal"
            }
            idle = not busy - {"anneal"} and self.spent.total() < _WORK_WHILE_LOADING
            shares = useful if idle or "bound" in useful else {"anneal": 1}
        spent = self.spent + Counter({job.kind: int(job.meter.allowed) for job in running})
        return min(shares, key=lambda kind: spent[kind] / shares[kind])

    def _bounder(self) -> Bounder:
        budget = self.best.peak - 1 if self.impossible else self.budget
        if self.bounder is None or self.bounder.budget != budget:
            self.bounder = Bounder(self.links, budget)
        return self.bounder


def _cancel(running: dict[Future[None], Job], grace: float) -> None:
    """Stop the jobs, waiting only briefly: one that is slow to notice ends by itself."""
    end = time.monotonic() + grace
    while True:
        # A request made before a solver has started is lost, so repeat it.
        for job in running.values():
            job.meter.cancel()
        if not wait(running, min(0.005, grace)).not_done or time.monotonic() >= end:
            return
