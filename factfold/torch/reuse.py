"""Reusing schedules among the shapes of one symbolic trace, as those shapes come.

The step is imported and lowered once. At a new shape, the cheapest known schedule whose peak there
is within the budget serves, and a search runs only if there is none or that one seems dear.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from factfold.ir import FactfoldError, Graph, compile_terms, evaluate
from factfold.solver import (
    BudgetError,
    MemoryModel,
    Plan,
    PlanError,
    Tiling,
    check_plan,
    load_plan,
    search,
)

from .capture import Capture, Step
from .excess import Excess
from .executable import Executable
from .frontend import Choice
from .importer import as_term_if_size
from .optimizer import Updates
from .passes import FORWARD_END
from .planning import Options, plan_step
from .report import StepPlan, describe_plan
from .tiling.tiler import model_of, step_in

TOLERANCE = 0.02
"""By how much a reused schedule's overhead may exceed what a search is expected to give."""

_LATER_WORK_PER_TASK = 100


class SchedulePool:
    """The schedules found so far for a symbolic step with a budget in bytes."""

    def __init__(self, capture: Capture, step: Step, options: Options, budget: int) -> None:
        self._capture, self._options, self._budget = capture, options, budget
        self._untiled, self._tiled = _Variant(step, options), list[_Variant]()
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
        """The choice for a call, or None if no plan of the symbolic step is found to fit."""
        symbols = self._capture.symbol_values(self._capture.sizes(inputs))
        is_first = not self._untiled.known
        untiled = self._untiled.at(symbols, inputs)
        unplanned = _Run(untiled, untiled.variant.known[0])
        share = min(self._budget / max(unplanned.peak, 1), 1.0)
        shares, overheads = zip(*sorted(self._overheads.items()), strict=True)
        most_cost = unplanned.cost * (1 + np.interp(share, shares, overheads) + TOLERANCE)

        places, best = [untiled], self._cheapest(untiled.runs())
        if best is None or (self._options.tile and best.cost > most_cost):
            places += (v.at(symbols, inputs) for v in self._tiled if v.applies(symbols))
            best = self._cheapest(run for place in places for run in place.runs())
        if best is None or best.cost > most_cost:
            # Only the first shape gets the whole effort, and a later one if it has to.
            best = None if is_first else self._cheapest(map(self._improve, places))
            try:
                best = best or self._search(untiled, inputs)
            except BudgetError:
                return None
            self._overheads[share] = best.cost / max(unplanned.cost, 1) - 1
        return best.choice(self._budget, unplanned)

    def _cheapest(self, runs: Iterable[_Run | None]) -> _Run | None:
        fitting = (run for run in runs if run is not None and run.peak <= self._budget)
        return min(fitting, key=lambda run: run.cost, default=None)

    def _improve(self, here: _Sizes) -> _Run | None:
        """Search briefly, from the best schedule that is known."""
        options, budget, model, shape = self._options, self._budget, here.variant.model, here.shape

        def load(path: Path) -> Plan | None:
            saved = load_plan(path, model)
            is_same = saved.model is model and (saved.budget, saved.shape) == (budget, shape)
            return saved if is_same else None

        def make() -> Plan:
            start = min(here.runs(), key=lambda run: (max(run.peak, budget), run.cost))
            found = search(
                model.problem(shape),
                budget,
                start=start.schedule.tasks,
                work_limit=_LATER_WORK_PER_TASK * len(model.tasks),
                seed=options.seed,
                backend="none",
            )
            checked = check_plan(model, model.node_schedule(found.schedule), budget, shape=shape)
            return replace(checked, stop_reason=found.stop_reason)

        fingerprint = options.cache is not None and model.graph.fingerprint
        with suppress(BudgetError):
            found = options.cached(
                ("plan", fingerprint, budget, *sorted(shape.items())), load, make
            )
            return _Run(here, here.variant.add(found))
        return None

    def _search(self, untiled: _Sizes, inputs: Sequence[Any]) -> _Run:
        """Plan the step as it would be planned alone, with tiles if need be."""
        options, step = self._options, self._untiled.traced
        symbols = self._capture.symbol_values(self._capture.sizes(inputs))
        real = list(inputs)

        def measure(graph: Graph, _: object) -> Graph:
            excess = Excess(replace(step, graph=graph), self._budget, options.files)
            return excess.graph(excess.at(symbols, real))

        model = model_of(step, measure, options.wishes)
        try:
            found = plan_step(model, options, {name: symbols[name] for name in model.graph.symbols})
        finally:
            real.clear()  # A plan leads to `measure`, and must not keep a batch alive.
        here = untiled
        if found.model is not model:
            self._tiled.append(_Variant(step_in(found.model), options, found.tiling))
            here = self._tiled[-1].at(symbols, inputs)
        checked = check_plan(
            here.variant.model, found.part_schedules, self._budget, shape=here.shape
        )
        checked = replace(checked, lower_bound=found.lower_bound, stop_reason=found.stop_reason)
        return _Run(here, here.variant.add(checked))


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

    def __init__(self, step: Step, options: Options, tiling: Tiling | None = None) -> None:
        self.traced = self.step = step
        self.tiling = tiling
        self._excess = Excess(step, options.budget_bytes, options.files)
        self.known: list[_Schedule] = []

    def applies(self, symbols: Mapping[str, int]) -> bool:
        """Whether no tile is empty at a shape, which the step shows by a workspace."""
        return not evaluate(
            self.traced.graph.node(FORWARD_END).workspace, symbols, overflow="exact"
        )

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
        self.step = replace(self.traced, graph=self._excess.graph())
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

    def runs(self) -> list[_Run]:
        return [_Run(self, schedule) for schedule in self.variant.known]


@dataclass(frozen=True, eq=False)
class _Run:
    """A schedule at one shape."""

    here: _Sizes
    schedule: _Schedule

    @cached_property
    def peak(self) -> int:
        here, schedule = self.here, self.schedule
        change, sizes = np.zeros(len(schedule.nodes) + 1, np.int64), here.sizes[schedule.buffers]
        np.add.at(change, schedule.first, sizes)
        np.subtract.at(change, schedule.last + 1, sizes)
        return int((change.cumsum()[:-1] + here.workspaces[schedule.nodes]).max(initial=0))

    @cached_property
    def cost(self) -> float:
        return float(self.here.costs[self.schedule.nodes].sum(dtype=float))

    def choice(self, budget: int, unplanned: _Run) -> Choice:
        found, variant, shape = self.schedule.plan, self.here.variant, self.here.shape
        step, tiling = variant.step, variant.tiling
        if tiling is not None:
            tiling = replace(
                tiling, shape=shape, source_cost=unplanned.cost, source_peak=unplanned.peak
            )

        @cache
        def report() -> StepPlan:
            is_same = (found.shape, found.budget) == (shape, budget)
            schedules = found.part_schedules
            plan = found if is_same else check_plan(found.model, schedules, budget, shape=shape)
            return describe_plan(replace(plan, tiling=tiling), step)

        return Choice(report, self.schedule.executable, self.here.symbols)
