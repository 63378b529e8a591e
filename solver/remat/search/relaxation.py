"""A model that limits memory at a few program points only, so its optimum is a lower bound.

A program point is the first run of a task. Points that the graph orders divide any schedule into
stages. The model says which tasks run in each stage and which buffers are resident at each point:
what a stage reads is made in that stage or was resident at the point before it. Every schedule
within the budget gives a solution of no greater cost.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, combinations

from .booleans import FALSE, TRUE, Model, holds
from .dependences import DependenceIndex
from .greedy import replay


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
    """The model for some points, in rising order, each of which must wait for the one before.

    A chain of recomputations is followed only until it costs more than ``radius``; what it would
    read beyond that is taken as free. That leaves out most of the model, and can only lower its
    optimum.
    """

    def __init__(
        self, dependences: DependenceIndex, points: Sequence[int], radius: float = math.inf
    ) -> None:
        self.dependences, self.points, self.model = dependences, points, Model()
        self.earliest, self.latest = stage_ranges(dependences, points)
        self.runs: list[dict[int, int]] = [{} for _ in range(len(points) + 1)]
        self.resident = [
            dict.fromkeys(
                (*dependences.tasks[point].inputs, *dependences.tasks[point].outputs), TRUE
            )
            for point in points
        ]
        self.truncated: list[int] = []
        """The runs that get an input for free."""
        self._radius = radius
        self._distance: dict[int, float] = {}
        self._unseen: dict[int, int] = {}
        self._recomputed: dict[int, int] = {}
        for stage in reversed(range(len(points) + 1)):
            self._encode_stage(stage)
        self.movable = [t for t, first in enumerate(self.earliest) if first < self.latest[t]]
        for task in self.movable:
            self._encode_first_run(task)
        for buffer in dependences.read_after_drop():
            self.model.require_any(self.recomputed(dependences.producers[buffer]))

    def memory(self, point: int) -> list[tuple[int, int]]:
        """The terms of the memory in use at a point, given by its number."""
        terms = [
            (literal, self.dependences.sizes[b]) for b, literal in self.resident[point].items()
        ]
        return [*terms, (TRUE, self.dependences.tasks[self.points[point]].workspace)]

    def limit_memory_within(self, task: int, stage: int, budget: int) -> None:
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

    def limit_memory_beside(self, side_points: Sequence[int], budget: int) -> None:
        """Also limit memory at first runs that have no fixed place among the points.

        Each gets its own set of finished tasks. Of any two points one comes first, and what is
        finished at that one is finished at the other.
        """
        finished = {point: self._limit_side_point(point, budget) for point in side_points}
        pairs = list(combinations(side_points, 2))
        if side_points:
            finished |= self._finished_at_points()
            pairs += ((side, point) for side in side_points for point in self.points)
        for one, other in pairs:
            first = finished[other][one]
            self.model.require_any(first, finished[one][other])
            for here, there in zip(finished[one], finished[other], strict=True):
                self.model.require_any(-first, -here, there)
                self.model.require_any(first, -there, here)

    def limit_runs(self, task: int, most: int, guard: int = TRUE) -> None:
        """Call this last, so that it counts every run that the model knows of."""
        self.model.require_at_most([(x, 1) for x in self._all_runs(task)], most, guard)

    def recomputed(self, task: int) -> int:
        """A literal that makes the objective pay for at least one recomputation of a task."""
        if self.dependences.tasks[task].most_runs == 1:
            return FALSE
        if task not in self._recomputed:
            # Two runs in one stage look like one, so give the second a variable of its own.
            self._unseen[task], self._recomputed[task] = self.model.new(), self.model.new()
            terms = [(self._recomputed[task], 1), *((x, -1) for x in self._all_runs(task))]
            self.model.require_at_most(terms, -1)
        return self._recomputed[task]

    def minimize_cost(self, costs: Sequence[int]) -> int:
        """Set the objective, and return how much of it is first runs and not recomputations."""
        for runs in (*self.runs, self._unseen):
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
            stage[task] = next(i for i in stages if holds(self.runs[i][task], true))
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

    def _all_runs(self, task: int) -> list[int]:
        own = [TRUE] if task in self.points else []
        return [*own, *(runs[task] for runs in (*self.runs, self._unseen) if task in runs)]

    def _encode_stage(self, stage: int) -> None:
        dependences, model, distance = self.dependences, self.model, self._distance
        needs: dict[int, list[int]] = defaultdict(list)
        if stage < len(self.points):
            for buffer, literal in self.resident[stage].items():
                needs[buffer].append(literal)
                if literal == TRUE:
                    distance[buffer] = 0
        unborn = set(self.points[stage:])
        dropped = dependences.tasks[self.points[stage - 1]].drops if stage else ()
        for index in reversed(range(len(dependences.tasks))):
            if self.earliest[index] > stage or index in unborn:
                continue
            task = dependences.tasks[index]
            needed = [b for b in task.outputs if b in needs and distance[b] <= self._radius]
            self.truncated += (x for b in task.outputs if b not in needed for x in needs.get(b, ()))
            runs = self._run_literal(index, stage, bool(needed))
            if runs != FALSE:
                self.runs[stage][index] = runs
                reach = 0.0
                if stage > self.latest[index]:
                    reach = task.cost + min(distance[b] for b in needed)
                for buffer in task.inputs:
                    needs[buffer].append(runs)
                    distance[buffer] = min(reach, distance.get(buffer, reach))
            for buffer in needed if runs != TRUE else ():
                kept = FALSE
                if self.earliest[index] < stage and buffer not in dropped:
                    kept = self.resident[stage - 1].get(buffer) or model.new()
                    self.resident[stage - 1][buffer] = kept
                for need in [TRUE] if TRUE in needs[buffer] else needs[buffer]:
                    model.require_any(-need, runs, kept)

    def _run_literal(self, index: int, stage: int, needed: bool) -> int:
        if stage <= self.latest[index]:
            return TRUE if self.earliest[index] == self.latest[index] else self.model.new()
        task = self.dependences.tasks[index]
        allowed = task.most_runs > 1 and all(stage <= self.latest[write] for write in task.before)
        return self.model.new() if needed and allowed else FALSE

    def _encode_first_run(self, task: int) -> None:
        """For a task whose first run could be in several stages."""
        dependences, model = self.dependences, self.model
        stages = range(self.earliest[task], self.latest[task] + 1)
        model.require_any(*(self.runs[stage][task] for stage in stages))
        if dependences.tasks[task].most_runs == 1:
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

    def _finished_at_points(self) -> dict[int, list[int]]:
        """For each point, whether each task has run before it."""
        rows = [
            [TRUE if stage >= latest else FALSE for latest in self.latest]
            for stage in range(len(self.points))
        ]
        for task in self.movable:
            stages = range(self.earliest[task], self.latest[task])
            sooner = accumulate((self.runs[stage][task] for stage in stages), self.model.either)
            for stage, literal in zip(stages, sooner, strict=True):
                rows[stage][task] = literal
        for row, point in zip(rows, self.points, strict=True):
            row[point] = FALSE
        return dict(zip(self.points, rows, strict=True))

    def _limit_side_point(self, point: int, budget: int) -> list[int]:
        """What is made before the point and read after it is resident there, or is recomputed."""
        dependences, model, own = self.dependences, self.model, self.dependences.tasks[point]
        earliest, latest = stage_ranges(dependences, [point])
        finished = [
            FALSE if earliest[t] or t == point else model.new() if latest[t] else TRUE
            for t in range(len(earliest))
        ]
        terms = [(TRUE, dependences.footprint(point))]
        needs: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for index in reversed(range(len(finished))):
            task, done = dependences.tasks[index], finished[index]
            for other in dependences.earlier[index] if done != FALSE else ():
                model.require_any(-done, finished[other])
            needed = {
                buffer: distance
                for buffer in (task.outputs if done != FALSE else ())
                if buffer in needs and buffer not in own.inputs
                if (distance := min(reach for _, reach in needs[buffer])) <= self._radius
            }
            again = FALSE
            if needed and task.most_runs > 1:
                again = model.new()
                model.require_any(-again, self.recomputed(index))
            for buffer in needed:
                kept = model.new()
                terms.append((kept, dependences.sizes[buffer]))
                for need, _ in needs[buffer]:
                    model.require_any(-need, -done, again, kept)
            for buffer in task.inputs:
                if done != TRUE:
                    needs[buffer].append((-done, 0))
                if again != FALSE:
                    needs[buffer].append((again, task.cost + min(needed.values())))
        model.require_at_most(terms, budget)
        return finished
