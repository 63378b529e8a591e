"""Assigning a graph's nodes to parts that run one after another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .errors import GraphError
from .graph import Graph
from .hazards import Hazards
from .nodes import Need, Node, Value, ValueRef
from .operators import Trait
from .ordering import (
    Updates,
    all_predecessors,
    producer_positions,
    settle_updates,
    topological_order,
)


class Crossing(NamedTuple):
    """A value that one part hands straight to a later one, and what that part needs of it."""

    value: str
    source: int
    target: int
    need: Need


@dataclass(frozen=True, repr=False)
class PartAssignment:
    """Which part runs each node, and when. Nodes that no part reaches appear nowhere.

    ``outputs`` lists each part's value names, followed by those of its extra dependencies.
    ``ranks`` are the dense ranks of (part, priority), and ``priorities`` the frozen order.
    """

    schedules: tuple[tuple[str, ...], ...]
    outputs: tuple[tuple[str, ...], ...]
    part_of: Mapping[str, int]
    ranks: Mapping[str, int]
    priorities: Mapping[str, int]
    crossings: tuple[Crossing, ...]

    def __repr__(self) -> str:
        counts = " + ".join(str(len(schedule)) for schedule in self.schedules)
        return f"<PartAssignment: {counts} nodes, {len(self.crossings)} crossings>"


def assign_parts(
    graph: Graph, parts: Sequence[Sequence[ValueRef]], effects: Collection[str] = ()
) -> PartAssignment:
    """Give each node to the first part that needs it, and order the nodes by priority.

    A part also needs the in-place writes that its values observe, and the readers that those
    writes would disturb, so that the parts compute what the whole graph does. The nodes named in
    ``effects`` run in any case: in the last part, unless an earlier one needs them.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = (b.input("x", []) + 1).named("y")
    >>> assign_parts(b.build((y * y).named("z")), [["y"], ["z"]]).schedules
    (('x', 'y'), ('z',))
    """
    outputs = _resolve(graph, parts)
    nodes = settle_updates(_reach(graph, outputs, effects))
    while True:
        hazards = Hazards(nodes)
        if len(part_of := _earliest_need(nodes, outputs, hazards, effects)) == len(nodes):
            break
        # A write seemed to be observed only through an alias made by a node that never runs.
        nodes = tuple(node for position, node in enumerate(nodes) if position in part_of)
    updates, predecessors = Updates(nodes), all_predecessors(nodes, hazards)
    _check_orders(nodes, part_of)
    _check_updates(nodes, part_of, updates, outputs)
    for update, readers in updates.readers.items():
        predecessors[update].update(readers)

    pairs = [(part_of[position], node.priority) for position, node in enumerate(nodes)]
    rank = {pair: index for index, pair in enumerate(sorted(set(pairs)))}
    names = [node.name for node in nodes]
    order = topological_order(predecessors, names, lambda i, step: (rank[pairs[i]], -step, -i))
    schedules: list[list[str]] = [[] for _ in outputs]
    for position in order:
        schedules[part_of[position]].append(names[position])
    return PartAssignment(
        schedules=tuple(map(tuple, schedules)),
        outputs=tuple(tuple(value.name for value in values) for values in outputs),
        part_of={names[position]: part_of[position] for position in order},
        ranks={names[position]: rank[pairs[position]] for position in order},
        priorities={names[position]: step - len(order) for step, position in enumerate(order)},
        crossings=_crossings(nodes, part_of, outputs),
    )


def scheduled_graph(graph: Graph, assignment: PartAssignment, *, frozen: bool = True) -> Graph:
    """Return the nodes that the parts run, with all the parts' outputs one after another.

    The nodes take their ``frozen`` order and priorities, or else keep their own.
    """
    runs = assignment.priorities
    nodes = []
    for node in map(graph.node, runs) if frozen else (n for n in graph.nodes if n.name in runs):
        links = tuple(link for link in node.links if graph.producer(link.value).name in runs)
        priority = runs[node.name] if frozen else node.priority
        nodes.append(replace(node, priority=priority, links=links))
    outputs = tuple(graph.value(name) for names in assignment.outputs for name in names)
    return replace(graph, nodes=settle_updates(nodes), outputs=outputs, extra_dependencies=())


def _resolve(graph: Graph, parts: Sequence[Sequence[ValueRef]]) -> list[list[Value]]:
    if not isinstance(parts, list | tuple) or not parts:
        raise GraphError("there are no parts: pass a list with one list of outputs for each part")
    for index, part in enumerate(parts):
        if not isinstance(part, list | tuple):
            raise GraphError(f"part {index} must be a list of outputs, such as [{part!r}]")
        if not part:
            raise GraphError(f"part {index} is empty: give it an output or leave it out")
    return [[graph.value(ref) for ref in part] for part in parts]


def _spread(
    starts: Iterable[int],
    neighbours: Callable[[int], Iterable[int]],
    marks: dict[int, int],
    mark: int,
) -> list[int]:
    """Mark every unmarked position that ``starts`` reach, and return those."""
    found, stack = [], list(starts)
    while stack:
        position = stack.pop()
        if position not in marks:
            marks[position] = mark
            found.append(position)
            stack += neighbours(position)
    return found


def _needed(node: Node, producers: Mapping[str, int]) -> list[int]:
    return [producers[value.name] for value, need in node.needs() if need is not Need.ORDER]


def _reach(graph: Graph, outputs: list[list[Value]], effects: Collection[str]) -> list[Node]:
    """Return the nodes that run, and append each part's extra dependencies to its outputs."""
    nodes, hazards = graph.nodes, Hazards(graph.nodes)
    producers = producer_positions(nodes)
    extras: dict[int, list[Value]] = {}
    for trigger, extra in graph.extra_dependencies:
        extras.setdefault(producers[trigger.name], []).append(extra)

    def neighbours(position: int) -> list[int]:
        return _needed(nodes[position], producers) + hazards.sees.get(position, [])

    reached: dict[int, int] = {}

    def visit(value: Value) -> list[Value]:
        if value.name not in producers:
            raise GraphError(f"{value.name!r} is inside a block; ask for the block's result")
        return spread([producers[value.name], *hazards.last_write(value)])

    def spread(starts: Iterable[int]) -> list[Value]:
        found = sorted(_spread(starts, neighbours, reached, 0))
        return [extra for position in found for extra in extras.get(position, ())]

    for values in outputs:
        pending = [extra for value in values for extra in visit(value)]
        if values is outputs[-1]:
            pending += spread(i for i, node in enumerate(nodes) if node.name in effects)
        for extra in pending:  # The list grows as the walk goes on.
            if producers[extra.name] not in reached:
                values.append(extra)
                pending += visit(extra)
    return [node for position, node in enumerate(nodes) if position in reached]


def _earliest_need(
    nodes: Sequence[Node],
    outputs: Sequence[Sequence[Value]],
    hazards: Hazards,
    effects: Collection[str],
) -> dict[int, int]:
    producers = producer_positions(nodes)

    def neighbours(position: int) -> list[int]:
        ordered = hazards.sees.get(position, []) + hazards.waits_for.get(position, [])
        return _needed(nodes[position], producers) + ordered

    part_of: dict[int, int] = {}
    for part, values in enumerate(outputs):
        starts = [
            i for value in values for i in (producers[value.name], *hazards.last_write(value))
        ]
        _spread(starts, neighbours, part_of, part)
    left = (position for position, node in enumerate(nodes) if node.name in effects)
    _spread(left, neighbours, part_of, len(outputs) - 1)
    return part_of


def _check_orders(nodes: Sequence[Node], part_of: Mapping[int, int]) -> None:
    producers = producer_positions(nodes)
    for position, node in enumerate(nodes):
        for value, _ in node.needs():
            if value.name in producers and part_of[producers[value.name]] > part_of[position]:
                raise GraphError(
                    f"{node.name!r} (part {part_of[position]}) is ordered after {value.name!r}, "
                    f"which the later part {part_of[producers[value.name]]} computes; ask for "
                    f"{value.name!r} in part {part_of[position]} or earlier"
                )


def _check_updates(
    nodes: Sequence[Node],
    part_of: Mapping[int, int],
    updates: Updates,
    outputs: Sequence[Sequence[Value]],
) -> None:
    def too_late(reader: str, part: int, update: int) -> GraphError:
        return GraphError(
            f"{reader} in part {part} needs the old value, but {updates.describe(update)} "
            f"overwrites it in part {part_of[update]}; move the update to a later part"
        )

    for update, readers in updates.readers.items():
        for reader in readers:
            if part_of[reader] > part_of[update]:
                raise too_late(f"the node {nodes[reader].name!r}", part_of[reader], update)
    for part, values in enumerate(outputs):
        for value in values:
            for update in updates.overwriting([value]):
                if part >= part_of[update]:
                    raise too_late(f"the output {value.name!r}", part, update)


def _crossings(
    nodes: Sequence[Node], part_of: Mapping[int, int], outputs: Sequence[Sequence[Value]]
) -> tuple[Crossing, ...]:
    producers = producer_positions(nodes)
    uses = [
        (value, part_of[position], need)
        for position, node in enumerate(nodes)
        for value, need in node.needs()
        if need is not Need.ORDER
        or (value.name in producers and nodes[producers[value.name]].device != node.device)
    ]
    uses += [(value, part, Need.DATA) for part, values in enumerate(outputs) for value in values]
    merged: dict[tuple[str, int, int], Need] = {}
    for value, target, need in uses:
        producer = nodes[producers[value.name]]
        source = part_of[producers[value.name]]
        is_shared = producer.has(Trait.CONSTANT) or producer.has(Trait.PERSISTENT)
        if source < target and not is_shared:
            need = Need.HOST if value.is_scalar and need is not Need.ORDER else need
            key = value.name, source, target
            merged[key] = max(need, merged.get(key, need))
    return tuple(Crossing(*key, need) for key, need in merged.items())
