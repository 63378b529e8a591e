"""Lowering a graph's nodes to the tasks of the numeric search, and expanding a schedule back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from factfold.ir import Graph, HazardScan, Need, Value, assign_parts

from .footprints import Footprint, Footprints, is_zero
from .search.problem import Problem, Task
from .search.simulator import lifetimes

PartSchedules = tuple[tuple[str, ...], ...]


@dataclass(slots=True)
class _Draft:
    members: list[Footprint]
    inputs: list[int]
    outputs: Sequence[int] = ()
    repeatable: bool = False
    after: set[int] = field(default_factory=set)
    before: set[int] = field(default_factory=set)


class Lowering:
    """The tasks of a graph, and the nodes that each stands for.

    A task is one node, or a node and the writes that directly follow to finish its result, or,
    with no node, the end of a part. Views and external values get no task: their readers use the
    buffers beneath them.
    """

    def __init__(
        self, graph: Graph, footprints: Footprints, parts: Sequence[Sequence[Value]] | None
    ) -> None:
        self._footprints = footprints
        self.results = [tuple(values) for values in parts or [graph.outputs]]
        """The values that each part delivers."""
        self.orders = _part_orders(graph, footprints, parts)
        """The reference order of each part."""
        self.held_at_end = [*self.results[:-1], (*self.results[-1], *graph.outputs)]
        self._drafts: list[_Draft] = []
        self._producers: dict[int, int] = {}
        self._follows: dict[str, set[int]] = {}
        self._hazards = HazardScan()
        self._anchored = self._find_anchored()
        self._part_start = 0

        final = set(footprints.held_by(graph.outputs)).union(footprints.allocations.escaped)
        for part, order in enumerate(self.orders):
            for footprint in order:
                self._add(footprint)
            self._end_part(part, final)
        self._forbid_new_copies()
        self.members = [tuple(draft.members) for draft in self._drafts]
        self.tasks = tuple(map(self._finish, self._drafts))

    def _find_anchored(self) -> set[str]:
        """Return the views whose first run needs a task, as no reader would bring it."""
        footprints = self._footprints.by_name.values()
        links = [link for footprint in footprints for link in footprint.needs]
        read = {link.value.name for link in links if link.need >= Need.DATA}
        read.update(value.name for values in self.held_at_end for value in values)
        linked = {link.value.name for link in links if link.need < Need.DATA}
        return {
            footprint.node.name
            for footprint in footprints
            if footprint.is_view
            for names in [{value.name for value in footprint.node.outputs}]
            if names.isdisjoint(read) or not names.isdisjoint(linked)
        }

    def _add(self, footprint: Footprint) -> None:
        follows = self._tasks_behind(link.value for link in footprint.needs)
        if not footprint.is_view or footprint.node.name in self._anchored:
            follows = {self._add_task(footprint, follows)}
        for value in footprint.node.outputs:
            self._follows[value.name] = follows

    def _add_task(self, footprint: Footprint, follows: set[int]) -> int:
        joins = self._finishes_last_task(footprint)
        if not joins:
            repeatable = footprint.replayable and bool(footprint.makes) and not footprint.writes
            self._drafts.append(_Draft([], [], footprint.makes, repeatable))
        index, draft = len(self._drafts) - 1, self._drafts[-1]
        self._producers.update(dict.fromkeys(footprint.makes, index))
        draft.members.append(footprint)
        draft.inputs += (b for b in footprint.uses if b not in draft.outputs)
        access = footprint.access
        if joins:  # The write is part of making its target, which nothing else has seen yet.
            access = access._replace(reads=access.reads | access.writes, writes=frozenset())
        writers, readers, effects = self._hazards.add(index, access)
        draft.after |= (follows | writers | readers | effects) - {index}
        if self._part_start:
            draft.after.add(self._part_start - 1)
        for earlier in (*readers, *(self._producers[b] for b in footprint.pins)):
            if earlier != index:
                self._drafts[earlier].before.add(index)
        return index

    def _finishes_last_task(self, footprint: Footprint) -> bool:
        """Whether this write can be replayed with the task before it, which made its target."""
        if not footprint.writes or len(self._drafts) == self._part_start:
            return False
        draft = self._drafts[-1]
        return (
            draft.repeatable
            and footprint.replayable
            and not (footprint.makes or footprint.node.blocks)
            and is_zero(footprint.workspace)
            and footprint.writes <= draft.members[0].creates
            and all(buffer in draft.outputs for buffer in footprint.pins)
        )

    def _end_part(self, part: int, final: set[int]) -> None:
        is_last = part == len(self.orders) - 1
        values = self.held_at_end[part]
        held = [b for b in self._footprints.held_by(values) if b in self._producers]
        if is_last:
            held += self._footprints.allocations.escaped
            if not values and not held:
                return
        index = len(self._drafts)
        self._drafts.append(_Draft([], held, after=set(range(max(self._part_start - 1, 0), index))))
        self._part_start = index + 1
        if not is_last:
            for buffer in final.intersection(held):  # The caller has this very copy from now on.
                self._drafts[self._producers[buffer]].before.add(index)

    def _forbid_new_copies(self) -> None:
        """Make unrepeatable the buffers that are referred to from where no rerun can reach."""
        footprints = self._footprints
        fixed = set(footprints.allocations.escaped)
        for footprint in footprints.by_name.values():
            held = footprints.held_by(footprint.node.outputs)
            fixed.update(buffer for buffer in held if buffer >= footprint.makes.stop)
        for buffer in fixed:
            self._drafts[self._producers[buffer]].repeatable = False

    def _tasks_behind(self, values: Iterable[Value]) -> set[int]:
        return {task for value in values for task in self._follows[value.name]}

    def _finish(self, draft: _Draft) -> Task:
        after = draft.after.difference(self._producers[buffer] for buffer in draft.inputs)
        before = sorted(draft.before) if draft.repeatable else ()
        return Task(0, draft.inputs, draft.outputs, 0, draft.repeatable, sorted(after), before)


def _part_orders(
    graph: Graph, footprints: Footprints, parts: Sequence[Sequence[Value]] | None
) -> list[list[Footprint]]:
    """Split the graph's order by part. A node that no part needs runs with the node before it."""
    steps = list(footprints.by_name.values())
    if parts is None:
        return [steps]
    needed_by = assign_parts(graph, parts).part_of
    step_of = {value.name: i for i, step in enumerate(steps) for value in step.node.outputs}
    makers = {buffer: index for index, step in enumerate(steps) for buffer in step.makes}
    hazards, latest = HazardScan(), 0
    part_of: list[int] = []
    predecessors: list[set[int]] = []
    for index, step in enumerate(steps):
        earlier = {step_of[link.value.name] for link in step.needs}
        earlier.update(*hazards.add(index, step.access), (makers[buffer] for buffer in step.uses))
        predecessors.append(earlier)
        if step.node.name not in needed_by:
            part_of.append(max([latest, *(part_of[other] for other in earlier)]))
        else:
            part_of.append(needed_by[step.node.name])
            latest = latest if step.is_view else part_of[-1]
    orders: list[list[Footprint]] = [[] for _ in parts]
    for index in reversed(range(len(steps))):
        orders[part_of[index]].append(steps[index])
        for other in predecessors[index]:
            part_of[other] = min(part_of[other], part_of[index])
    return [order[::-1] for order in orders]


class Expansion:
    """Emits nodes task by task. A view is emitted again once the buffer beneath it is remade."""

    def __init__(self, footprints: Footprints, lowering: Lowering) -> None:
        self._holds, self._lowering = footprints.holds, lowering
        self._makers = {
            value.name: footprint
            for footprint in footprints.by_name.values()
            for value in footprint.node.outputs
        }
        self._parts: list[list[str]] = [[]]
        self._clock = 0
        self._emitted_at: dict[str, int] = {}
        self._remade_at: dict[int, int] = {}
        self._last_read: dict[int, int] = {}

    def run(self, problem: Problem, schedule: Sequence[int]) -> PartSchedules:
        ends = {(buffer, first): last for buffer, first, last in lifetimes(problem, schedule)}
        lead_ins = self._lead_ins()
        for step, task in enumerate(schedule):
            for footprint in self._lowering.members[task]:
                self._emit_in_place(lead_ins.pop(footprint.node.name, ()), step)
                self._refresh(_read_by(footprint))
                self._emit(footprint)
                self._last_read.update({buffer: ends[buffer, step] for buffer in footprint.makes})
            if not self._lowering.members[task]:
                part = len(self._parts) - 1
                self._emit_in_place(lead_ins.pop(part, ()), step)
                self._refresh(self._lowering.held_at_end[part])
                self._parts.append([])
        return tuple(map(tuple, self._parts[: len(self._lowering.orders)]))

    def _lead_ins(self) -> dict[str | int, list[Footprint]]:
        """Return the taskless nodes that precede each other node, and each part's end."""
        tasked = {each.node.name for members in self._lowering.members for each in members}
        lead_ins: dict[str | int, list[Footprint]] = {}
        for part, order in enumerate(self._lowering.orders):
            waiting = lead_ins[part] = []
            for footprint in reversed(order):
                if footprint.node.name in tasked:
                    waiting = lead_ins[footprint.node.name] = []
                else:
                    waiting.append(footprint)
        return lead_ins

    def _emit_in_place(self, last_first: Sequence[Footprint], step: int) -> None:
        """Keep views where the graph has them, unless that would hold a buffer for longer."""
        for footprint in reversed(last_first):
            if (
                footprint.node.name not in self._emitted_at
                and all(self._last_read.get(buffer, -1) >= step for buffer in footprint.uses)
                and all(self._is_current(link.value) for link in footprint.needs)
            ):
                self._emit(footprint)

    def _refresh(self, values: Sequence[Value]) -> None:
        stack = [value for value in reversed(values) if self._makers[value.name].is_view]
        while stack:
            view = self._makers[stack[-1].name]
            if self._is_current(stack[-1]):
                stack.pop()
            elif stale := [value for value in _read_by(view) if not self._is_current(value)]:
                stack += reversed(stale)
            else:
                self._emit(view)

    def _is_current(self, value: Value) -> bool:
        emitted = self._emitted_at.get(self._makers[value.name].node.name)
        return emitted is not None and all(
            self._remade_at.get(buffer, 0) <= emitted for buffer in self._holds[value.name]
        )

    def _emit(self, footprint: Footprint) -> None:
        self._clock += 1
        if footprint.node.name in self._emitted_at:
            self._remade_at.update(dict.fromkeys(footprint.makes, self._clock))
        self._emitted_at[footprint.node.name] = self._clock
        self._parts[-1].append(footprint.node.name)


def _read_by(footprint: Footprint) -> list[Value]:
    return [link.value for link in footprint.needs if link.need >= Need.DATA]
