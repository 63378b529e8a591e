"""Refining a relaxation: solve it, see what its solution gets away with, and limit that too."""

from __future__ import annotations

import math
import statistics
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from ...limits import Limits
from .backends import Goal, Style, solve, unsat_core
from .booleans import Model, holds, whole_costs
from .dependences import DependenceIndex
from .relaxation import Relaxation, stage_ranges
from .reordering import ReorderingRelaxation, Step
from .results import bound_to_prove
from .simulator import ScheduleError, simulate

_FIRST_WORK = 2_000_000.0
_MOST_VARIABLES = 60_000
_MOVES_PER_VARIABLE = 20
_GAP_SHARE = 0.01  # Of what is left to prove: an early round need not be solved more exactly.
_TRIALS, _TRIAL_WORK = 12, 300_000
_WINDOW = 12  # The most first runs on either side of a recomputation that share its stage.


class Refinement(ABC):
    """The rounds of one relaxation. ``newest`` is the task that it last learned about."""

    growth: float
    """The factor on the work of a round, after one that ran out."""

    def __init__(self, dependences: DependenceIndex, budget: int, backend: str) -> None:
        self.dependences, self.budget, self.backend = dependences, budget, backend
        self.costs, self.unit = whole_costs([task.cost for task in dependences.tasks])
        self.bound = self.spent = 0.0
        self.round_work = _FIRST_WORK
        self.newest = 0
        self.finished = False
        self.is_met = False
        """Whether the bound has met the known schedule, or shown that there is none."""
        self._is_solved = self._is_stuck = self._ran_out = False

    @abstractmethod
    def advance(self, known: float, limits: Limits) -> list[int] | None:
        """Make one round, given the cost of a schedule that fits. Return a schedule to try."""

    def _solve(
        self, model: Model, offset: int, known: float, limits: Limits, style: Style = "proof"
    ) -> set[int] | None:
        """Raise the bound by a model whose objective is ``offset`` more than the extra cost."""
        limits.spent += _MOVES_PER_VARIABLE * model.variables
        goal, ceiling = Goal(style=style), math.inf
        if known < math.inf:
            if self.round_work > _FIRST_WORK:  # The last digits of a hard proof take longest.
                known = bound_to_prove(known, self.dependences.problem.base_cost)
            ceiling = offset + math.ceil(Fraction(known) / self.unit)
            goal = goal._replace(most=int(ceiling) - 1)
            if self.bound and not self._is_stuck:
                goal = goal._replace(gap=int(_GAP_SHARE * max(known - self.bound, 0) / self.unit))
        work = min(self.round_work, max(limits.work_left, 0))
        answer = solve(model, self.backend, limits, work, goal)
        least = min(answer.bound, ceiling)
        extra = math.inf if least == math.inf else float((int(least) - offset) * self.unit)
        self.bound, self.is_met = max(self.bound, min(extra, known)), answer.impossible
        value = math.inf if answer.true is None else model.cost_of(answer.true)
        self._is_solved, self._ran_out = answer.bound >= value, answer.bound + goal.gap < value
        self.round_work *= self.growth if self._ran_out else 1
        self.finished = model.variables > _MOST_VARIABLES
        return answer.true

    def _note_growth(self, has_grown: bool) -> None:
        self._is_stuck = not has_grown
        self.finished |= self._is_stuck and self._is_solved

    def _typical_radius(self) -> float:
        costs = [task.cost for task in self.dependences.tasks if task.cost]
        return max(2 * statistics.median(costs or [1]), self.bound / 8)


class StageRefinement(Refinement):
    """Adds a program point, or a recomputation within a stage, where the solution overflows.

    Each point multiplies the solver's work. So once a round runs out, only the points that raised
    the bound stay, and from then on candidates are tried in small models first.
    """

    growth = 30  # A round that runs out is made again from its start, so few should.

    def __init__(
        self,
        dependences: DependenceIndex,
        budget: int,
        backend: str,
        assumed: Sequence[Mapping[int, int]],
    ) -> None:
        super().__init__(dependences, budget, backend)
        self.assumed, self.core = assumed, list(range(len(assumed)))
        self.points: list[int] = []
        self._ranges = stage_ranges(dependences, self.points)
        # By a recomputation that overflowed and the point that ends its stage: the others there.
        self._probes: dict[tuple[int, int], set[int]] = {}
        self._radius = math.inf
        self._helpful: list[int] = []
        self._chosen: list[int] | None = None

    def begin(self, points: Sequence[int]) -> None:
        self._helpful = [point for point in points if self._add_point(point)]
        self.newest = points[0] if points else 0

    def advance(self, known: float, limits: Limits) -> list[int] | None:
        relaxation, before = self._relaxation(), self.bound
        model = relaxation.model
        true = self._solve(model, relaxation.minimize_cost(self.costs), known, limits)
        if self.bound == math.inf and self.assumed:
            core = unsat_core(model, self.backend, limits, self.round_work)
            self.core = [model.assumptions.index(x) for x in core]
        if self.bound > 1.01 * before:
            self._helpful.append(self.newest)
        if self._ran_out and self._chosen is None:
            self.points = [point for point in self.points if point in self._helpful]
            self._ranges = stage_ranges(self.dependences, self.points)
            self._probes, self._chosen = {}, []
        if true is None:
            return None
        schedule = relaxation.schedule(true)
        try:
            is_valid, has_grown = True, self._look_at_overflow(schedule, limits)
        except ScheduleError as error:
            is_valid, has_grown = False, error.other is not None and self._add_point(error.other)
        if any(holds(x, true) for x in relaxation.truncated):
            self._radius, has_grown = 1.5 * self._radius, True
        elif self.bound and not before:
            self._radius = self._typical_radius()
        self._note_growth(has_grown)
        return schedule if is_valid else None

    def _has_place(self, point: int) -> bool:
        """Whether a task is no point yet, and every schedule has it between the same two."""
        return point not in self.points and self._ranges[0][point] == self._ranges[1][point]

    def _add_point(self, point: int) -> bool:
        if not self._has_place(point):
            return False
        self.points = sorted([*self.points, point])
        self._ranges = stage_ranges(self.dependences, self.points)
        return True

    def _at_points(self, points: Iterable[int]) -> Relaxation:
        relaxation = Relaxation(self.dependences, sorted(set(points)), self._radius)
        for point in range(len(relaxation.points)):
            relaxation.model.require_at_most(relaxation.memory(point), self.budget)
        return relaxation

    def _relaxation(self) -> Relaxation:
        relaxation = self._at_points(self.points)
        for (task, point), others in self._probes.items():
            relaxation.limit_memory_within(task, self.points.index(point), others, self.budget)
        for index, each in enumerate(self.dependences.tasks):
            if each.max_runs is not None:
                relaxation.limit_runs(index, each.max_runs)
        for caps in self.assumed:
            guard = relaxation.model.assume()
            for index, most in caps.items():
                relaxation.limit_runs(index, most, guard)
        return relaxation

    def _look_at_overflow(self, schedule: Sequence[int], limits: Limits) -> bool:
        """Add what the relaxation lacks to see an overflow; say whether it may now do better."""
        memory = simulate(self.dependences.problem, schedule).memory
        if self._ran_out:  # A model that is too hard already would only get harder.
            return True
        firsts = sorted(self.dependences.first_steps(schedule))
        over = [step for step, used in enumerate(memory) if used > self.budget]
        if self._chosen is not None:
            fresh = [s for s in sorted({*over} & {*firsts}) if self._has_place(schedule[s])]
            candidates = [schedule[step] for step in _fullest_of_stretches(fresh, memory)]
            if candidates:
                self.newest = self._most_helpful(candidates, limits)
                return self._add_point(self.newest)
        for step in sorted(over, key=lambda step: -memory[step]):
            at = bisect_left(firsts, step)
            if at < len(firsts) and (
                self._add_point(schedule[step])
                if step == firsts[at]
                else self._probe(schedule, step, firsts[:at], firsts[at:])
            ):
                self.newest = schedule[firsts[at]]
                return True
        return False

    def _most_helpful(self, candidates: Sequence[int], limits: Limits) -> int:
        """The point that adds most bound for its size, beside the first and the latest two."""
        assert self._chosen is not None
        context = {*self._helpful[:1], *self._chosen[-2:]} & {*self.points}

        def trial(*points: int) -> tuple[float, int]:
            relaxation = self._at_points(points)
            model, offset = relaxation.model, relaxation.minimize_cost(self.costs)
            limits.spent += _MOVES_PER_VARIABLE * model.variables
            answer = solve(model, self.backend, limits, _TRIAL_WORK, Goal(style="proof"))
            return answer.bound - offset, model.variables

        def worth(point: int) -> float:
            bound, size = trial(*context, point) if limits.has_room() else (0, 0)
            return (bound - plain_bound) / max(size - plain_size, 1)

        plain_bound, plain_size = trial(*context)
        self._chosen.append(max(candidates, key=worth))
        return self._chosen[-1]

    def _probe(
        self, schedule: Sequence[int], step: int, before: Sequence[int], after: Sequence[int]
    ) -> bool:
        """Limit the recomputation at a step, in a short stage among the first runs around it."""
        task, count = schedule[step], len(self.points)
        made = schedule.index(task)
        begin = self._nearest_point(schedule, [s for s in before[: -_WINDOW - 1 : -1] if s >= made])
        end = self._nearest_point(schedule, after[:_WINDOW], after[0])
        if schedule[end] not in self.points:
            return len(self.points) > count
        seen = self._probes.setdefault((task, schedule[end]), set())
        others = set(schedule[begin + 1 : end]) - seen
        seen |= others
        return bool(others) or len(self.points) > count

    def _nearest_point(
        self, schedule: Sequence[int], steps: Sequence[int], fallback: int | None = None
    ) -> int:
        """The first of some steps that is a point; or else the fallback or the last, made one."""
        step = next((s for s in steps if schedule[s] in self.points), fallback or steps[-1])
        self._add_point(schedule[step])
        return step


def _fullest_of_stretches(steps: Sequence[int], memory: Sequence[int]) -> Iterator[int]:
    width = 1 + len(steps) // _TRIALS
    for at in range(0, len(steps), width):
        yield max(steps[at : at + width], key=memory.__getitem__)


class OrderRefinement(Refinement):
    """Adds the first runs that need most in every order, and then the solution's recomputations."""

    growth = 3

    def __init__(
        self, dependences: DependenceIndex, budget: int, backend: str, hard: Sequence[int]
    ) -> None:
        super().__init__(dependences, budget, backend)
        steps = [Step(task, is_first=True) for task in hard]
        self.newest, self._steps, self._waiting = hard[0], steps[:3], steps[3:]
        self._style: Style = "clauses"

    def advance(self, known: float, limits: Limits) -> None:
        radius = 2 * self._typical_radius()
        relaxation = ReorderingRelaxation(self.dependences, self._steps, self.budget, radius)
        relaxation.minimize_cost(self.costs)
        true = self._solve(relaxation.model, 0, known, limits, self._style)
        if self._ran_out:
            self._style = "proof" if self._style == "clauses" else "clauses"
        elif true is not None:
            count = 1 + len(self._steps) // 2
            added, self._waiting = self._waiting[:count], self._waiting[count:]
            used = (Step(task, False) for task, x in relaxation.recomputed.items() if x in true)
            added = added or [step for step in used if step not in self._steps]
            self._steps += added
            self._note_growth(bool(added))
