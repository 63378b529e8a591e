"""The solver method: solves the whole encoding for ever wider families of schedules."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from ...interrupt import run_interruptibly
from ...limits import Limits
from .backends import Goal, solve
from .dependences import Candidate, DependenceIndex
from .encoding import Family, StageEncoding, stages_for_all
from .greedy import replay
from .relaxation import stage_ranges
from .results import NoScheduleError
from .simulator import ScheduleError, simulate

MOST_SLOTS = 200_000
"""The most pairs of a stage and a task in one model."""
_FIRST_WORK = 2_000_000
_FEW_POINTS = 8


class FamilySearch:
    """Looks for a schedule cheaper than the best, a round at a time, until it is ``finished``."""

    def __init__(self, dependences: DependenceIndex, budget: int, backend: str) -> None:
        self.dependences, self.budget, self.backend = dependences, budget, backend
        self.round_work = float(_FIRST_WORK)
        self.finished = False
        self.bound = 0.0
        """What every schedule costs at least, once a family has held all that could matter."""
        self.covered: dict[bool, str] = {}
        """The widest family without a cheaper schedule, by whether it follows the graph's order."""
        self._encoding: StageEncoding | None = None
        self._least = 0
        self._best: Candidate
        self._families = self._widen()

    def advance(self, best: Candidate, bound: float, limits: Limits) -> list[int] | None:
        """Make one round, given the best schedule and a lower bound. Return a better schedule."""
        self._best = best
        if self._encoding is None:
            family = next(self._families, None)
            if family is None:
                self.finished = True
                return None
            self._encoding, self._least = StageEncoding(self.dependences, self.budget, family), 0
        encoding, most = self._encoding, None
        encoding.warm_start(best.schedule)
        if best.peak <= self.budget:
            most = encoding.cost_of(best.schedule) - 1
        least = max(self._least, encoding.in_units(bound))
        answer = encoding.minimize(self.backend, limits, Goal(least, most))
        schedule = None if answer.true is None else [t for _, t in encoding.runs(answer.true)]
        if answer.true is not None:
            most = encoding.model.cost_of(answer.true) - 1
        if answer.bound > (math.inf if most is None else most) or answer.impossible:
            if most is None or encoding.survives_rounding(schedule or best.schedule):
                family = encoding.family
                self.covered[family.starts is not None] = family.describe(self.dependences)
            self._close(encoding, math.inf if most is None else float((most + 1) * encoding.unit))
        else:
            self._least = int(answer.bound)
            self.round_work *= 2
        return schedule

    def _close(self, encoding: StageEncoding, extra: float) -> None:
        """Note that nothing in a family costs less than ``extra``."""
        family, self._encoding = encoding.family, None
        if family.starts is None and family.stages >= stages_for_all(self.dependences, extra):
            self.bound, self.finished = extra, True

    def _widen(self) -> Iterator[Family]:
        """A few program points first, since a small model improves the start soonest."""
        count = len(self.dependences.tasks)
        most = max(MOST_SLOTS // count, 2)
        points = _FEW_POINTS
        while 2 * points < count and points <= most:
            yield Family.in_order(self._program_points(points))
            points *= 3
        if count > most:
            return
        yield Family.in_order(range(count))
        stages = 2 + sum(a >= b for a, b in pairwise(self._best.schedule))
        while stages <= most:
            extra = self._best.extra if self._best.peak <= self.budget else math.inf
            enough = stages_for_all(self.dependences, extra)
            yield Family(int(enough) if enough <= 2 * stages else stages)
            if stages >= 2 * count:
                return
            stages = min(2 * stages, 2 * count)

    def _program_points(self, count: int) -> set[int]:
        """The tasks before which the best schedule recomputes, and others spread after its peak."""
        schedule, memory = self._best.schedule, self.dependences.unplanned_memory
        repeats = set(self.dependences.repeats(schedule))
        used = sorted(
            schedule[s + 1] for s in repeats if s + 1 < len(schedule) and s + 1 not in repeats
        )
        begin = next((task for task, used in enumerate(memory) if used > self.budget), 0)
        spread = range(begin + 1, len(memory), 1 + (len(memory) - begin) // count)
        return {*used[:: 1 + len(used) // (2 * count)], *spread}


def first_schedule(
    dependences: DependenceIndex, budget: int, backend: str, limits: Limits
) -> Sequence[int]:
    """A valid schedule, whatever its peak: the reference order, with each forced discard made."""
    order = range(len(dependences.tasks))
    if not dependences.drops:
        return order
    schedule = replay(dependences, order, {}, {})
    try:
        simulate(dependences.problem, schedule)
    except ScheduleError as error:
        task = error.task
    else:
        return schedule
    # Another order, or another moment to recompute, may still do.
    proved = any(_is_final(dependences, *drop) for drop in dependences.awaited_drops())
    enough = min(2 * len(dependences.drops) + 2 * len(order), MOST_SLOTS // (4 * len(order)))
    for stages in () if proved else sorted({min(4, enough), enough} - {0}):
        encoding = StageEncoding(dependences, budget, Family(stages))
        encoding.model.objective = {}
        answer = run_interruptibly(
            partial(solve, encoding.model, backend, limits, 10 * _FIRST_WORK), limits.cancel
        )
        if answer.true is not None:
            return [task for _, task in encoding.runs(answer.true)]
        # Without a budget, only a drop gives cause to recompute, and once is enough for each.
        proved = answer.impossible and stages >= len(dependences.drops) + len(order)
    peak = max(dependences.unplanned_memory)
    raise NoScheduleError(budget, peak, proved, task, (), tuple(order))


def _is_final(dependences: DependenceIndex, point: int, buffer: int) -> bool:
    """Whether no schedule can recompute a buffer once a task has run."""
    maker = dependences.tasks[dependences.producers[buffer]]
    if maker.most_runs == 1 or not maker.before:
        return maker.most_runs == 1
    _, may_follow = stage_ranges(dependences, [point])
    return not all(may_follow[write] for write in maker.before)
