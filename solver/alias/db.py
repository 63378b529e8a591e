"""Alias queries about a graph."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from factfold.ir import (
    Displayable,
    Given,
    Graph,
    Node,
    TensorType,
    Term,
    Trait,
    UsageError,
    Value,
    ValueRef,
    read_facts,
    require_graph,
    walk,
)

from .dag import MemoryDAG, bit_set
from .flow import Flow
from .moves import Move, find_move
from .refinement import Refinement
from .storages import Storages
from .views import Overlap

if TYPE_CHECKING:
    from pyroaring import FrozenBitMap


class AliasDb(Displayable):
    """Which values of a graph may share memory, and what its nodes read and write.

    "No" holds in every run that meets the graph's facts and ``given``. Two values inside one loop
    are compared within one iteration. Values and nodes may be passed by name. The points-to graph
    answers first; the prover sees only what that cannot rule out.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> t, k = b.input("t", ["n"]), b.symbol("k")
    >>> head, tail = t[:k], t[k:]
    >>> db = AliasDb(b.build(head, tail))
    >>> db.may_alias(head, t), db.may_alias(head, tail), db.storages(tail)
    (True, False, frozenset({'t'}))
    """

    def __init__(self, graph: Graph, given: Given = (), *, work_limit: int | None = None) -> None:
        require_graph(graph)
        self.graph = graph
        is_bare = isinstance(given, tuple) and not given
        self.given = () if is_bare else read_facts(graph, given)
        self._work_limit = work_limit
        self._flow = Flow(graph)
        self._location_cache: dict[ValueRef, FrozenBitMap] = {}
        self._reach_cache: dict[ValueRef, FrozenBitMap] = {}
        # Of the pairs that the points-to graph could not tell apart.
        self._answers: dict[ValueRef, dict[ValueRef, bool]] = {}
        self._effects: dict[str, tuple[FrozenBitMap, FrozenBitMap]] = {}

    def __repr__(self) -> str:
        return f"<AliasDb of {self.graph.name}: {len(self._flow.elements)} values>"

    def __getstate__(self) -> tuple[Graph, tuple[Term, ...], int | None]:
        return self.graph, self.given, self._work_limit

    def __setstate__(self, state: tuple[Graph, tuple[Term, ...], int | None]) -> None:
        AliasDb.__init__(self, state[0], state[1], work_limit=state[2])

    @property
    def dag(self) -> MemoryDAG:
        """The points-to graph, whose elements have the values' names. Do not change it."""
        return self._flow.dag

    def may_alias(self, a: ValueRef, b: ValueRef) -> bool:
        """Whether two tensors may share a byte, or two containers be one."""
        known = self._location_cache
        try:
            return known[a].intersect(known[b]) and self._answers[a][b]
        except (KeyError, TypeError):
            pass
        return self._locations(a).intersect(self._locations(b)) and self._survives_proof(a, b)

    def may_contain_alias(
        self, a: ValueRef | Iterable[ValueRef], b: ValueRef | Iterable[ValueRef]
    ) -> bool:
        """Whether two values or groups may share memory, counting all that they hold."""
        one: Any = a
        other: Any = b
        try:
            if (answer := self._answers[one].get(other)) is not None:
                return answer
            if not self._reach_cache[one].intersect(self._reach_cache[other]):
                return False
        except (KeyError, TypeError):
            pass
        if _is_group(a) or _is_group(b):
            others = _members(b)
            return any(self.may_contain_alias(x, y) for x in _members(a) for y in others)
        return self._reach(one).intersect(self._reach(other)) and self._survives_proof(one, other)

    def overlap(self, a: ValueRef, b: ValueRef) -> Overlap:
        """Say why two tensors are disjoint, or give a witness that they are not."""
        first, second = self.graph.value(a), self.graph.value(b)
        for value in (first, second):
            if not isinstance(value.type, TensorType):
                raise UsageError(f"({value}) is not a tensor; ask may_contain_alias instead")
        if not self._locations(first).intersect(self._locations(second)):
            return Overlap("disjoint", "they have no storage in common")
        return self._refinement.overlap(first, second)

    def has_writers(self, value: ValueRef) -> bool:
        """Whether any node may write a storage of the value, through whichever view."""
        return self._locations(value).intersect(self._written)

    def escapes(self, value: ValueRef) -> bool:
        """Whether it may alias a wildcard: it is an input, or containers or unknown code see it."""
        return self._flow.escapes(self.graph.value(value).name)

    def leaves_scope(self, value: ValueRef) -> bool:
        """Whether it escapes, or its reach meets that of an input, output or persistent tensor."""
        return self.escapes(value) or self._reach(value).intersect(self._visible)

    def storages(self, value: ValueRef) -> frozenset[str]:
        """The values whose allocations it may keep alive: itself too, if it may be a new one.

        Unlike the other answers, this one is not blurred by wildcards.
        """
        return self._storages.of(self.graph.value(value))

    def locations(self, *values: ValueRef) -> frozenset[str]:
        """Where reading these values may look, in the names that ``reads`` and ``writes`` use."""
        if len(values) == 1:
            return self.dag.location_names(self._reach(*values))
        indices = self._flow.indices([self.graph.value(value) for value in values])
        return self.dag.location_names(self.dag.reach_of_all(indices))

    def reads(self, node: Node | str) -> frozenset[str]:
        """The locations that a node or its blocks may read: values' names, and wildcards'."""
        return self.dag.location_names(self._effects_of(self._node(node))[0])

    def writes(self, node: Node | str) -> frozenset[str]:
        """The locations that a node or its blocks may write. A hazard shares one with ``reads``."""
        return self.dag.location_names(self._effects_of(self._node(node))[1])

    def conflict(self, a: Node | str, b: Node | str) -> bool:
        """Whether one node may write bytes that the other reads or writes."""
        first, second = self._node(a), self._node(b)
        return self._clobbers(first, second) or self._clobbers(second, first)

    def check_move(
        self, node: Node | str, *, before: Node | str | None = None, after: Node | str | None = None
    ) -> Move:
        """Say whether a node can go directly before or after another of its block, and how.

        This is the dry run of ``move_node``, which acts on its verdict.
        """
        target = after if before is None else before
        if target is None or (before is not None and after is not None):
            raise UsageError("say where the node goes with exactly one of before= and after=")
        mover, anchor = self._node(node), self._node(target)
        scope = self._flow.scopes.get(mover.name)
        if scope is not self._flow.scopes.get(anchor.name):
            return Move(reason=f"{mover.name!r} and {anchor.name!r} lie in different blocks")
        block = self.graph.nodes if scope is None else scope.node.blocks[scope.branch].nodes
        return find_move(self, block, mover, anchor, is_after=before is None)

    def _clobbers(self, writer: Node, other: Node) -> bool:
        written = self._effects_of(writer)[1]
        if not written.intersect(self._effects_of(other)[0]):
            return False
        # Some nodes are not confined to their arguments, and an update ends a whole version.
        if writer.has(Trait.UPDATE) or any(
            n.has(Trait.UNKNOWN_CODE) or n.has(Trait.WHOLE_STORAGE) for n in walk([writer, other])
        ):
            return True
        targets = [value for inner in walk([writer]) for value in self._written_by(inner)]
        touched = [value for inner in walk([other]) for value in inner.inputs]
        return any(not isinstance(target.type, TensorType) for target in targets) or any(
            self._locations(target).intersect(self._reach(value))
            and self._survives_proof(target, value)
            for target in targets
            for value in touched
        )

    def _survives_proof(self, a: ValueRef, b: ValueRef) -> bool:
        answer = self._answers.setdefault(a, {}).get(b)
        if answer is None:
            first, second = self.graph.value(a), self.graph.value(b)
            are_tensors = isinstance(first.type, TensorType) and isinstance(second.type, TensorType)
            answer = not (are_tensors and self._refinement.are_disjoint(first, second))
            self._answers[a][b] = self._answers.setdefault(b, {})[a] = answer
        return answer

    def _locations(self, ref: ValueRef) -> FrozenBitMap:
        name = self.graph.value(ref).name
        return self._location_cache.setdefault(ref, self._flow.locations(name))

    def _reach(self, ref: ValueRef) -> FrozenBitMap:
        name = self.graph.value(ref).name
        self._answers.setdefault(ref, {})
        return self._reach_cache.setdefault(ref, self._flow.reach(name))

    def _node(self, ref: Node | str) -> Node:
        name = ref.name if isinstance(ref, Node) else ref
        if not isinstance(name, str):
            raise UsageError(f"expected a node or its name, not {ref!r}; see Graph.producer")
        return self.graph.node(name)

    def _effects_of(self, node: Node) -> tuple[FrozenBitMap, FrozenBitMap]:
        if node.name not in self._effects:
            inner = list(walk([node]))
            used = self._flow.indices([value for each in inner for value in each.inputs])
            written = self._flow.writes(inner, self._written_by)
            read = bit_set((), written, *map(self.dag.reach_bits, used))
            self._effects[node.name] = read, written
        return self._effects[node.name]

    def _written_by(self, node: Node) -> tuple[Value, ...]:
        written = node.written
        switch = written and node.attributes.get(node.operator.writes_when or "")
        if isinstance(switch, Term) and self._refinement.never_holds(switch, node):
            return ()
        return written

    @cached_property
    def _written(self) -> FrozenBitMap:
        return self._flow.writes(self._flow.writers, self._written_by)

    @cached_property
    def _visible(self) -> FrozenBitMap:
        state = [node.outputs[0] for node in self.graph.nodes if node.has(Trait.PERSISTENT)]
        visible = self._flow.indices([*self.graph.inputs, *state, *self.graph.outputs])
        return self.dag.reach_of_all(visible)

    @cached_property
    def _storages(self) -> Storages:
        return Storages(self._flow)

    @cached_property
    def _refinement(self) -> Refinement:
        return Refinement(self._flow, self.given, self._work_limit)


def _is_group(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | Value)


def _members(values: Any) -> list[ValueRef]:
    return list(values) if _is_group(values) else [values]
