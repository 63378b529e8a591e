"""The lower bound: solve a relaxation, see where its schedule overflows, and look there too.

A program point is the first run of a task. Points that are ordered by the graph divide any schedule
into stages. The model says which tasks run in each stage and which buffers are resident at each
point: what a stage reads is made in that stage or was resident at the point before it. Every
schedule within the budget gives a solution of no greater cost, so the optimum is a lower bound.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

from ...limits import Limits
from .booleans import FALSE, TRUE, Model, solve, whole_costs
from .dependences import DependenceIndex
from .greedy import replay
from .results import Bound
from .simulator import ScheduleError, simulate

_MOST_VARIABLES = 60_000
_MOVES_PER_VARIABLE = 20
_MOST_SCANNED = 50_000  # Tasks, over all the candidates for the first point.


def largest_step(dependences: DependenceIndex) -> tuple[int, Bound]:
    """A lower bound on every peak, from the task that needs most for itself, and that reason."""
    if not dependences.tasks:
        return 0, Bound(0)
    index = max(range(len(dependences.tasks)), key=dependences.footprint)
    task = dependences.tasks[index]
    return dependences.footprint(index), _impossible(
        dependences, index, (*task.inputs, *task.outputs)
    )


def least_memory_at(dependences: DependenceIndex, task: int, limits: Limits) -> tuple[int, Bound]:
    """A lower bound on every peak, from what must be resident when a task first runs, and why."""
    relaxation = Relaxation(dependences, [task])
    terms = relaxation.memory(0)
    # The solver reports its least as a float, so keep the sum within a float's precision.
    unit = 1 + (sum(size for _, size in terms) >> 50)
    relaxation.model.objective = {x: size // unit for x, size in terms if x != TRUE}
    answer = solve(relaxation.model, "cpsat", limits, max(limits.work_left, 0))
    true = answer.true or {TRUE}
    buffers = [buffer for buffer, x in relaxation.resident[0].items() if x in true]
    least = dependences.footprint(task) + int(answer.bound) * unit
    return least, _impossible(dependences, task, buffers)


def _impossible(dependences: DependenceIndex, task: int, buffers: Sequence[int]) -> Bound:
    return Bound(math.inf, task, dependences.largest_first(buffers))


def _bytes_across(dependences: DependenceIndex, point: int) -> int:
    """The bytes that are made no later than a task, in every order, and read no sooner."""
    earliest, latest = stage_ranges(dependences, [point])
    return sum(
        size
        for size, producer, readers in zip(
            dependences.sizes, dependences.producers, dependences.readers, strict=True
        )
        if not latest[producer] and any(earliest[reader] or reader == point for reader in readers)
    )


class LowerBoundSearch:
    """Raises the lower bound for one budget, a round at a time, until it is ``finished``."""

    def __init__(self, dependences: DependenceIndex, budget: int) -> None:
        self.dependences, self.budget = dependences, budget
        self.bound = Bound(0)
        self.points: list[int] = []
        self.ranges = stage_ranges(dependences, self.points)
        self.newest = 0
        # Recomputations that overflowed, each with the point that ends its stage.
        self.probes: set[tuple[int, int]] = set()
        self.round_work = 2_000_000.0
        self.finished = not self._add_first_point()

    def advance(self, best_extra: float | None, limits: Limits) -> list[int] | None:
        """Make one round, given the cost of a known schedule. Return the relaxation's schedule."""
        relaxation = Relaxation(self.dependences, self.points)
        model = relaxation.model
        limits.spent += _MOVES_PER_VARIABLE * model.variables
        for point in range(len(self.points)):
            model.require_at_most(relaxation.memory(point), self.budget)
        for task, point in sorted(self.probes):
            relaxation.limit_run(task, self.points.index(point), self.budget)
        costs, unit = whole_costs([task.cost for task in self.dependences.tasks])
        first_runs = relaxation.minimize_cost(costs)
        ceiling = math.inf
        if best_extra is not None:
            ceiling = first_runs + math.ceil(Fraction(best_extra) / unit)
            model.require_at_most(model.objective.items(), int(ceiling) - 1)
        answer = solve(model, "cpsat", limits, min(self.round_work, max(limits.work_left, 0)))
        least = min(answer.bound, ceiling)
        if least == math.inf:
            self.bound = least_memory_at(self.dependences, self.newest, limits)[1]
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
        solved = least >= sum(cost for x, cost in model.objective.items() if x in answer.true)
        schedule = relaxation.schedule(answer.true)
        try:
            valid, grown = True, self._add_overflow_points(schedule)
        except ScheduleError as error:
            valid, grown = False, error.other is not None and self._add(error.other)
        self.finished = (solved and not grown) or model.variables > _MOST_VARIABLES
        if not solved:
            self.round_work *= 2
        return schedule if valid else None

    def _add_first_point(self) -> bool:
        """Add a point where the reference order overflows and reordering can help least."""
        dependences = self.dependences
        memory = simulate(dependences.problem, range(len(dependences.tasks))).memory
        over = [task for task, used in enumerate(memory) if used > self.budget]
        if not over:
            return False
        tried = [max(over, key=memory.__getitem__)]
        if not dependences.keep_order:
            tried += over[:: 1 + len(over) * len(dependences.tasks) // _MOST_SCANNED]
        self.newest = max(tried, key=lambda task: _bytes_across(dependences, task))
        return self._add(self.newest)

    def _add_overflow_points(self, schedule: Sequence[int]) -> bool:
        """Add what the relaxation lacks to see the worst overflow; say whether there was any."""
        memory = simulate(self.dependences.problem, schedule).memory
        over = [step for step, used in enumerate(memory) if used > self.budget]
        firsts = sorted(self.dependences.first_steps(schedule))
        for step in sorted(over, key=lambda step: -memory[step]):
            at = bisect_left(firsts, step)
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
        if point in self.points or self.ranges[0][point] != self.ranges[1][point]:
            return False
        self.points = sorted([*self.points, point])
        self.ranges = stage_ranges(self.dependences, self.points)
        return True


def stage_ranges(
    dependences: DependenceIndex, points: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The earliest and latest stage of each task's first run. Point i ends stage i."""
    place = {task: stage for stage, task in enumerate(points)}
    earliest, latest = [0] * len(dependences.tasks), [len(points)] * len(dependences.tasks)
    for task, others in enumerate(dependences.earlier):
        earliest[task] = max((earliest[o] + (o in place) for o in others), default=0)
    for task in reversed(range(len(dependences.tasks))):
        soonest = min((latest[o] for o in dependences.later[task]), default=len(points))
        latest[task] = place.get(task, soonest)
    return earliest, latest


class Relaxation:
    """The model for some points, in rising order, each of which must wait for the one before."""

    def __init__(self, dependences: DependenceIndex, points: Sequence[int]) -> None:
        self.dependences, self.points, self.model = dependences, points, Model()
        self.earliest, self.latest = stage_ranges(dependences, points)
        self.runs: list[dict[int, int]] = [{} for _ in range(len(points) + 1)]
        self.resident = [
            dict.fromkeys(
                (*dependences.tasks[point].inputs, *dependences.tasks[point].outputs), TRUE
            )
            for point in points
        ]
        for stage in reversed(range(len(points) + 1)):
            self._encode_stage(stage)
        self.movable = [t for t, first in enumerate(self.earliest) if first < self.latest[t]]
        for task in self.movable:
            self._encode_first_run(task)

    def memory(self, point: int) -> list[tuple[int, int]]:
        """The terms of the memory in use at a point, given by its number."""
        terms = [
            (literal, self.dependences.sizes[b]) for b, literal in self.resident[point].items()
        ]
        return [*terms, (TRUE, self.dependences.tasks[self.points[point]].workspace)]

    def limit_run(self, task: int, stage: int, budget: int) -> None:
        """A run within a stage must fit beside all that is held right through that stage."""
        dependences, runs = self.dependences, self.runs[stage]
        own = {*dependences.tasks[task].inputs, *dependences.tasks[task].outputs}
        terms = [(runs.get(task, FALSE), dependences.footprint(task))]
        for buffer, literal in self.resident[stage].items():
            producer = dependences.producers[buffer]
            if buffer not in own and producer != self.points[stage]:
                through = self.model.implied_by_both(literal, -runs.get(producer, FALSE))
                terms.append((through, dependences.sizes[buffer]))
        self.model.require_at_most(terms, budget)

    def minimize_cost(self, costs: Sequence[int]) -> int:
        """Set the objective, and return how much of it is first runs and not recomputations."""
        for runs in self.runs:
            self.model.objective.update((x, costs[t]) for t, x in runs.items() if x != TRUE)
        return sum(costs[task] for task in self.movable)

    def schedule(self, true: set[int]) -> list[int]:
        """A schedule that discards what a solution does.

        Between points it may overflow, or recompute a task after a write that forbids it.
        """
        dependences = self.dependences
        stage = list(self.latest)
        for task in self.movable:
            stages = range(self.earliest[task], self.latest[task] + 1)
            stage[task] = next(i for i in stages if self.runs[i][task] in true)
        points = {task: i for i, task in enumerate(self.points)}
        order = sorted(range(len(stage)), key=lambda task: (stage[task], task in points))
        discards: dict[int, set[int]] = {}
        wanted: dict[int, set[int]] = {}
        made: list[int] = []
        for step, task in enumerate(order):
            made += dependences.tasks[task].outputs
            if task in points:
                wanted[step] = {b for b, x in self.resident[points[task]].items() if x in true}
                discards[step] = set(made) - wanted[step]
        return replay(dependences, order, discards, wanted)

    def _encode_stage(self, stage: int) -> None:
        dependences, model = self.dependences, self.model
        needs: dict[int, list[int]] = defaultdict(list)
        if stage < len(self.points):
            for buffer, literal in self.resident[stage].items():
                needs[buffer].append(literal)
        unborn = set(self.points[stage:])
        for index in reversed(range(len(dependences.tasks))):
            if self.earliest[index] > stage or index in unborn:
                continue
            task = dependences.tasks[index]
            needed = [b for b in task.outputs if b in needs]
            runs = self._run_literal(index, stage, bool(needed))
            if runs != FALSE:
                self.runs[stage][index] = runs
                for buffer in task.inputs:
                    needs[buffer].append(runs)
            for buffer in needed if runs != TRUE else ():
                kept = FALSE
                if self.earliest[index] < stage:
                    kept = self.resident[stage - 1].get(buffer) or model.new()
                    self.resident[stage - 1][buffer] = kept
                for need in [TRUE] if TRUE in needs[buffer] else needs[buffer]:
                    model.require_any(-need, runs, kept)

    def _run_literal(self, index: int, stage: int, needed: bool) -> int:
        if stage <= self.latest[index]:
            return TRUE if self.earliest[index] == self.latest[index] else self.model.new()
        task = self.dependences.tasks[index]
        allowed = task.repeatable and all(stage <= self.latest[write] for write in task.before)
        return self.model.new() if needed and allowed else FALSE

    def _encode_first_run(self, task: int) -> None:
        """For a task whose first run could be in several stages."""
        dependences, model = self.dependences, self.model
        stages = range(self.earliest[task], self.latest[task] + 1)
        model.require_any(*(self.runs[stage][task] for stage in stages))
        if not dependences.tasks[task].repeatable:
            model.require_at_most([(self.runs[stage][task], 1) for stage in stages], 1)
        for stage in stages:
            runs = self.runs[stage][task]
            for other in (*dependences.tasks[task].after, *dependences.closes[task]):
                if self.latest[other] > stage:
                    sooner = range(self.earliest[other], stage + 1)
                    model.require_any(-runs, *(self.runs[i][other] for i in sooner))
            for other in dependences.closes[task]:
                for later in self.runs[stage + 1 :]:
                    model.require_any(-runs, -later.get(other, FALSE))
