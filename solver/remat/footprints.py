"""What each top-level node of a graph does to memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from factfold.ir import (
    Access,
    Graph,
    Link,
    Need,
    Node,
    ScalarType,
    TensorType,
    Term,
    Trait,
    Value,
    walk,
)

from ..alias.db import AliasDb
from .allocations import Allocations

_NOTHING: frozenset[str] = frozenset()
_ALWAYS_REPLAYABLE = (Trait.CONTAINER, Trait.ASSIGN, Trait.CONSTANT, Trait.BRANCH, Trait.LOOP)


@dataclass(frozen=True, slots=True)
class Footprint:
    """A node's effect on buffers (by number) and on the storages that anything writes (by name)."""

    node: Node
    needs: tuple[Link, ...]
    uses: tuple[int, ...]
    """The buffers that must be resident when it runs."""
    makes: range
    pins: tuple[int, ...]
    """The buffers that it changes or keeps a reference to, so that no new copy can replace them."""
    reads: frozenset[str]
    writes: frozenset[str]
    creates: frozenset[str]
    workspace: Term
    is_view: bool
    """It only names existing memory, so it is free and can run wherever its result is needed."""
    ordered: bool
    """It draws at random or has side effects, so its first run keeps its place among such."""
    replayable: bool
    """Running it again on the same contents gives the same result."""

    @property
    def access(self) -> Access:
        return Access(self.reads, self.writes, self.ordered)


class Footprints:
    """The footprint of every top-level node, and the buffers that each value keeps alive."""

    def __init__(self, graph: Graph) -> None:
        self._aliases = aliases = AliasDb(graph)
        self.allocations = Allocations(graph, aliases)
        writers = [node for node in graph.walk() if node.written or node.operator.side_effects]
        self._written = _NOTHING.union(*map(aliases.writes, writers))
        self._lists_change = any(_writes_container(node) for node in writers)
        self.holds: dict[str, tuple[int, ...]] = {}
        self.by_name = {node.name: self._footprint(node) for node in graph.nodes}

    def held_by(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(b for value in values for b in self.holds[value.name]))

    def _footprint(self, node: Node) -> Footprint:
        needs = tuple(node.needs())
        makes = self.allocations.makes[node.name]
        is_view = not makes and self._is_view(node)
        held = self.held_by(link.value for link in needs if link.need >= Need.DATA)
        for value in node.outputs:
            self.holds[value.name] = held if is_view else self.allocations.held_by(value)
        inner = list(walk([node])) if node.blocks else [node]
        kept = self.held_by(node.outputs)
        reads = writes = creates = _NOTHING
        if self._written and not is_view:
            creates = self._written & {value.name for each in inner for value in each.outputs}
            writes = self._aliases.writes(node) - creates
            linked = (value.name for value, need in node.links if need is Need.DATA)
            reads = (self._aliases.reads(node).union(linked) & self._written) - creates
            changed = (value for each in inner for value in each.written)
            kept += tuple(b for value in changed for b in self.allocations.held_by(value))
            if any(map(_writes_container, inner)):
                kept += held
        # A list's buffers include those that are only made, and appended, later.
        uses = tuple(b for b in dict.fromkeys((*held, *kept)) if b < makes.start)
        return Footprint(
            node=node,
            needs=needs,
            uses=uses,
            makes=makes,
            pins=() if is_view else tuple(b for b in dict.fromkeys(kept) if b < makes.start),
            reads=reads,
            writes=writes,
            creates=creates,
            workspace=self.allocations.workspaces[node.name],
            is_view=is_view,
            ordered=any(each.operator.random or each.operator.side_effects for each in inner),
            replayable=all(map(_is_replayable, inner)),
        )

    def _is_view(self, node: Node) -> bool:
        operator = node.operator
        if operator.external:
            return not node.links
        if node.blocks or node.written or operator.random or not _is_replayable(node):
            return False
        if node.has(Trait.CONTAINER):
            return not self._lists_change
        # A view reads no contents, unless it also takes a tensor that it does not alias.
        count = len(node.inputs)
        sources = [node.annotation.sources(index, count) for index in range(len(node.outputs))]
        aliased = {index for positions in sources for index in positions}
        return (
            bool(sources)
            and all(sources)
            and not operator.reads_on_host
            and is_zero(node.workspace)
            and all(isinstance(value.type, TensorType) for value in node.outputs)
            and all(
                isinstance(value.type, TensorType if index in aliased else ScalarType)
                for index, value in enumerate(node.inputs)
            )
        )


def is_zero(term: Term) -> bool:
    return not term.args and term.payload == 0


def _writes_container(node: Node) -> bool:
    written = (value.type for value in node.written)
    return node.has(Trait.UNKNOWN_CODE) or any(not isinstance(kind, TensorType) for kind in written)


def _is_replayable(node: Node) -> bool:
    operator = node.operator
    if operator.side_effects:
        return False
    # These forbid recomputations only for their writes or their blocks, which are judged apart.
    return (
        operator.repeatable
        or (operator.functional is not None and not operator.opaque)
        or (operator.writes_when is not None and not node.written)
        or not operator.traits.isdisjoint(_ALWAYS_REPLAYABLE)
    )
