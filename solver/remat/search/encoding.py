"""A whole problem in Booleans: what each stage computes, and what is resident as it begins.

A stage runs some of the tasks, each at most once, in the reference order. Memory is exact. Any
schedule is a sequence of such stages, but a model has only so many, so it covers a family of
schedules. With a stage for each task's first run, this is Checkmate's family.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from ...limits import Limits
from .backends import Answer, Goal, solve
from .booleans import FALSE, TRUE, Model, holds, whole_costs
from .dependences import DependenceIndex
from .results import good_enough
from .simulator import lifetimes, simulate

Run = tuple[int, int]
"""A stage, and a task that it computes."""

_MOVES_PER_VARIABLE = 20
_MOST_EAGER_TERMS = 20_000


@dataclass(frozen=True)
class Family:
    """A set of schedules. With ``starts``, stage i makes the first runs from task ``starts[i]``."""

    stages: int
    starts: tuple[int, ...] | None = None

    @staticmethod
    def in_order(starts: Iterable[int]) -> Family:
        ordered = tuple(sorted({0, *starts}))
        return Family(len(ordered), ordered)

    def describe(self, dependences: DependenceIndex) -> str:
        if self.starts is None:
            kept = " and keep the order of first runs" if dependences.keep_order else ""
            return f"schedules that make at most {self.stages} passes over the graph's order{kept}"
        where = "each first run"
        if self.stages < len(dependences.tasks):
            where = f"{self.stages - 1} chosen program points"
        return f"schedules in the graph's order that recompute in one pass before {where}"


class StageEncoding:
    """The model of one family within one budget. Its objective is the cost of recomputations."""

    def __init__(self, dependences: DependenceIndex, budget: int, family: Family) -> None:
        self.dependences, self.budget, self.family = dependences, budget, family
        self.model = Model()
        stages = range(family.stages)
        self.computed = [[FALSE] * len(dependences.tasks) for _ in stages]
        self.recomputed: list[dict[int, int]] = [{} for _ in stages]
        # These two speak of the beginning of a stage, and have a last row for the end.
        self.done = [[FALSE] * len(dependences.tasks)]
        self.resident = [[FALSE] * len(dependences.sizes) for _ in range(family.stages + 1)]
        self._held: dict[tuple[int, int, int], int] = {}
        self._limited: set[Run] = set()
        if family.starts is None:
            self._encode_any_order()
        else:
            ends = (*family.starts, len(dependences.tasks))[1:]
            self.done += ([TRUE] * end + [FALSE] * (ends[-1] - end) for end in ends)
        for stage in reversed(stages):
            self._encode_stage(stage)
        self.costs, self.unit = whole_costs([task.cost for task in dependences.tasks])
        for index, task in enumerate(dependences.tasks):
            if task.max_runs is not None:
                self.limit_runs(index, task.max_runs)
        for index, buffer in dependences.drops:
            self.drop(index, buffer)
        for row in self.recomputed:
            self.model.objective.update((x, self.costs[task]) for task, x in row.items())

    @property
    def is_rounded(self) -> bool:
        """Whether the objective may be below the cost that it stands for."""
        pairs = zip(self.costs, self.dependences.tasks, strict=True)
        return any(units * self.unit != task.cost for units, task in pairs)

    def in_units(self, bound: float) -> int:
        """A lower bound on the cost of recomputations, as one on the objective."""
        return 0 if self.is_rounded else int(Fraction(bound) / self.unit)

    def survives_rounding(self, schedule: Sequence[int]) -> bool:
        """Whether a schedule of least objective is also the cheapest, to the usual tolerance."""
        rounded = float(self.cost_of(schedule) * self.unit)
        enough = good_enough(rounded, self.dependences.problem.base_cost)
        return self.dependences.extra(schedule) <= enough

    def cost_of(self, schedule: Iterable[int]) -> int:
        """The objective at a schedule: the cost of every run but each task's first."""
        return sum(self.costs[task] for task in schedule) - sum(self.costs)

    def limit_runs(self, task: int, most: int, guard: int = TRUE) -> None:
        again = [(row[task], 1) for row in self.recomputed if task in row]
        self.model.require_at_most(again, most - 1, guard)

    def drop(self, task: int, buffer: int, guard: int = TRUE) -> None:
        """The copy of a buffer that is newest when a task first runs is not read after that."""
        for stage, computed in enumerate(self.computed):
            before, after = self.done[stage][task], self.done[stage + 1][task]
            if before != TRUE and after != FALSE:
                reads = [computed[r] for r in self.dependences.readers[buffer] if r > task]
                for use in (*reads, self.resident[stage + 1][buffer]):
                    self.model.require_any(-guard, before, -after, -use)

    def order(self, earlier: int, later: int, guard: int = TRUE) -> None:
        """The first runs of two tasks keep their reference order."""
        for done in self.done[1:]:
            self.model.require_any(-guard, -done[later], done[earlier])

    def limit_all_memory(self) -> None:
        for stage, computed in enumerate(self.computed):
            for task, literal in enumerate(computed):
                if literal != FALSE:
                    self.limit_memory(stage, task)

    def limit_memory(self, stage: int, index: int) -> None:
        """Require that a task fits where a stage computes it."""
        if (stage, index) in self._limited:
            return
        self._limited.add((stage, index))
        dependences, task = self.dependences, self.dependences.tasks[index]
        own = task.workspace + sum(dependences.sizes[b] for b in task.outputs)
        terms = [(self.computed[stage][index], own)]
        for buffer, size in enumerate(dependences.sizes):
            if size and dependences.producers[buffer] >= index:
                terms.append((self.resident[stage][buffer], size))
            elif size:
                terms.append((self._held_into(stage, buffer, index), size))
        self.model.require_at_most(terms, self.budget)

    def runs(self, true: set[int]) -> list[Run]:
        """The steps of a solution."""
        return [
            (stage, task)
            for stage, computed in enumerate(self.computed)
            for task, literal in enumerate(computed)
            if holds(literal, true)
        ]

    def place(self, schedule: Sequence[int]) -> list[Run] | None:
        """A schedule's steps, each in a stage; None if it is not of this family."""
        starts, runs, stage = self.family.starts, list[Run](), 0
        first = self.dependences.first_steps(schedule)
        if starts is None:
            for step, task in enumerate(schedule):
                stage += bool(step) and task <= schedule[step - 1]
                runs.append((stage, task))
            return runs if stage < self.family.stages else None
        for step in reversed(range(len(schedule))):
            if first[schedule[step]] == step:
                stage = bisect_right(starts, schedule[step]) - 1
            runs.append((stage, schedule[step]))
        return runs[::-1] if runs[::-1] == sorted(set(runs)) else None

    def literals_of(self, runs: Sequence[Run]) -> Iterator[int]:
        """What some valid steps make of each ``computed`` and ``resident`` literal."""
        copies = lifetimes(self.dependences.problem, [task for _, task in runs])
        held = {
            (stage, buffer)
            for buffer, first, last in copies
            for stage in range(runs[first][0] + 1, runs[last][0] + 1)
        }
        for rows, true in ((self.computed, set(runs)), (self.resident, held)):
            for stage, row in enumerate(rows):
                yield from (x if (stage, at) in true else -x for at, x in enumerate(row))

    def warm_start(self, schedule: Sequence[int]) -> None:
        if runs := self.place(schedule):
            self.model.hint = [x for x in self.literals_of(runs) if abs(x) != TRUE]

    def minimize(self, backend: str, limits: Limits, goal: Goal) -> Answer:
        """Find the cheapest solution that fits.

        Most steps never come near the budget, so a large model gets the sum of a step only once
        a solution has overflowed there.
        """
        if not self._limited:
            limits.spent += _MOVES_PER_VARIABLE * self.model.variables
            if self.model.variables * len(self.dependences.sizes) <= _MOST_EAGER_TERMS:
                self.limit_all_memory()
        least: float = goal.least
        while limits.has_room():
            answer = solve(
                self.model, backend, limits, limits.work_left, goal._replace(least=int(least))
            )
            least = max(least, answer.bound)
            if answer.true is None:
                break
            if not self._limit_overflows(self.runs(answer.true)):
                return Answer(answer.true, least)
        return Answer(None, least)

    def _limit_overflows(self, runs: Sequence[Run]) -> bool:
        memory = simulate(self.dependences.problem.without_drops(), [t for _, t in runs]).memory
        over = [run for run, used in zip(runs, memory, strict=True) if used > self.budget]
        for stage, task in over:
            self.limit_memory(stage, task)
        return bool(over)

    def _encode_any_order(self) -> None:
        dependences, model = self.dependences, self.model
        for stage, computed in enumerate(self.computed):
            before, done = self.done[stage], list[int]()
            for index, task in enumerate(dependences.tasks):
                computed[index] = runs = model.new()
                done.append(model.either(before[index], runs))
                for other in dependences.earlier[index]:
                    model.require_any(-runs, done[other])
                for write in task.before:
                    model.require_any(-runs, -before[write])
                if not task.repeatable:
                    model.require_any(-runs, -before[index])
                elif stage:
                    self.recomputed[stage][index] = model.both(runs, before[index])
            self.done.append(done)
        for literal in self.done[-1]:
            model.require_any(literal)

    def _encode_stage(self, stage: int) -> None:
        """Backwards, so that nothing gets a variable unless something later may read it."""
        dependences, model = self.dependences, self.model
        computed, before = self.computed[stage], self.done[stage]
        for index in reversed(range(len(dependences.tasks))):
            task = dependences.tasks[index]
            if self.done[stage + 1][index] == FALSE:
                continue
            uses = {buffer: self._uses(stage, buffer) for buffer in task.outputs}
            every_use = [use for each in uses.values() for use in each]
            if self.family.starts is not None:
                if before[index] == FALSE:
                    computed[index] = TRUE
                elif every_use and task.repeatable and all(before[w] == FALSE for w in task.before):
                    computed[index] = self.recomputed[stage][index] = model.new()
            # A recomputation that nothing reads would be pointless, even where it is free.
            model.require_any(-self.recomputed[stage].get(index, FALSE), *every_use)
            for buffer, each in uses.items():
                kept = FALSE
                if each and before[index] != FALSE:
                    is_certain = TRUE in each and computed[index] == FALSE
                    kept = self.resident[stage][buffer] = TRUE if is_certain else model.new()
                    model.require_any(-kept, *each)
                    model.require_any(-kept, -computed[index])
                for use in [TRUE] if TRUE in each else each:
                    model.require_any(-use, computed[index], kept)

    def _uses(self, stage: int, buffer: int) -> list[int]:
        reads = (self.computed[stage][reader] for reader in self.dependences.readers[buffer])
        return [use for use in (*reads, self.resident[stage + 1][buffer]) if use != FALSE]

    def _held_into(self, stage: int, buffer: int, index: int) -> int:
        """A literal that holds if a task from ``index`` on, or a later stage, reads this copy."""
        held = self.resident[stage + 1][buffer]
        for reader in reversed(self.dependences.readers[buffer]):
            if reader < index:
                break
            key = (stage, buffer, reader)
            if key not in self._held:
                self._held[key] = self.model.implied_by_any(held, self.computed[stage][reader])
            held = self._held[key]
        return held


def stages_for_all(dependences: DependenceIndex, extra: float) -> float:
    """So many stages hold every schedule whose recomputations cost at most ``extra``."""
    tasks = [task for task in dependences.tasks if task.most_runs > 1 and task.outputs]
    free = sum(task.most_runs - 1 for task in tasks if not task.cost)
    paid = sum(task.most_runs - 1 for task in tasks if task.cost)
    if paid and extra < math.inf:
        paid = min(paid, math.ceil(extra / min(task.cost for task in tasks if task.cost)))
    # A stage ends only where the next step does not come later in the reference order.
    return free + paid + (1 if dependences.keep_order else len(dependences.tasks))
