"""Reusing schedules among the shapes of one symbolic trace, as those shapes come.

The step is imported and lowered once. At a new shape, the cheapest known schedule whose peak there
is within the budget serves, and a search runs only if there is none or that one seems dear.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from factfold.ir import FactfoldError, compile_terms
from factfold.solver import (
    BudgetError,
    MemoryModel,
    Plan,
    PlanError,
    check_plan,
    load_plan,
    plan,
    search,
)

from .capture import Capture, Step
from .excess import Excess
from .executable import Executable
from .frontend import Choice
from .importer import as_term_if_size
from .optimizer import Updates
from .planning import Options
from .report import StepPlan, describe_plan

TOLERANCE = 0.02
"""By how much a reused schedule's overhead may exceed what a search is expected to give."""

_LATER_WORK_PER_TASK = 100


class SchedulePool:
    """The schedules found so far for a symbolic step with a budget in bytes."""

    def __init__(self, capture: Capture, step: Step, options: Options, budget: int) -> None:
        self._capture, self._options, self._budget = capture, options, budget
        self._untiled = _Variant(step, options)
        self._overheads = {1.0: 0.0}  # What searches gave, by the budget's share of the peak.

    @staticmethod
    def of(capture: Capture, options: Options, updates: Updates | None) -> SchedulePool | None:
        """A pool, unless this step has to be planned for each shape alone."""
        budget = options.budget_bytes
        if budget is None or not capture.symbols or not options.holds_across_shapes:
            return None
        try:
            step = capture.step(as_term_if_size, options.passes, updates=updates)
        except FactfoldError:  # A size that is no term, or a pass that needs numbers.
            return None
        return SchedulePool(capture, step, options, budget)

    def choose(self, inputs: Sequence[Any]) -> Choice | None:
        """The choice for a call, or None if no schedule of the untiled step is found to fit."""
        symbols = self._capture.symbol_values(self._capture.sizes(inputs))
        here = self._untiled.at(symbols, inputs)
        share = min(self._budget / max(here.peak(here.variant.known[0]), 1), 1.0)
        best = here.cheapest(self._budget)
        shares, overheads = zip(*sorted(self._overheads.items()), strict=True)
        if best is None or here.overhead(best) > np.interp(share, shares, overheads) + TOLERANCE:
            try:
                best = here.variant.add(self._search(here, best))
            except BudgetError:
                return None
            self._overheads[share] = here.overhead(best)
        return here.choice(best, self._budget)

    def _search(self, here: _Sizes, start: _Schedule | None) -> Plan:
        """The first search makes the whole effort. Later ones make it only if they have to."""
        options, budget = self._options, self._budget
        model, shape = here.variant.model, here.shape

        def load(path: Path) -> Plan | None:
            saved = load_plan(path, model)
            is_same = saved.model is model and (saved.budget, saved.shape) == (budget, shape)
            return saved if is_same else None

        def improve() -> Plan:
            tasks = (start or min(here.variant.known, key=here.peak)).tasks
            work = _LATER_WORK_PER_TASK * len(model.tasks)
            effort = {"work_limit": work, "seed": options.seed, "backend": "none"}
            found = search(model.problem(shape), budget, start=tasks, **effort)
            checked = check_plan(model, model.node_schedule(found.schedule), budget, shape=shape)
            return replace(checked, stop_reason=found.stop_reason)

        def make() -> Plan:
            if len(self._overheads) > 1:
                with suppress(BudgetError):
                    return improve()
            return plan(model, budget, shape=shape, **options.effort(model))

        fingerprint = options.cache is not None and model.graph.fingerprint
        return options.cached(("plan", fingerprint, budget, sorted(shape.items())), load, make)


class _Schedule:
    """A schedule that has passed the checker. When each copy is alive holds for every shape."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self.plan, self._step = plan, step
        self.buffers, self.first, self.last = np.array(plan.trace.lifetimes, int).reshape(-1, 3).T
        positions = {node.name: n for n, node in enumerate(plan.graph.nodes)}
        self.nodes = np.array([positions[name] for name in plan.schedule], int)

    @cached_property
    def tasks(self) -> Sequence[int]:
        return self.plan.model.task_schedule(self.plan.part_schedules)

    @cached_property
    def executable(self) -> Executable:
        return Executable(self._step, self.plan.schedule)


class _Variant:
    """One graph of the step, with its known schedules. The first is the graph's own order."""

    def __init__(self, step: Step, options: Options) -> None:
        self._traced = self.step = step
        self._excess = Excess(step, options.budget_bytes, options.files)
        self.known: list[_Schedule] = []

    def at(self, symbols: Mapping[str, int], inputs: Sequence[Any]) -> _Sizes:
        count = len(self._excess.symbols)
        values = {**symbols, **self._excess.at(symbols, inputs)}
        if len(self._excess.symbols) > count or not self.known:
            self._lower(values)
        amounts = np.array(self._evaluate(values), np.int64)
        sizes, workspaces, costs = np.split(amounts, self._ends)
        return _Sizes(self, values, sizes, workspaces, costs)

    def add(self, plan: Plan) -> _Schedule:
        same = (known for known in self.known if known.plan.part_schedules == plan.part_schedules)
        if (found := next(same, None)) is None:
            self.known.append(found := _Schedule(plan, self.step))
        return found

    def shape_in(self, values: Mapping[str, int]) -> dict[str, int]:
        return {name: values[name] for name in self.model.graph.symbols}

    def _lower(self, values: Mapping[str, int]) -> None:
        """Make the memory model, anew whenever another kernel has been seen to exceed the trace."""
        self.step = replace(self._traced, graph=self._excess.graph())
        self.model = MemoryModel(self.step.graph, self.step.parts)
        nodes, sizes = self.step.graph.nodes, self.model.sizes
        self._evaluate = compile_terms(
            [*sizes, *(n.workspace for n in nodes), *(n.cost for n in nodes)]
        )
        self._ends = [len(sizes), len(sizes) + len(nodes)]
        earlier, self.known = [known.plan.part_schedules for known in self.known], []
        for schedules in (self.model.reference, *earlier):
            with suppress(PlanError):  # A write that needs a workspace cannot be rematerialized.
                self.add(check_plan(self.model, schedules, shape=self.shape_in(values)))


class _Sizes(NamedTuple):
    """A variant at one shape: the bytes of each buffer, and each node's workspace and cost."""

    variant: _Variant
    symbols: Mapping[str, int]
    sizes: Any
    workspaces: Any
    costs: Any

    @property
    def shape(self) -> dict[str, int]:
        return self.variant.shape_in(self.symbols)

    def peak(self, schedule: _Schedule) -> int:
        change, sizes = np.zeros(len(schedule.nodes) + 1, np.int64), self.sizes[schedule.buffers]
        np.add.at(change, schedule.first, sizes)
        np.subtract.at(change, schedule.last + 1, sizes)
        return int((change.cumsum()[:-1] + self.workspaces[schedule.nodes]).max(initial=0))

    def cost(self, schedule: _Schedule) -> float:
        return float(self.costs[schedule.nodes].sum(dtype=float))

    def overhead(self, schedule: _Schedule) -> float:
        return self.cost(schedule) / max(self.cost(self.variant.known[0]), 1) - 1

    def cheapest(self, budget: int) -> _Schedule | None:
        fitting = (known for known in self.variant.known if self.peak(known) <= budget)
        return min(fitting, key=self.cost, default=None)

    def choice(self, schedule: _Schedule, budget: int) -> Choice:
        found, shape, step = schedule.plan, self.shape, self.variant.step

        @cache
        def report() -> StepPlan:
            if (found.shape, found.budget) == (shape, budget):
                return describe_plan(found, step)
            checked = check_plan(found.model, found.part_schedules, budget, shape=shape)
            return describe_plan(checked, step)

        return Choice(report, schedule.executable, self.symbols)
