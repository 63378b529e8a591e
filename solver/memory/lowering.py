"""Lowers a graph's footprints to the tasks of the numeric search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from factfold.ir import Graph, Need, Value, assign_parts

from ..search.problem import Task
from .footprints import Footprint, Footprints, is_zero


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
        self._hazards = _Hazards()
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
        """Return the floating nodes whose first run needs a task, as no reader would bring it."""
        footprints = self._footprints.by_name.values()
        links = [link for footprint in footprints for link in footprint.needs]
        read = {link.value.name for link in links if link.need >= Need.DATA}
        read.update(value.name for values in self.held_at_end for value in values)
        linked = {link.value.name for link in links if link.need < Need.DATA}
        return {
            footprint.node.name
            for footprint in footprints
            if footprint.floats
            for names in [{value.name for value in footprint.node.outputs}]
            if names.isdisjoint(read) or not names.isdisjoint(linked)
        }

    def _add(self, footprint: Footprint) -> None:
        follows = self._tasks_behind(link.value for link in footprint.needs)
        if not footprint.floats or footprint.node.name in self._anchored:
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
        readers, others = self._hazards.add(footprint, index, writes=not joins)
        draft.after |= (follows | readers | others) - {index}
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


class _Hazards:
    """Orders steps, given one by one, by their writes, random draws and side effects."""

    def __init__(self) -> None:
        self._writer: dict[str, int] = {}
        self._readers: dict[str, set[int]] = {}
        self._last_ordered: set[int] = set()

    def add(
        self, footprint: Footprint, step: int, writes: bool = True
    ) -> tuple[set[int], set[int]]:
        """Return the earlier steps whose inputs this one overwrites, and the others it follows."""
        touched = footprint.reads | footprint.writes
        others = {self._writer[name] for name in touched if name in self._writer}
        for name in footprint.reads:
            self._readers.setdefault(name, set()).add(step)
        readers: set[int] = set()
        for name in footprint.writes if writes else ():
            readers |= self._readers.pop(name, set())
            self._writer[name] = step
        if footprint.ordered:
            others |= self._last_ordered
            self._last_ordered = {step}
        return readers - {step}, others - {step}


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
    hazards, latest = _Hazards(), 0
    part_of: list[int] = []
    predecessors: list[set[int]] = []
    for index, step in enumerate(steps):
        earlier = {step_of[link.value.name] for link in step.needs}
        earlier.update(*hazards.add(step, index), (makers[buffer] for buffer in step.uses))
        predecessors.append(earlier)
        if step.node.name not in needed_by:
            part_of.append(max([latest, *(part_of[other] for other in earlier)]))
        else:
            part_of.append(needed_by[step.node.name])
            latest = latest if step.floats else part_of[-1]
    orders: list[list[Footprint]] = [[] for _ in parts]
    for index in reversed(range(len(steps))):
        orders[part_of[index]].append(steps[index])
        for other in predecessors[index]:
            part_of[other] = min(part_of[other], part_of[index])
    return [order[::-1] for order in orders]
