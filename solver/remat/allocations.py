"""The buffers that a graph allocates, and the room that its nodes need while they run."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from factfold.ir import (
    Block,
    Graph,
    ListType,
    Node,
    ScalarType,
    Sort,
    TensorType,
    Term,
    Trait,
    TupleType,
    Value,
    as_size,
    free_variables,
    maximum,
    var,
    walk,
)

from ..alias.db import AliasDb
from .errors import PlanError


class Allocation(NamedTuple):
    """A counted buffer. ``holders`` are the tensor results that refer to it when it is made.

    There are none if anything else may refer to it too, so that it cannot be moved into an arena.
    """

    name: str
    size: Term
    holders: tuple[str, ...] = ()


class Allocations:
    """Numbers the buffers, and says which each top-level node makes and each value keeps alive.

    A node with blocks is one step. What it allocates inside is its workspace, except for the
    storages that outlive it, which are its buffers.
    """

    def __init__(self, graph: Graph, aliases: AliasDb) -> None:
        self._aliases = aliases
        self._numbers: dict[str, int] = {}
        self._escaped = {
            name for node in graph.walk() for value in _escaping(node) for name in self._of(value)
        }
        self._contained = self._escaped | {
            name
            for node in graph.walk()
            for value in node.outputs
            if not isinstance(value.type, TensorType)
            for name in self._of(value)
        }
        self._run_time = run_time_symbols(graph)
        self.ceilings: dict[str, Term] = {}
        """Symbols that stand for the largest value of a size that varies within one step."""
        self.buffers: list[Allocation] = []
        self.makes: dict[str, range] = {}
        self.workspaces: dict[str, Term] = {}
        for node in graph.nodes:
            first = len(self.buffers)
            self.workspaces[node.name] = (self._add_nested if node.blocks else self._add)(node)
            self.makes[node.name] = range(first, len(self.buffers))
        self.escaped = self._numbered(self._escaped)
        """The buffers that code outside the graph may go on using."""

    def held_by(self, value: Value) -> tuple[int, ...]:
        return self._numbered(self._of(value))

    def _of(self, value: Value) -> frozenset[str]:
        return self._aliases.storages(value)

    def _numbered(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(sorted({self._numbers[name] for name in names if name in self._numbers}))

    def _fresh(self, node: Node) -> dict[str, Term]:
        """Return the bytes of each storage that a node allocates itself."""
        if node.operator.external or node.blocks or node.has(Trait.CONTAINER):
            return {}
        fresh = (value for value in node.outputs if value.name in self._of(value))
        sizes = {value.name: list(_tensor_bytes(value)) for value in fresh}
        return {name: total(parts) for name, parts in sizes.items() if parts}

    def _new_buffer(self, allocation: Allocation, storages: Iterable[str]) -> None:
        self._numbers.update(dict.fromkeys(storages, len(self.buffers)))
        self.buffers.append(allocation)

    def _add(self, node: Node) -> Term:
        tensors = {value.name for value in node.outputs if isinstance(value.type, TensorType)}
        for name, size in self._fresh(node).items():
            movable = name in tensors and name not in self._escaped
            self._new_buffer(Allocation(name, size, (name,) if movable else ()), [name])
        return node.workspace

    def _add_nested(self, node: Node) -> Term:
        """Number the storages that outlive a node with blocks, and return its workspace."""
        sizes: dict[str, Term] = {}
        rooms: dict[str, tuple[Term, dict[str, Term]]] = {}
        for inner in reversed(list(walk([node]))):
            fresh = {name: self._ceiling(size) for name, size in self._fresh(inner).items()}
            sizes |= fresh
            room = total([self._ceiling(inner.workspace), *fresh.values()])
            nested = self._nested_room(inner, rooms, sizes) if inner.blocks else None
            rooms[inner.name] = nested or (room, fresh)
        room, all_copies = rooms[node.name]

        first = len(self.buffers)
        choices: dict[tuple[str, ...], list[str]] = {}
        for name, size in all_copies.items():
            holders = tuple(value.name for value in node.outputs if name in self._of(value))
            if name in self._contained:
                self._new_buffer(Allocation(name, size), [name])
            elif holders:
                choices.setdefault(holders, []).append(name)
        for holders, names in choices.items():
            # Each tensor result is one storage, whichever branch or iteration made it.
            largest = reduce(maximum, (sizes[name] for name in names))
            size = total([largest] * len(holders))
            self._new_buffer(Allocation(", ".join(holders), size, holders), names)
        outputs = total(buffer.size for buffer in self.buffers[first:])
        return maximum(room - outputs, 0)

    def _nested_room(
        self, node: Node, rooms: dict[str, tuple[Term, dict[str, Term]]], sizes: dict[str, Term]
    ) -> tuple[Term, dict[str, Term]]:
        """Bound all that a node's blocks hold at once, and all live copies of each storage."""
        needs = []
        all_copies: dict[str, Term] = {}
        for block in node.blocks:
            need = [self._ceiling(node.workspace)]
            for inner in block.nodes:
                room, copies = rooms.pop(inner.name)
                need.append(room)
                all_copies |= copies
            if node.has(Trait.LOOP):
                need += self._earlier_iterations(node, block, all_copies, sizes)
            needs.append(total(need))
        return reduce(maximum, needs), all_copies

    def _earlier_iterations(
        self, loop: Node, body: Block, all_copies: dict[str, Term], sizes: dict[str, Term]
    ) -> list[Term]:
        """Return the bytes that earlier iterations leave alive, adding them to ``all_copies``."""
        left = []
        for name in all_copies:
            if name in self._contained:  # A list may collect one from every iteration.
                earlier = self._ceiling(maximum(loop.attributes["count"] - 1, 0))
                left.append(all_copies[name] * earlier)
                all_copies[name] += left[-1]
        for parameter in body.parameters:
            names = sorted(self._of(parameter).intersection(all_copies) - self._contained)
            if names:
                left.append(reduce(maximum, (sizes[name] for name in names)))
        return left

    def _ceiling(self, size: Term) -> Term:
        if self._run_time.isdisjoint(free_variables(size)):
            return size
        name = f"most{len(self.ceilings)}.bytes"
        self.ceilings[name] = size
        return var(name, Sort.INT64)


def run_time_symbols(graph: Graph) -> set[str]:
    """Return the symbols that only a run gives values to: host scalars and loop counters."""
    names: set[str] = set()
    for node in graph.walk():
        values = (*node.outputs, *(value for block in node.blocks for value in block.parameters))
        names.update(value.name for value in values if isinstance(value.type, ScalarType))
        if node.has(Trait.LOOP):
            names.add(node.attributes["counter"].payload)
    return names


def total(terms: Iterable[Term]) -> Term:
    """Return a sum of sizes, with equal terms gathered so that it stays small."""
    zero = as_size(0)
    parts = [t if n == 1 else t * n for t, n in Counter(terms).items() if t is not zero]
    return reduce(Term.__add__, parts) if parts else zero


def _escaping(node: Node) -> Iterator[Value]:
    if node.operator.external:
        yield from node.outputs  # What is stored in the caller's list stays with the caller.
    elif not node.blocks and not node.has(Trait.CONTAINER):
        annotation = node.annotation
        yield from (v for i, v in enumerate(node.inputs) if annotation.argument(i).escapes)
        yield from (v for i, v in enumerate(node.outputs) if annotation.result(i).escapes)


def _tensor_bytes(value: Value) -> Iterator[Term]:
    kinds = [value.type]
    while kinds:
        kind = kinds.pop()
        if isinstance(kind, TensorType):
            yield kind.nbytes if kind.storage_bytes is None else kind.storage_bytes
        elif isinstance(kind, TupleType):
            kinds += kind.items
        elif isinstance(kind, ListType):
            raise PlanError(
                f"cannot plan {value.name!r}: it is a new list of unknown length, so its bytes "
                "are unknown; have its operator return a tuple, or one result per tensor"
            )
