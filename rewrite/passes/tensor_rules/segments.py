"""Cutting a graph into runs of pure nodes whose operands nothing overwrites meanwhile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from factfold.ir import (
    Graph,
    Need,
    Node,
    TensorType,
    Trait,
    Value,
    has_definition,
    is_available,
    same_layout,
    same_strides,
    symbols_in,
    terms_of_type,
    walk,
)
from factfold.solver import AliasDb

from ...tensors.kernels import SAME_IN_ANY_LAYOUT, depends_on_order, depends_on_sharing
from ...tensors.rule import is_pure
from ..operands import read_as_whole_storages
from .dialects import Dialect
from .operations import is_copy


class Root(NamedTuple):
    """A value that is used outside its segment, and what a value in its place must be like.

    ``base`` is the operand of the segment whose memory it views, or None if the segment made that.
    """

    value: Value
    base: str | None
    is_written: bool
    is_exposed: bool
    keeps_place: bool
    may_be_dense: bool

    def accepts(self, kind: TensorType, base: str | None, written: Container[str]) -> bool:
        """Tell whether a tensor with the same elements may stand for it."""
        own = cast("TensorType", self.value.type)
        if base != self.base and (self.is_exposed or base in written):
            return False
        if own.strides is None or self.keeps_place or (self.is_exposed and base is not None):
            return base == self.base and same_layout(own, kind)
        return same_strides(own, kind) or (self.may_be_dense and kind.is_contiguous)


@dataclass
class Segment:
    """``definitions`` says in built-in operators what some of the library's nodes compute."""

    nodes: list[Node]
    roots: list[Root]
    written: set[str]
    definitions: dict[str, Graph]
    is_nested: bool


def base_of(node: Node, position: int, bases: Sequence[str | None]) -> str | None:
    """Return whose memory a result lies in, given the same of the operands."""
    sources = node.annotation.sources(position, len(node.inputs))
    return bases[sources[0]] if sources else None


class Segmenter:
    """``mentioned`` has the operators of the rules, which count even without a definition.

    ``left_alone`` collects the operators that would be in a segment with ``real_algebra``.
    """

    def __init__(
        self, graph: Graph, dialect: Dialect | None, mentioned: Container[str], real_algebra: bool
    ) -> None:
        self._graph, self._dialect, self._aliases = graph, dialect, AliasDb(graph)
        self._mentioned, self._real_algebra = mentioned, real_algebra
        self._definitions: dict[str, Graph] = {}
        self._outputs = {value.name for value in graph.outputs}
        self._tied = {value.name for pair in graph.extra_dependencies for value in pair}
        self._scalars = {v.name for node in graph.walk() for v in node.outputs if v.is_scalar}
        factors = (v for node in graph.walk() if depends_on_sharing(node) for v in node.inputs)
        self._sharing_shows = self._aliases.locations(*() if real_algebra else factors)
        self._read_whole = read_as_whole_storages(self._aliases)
        self.left_alone: set[str] = set()

    def segments(self) -> Iterator[Segment]:
        blocks = (block.nodes for node in self._graph.walk() for block in node.blocks)
        for nodes in (self._graph.nodes, *blocks):
            for run in filter(None, self._runs(nodes)):
                yield self._segment(run, is_nested=nodes is not self._graph.nodes)

    def _runs(self, nodes: Sequence[Node]) -> Iterator[list[Node]]:
        aliases, run, touched = self._aliases, list[Node](), set[str]()
        for node in nodes:
            if self._may_rewrite(node):
                if run and (run[0].device, run[0].priority) != (node.device, node.priority):
                    yield run
                    run, touched = [], set()
                run.append(node)
                touched |= aliases.locations(*filter(aliases.has_writers, _tensors(node)))
            elif any(n.written or n.operator.side_effects for n in walk([node])):
                if not touched.isdisjoint(aliases.writes(node)):
                    yield run
                    run, touched = [], set()
        yield run

    def _may_rewrite(self, node: Node) -> bool:
        if not is_pure(node) or node.operator.external or node.cost.sort.is_float:
            return False
        if not self._stands_alone(node) or not is_available(node.operator.name):
            return False
        if node.has(Trait.LIBRARY):
            return self._dialect is not None and self._may_rewrite_call(node, self._dialect)
        if node.operator.opaque or (len(node.outputs) > 1 and not node.has(Trait.VIEW)):
            return False
        if has_definition(node):
            return not depends_on_order(node) or self._may_change_bits(node)
        return node.has(Trait.POINTWISE) or self._is_mentioned(node)

    def _may_rewrite_call(self, node: Node, dialect: Dialect) -> bool:
        if is_copy(node):
            return True
        if (definition := dialect.define(node)) is None:
            is_pointwise = node.has(Trait.POINTWISE) and len(node.outputs) == 1
            return (is_pointwise and self._real_algebra) or self._is_mentioned(node)
        self._definitions[node.name] = definition
        return all(map(self._may_change_bits, filter(_varies_in_library, definition.nodes)))

    def _is_mentioned(self, node: Node) -> bool:
        is_fresh = len(node.outputs) == 1 and node.annotation.is_fresh(0)
        return is_fresh and node.operator.name in self._mentioned and self._may_change_bits(node)

    def _may_change_bits(self, node: Node) -> bool:
        """Whether a node that may give other bits for operands in other layouts is rewritten."""
        if not self._real_algebra:
            self.left_alone.add(node.operator.name)
        return self._real_algebra

    def _stands_alone(self, node: Node) -> bool:
        """Whether only its operands tie it to its place, and its results lie in those or apart."""
        kinds = [cast("TensorType", value.type) for value in _tensors(node)]
        terms = (term for kind in kinds if self._scalars for term in terms_of_type(kind))
        producer, results = self._graph.producer, node.annotation.results
        return (
            all(need is Need.SHAPE and producer(v).has(Trait.INPUT) for v, need in node.links)
            and not any(name in self._scalars for term in terms for name, _ in symbols_in(term))
            and self._tied.isdisjoint(value.name for value in node.outputs)
            and len({kind.device for kind in kinds}) == 1
            and not any("complex" in kind.dtype for kind in kinds)
            and not any(alias.escapes for alias in (*results, *node.annotation.arguments))
            and (len(node.inputs) == 1 or not any(alias.labels for alias in results))
        )

    def _segment(self, nodes: list[Node], is_nested: bool) -> Segment:
        aliases, owners = self._aliases, dict[str, str]()
        for node in nodes:
            operands = [owners.get(value.name, value.name) for value in node.inputs]
            for position, value in enumerate(node.outputs):
                owners[value.name] = base_of(node, position, operands) or value.name
        # Views that must go on sharing a storage stay as they are, outside the segment.
        exposed = Counter(owners[r.value.name] for r in self._roots(nodes, owners) if r.is_exposed)
        shared = {name for name, count in exposed.items() if count > 1 and name in owners}
        views = (name for name, owner in owners.items() if owner != name)
        pinned = {name for name in views if owners[name] in shared or self._keeps_place(name)}
        nodes = [node for node in nodes if node.outputs[0].name not in pinned]
        operands = [value.name for node in nodes for value in node.inputs]
        written = set(filter(aliases.has_writers, operands))
        return Segment(nodes, [*self._roots(nodes, owners)], written, self._definitions, is_nested)

    def _roots(self, nodes: Sequence[Node], owners: dict[str, str]) -> Iterator[Root]:
        inside = {node.name for node in nodes}
        for value in (value for node in nodes for value in node.outputs):
            users = self._graph.users(value)
            outside = [user for user in users if user.name not in inside]
            if outside or not users or value.name in self._outputs:
                is_written = self._aliases.has_writers(value)
                is_factor = not self._sharing_shows.isdisjoint(self._aliases.locations(value))
                yield Root(
                    value,
                    None if owners[value.name] in owners else owners[value.name],
                    is_written,
                    is_exposed=is_written or is_factor or self._aliases.leaves_scope(value),
                    keeps_place=self._keeps_place(value.name),
                    may_be_dense=not is_written and all(map(self._ignores_layout, outside)),
                )

    def _keeps_place(self, name: str) -> bool:
        return bool(self._read_whole and self._read_whole & self._aliases.locations(name))

    def _ignores_layout(self, user: Node) -> bool:
        is_alike = user.has(Trait.POINTWISE) or self._real_algebra
        return user.operator.built_in and is_alike and not (user.blocks or user.written)


def _tensors(node: Node) -> tuple[Value, ...]:
    return *node.inputs, *node.outputs


def _varies_in_library(node: Node) -> bool:
    """Whether a library's kernel for a built-in operator may give other bits in another layout."""
    if node.has(Trait.POINTWISE) and not is_copy(node):
        return "float" in node.outputs[0].dtype and node.operator.name not in SAME_IN_ANY_LAYOUT
    return depends_on_order(node)
