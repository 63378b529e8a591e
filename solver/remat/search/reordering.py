"""A second relaxation, for steps that the graph does not order: reordering cannot relieve them all.

Each chosen step has its own set of finished tasks. What is finished and still needed there is
resident, or is recomputed later. Of any two steps one comes first, and what is finished at that one
is finished at the other. The objective pays once for each task that is recomputed at all.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from .booleans import FALSE, TRUE, Model
from .dependences import DependenceIndex
from .relaxation import stage_ranges


class Step(NamedTuple):
    """The first run of a task or, if there is one, its last recomputation."""

    task: int
    is_first: bool


class _State(NamedTuple):
    """Whether a step happens, and at it whether each task is finished and will run again."""

    step: Step
    happens: int
    finished: list[int]
    again: list[int]


class ReorderingRelaxation:
    """The model for some steps. ``radius`` cuts chains short, as in ``Relaxation``."""

    def __init__(
        self, dependences: DependenceIndex, steps: Sequence[Step], budget: int, radius: float
    ) -> None:
        self.dependences, self.model, self._radius = dependences, Model(), radius
        self.recomputed: dict[int, int] = {}
        """Whether each task runs more than once."""
        for task in dependences.recomputed_after_drop():
            self.model.require_any(self._recomputed(task))
        self._watched = {step.task for step in steps if not step.is_first}
        states = [self._limit_memory(step, budget) for step in steps]
        for one, other in combinations(states, 2):
            if one.step.is_first:
                comes_first = other.finished[one.step.task]
            elif other.step.is_first:
                comes_first = -one.finished[other.step.task]
            else:
                comes_first = self.model.new()
            self._order(one, other, comes_first)
            self._order(other, one, -comes_first)

    def minimize_cost(self, costs: Sequence[int]) -> None:
        self.model.objective = {x: costs[task] for task, x in self.recomputed.items()}

    def _recomputed(self, task: int) -> int:
        if self.dependences.tasks[task].most_runs == 1:
            return FALSE
        if task not in self.recomputed:
            self.recomputed[task] = self.model.new()
        return self.recomputed[task]

    def _finished_at(self, step: Step) -> list[int]:
        earliest, latest = stage_ranges(self.dependences, [step.task])
        finished = []
        for task, (is_descendant, may_follow) in enumerate(zip(earliest, latest, strict=True)):
            if step.is_first and (is_descendant or task == step.task):
                finished.append(FALSE)
            else:
                finished.append(self.model.new() if may_follow else TRUE)
                for other in self.dependences.earlier[task]:
                    self.model.require_any(-finished[task], finished[other])
        return finished

    def _limit_memory(self, step: Step, budget: int) -> _State:
        dependences, model, own = self.dependences, self.model, self.dependences.tasks[step.task]
        finished = self._finished_at(step)
        again = [FALSE] * len(finished)
        terms = [(TRUE, dependences.footprint(step.task))]
        # Each later read of a buffer, and the cost of the recomputations that lead to it.
        needs: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for index in reversed(range(len(finished))):
            task, done = dependences.tasks[index], finished[index]
            outputs = task.outputs if done != FALSE and index != step.task else ()
            distances = {
                buffer: min((reach for _, reach in needs[buffer]), default=math.inf)
                for buffer in outputs
                if buffer not in own.inputs
            }
            needed = [buffer for buffer, reach in distances.items() if reach <= self._radius]
            if outputs and task.most_runs > 1 and (needed or index in self._watched):
                again[index] = model.new()
                model.require_any(-again[index], self._recomputed(index))
            for buffer in needed:
                kept = model.new()
                terms.append((kept, dependences.sizes[buffer]))
                for need, _ in needs[buffer]:
                    model.require_any(-need, -done, again[index], kept)
            for buffer in task.inputs:
                if done != TRUE:
                    needs[buffer].append((-done, 0))
                if again[index] != FALSE:
                    reach = min((distances[b] for b in needed), default=0)
                    needs[buffer].append((again[index], task.cost + reach))
        happens = TRUE if step.is_first else self._recomputed(step.task)
        model.require_at_most(terms, budget, happens)
        return _State(step, happens, finished, again)

    def _order(self, one: _State, other: _State, comes_first: int) -> None:
        """State what follows where ``one`` comes first."""
        unless = (-comes_first, -one.happens, -other.happens)
        self.model.require_any(*unless, other.finished[one.step.task])
        if not one.step.is_first:
            self.model.require_any(*unless, -other.again[one.step.task])
        task = other.step.task
        if not other.step.is_first and one.again[task] != FALSE:
            self.model.require_any(*unless, -one.finished[task], one.again[task])
        for here, there in zip(one.finished, other.finished, strict=True):
            self.model.require_any(*unless, -here, there)
