"""The lower bound: solve a relaxation, see where its schedule overflows, and look there too."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction

from ...limits import Limits
from .backends import Goal, solve, unsat_core
from .booleans import TRUE, holds, whole_costs
from .dependences import Candidate, DependenceIndex
from .min_cut import hardest_points
from .relaxation import Relaxation, stage_ranges
from .results import Bound
from .simulator import ScheduleError, simulate

_MOST_VARIABLES = 60_000
_MOVES_PER_VARIABLE = 20
_MOST_SIDE_POINTS = 12
_NEAR = 0.85  # A task that needs this share of the budget in every order is worth a side point.


def largest_step(dependences: DependenceIndex) -> tuple[int, Bound]:
    """A lower bound on every peak, from the task that needs most for itself, and that reason."""
    if not dependences.tasks:
        return 0, Bound(0)
    index = max(range(len(dependences.tasks)), key=dependences.footprint)
    task = dependences.tasks[index]
    return dependences.footprint(index), _impossible(
        dependences, index, (*task.inputs, *task.outputs)
    )


def least_memory_at(
    dependences: DependenceIndex, task: int, backend: str, limits: Limits
) -> tuple[int, Bound]:
    """A lower bound on every peak, from what must be resident when a task first runs, and why."""
    relaxation = Relaxation(dependences, [task])
    terms = relaxation.memory(0)
    unit = 1 + (sum(size for _, size in terms) >> 50)
    relaxation.model.objective = {x: size // unit for x, size in terms if x != TRUE}
    answer = solve(relaxation.model, backend, limits, max(limits.work_left, 0))
    true = answer.true or {TRUE}
    buffers = [buffer for buffer, x in relaxation.resident[0].items() if x in true]
    least = dependences.footprint(task) + (0 if answer.impossible else int(answer.bound) * unit)
    return least, _impossible(dependences, task, buffers)


def _impossible(dependences: DependenceIndex, task: int, buffers: Sequence[int]) -> Bound:
    return Bound(math.inf, task, dependences.largest_first(buffers))


class LowerBoundSearch:
    """Raises the lower bound for one budget, a round at a time, until it is ``finished``.

    Each of ``assumed`` caps the runs of some tasks. If they leave no schedule, ``core`` numbers
    some of them that are enough for that.
    """

    def __init__(
        self,
        dependences: DependenceIndex,
        budget: int,
        backend: str,
        assumed: Sequence[Mapping[int, int]] = (),
    ) -> None:
        self.dependences, self.budget, self.backend = dependences, budget, backend
        self.assumed = assumed
        self.core = list(range(len(assumed)))
        self.bound = Bound(0)
        self.points: list[int] = []
        self.side_points: list[int] = []
        self.rounds = self.newest = 0
        # Recomputations that overflowed, each with the point that ends its stage.
        self.probes: set[tuple[int, int]] = set()
        self.round_work = 2_000_000.0
        self.finished = backend == "none"
        self._ranges = stage_ranges(dependences, self.points)
        self._hardest: list[int] = []
        self._radius = math.inf

    def advance(self, best: Candidate | None, limits: Limits) -> list[int] | None:
        """Make one round, given a known schedule. Return the relaxation's own schedule."""
        best_extra = best.extra if best and best.peak <= self.budget else None
        if not self.rounds:
            self._add_first_point(best, limits)
        self.rounds += 1
        relaxation = self._relaxation()
        model = relaxation.model
        limits.spent += _MOVES_PER_VARIABLE * model.variables
        costs, unit = whole_costs([task.cost for task in self.dependences.tasks])
        first_runs = relaxation.minimize_cost(costs)
        ceiling, goal = math.inf, Goal()
        if best_extra is not None:
            ceiling = first_runs + math.ceil(Fraction(best_extra) / unit)
            goal = goal._replace(most=int(ceiling) - 1)
        work = min(self.round_work, max(limits.work_left, 0))
        answer = solve(model, self.backend, limits, work, goal)
        least = min(answer.bound, ceiling)
        if least == math.inf:
            if self.assumed:
                core = unsat_core(model, self.backend, limits, self.round_work)
                self.core = [model.assumptions.index(x) for x in core]
            self.bound = least_memory_at(self.dependences, self.newest, self.backend, limits)[1]
        else:
            extra = float((int(least) - first_runs) * unit)
            if best_extra is not None:
                extra = min(extra, best_extra)
            if extra > self.bound.extra:
                self.bound = Bound(extra, self.newest)
        self.finished = answer.impossible
        if answer.true is None:
            self.round_work *= 2
            return None
        solved = least >= model.cost_of(answer.true)
        schedule = relaxation.schedule(answer.true)
        try:
            valid, grown = True, self._add_overflow_points(schedule)
        except ScheduleError as error:
            valid, grown = False, error.other is not None and self._add(error.other)
        if any(holds(x, answer.true) for x in relaxation.truncated):
            self._radius, grown = 2 * self._radius, True
        elif self._radius == math.inf and self.rounds == 1 and self.bound.extra:
            typical = statistics.median(t.cost for t in self.dependences.tasks if t.cost)
            self._radius = max(2 * typical, self.bound.extra / 8)
        if not grown or not self.bound.extra or self.side_points:
            grown |= self._add_side_points()
        self.finished = (solved and not grown) or model.variables > _MOST_VARIABLES
        if not solved:
            self.round_work *= 2
        return schedule if valid else None

    def _relaxation(self) -> Relaxation:
        relaxation = Relaxation(self.dependences, self.points, self._radius)
        model = relaxation.model
        for point in range(len(self.points)):
            model.require_at_most(relaxation.memory(point), self.budget)
        for task, point in sorted(self.probes):
            relaxation.limit_memory_within(task, self.points.index(point), self.budget)
        relaxation.limit_memory_beside(self.side_points, self.budget)
        for index, each in enumerate(self.dependences.tasks):
            if each.max_runs is not None:
                relaxation.limit_runs(index, each.max_runs)
        for caps in self.assumed:
            guard = model.assume()
            for index, most in caps.items():
                relaxation.limit_runs(index, most, guard)
        return relaxation

    def _add_first_point(self, best: Candidate | None, limits: Limits) -> None:
        """Add the point where reordering can help least."""
        dependences, memory = self.dependences, self.dependences.unplanned_memory
        if max(memory, default=0) <= self.budget:
            return
        order = best.schedule if best else range(len(memory))
        near = int(_NEAR * self.budget)
        self._hardest = hardest_points(dependences, order, near, _MOST_SIDE_POINTS + 1, limits)
        self.newest = self._hardest[0] if self._hardest else memory.index(max(memory))
        self._add(self.newest)

    def _add_side_points(self) -> bool:
        """Add a few of the hardest points, beside the others where they have no fixed place."""
        known = {*self.points, *self.side_points}
        waiting = [task for task in self._hardest if task not in known]
        added = [] if self.dependences.keep_order else waiting[: 2 + len(self.side_points) // 2]
        for task in added:
            if not self._add(task):
                self.side_points.append(task)
        return bool(added)

    def _add_overflow_points(self, schedule: Sequence[int]) -> bool:
        """Add what the relaxation lacks to see the worst overflow; say whether there was any."""
        memory = simulate(self.dependences.problem, schedule).memory
        over = [step for step, used in enumerate(memory) if used > self.budget]
        firsts = sorted(self.dependences.first_steps(schedule))
        for step in sorted(over, key=lambda step: -memory[step]):
            at = min(bisect_left(firsts, step), len(firsts) - 1)
            point = schedule[firsts[at]]
            grown = self._add(point)
            if firsts[at] != step and point in self.points:
                grown |= self._add(schedule[firsts[at - 1]])
                grown |= (schedule[step], point) not in self.probes
                self.probes.add((schedule[step], point))
            if grown:
                self.newest = point
                return True
        return False

    def _add(self, point: int) -> bool:
        """Add a task as a point, unless it is one or has no fixed place among the points."""
        is_known = point in self.points or point in self.side_points
        if is_known or self._ranges[0][point] != self._ranges[1][point]:
            return False
        self.points = sorted([*self.points, point])
        self._ranges = stage_ranges(self.dependences, self.points)
        return True
