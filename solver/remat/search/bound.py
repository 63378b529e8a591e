"""Lower bounds on the peak, and on the cost of recomputations within a budget."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ...limits import Limits
from .backends import solve
from .booleans import TRUE
from .dependences import Candidate, DependenceIndex
from .min_cut import hardest_points
from .refinement import OrderRefinement, Refinement, StageRefinement
from .relaxation import Relaxation, stage_ranges
from .results import Bound

_MOST_HARD_POINTS = 24
_MOST_DROP_POINTS = 8
_NEAR = 0.6  # A task is hard if it needs this share of the budget in every order.
_LEAD = 4  # The relaxation with the higher bound gets so many times the other's work.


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
        self.bound = Bound(0)
        self.rounds = 0
        self._stages = StageRefinement(dependences, budget, backend, assumed)
        self._refinements: list[Refinement] = [self._stages]

    @property
    def finished(self) -> bool:
        is_met = any(each.is_met for each in self._refinements)
        return self.backend == "none" or is_met or all(r.finished for r in self._refinements)

    @property
    def round_work(self) -> float:
        return self._next().round_work

    @property
    def core(self) -> list[int]:
        return self._stages.core

    def advance(self, best: Candidate | None, limits: Limits) -> list[int] | None:
        """Make one round, given a known schedule. Return the relaxation's own schedule."""
        refinement = self._next()
        if not self.rounds:
            self._begin(best, limits)
        self.rounds += 1
        known, before = best.extra if best and best.peak <= self.budget else math.inf, limits.spent
        schedule = refinement.advance(known, limits)
        refinement.spent += limits.spent - before
        if refinement.bound == math.inf:
            cause = least_memory_at(self.dependences, refinement.newest, self.backend, limits)
            self.bound = cause[1]
        elif refinement.bound > self.bound.extra:
            self.bound = Bound(refinement.bound, refinement.newest)
        return schedule

    def _begin(self, best: Candidate | None, limits: Limits) -> None:
        """Start where reordering can help least, and at the forced discards."""
        dependences, memory = self.dependences, self.dependences.unplanned_memory
        points = sorted({task for task, _ in dependences.drops})[:_MOST_DROP_POINTS]
        if max(memory, default=0) > self.budget:
            order, near = best.schedule if best else range(len(memory)), int(_NEAR * self.budget)
            hard = hardest_points(dependences, order, near, _MOST_HARD_POINTS, limits)
            points.insert(0, hard[0] if hard else memory.index(max(memory)))
            if not self._stages.assumed and not _are_ordered(dependences, hard):
                orders = OrderRefinement(dependences, self.budget, self.backend, hard)
                self._refinements.append(orders)
        self._stages.begin(points)

    def _next(self) -> Refinement:
        def turn(each: Refinement) -> tuple[bool, float]:
            return each.finished, each.spent / (_LEAD if each.bound >= self.bound.extra else 1)

        return min(self._refinements, key=turn)


def _are_ordered(dependences: DependenceIndex, tasks: Sequence[int]) -> bool:
    """Whether the first runs of some tasks have the same order in every schedule."""
    points = sorted(tasks)
    earliest, _ = stage_ranges(dependences, points)
    return all(earliest[one] < earliest[other] for one, other in pairwise(points))
