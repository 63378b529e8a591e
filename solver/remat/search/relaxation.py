"""A model that limits memory at a few program points only, so its optimum is a lower bound.

A program point is the first run of a task. Points that the graph orders divide any schedule into
stages. The model says which tasks run in each stage and which buffers are resident at each point:
what a stage reads is made in that stage or was resident at the point before it. Every schedule
within the budget gives a solution of no greater cost.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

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
        # By stage: whether each buffer that it needs, and does not get for free, was kept for it.
        self._kept: list[dict[int, int]] = [{} for _ in self.runs]
        self._second_runs: list[dict[int, int]] = [{} for _ in self.runs]
        self._early: dict[tuple[int, int], dict[int, int]] = {}
        # A recomputation that a discard forces, in a stage that has no variable for it.
        self._unseen: dict[int, int] = {}
        for stage in reversed(range(len(points) + 1)):
            self._encode_stage(stage)
        self.movable = [t for t, first in enumerate(self.earliest) if first < self.latest[t]]
        for task in self.movable:
            self._encode_first_run(task)
        for task in dependences.recomputed_after_drop():
            self._unseen[task] = self.model.new() if dependences.tasks[task].repeatable else FALSE

    def memory(self, point: int) -> list[tuple[int, int]]:
        """The terms of the memory in use at a point, given by its number."""
        terms = [
            (literal, self.dependences.sizes[b]) for b, literal in self.resident[point].items()
        ]
        return [*terms, (TRUE, self.dependences.tasks[self.points[point]].workspace)]

    def limit_memory_within(
        self, task: int, stage: int, others: Collection[int], budget: int
    ) -> None:
        """Also limit memory at a task's first run within a stage, if it has one.

        Each of ``others`` runs before that step, after it, or both at twice the cost. Any other
        run in the stage gets the benefit of the doubt: neither its inputs nor its outputs count.
        """
        dependences, model, runs = self.dependences, self.model, self.runs[stage]
        own, active = dependences.tasks[task], runs.get(task, FALSE)
        early, late = self._split_runs(task, stage, others)
        needs = dict(self.resident[stage])
        for other, literal in late.items():
            for buffer in dependences.tasks[other].inputs:
                needs[buffer] = model.implied_by_any(needs.get(buffer, FALSE), literal)
        held = {}
        for buffer, need in needs.items():
            producer = dependences.producers[buffer]
            if buffer in self._kept[stage]:
                remade = late.get(producer, runs.get(producer, FALSE))
                held[buffer] = model.implied_by_both(need, -remade)
        for buffer in (*own.inputs, *own.outputs):
            held[buffer] = model.implied_by_any(held.get(buffer, FALSE), active)
        reads = [(b, x) for other, x in early.items() for b in dependences.tasks[other].inputs]
        for buffer, need in (*held.items(), *reads):
            if dependences.producers[buffer] in early and buffer in self._kept[stage]:
                made = early[dependences.producers[buffer]]
                model.require_any(-need, made, self._kept[stage][buffer])
        terms = [(literal, dependences.sizes[buffer]) for buffer, literal in held.items()]
        model.require_at_most([*terms, (active, own.workspace)], budget)

    def limit_runs(self, task: int, most: int, guard: int = TRUE) -> None:
        """Call this last, so that it counts every run that the model knows of."""
        self.model.require_at_most([(x, 1) for x in self._all_runs(task)], most, guard)

    def minimize_cost(self, costs: Sequence[int]) -> int:
        """Finish the model. Return how much of its objective is first runs."""
        for task in self._unseen:
            self.model.require_at_most([(x, -1) for x in self._all_runs(task)], -2)
        for runs in (*self.runs, *self._second_runs, self._unseen):
            self.model.objective.update((x, costs[t]) for t, x in runs.items() if x > TRUE)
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
        rows = (*self.runs, *self._second_runs, self._unseen)
        return [*own, *(runs[task] for runs in rows if task in runs)]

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
            for buffer in needed:
                kept = FALSE
                if self.earliest[index] < stage and buffer not in dropped:
                    kept = self.resident[stage - 1].get(buffer) or model.new()
                    self.resident[stage - 1][buffer] = kept
                self._kept[stage][buffer] = kept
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

    def _split_runs(
        self, task: int, stage: int, others: Collection[int]
    ) -> tuple[dict[int, int], dict[int, int]]:
        """Whether each of the others runs in a stage before a task first does, and after."""
        model, runs, early, late = self.model, self.runs[stage], {}, {}
        for other in sorted(other for other in others if other in runs and other != task):
            early[other], late[other] = model.new(), model.new()
            model.require_any(-runs[other], early[other], late[other])
            model.require_any(-early[other], runs[other])
            model.require_any(-late[other], runs[other])
            model.require_any(-early[other], -late[other], self._second_run(other, stage))
            if reverse := self._early.get((stage, other), {}).get(task):
                model.require_any(-runs[other], -runs[task], early[other], reverse)
        for other, literal in early.items():
            for first in self.dependences.earlier[other]:
                if first in early and self.earliest[first] == stage:
                    model.require_any(-literal, early[first])
        self._early[stage, task] = early if task in runs else {}
        return early, late

    def _second_run(self, task: int, stage: int) -> int:
        """Two runs in one stage look like one, so the second needs a variable of its own."""
        if self.dependences.tasks[task].most_runs == 1:
            return FALSE
        if task not in self._second_runs[stage]:
            self._second_runs[stage][task] = self.model.new()
        return self._second_runs[stage][task]
