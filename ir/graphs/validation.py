"""Checking a graph's structure, and the scope in which facts about its symbols may speak."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..terms import Given, Sort, Term, as_facts, free_variables
from .errors import GraphError, outside_block
from .graph import Graph, require_graph
from .nodes import Node, Value, walk
from .operators import Trait
from .symbols import symbols_in, terms_in


def check_graph(graph: Graph) -> None:
    """Raise ``GraphError`` unless names are unique and all is defined before use, and in scope."""
    checker = _Checker(graph)
    checker.check_nodes(graph.nodes, is_nested=False)
    checker.use("the graph's outputs", graph.outputs)
    checker.use("the extra dependencies", (v for pair in graph.extra_dependencies for v in pair))


class _Checker:
    def __init__(self, graph: Graph) -> None:
        self._node_names: set[str] = set()
        self._value_names: set[str] = set()
        self._visible: dict[str, Value] = {}
        self._versions: set[str] = set()
        # Symbols that a node binds; any other comes from the caller.
        self._unbound = {v.name for node in graph.walk() for v in node.outputs if v.is_scalar}
        self._unbound.update(name for node in graph.walk() for name in _counter(node))

    def use(self, user: str, values: Iterable[Value]) -> None:
        for value in values:
            found = self._visible.get(value.name)
            if found is None or (found is not value and found.type != value.type):
                raise GraphError(f"{user}: ({value}) is not defined at that point")

    def check_nodes(self, nodes: Sequence[Node], *, is_nested: bool) -> None:
        for node in nodes:
            where = f"node {node.name!r}"
            _add_name(self._node_names, node.name, "nodes")
            self.use(where, node.inputs)
            self.use(where, (link.value for link in node.links))
            self._check_symbols(node)
            self._check_storage(node, is_nested)
            for block in node.blocks:
                self._define(block.parameters, _counter(node))
                self.check_nodes(block.nodes, is_nested=True)
                self.use(f"the results of a block of {where}", block.results)
                self._unbound.update(_counter(node))
                for value in (*block.parameters, *(v for n in block.nodes for v in n.outputs)):
                    del self._visible[value.name]
                    self._unbound.update([value.name] if value.is_scalar else ())
            self._define(node.outputs)

    def _define(self, values: Iterable[Value], counters: Sequence[str] = ()) -> None:
        for value in values:
            _add_name(self._value_names, value.name, "values")
            self._visible[value.name] = value
            self._unbound.discard(value.name)
        for name in counters:
            _add_name(self._value_names, name, "values or loop counters")
            self._unbound.discard(name)

    def _check_symbols(self, node: Node) -> None:
        if self._unbound:
            entries = [node.attributes["count"]] if _counter(node) else node.attributes.values()
            for name, _ in (symbol for term in terms_in(entries) for symbol in symbols_in(term)):
                if name in self._unbound:
                    raise GraphError(f"node {node.name!r}: {name!r} has no value at that point")

    def _check_storage(self, node: Node, is_nested: bool) -> None:
        is_update, is_persistent = node.has(Trait.UPDATE), node.has(Trait.PERSISTENT)
        if is_nested and (is_update or is_persistent or node.has(Trait.INPUT)):
            raise GraphError(f"node {node.name!r}: {node.operator.name} cannot be inside a block")
        if is_update:
            require_version(node.inputs[0], self._versions)
        if is_update or is_persistent:
            self._versions.add(node.outputs[0].name)


def require_version(target: Value, versions: set[str]) -> None:
    if target.name not in versions:
        raise GraphError(
            f"cannot update {target.name!r}: it is neither a persistent tensor nor an update's "
            "result; write other tensors in place with copy_"
        )


def _counter(node: Node) -> list[str]:
    return [node.attributes["counter"].payload] if node.has(Trait.LOOP) else []


def _add_name(names: set[str], name: str, kind: str) -> None:
    if name in names:
        raise GraphError(f"two {kind} are named {name!r}; names must be unique")
    names.add(name)


def block_symbols(graph: Graph) -> set[str]:
    """Return the loop counters, and the host scalars made inside blocks."""
    owners = [node for node in graph.nodes if node.blocks]
    inner = list(walk(inner for node in owners for block in node.blocks for inner in block.nodes))
    counters = (n.attributes["counter"] for n in (*owners, *inner) if n.has(Trait.LOOP))
    scalars = (value.name for node in inner for value in node.outputs if value.is_scalar)
    return {*scalars, *(counter.payload for counter in counters)}


def read_facts(graph: Graph, given: Given) -> tuple[Term, ...]:
    """Return ``given`` as terms. As in the builder, none may use a symbol that a block binds."""
    facts = as_facts(given, sorts=graph.symbols, default=Sort.INT64)
    if facts and (bound := block_symbols(graph) & free_variables(*facts).keys()):
        raise outside_block(min(bound))
    return facts


def global_facts(graph: Graph) -> tuple[Term, ...]:
    """Return the graph's facts that hold at every node. A file may also state some about blocks."""
    bound = block_symbols(graph) if graph.facts else set()
    return tuple(fact for fact in graph.facts if bound.isdisjoint(dict(symbols_in(fact))))


def with_facts(graph: Graph, given: Given) -> Graph:
    """Return the graph with more facts about its symbols."""
    require_graph(graph)
    facts = read_facts(graph, given)
    return replace(graph, facts=tuple(dict.fromkeys((*graph.facts, *facts)))) if facts else graph
