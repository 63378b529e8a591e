"""The order that writes force on nodes, from a coarse view of which values share a storage.

This layer has no solver, so values that may alias are simply put in one class. That takes linear
time and errs towards more order; ``AliasDb`` gives precise answers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from .graph import is_built_in
from .nodes import Need, Node, Value, walk
from .types import ScalarType, TensorType

_ESCAPED = ""  # The class of inputs, containers and whatever is put in those. No value's name.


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
        self._last_writes: dict[str, int] = {}
        if any(node.written or is_ordered(node) for node in walk(nodes)):
            for node in walk(nodes):
                self._merge_classes(node)
            self._scan(nodes)

    def last_write(self, value: Value) -> list[int]:
        """Return the write, if any, that leaves a value as it is after all the nodes."""
        storage = self._find(value.name)
        return [self._last_writes[storage]] if storage in self._last_writes else []

    def _scan(self, nodes: Sequence[Node]) -> None:
        readers: dict[str, list[int]] = {}
        last_effect: list[int] = []
        for position, node in enumerate(nodes):
            inner = list(walk([node]))
            written = dict.fromkeys(storage for each in inner for storage in self._written(each))
            read = (self._find(link.value.name) for link in node.needs() if link.need >= Need.DATA)
            touched = dict.fromkeys([*read, *written])
            self.sees[position] = [self._last_writes[s] for s in touched if s in self._last_writes]
            self.waits_for[position] = [i for storage in written for i in readers.pop(storage, ())]
            for storage in touched:
                if storage in written:
                    self._last_writes[storage] = position
                else:
                    readers.setdefault(storage, []).append(position)
            if any(map(is_ordered, inner)):
                self.waits_for[position] += last_effect
                last_effect = [position]

    def _written(self, node: Node) -> list[str]:
        if is_built_in(node, "call"):
            return [_ESCAPED]
        storages = [self._find(value.name) for value in node.written]
        if not is_built_in(node, "update"):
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
            if (
                _is_container(result)
                or annotation.result(index).escapes
                or is_built_in(node, "input")
            ):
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
    elif not is_built_in(node, "update"):
        annotation = node.annotation
        for index, value in enumerate(node.outputs):
            sources = [node.inputs[i] for i in annotation.sources(index, len(node.inputs))]
            holds_any = annotation.result(index).escapes or _is_container(value)
            yield value, node.inputs if holds_any else sources
        yield from ((value, node.inputs) for value in node.written if _is_container(value))


def _is_container(value: Value) -> bool:
    return not isinstance(value.type, TensorType | ScalarType)
