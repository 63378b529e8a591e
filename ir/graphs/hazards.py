"""Write hazards: the order that writes and side effects force on nodes.

``HazardScan`` works with the locations of any alias analysis. This layer has no solver, so
``Hazards`` puts values that may alias in one set, which takes linear time and errs towards more
order. The planner gives the same scan the precise answers of ``AliasDb``.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .liveness import data_read_by
from .nodes import Node, Value, walk
from .operators import Trait
from .types import ScalarType, TensorType

_ESCAPED = ""  # The class of inputs, containers and whatever is put in those. No value's name.


class Access(NamedTuple):
    """The locations that a step reads and writes, in the names of some alias analysis.

    An ``ordered`` step keeps its place among the others that are, as side effects must.
    """

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    ordered: bool = False

    def overwrites(self, other: Access) -> bool:
        return not (self.writes.isdisjoint(other.reads) and self.writes.isdisjoint(other.writes))


class Hazard(NamedTuple):
    """The earlier steps that one must follow although it uses none of their results."""

    writers: set[int]  # Read after write, and write after write.
    readers: set[int]  # Write after read.
    effects: set[int]  # The ordered step before this one.


class HazardScan:
    """Finds the hazards of steps that are given one by one, in program order."""

    def __init__(self) -> None:
        self.last_writer: dict[str, int] = {}
        self._readers: dict[str, set[int]] = {}
        self._last_ordered: set[int] = set()

    def add(self, step: int, access: Access) -> Hazard:
        touched = access.reads | access.writes
        writers = {self.last_writer[name] for name in touched if name in self.last_writer}
        for name in access.reads:
            self._readers.setdefault(name, set()).add(step)
        readers: set[int] = set()
        for name in access.writes:
            readers |= self._readers.pop(name, set())
            self.last_writer[name] = step
        effects = self._last_ordered if access.ordered else set()
        if access.ordered:
            self._last_ordered = {step}
        return Hazard(writers - {step}, readers - {step}, effects - {step})


class Hazards:
    """For each of ``nodes``, by position, the earlier ones that it must follow without using them.

    ``sees[i]`` are the writes whose effect node ``i`` observes. ``waits_for[i]`` are the readers
    that it would disturb and the side effect before its own, which matter only if they run.
    """

    def __init__(self, nodes: Sequence[Node], *, updates_settled: bool = True) -> None:
        self._updates_settled = updates_settled
        self.sees: dict[int, list[int]] = {}
        self.waits_for: dict[int, list[int]] = {}
        self._parents: dict[str, str] = {}
        self._order = HazardScan()
        if any(node.written or is_ordered(node) for node in walk(nodes)):
            for node in walk(nodes):
                self._merge_classes(node)
            self._scan(nodes)

    def last_write(self, value: Value) -> list[int]:
        """Return the write, if any, that leaves a value as it is after all the nodes."""
        writer = self._order.last_writer.get(self._find(value.name))
        return [] if writer is None else [writer]

    def _scan(self, nodes: Sequence[Node]) -> None:
        for position, node in enumerate(nodes):
            inner = list(walk([node]))
            written = frozenset(storage for each in inner for storage in self._written(each))
            read = frozenset(self._find(name) for name in data_read_by(node))
            found = self._order.add(position, Access(read, written, any(map(is_ordered, inner))))
            self.sees[position] = sorted(found.writers)
            self.waits_for[position] = sorted(found.readers | found.effects)

    def _written(self, node: Node) -> list[str]:
        if node.has(Trait.UNKNOWN_CODE):
            return [_ESCAPED]
        storages = [self._find(value.name) for value in node.written]
        if not node.has(Trait.UPDATE):
            return storages
        # Versions order an update. Once it has its place, those who may reach its target unseen,
        # through an escape, must also stay on their side of it.
        return [s for s in storages if s == _ESCAPED and self._updates_settled]

    def _merge_classes(self, node: Node) -> None:
        for block in node.blocks:
            for values in (
                block.results,
                block.parameters,
                node.inputs if block.parameters else (),
            ):
                for value, result in zip(values, node.outputs, strict=False):
                    self._merge(result.name, [value.name])
        if node.blocks:
            return
        annotation = node.annotation
        escaping = (v for i, v in enumerate(node.inputs) if annotation.argument(i).escapes)
        self._merge(_ESCAPED, (value.name for value in escaping))
        for index, result in enumerate(node.outputs):
            sources = annotation.sources(index, len(node.inputs))
            self._merge(result.name, (node.inputs[source].name for source in sources))
            if _is_container(result) or annotation.result(index).escapes or node.has(Trait.INPUT):
                self._merge(_ESCAPED, [result.name])

    def _merge(self, name: str, others: Iterable[str]) -> None:
        for other in others:
            root, merged = sorted([self._find(name), self._find(other)])
            if root != merged:
                self._parents[merged] = root

    def _find(self, name: str) -> str:
        path = []
        while name in self._parents:
            path.append(name)
            name = self._parents[name]
        self._parents.update(dict.fromkeys(path, name))
        return name


def is_ordered(node: Node) -> bool:
    """Whether it acts on the world; an opaque random node draws from one shared generator."""
    return node.operator.side_effects or (node.operator.random and node.operator.opaque)


def viewed_sources(nodes: Sequence[Node], sources: Iterable[str]) -> dict[str, set[str]]:
    """Return, by value name, which of the named values it may view or hold.

    An update's result is a new version: it does not count as a view of the old one.
    """
    viewed = {name: {name} for name in sources}
    _follow_views(nodes, viewed)
    return viewed


def _follow_views(nodes: Sequence[Node], viewed: dict[str, set[str]]) -> None:
    def flow(target: Value, origins: Iterable[Value]) -> bool:
        found = {name for origin in origins for name in viewed.get(origin.name, ())}
        is_new = not found.issubset(viewed.get(target.name, ()))
        if is_new:
            viewed.setdefault(target.name, set()).update(found)
        return is_new

    for node in nodes:
        # A loop hands its results back to its start, so go round until nothing is new.
        edges = [edge for inner in walk([node]) for edge in _view_edges(inner)]
        while sum(flow(*edge) for edge in edges):
            pass


def _view_edges(node: Node) -> Iterator[tuple[Value, Sequence[Value]]]:
    """Yield each value that a node defines or fills, with the values that it may view or hold."""
    if node.blocks:
        for block in node.blocks:
            for index, result in enumerate(block.results):
                origins = [result, node.inputs[index]] if block.parameters else [result]
                yield node.outputs[index], origins
                yield from ((parameter, origins) for parameter in block.parameters[index:][:1])
    elif not node.has(Trait.UPDATE):
        annotation = node.annotation
        for index, value in enumerate(node.outputs):
            sources = [node.inputs[i] for i in annotation.sources(index, len(node.inputs))]
            holds_any = annotation.result(index).escapes or _is_container(value)
            yield value, node.inputs if holds_any else sources
        yield from ((value, node.inputs) for value in node.written if _is_container(value))


def _is_container(value: Value) -> bool:
    return not isinstance(value.type, TensorType | ScalarType)
