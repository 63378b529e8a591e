"""A graph's memory model: the join between the graph and the numeric search."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from factfold.ir import (
    Graph,
    Op,
    Term,
    Trait,
    UsageError,
    Value,
    as_size,
    evaluate,
    free_variables,
    global_facts,
    maximum,
    require_graph,
    substitute,
)

from ..prover.facts import Facts
from .allocations import Allocation, run_time_symbols, total
from .errors import PlanError
from .footprints import Footprints
from .lowering import Expansion, Lowering, PartSchedules
from .replay import replay
from .search.problem import Problem
from .search.restrictions import Wish
from .search.simulator import Lifetime, ScheduleError, lifetimes

Parts = Sequence[Sequence[str | Value]]

Shape = Mapping[str, int]

_UNBOUNDED = 2**56  # A bound this large comes from the range of int64, not from any fact.


@dataclass(frozen=True)
class MemoryTrace:
    """What a checked schedule does at one shape, step by step."""

    shape: Shape
    lifetimes: Sequence[Lifetime]
    sizes: Sequence[int]
    workspaces: Sequence[int]
    memory: tuple[int, ...]
    base_cost: float
    extra_cost: float


class MemoryModel:
    """A graph lowered to tasks and buffers whose sizes are still terms.

    ``parts`` lists the values that each part delivers. Build a model once to plan one graph many
    times: ``plan``, ``check_plan`` and ``frontier`` take it in place of the graph.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", [b.symbol("n")])
    >>> model = MemoryModel(b.build(b.apply("exp", x, name="y")))
    >>> model.task_names, model.problem({"n": 10}).sizes
    (('y', 'end of part 0'), (40,))
    """

    wishes: Sequence[Wish] = ()
    """What every search grants, beside its own options. A subclass may set it."""

    def __init__(self, graph: Graph, parts: Parts | None = None) -> None:
        require_graph(graph)
        values = _part_values(graph, parts)
        self.graph = graph
        self.parts = values and tuple(tuple(value.name for value in part) for part in values)
        self._footprints = Footprints(graph)
        self._lowering = lowering = Lowering(graph, self._footprints, values)
        self.tasks = lowering.tasks
        """The tasks, with no cost or workspace: ``costs`` and ``workspaces`` have those."""
        self.buffers: Sequence[Allocation] = tuple(self._footprints.allocations.buffers)
        self.sizes = tuple(buffer.size for buffer in self.buffers)
        self.buffer_names = tuple(buffer.name for buffer in self.buffers)
        ends = (f"end of part {part}" for part in range(len(lowering.orders)))
        self.task_names = tuple(m[0].node.name if m else next(ends) for m in lowering.members)
        self.costs = tuple(
            _sum([f.node.cost for f in m if not f.is_view]) for m in lowering.members
        )
        self.workspaces = tuple(m[0].workspace if m else as_size(0) for m in lowering.members)
        self.results = tuple(tuple(value.name for value in part) for part in lowering.results)
        """The values that each part delivers; without parts, the graph's outputs."""
        self.reference = tuple(tuple(f.node.name for f in order) for order in lowering.orders)
        """The unplanned schedule of each part."""
        self.structure = Problem(self.tasks, [0] * len(self.sizes))
        """The problem with no sizes or costs, which tells whether a schedule is valid."""
        task_ends = [task for task, each in enumerate(lowering.members) if not each]
        self.part_ends = tuple(task_ends[: len(lowering.orders) - 1])
        """The task that ends each part but the last."""

    def __repr__(self) -> str:
        return (
            f"<MemoryModel {self.graph.name}: {len(self.tasks)} tasks, {len(self.sizes)} buffers>"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return MemoryModel, (self.graph, self.parts)

    def problem(self, shape: Shape | None = None) -> Problem:
        """Return the numeric problem at a shape, which gives a value to each size symbol."""
        measure = self._measure(shape)
        rows = zip(self.tasks, self.task_names, self.costs, self.workspaces, strict=True)
        tasks = [
            replace(task, cost=measure.cost(cost), workspace=measure.bytes(workspace, name))
            for task, name, cost, workspace in rows
        ]
        return Problem(tasks, self._sizes(measure))

    def locate(self, name: str) -> tuple[int | None, tuple[int, ...]] | None:
        """Return the task and the buffers of a top-level value or node; None if there is none.

        Most views have no task, and the caller's tensors have no buffer.
        """
        return self._places.get(name)

    @cached_property
    def _places(self) -> dict[str, tuple[int | None, tuple[int, ...]]]:
        members, footprints = self._lowering.members, self._footprints
        task_of = {each.node.name: task for task, group in enumerate(members) for each in group}
        places = {}
        for name, footprint in footprints.by_name.items():
            places[name] = task_of.get(name), footprints.held_by(footprint.node.outputs)
            for value in footprint.node.outputs:
                places[value.name] = task_of.get(name), footprints.holds[value.name]
        return places

    def node_schedule(self, tasks: Sequence[int]) -> PartSchedules:
        """Return each part's node names for a schedule of tasks, with views wherever needed."""
        return Expansion(self._footprints, self._lowering).run(self.structure, tasks)

    def task_schedule(self, parts: Sequence[Sequence[str]]) -> tuple[int, ...]:
        """Return the tasks for each part's node names; raise PlanError if they break a rule."""
        members = self._lowering.members
        task_of = {each[0].node.name: task for task, each in enumerate(members) if each}
        ends = [task for task, each in enumerate(members) if not each]
        tasks: list[int] = []
        steps: list[int] = []
        step = 0
        for part, names in enumerate(parts):
            owed: list[str] = []
            for name in (*names, None):
                is_view = name is not None and self._footprints.by_name[name].is_view
                if is_view and name not in task_of:
                    pass
                elif owed:
                    if owed.pop() != name:
                        leader = self.task_names[tasks[-1]]
                        raise PlanError(f"step {step}: {leader!r} must be followed by its writes")
                elif name is None:
                    tasks += ends[part : part + 1]
                elif name in task_of:
                    tasks.append(task_of.pop(name) if is_view else task_of[name])
                    owed = [each.node.name for each in members[tasks[-1]][:0:-1]]
                else:
                    raise PlanError(f"step {step}: {name!r} must directly follow what it writes")
                steps += [step] * (len(tasks) - len(steps))
                step += name is not None
        try:
            lifetimes(self.structure, tasks)
        except ScheduleError as error:
            named = ScheduleError(error.rule, [*steps, step][error.step], error.task, error.other)
            raise PlanError(named.describe(self.task_names)) from None
        return tuple(tasks)

    def trace(self, parts: Sequence[Sequence[str]], shape: Shape | None = None) -> MemoryTrace:
        """Check each part's schedule of node names, and measure it; raise PlanError if invalid."""
        footprints = self._footprints.by_name
        if len(parts) != len(self.reference):
            raise PlanError(f"the graph has {len(self.reference)} parts: give a schedule for each")
        schedule = [name for names in parts for name in names]
        for step, name in enumerate(schedule):
            if not isinstance(name, str) or name not in footprints:
                raise PlanError(f"step {step}: the graph has no top-level node named {name!r}")
        copies = replay(self._footprints, parts, self._lowering.held_at_end)
        self.task_schedule(parts)

        measure = self._measure(shape)
        sizes = self._sizes(measure)
        change = [0] * (len(schedule) + 1)
        for buffer, first, last in copies:
            change[first] += sizes[buffer]
            change[last + 1] -= sizes[buffer]
        workspaces = [measure.bytes(footprints[name].workspace, name) for name in schedule]
        memory = tuple(map(sum, zip(accumulate(change), workspaces, strict=False)))
        costs = {n: 0 if f.is_view else measure.cost(f.node.cost) for n, f in footprints.items()}
        extra = sum(costs[name] * (runs - 1) for name, runs in Counter(schedule).items())
        return MemoryTrace(
            measure.shape, copies, sizes, workspaces, memory, sum(costs.values()), extra
        )

    def _measure(self, shape: Shape | None) -> Measure:
        return Measure(self.graph, shape, self._footprints.allocations.ceilings)

    def _sizes(self, measure: Measure) -> list[int]:
        return [measure.bytes(buffer.size, buffer.name) for buffer in self.buffers]


def as_model(graph: Graph | MemoryModel, parts: Parts | None) -> MemoryModel:
    if not isinstance(graph, MemoryModel):
        return MemoryModel(graph, parts)
    if parts is not None:
        raise UsageError("a MemoryModel already has its parts: leave 'parts' out")
    return graph


def _sum(costs: Sequence[Term]) -> Term:
    return costs[0] if len(costs) == 1 else total(costs)


def _part_values(graph: Graph, parts: Parts | None) -> list[list[Value]] | None:
    if parts is None:
        return None
    if not isinstance(parts, list | tuple) or not all(isinstance(p, list | tuple) for p in parts):
        raise UsageError("parts must be a list of lists of values, such as [['loss'], ['grad']]")
    return [[graph.value(ref) for ref in part] for part in parts]


class Measure:
    """Evaluates terms at a shape. What only a run decides is taken at its largest."""

    def __init__(self, graph: Graph, shape: Shape | None, ceilings: Mapping[str, Term]) -> None:
        self._graph = graph
        self.shape = _checked(graph, shape)
        self._values: dict[str, Any] = dict(self.shape)
        self._known: dict[Term, Any] = {}
        for fact in graph.facts:
            if self.shape.keys() >= set(free_variables(fact)) and not evaluate(fact, self.shape):
                raise UsageError(f"the shape {self.shape} breaks the graph's fact {fact}")
        for name, term in ceilings.items():
            self._values[name] = self.bytes(term, "a value inside a block")

    def bytes(self, term: Term, what: str) -> int:
        amount = self._largest(term)
        if amount is None:
            raise PlanError(
                f"cannot plan {what}: its size, {term}, is decided at run time and nothing "
                "bounds it; give the graph a fact that does, with GraphBuilder.assume"
            )
        if amount < 0:
            raise PlanError(f"{what} has {amount} bytes at the shape {self.shape}: choose another")
        return int(amount)

    def cost(self, term: Term) -> float:
        """Return a cost. One that nothing bounds is taken with its unknown counts at 1."""
        amount = self._largest(term)
        if amount is None:
            amount = evaluate(term, dict.fromkeys(free_variables(term), 1) | self._values)
        return max(amount, 0)

    def _largest(self, term: Term) -> Any:
        if term.op is Op.CONST:
            return term.payload
        if term not in self._known:
            if self._values.keys() >= set(free_variables(term)):
                self._known[term] = evaluate(term, self._values)
            elif missing := set(free_variables(term)) - self._values.keys() - self._run_time:
                raise UsageError(
                    f"the sizes of graph {self._graph.name!r} depend on {sorted(missing)}: give "
                    f"each a value, as in shape={{{min(missing)!r}: 8}}, or use a plan tree"
                )
            else:
                high = self._facts.bounds(self._at_shape(term)).high
                self._known[term] = None if high is None or high >= _UNBOUNDED else high
        return self._known[term]

    def _at_shape(self, term: Term) -> Term:
        known = (name for name in free_variables(term) if name in self._values)
        return substitute(term, {name: self._values[name] for name in known})

    @cached_property
    def _run_time(self) -> set[str]:
        return run_time_symbols(self._graph)

    @cached_property
    def _facts(self) -> Facts:
        facts = list(global_facts(self._graph))
        for node in self._graph.walk():
            if node.has(Trait.LOOP):
                # At least one trip is allowed, or a loop of none would contradict everything.
                counter, count = node.attributes["counter"], node.attributes["count"]
                facts += [counter >= 0, counter < maximum(count, 1)]
        return Facts([self._at_shape(fact) for fact in facts])


def _checked(graph: Graph, shape: Shape | None) -> dict[str, int]:
    if not isinstance(shape, Mapping | None):
        raise UsageError(f"shape is {shape!r}: pass a mapping such as {{'batch': 8}}")
    given = dict(shape or {})
    symbols = set(graph.symbols) - run_time_symbols(graph) if given else set()
    for name, value in given.items():
        if name not in symbols:
            raise UsageError(
                f"shape names {name!r}, but the size symbols of graph {graph.name!r} are "
                f"{sorted(symbols)}"
            )
        if not hasattr(value, "__index__"):
            raise UsageError(f"shape gives {name!r} the value {value!r}: pass a whole number")
    return {name: operator.index(given[name]) for name in sorted(given)}
