"""Ordering nodes: by their dependencies, and with every update after the readers of its target."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from .errors import GraphError
from .hazards import Hazards, viewed_sources
from .nodes import Need, Node, Value
from .operators import Trait

_SHOWN_IN_CYCLE = 12


def topological_order(
    predecessors: Sequence[Collection[int]],
    names: Sequence[str],
    preference: Callable[[int, int], Any] = lambda position, _: position,
) -> list[int]:
    """Repeatedly take the ready position with the least ``preference(position, steps so far)``."""
    waiting = [len(before) for before in predecessors]
    successors: list[list[int]] = [[] for _ in predecessors]
    for position, before in enumerate(predecessors):
        for earlier in before:
            successors[earlier].append(position)
    ready = sorted((preference(i, 0), i) for i, count in enumerate(waiting) if not count)
    order: list[int] = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for later in successors[order[-1]]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (preference(later, len(order)), later))
    if len(order) < len(waiting):
        cycle = [repr(names[position]) for position in _find_cycle(predecessors, waiting)]
        shown = cycle if len(cycle) <= _SHOWN_IN_CYCLE else [*cycle[:_SHOWN_IN_CYCLE], "..."]
        chain = " -> ".join([*shown, cycle[0]])
        raise GraphError(f"the nodes form a cycle, in which each must follow the next: {chain}")
    return order


def _find_cycle(predecessors: Sequence[Collection[int]], waiting: Sequence[int]) -> list[int]:
    path: dict[int, int] = {}
    position = next(i for i, count in enumerate(waiting) if count)
    while position not in path:
        path[position] = len(path)
        position = next(earlier for earlier in predecessors[position] if waiting[earlier])
    return list(path)[path[position] :]


def producer_positions(nodes: Sequence[Node]) -> dict[str, int]:
    return {value.name: position for position, node in enumerate(nodes) for value in node.outputs}


def all_predecessors(nodes: Sequence[Node], hazards: Hazards) -> list[set[int]]:
    """Return, for each node, those among ``nodes`` that must run before it."""
    producers = producer_positions(nodes)
    return [
        {producers[value.name] for value, _ in node.needs() if value.name in producers}.union(
            hazards.sees.get(position, ()), hazards.waits_for.get(position, ())
        )
        for position, node in enumerate(nodes)
    ]


class Updates:
    """The updates among ``nodes`` and, for each, the other nodes that read its old value."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._by_target: dict[str, int] = {}
        for position, node in enumerate(nodes):
            if node.has(Trait.UPDATE):
                target = node.inputs[0].name
                if (other := self._by_target.setdefault(target, position)) != position:
                    raise GraphError(
                        f"{nodes[other].name!r} and {node.name!r} both update {target!r}; "
                        "apply the second to the result of the first"
                    )
        self.readers: dict[int, list[int]] = {update: [] for update in self._by_target.values()}
        self._viewed = viewed_sources(nodes, self._by_target) if self._by_target else {}
        for position, node in enumerate(nodes if self._by_target else ()):
            read = (link.value for link in node.needs() if link.need >= Need.DATA)
            for update in self.overwriting(read):
                if update != position:
                    self.readers[update].append(position)

    def overwriting(self, values: Iterable[Value]) -> list[int]:
        """Return the updates after which one of these values is gone."""
        targets = {name for value in values for name in self._viewed.get(value.name, ())}
        return sorted(self._by_target[name] for name in targets)

    def describe(self, update: int) -> str:
        node = self._nodes[update]
        return f"the update {node.name!r} of {node.inputs[0].name!r}"


def settle_updates(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """Return the nodes with each update delayed until its old value has been read."""
    updates = Updates(nodes)
    if all(reader < update for update, readers in updates.readers.items() for reader in readers):
        return tuple(nodes)
    predecessors = all_predecessors(nodes, Hazards(nodes, updates_settled=False))
    for update, readers in updates.readers.items():
        predecessors[update].update(readers)
    try:
        order = topological_order(predecessors, [node.name for node in nodes])
    except GraphError as error:
        raise GraphError(
            f"{error}. An update follows every reader of the old value, so nothing can need both "
            "versions; read a copy of the old one"
        ) from None
    return tuple(nodes[position] for position in order)


def check_updates(nodes: Sequence[Node], results: Sequence[Value] = ()) -> None:
    """Raise unless running the nodes as they stand gives every reader the version that it names."""
    updates = Updates(nodes)
    for update, readers in updates.readers.items():
        if readers and readers[-1] > update:
            settle_updates(nodes)  # It names the cycle, if that is the cause.
            late = nodes[readers[-1]].name
            raise GraphError(f"{late!r} reads the old value after {updates.describe(update)}")
    for value in results:
        for update in updates.overwriting([value]):
            raise GraphError(
                f"the output {value.name!r} is overwritten by {updates.describe(update)}; "
                "return a copy of it"
            )
