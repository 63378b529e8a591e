"""A second run of a node, under new names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..terms import Term, substitute, var
from .drafting import Names
from .graph import is_built_in
from .nodes import Attributes, Block, Link, Node, Value
from .symbols import change_terms, change_type


class Renamer:
    """Copies nodes, giving a fresh name to all that they define: values, counters and scalars."""

    def __init__(self, names: Names, values: Mapping[str, Value]) -> None:
        self._names, self._outer = names, values
        self._inner: dict[str, Value] = {}
        self._symbols: dict[Term, Term] = {}

    def node(self, node: Node) -> Node:
        name = self._names.fresh(node.name)
        if is_built_in(node, "loop"):
            counter = node.attributes["counter"]
            self._symbols[counter] = var(self._names.fresh(counter.payload), counter.sort)
        blocks = tuple(map(self._block, node.blocks))
        names = self._names.of_results(name, len(node.outputs))
        return replace(
            node,
            name=name,
            inputs=self._values(node.inputs),
            outputs=tuple(map(self._define, node.outputs, names)),
            attributes=Attributes(
                (k, change_terms(v, self._term)) for k, v in node.attributes.items()
            ),
            cost=self._term(node.cost),
            workspace=self._term(node.workspace),
            links=tuple(Link(self._link_target(value), need) for value, need in node.links),
            blocks=blocks,
            stream=(node.stream or node.name) if node.operator.random else None,
        )

    def _block(self, block: Block) -> Block:
        parameters = tuple(self._define(v, self._names.fresh(v.name)) for v in block.parameters)
        return Block(parameters, tuple(map(self.node, block.nodes)), self._values(block.results))

    def _define(self, old: Value, name: str) -> Value:
        new = self._inner[old.name] = Value(name, change_type(old.type, self._term), old.builder)
        if old.is_scalar:
            self._symbols[old.symbol] = new.symbol
        return new

    def _values(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(self._inner.get(v.name, self._outer.get(v.name, v)) for v in values)

    def _link_target(self, value: Value) -> Value:
        """An outer scalar's symbol stays in the terms, so the link to it stays too."""
        is_outer_scalar = value.is_scalar and value.name not in self._inner
        return value if is_outer_scalar else self._values([value])[0]

    def _term(self, term: Term) -> Term:
        return substitute(term, self._symbols) if self._symbols else term
