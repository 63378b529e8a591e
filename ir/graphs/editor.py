"""Making a changed copy of a graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any

from ..terms import Op, Term, substitute, var
from .drafting import Names
from .errors import GraphError
from .graph import Graph, require_graph
from .hazards import Hazards
from .inference import as_attributes
from .nodes import NO_ATTRIBUTES, Attributes, Block, Link, Node, Value
from .operators import Trait
from .registry import describe, describe_again, operator_table
from .symbols import change_terms, change_type, symbols_in
from .types import ValueType, same_layout
from .validation import check_graph


class GraphEditor:
    """Collects changes to a graph, at any depth, and applies them all in ``finish``.

    Untouched nodes are shared with the original, outputs keep their positions, and a view of a
    value whose layout changed gets its own layout inferred again.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", [2])
    >>> graph = b.build(x * 2)
    >>> editor = GraphEditor(graph)
    >>> editor.replace_node(graph.node("mul"), editor.make("add", [x, x]))
    >>> editor.finish().nodes[-1]
    add: float32[2] = add(x, x)
    """

    def __init__(self, graph: Graph) -> None:
        require_graph(graph)
        self.graph = graph
        self._before: dict[str, list[Node]] = {}
        self._instead: dict[str, Sequence[Node]] = {}
        self._after: dict[str, list[Node]] = {}
        self._substitutes: dict[str, Value] = {}
        self._term_changes: list[Callable[[Term], Term]] = []

    def make(
        self,
        operator: str,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any] = NO_ATTRIBUTES,
        *,
        name: str | None = None,
        like: Node | None = None,
    ) -> Node:
        """Return a new node, not yet placed, with the links, priority and device of ``like``.

        ``name`` may be that of a node which this edit removes or replaces.
        """
        # The module that a library's node came from goes with its place, not with its operator.
        if like is not None and like.has(Trait.LIBRARY) and operator not in operator_table():
            attributes = {"module": like.attributes["module"], **attributes}
        found, options, (types, cost, workspace) = describe(operator, inputs, attributes)
        name = self._names.fresh(operator) if name is None else name
        self._names.taken.add(name)
        builder = inputs[0].builder if inputs else None
        names = self._names.of_results(name, len(types))
        outputs = tuple(Value(*pair, builder) for pair in zip(names, types, strict=True))
        node = Node(name, found, tuple(inputs), outputs, options, cost, workspace)
        if like is None:
            return node
        return replace(node, links=like.links, priority=like.priority, device=like.device)

    def copy(self, node: Node, values: Mapping[str, Value] = NO_ATTRIBUTES) -> Node:
        """Return a node, not yet placed, that repeats ``node`` and its draws under new names.

        It reads ``values[name]`` in the place of each value so named.
        """
        return Renamer(self._names, values).node(node)

    def insert_before(self, anchor: Node, *nodes: Node) -> None:
        self._before.setdefault(self._name_of(anchor), []).extend(nodes)

    def insert_after(self, anchor: Node, *nodes: Node) -> None:
        self._after.setdefault(self._name_of(anchor), []).extend(nodes)

    def remove(self, node: Node) -> None:
        """Drop a node. Whatever used its results must be removed or redirected too."""
        self._instead[self._name_of(node)] = ()

    def replace_node(self, old: Node, *new: Node) -> None:
        """Put nodes in the place of one; the last one's results, if as many, stand for its own."""
        self._instead[self._name_of(old)] = new
        if new and len(new[-1].outputs) == len(old.outputs):
            for value, substitute_value in zip(old.outputs, new[-1].outputs, strict=True):
                self.replace_value(value, substitute_value)

    def replace_value(self, old: Value, new: Value) -> None:
        """Make every use of ``old`` a use of ``new``, except before ``new`` is defined."""
        if old.name != new.name:
            self._substitutes[old.name] = new

    def change_terms(self, change: Callable[[Term], Term]) -> None:
        """Rewrite each term in the types, attributes and costs. ``change`` must keep values."""
        self._term_changes.append(change)

    def finish(self) -> Graph:
        """Return the changed graph, or raise ``GraphError`` if it is not well formed."""
        scalars = {v.symbol: self._last(v).symbol for v in self._replaced() if v.is_scalar}
        copier = _Copier(
            self, [*([_substitution(scalars)] if scalars else []), *self._term_changes]
        )
        nodes = copier.nodes(self.graph.nodes)
        pairs = (copier.values(pair) for pair in self.graph.extra_dependencies)
        extra = tuple((v, w) for v, w in pairs if v.name in copier.defined)
        outputs = copier.values(self.graph.outputs)
        facts = tuple(map(_substitution(scalars), self.graph.facts))
        graph = Graph(self.graph.name, nodes, outputs, facts, extra, self.graph.declared)
        check_graph(graph)
        if copier.views_changed:
            _check_writes(graph, copier.views_changed)
        return graph

    @cached_property
    def _names(self) -> Names:
        nodes = list(self.graph.walk())
        values = (value for node in nodes for value in (*node.outputs, *_parameters(node)))
        return Names(
            [*(node.name for node in nodes), *(v.name for v in values), *self.graph.symbols]
        )

    def _name_of(self, node: Node) -> str:
        return self.graph.node(node.name).name

    def _replaced(self) -> list[Value]:
        return [
            v for node in self.graph.walk() for v in node.outputs if v.name in self._substitutes
        ]

    def _last(self, value: Value) -> Value:
        for _ in range(len(self._substitutes) + 1):
            if value.name not in self._substitutes:
                return value
            value = self._substitutes[value.name]
        raise GraphError(f"the replacements of {value.name!r} form a cycle")


class _Copier:
    """One walk that applies an editor's changes."""

    def __init__(self, editor: GraphEditor, changes: Sequence[Callable[[Term], Term]]) -> None:
        self._editor, self._changes = editor, changes
        self._changed: dict[Term, Term] = {}
        self._substitutes = dict(editor._substitutes)
        self.defined: dict[str, Value] = {}
        self.views_changed: set[str] = set()  # Views that became copies, and the reverse.
        self._depths: dict[str, int] = {}
        self._depth = 0

    def values(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(map(self._value, values))

    def _value(self, value: Value) -> Value:
        """Return the last defined value in the chain of a value's replacements."""
        best, seen = self.defined.get(value.name, value), {value.name: None}
        while (new := self._substitutes.get(value.name)) is not None and new.name not in seen:
            value, seen[new.name] = new, None
            best = self.defined.get(new.name, best)
        # Shortening the chain keeps a long run of replacements linear. Past a block's end, a
        # replacement made inside it is gone, so a chain that leads into a block stays whole.
        if self._depths.get(best.name, 0) <= self._depths.get(next(iter(seen)), 0):
            self._substitutes.update(dict.fromkeys(takewhile(best.name.__ne__, seen), best))
        return best

    def nodes(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        editor = self._editor
        return tuple(
            self._node(each)
            for node in nodes
            for each in (
                *editor._before.get(node.name, ()),
                *editor._instead.get(node.name, (node,)),
                *editor._after.get(node.name, ()),
            )
        )

    def _node(self, old: Node) -> Node:
        inputs = self.values(old.inputs)
        links = tuple(dict.fromkeys(Link(self._value(value), need) for value, need in old.links))
        blocks = tuple(map(self._block, old.blocks))
        node = old
        if inputs != old.inputs or links != old.links or blocks != old.blocks:
            node = replace(old, inputs=inputs, links=links, blocks=blocks)
        if self._changes:
            node = self._with_changed_terms(node)
        # What a node was made for, its terms changed, is what its stated types describe.
        was, now = _operands(old), _operands(node)
        is_same = same_layout if node.has(Trait.LIBRARY) else eq
        if not all(is_same(self._type(a.type), b.type) for a, b in zip(was, now, strict=False)) or (
            node.blocks != old.blocks and not self._changes
        ):
            operator, attributes, (types, cost, workspace) = describe_again(node)
            outputs = tuple(map(_retyped, node.outputs, types))
            node = replace(node, operator=operator, attributes=attributes)
            node = replace(node, outputs=outputs, cost=cost, workspace=workspace)
            if node.has(Trait.VIEW) != old.has(Trait.VIEW):
                self.views_changed.add(node.name)
        self._define(node.outputs)
        return node

    def _define(self, values: Iterable[Value]) -> None:
        for value in values:
            self.defined[value.name], self._depths[value.name] = value, self._depth

    def _block(self, block: Block) -> Block:
        parameters = tuple(_retyped(value, self._type(value.type)) for value in block.parameters)
        self._depth += 1
        self._define(parameters)
        fields = parameters, self.nodes(block.nodes), self.values(block.results)
        self._depth -= 1
        for value in (*parameters, *(value for node in fields[1] for value in node.outputs)):
            self.defined.pop(value.name, None)
        return block if fields == (block.parameters, block.nodes, block.results) else Block(*fields)

    def _with_changed_terms(self, node: Node) -> Node:
        entries = {
            key: entry if node.blocks and key == "counter" else change_terms(entry, self._term)
            for key, entry in node.attributes.items()
        }
        return replace(
            node,
            outputs=tuple(_retyped(value, self._type(value.type)) for value in node.outputs),
            attributes=Attributes(entries) if node.blocks else as_attributes(entries),
            cost=self._term(node.cost),
            workspace=self._term(node.workspace),
        )

    def _type(self, kind: ValueType) -> ValueType:
        return change_type(kind, self._term) if self._changes else kind

    def _term(self, term: Term) -> Term:
        if term not in self._changed:
            changed = term
            for change in self._changes:
                changed = changed if changed.op is Op.CONST else change(changed)
            self._changed[term] = changed
        return self._changed[term]


def _check_writes(graph: Graph, views_changed: Container[str]) -> None:
    """Whether a node shares its operand's memory matters if either is written later."""
    hazards = Hazards(graph.nodes)
    for position, node in enumerate(graph.nodes):
        for value in (*node.inputs, *node.outputs) if node.name in views_changed else ():
            if max(hazards.last_write(value), default=0) > position:
                raise GraphError(
                    f"the new layout of {node.inputs[0].name!r} changes whether {node.name!r} is "
                    f"a view of it, and {value.name!r} is written later: keep the old layout"
                )


def _substitution(replacements: Mapping[Term, Term]) -> Callable[[Term], Term]:
    return lambda term: (
        substitute(term, replacements) if replacements and symbols_in(term) else term
    )


def _parameters(node: Node) -> list[Value]:
    return [value for block in node.blocks for value in block.parameters]


def _operands(node: Node) -> list[Value]:
    return [*node.inputs, *(value for block in node.blocks for value in block.results)]


def _retyped(value: Value, kind: ValueType) -> Value:
    return value if kind == value.type else replace(value, type=kind)


class Renamer:
    """Copies nodes, giving a fresh name to all that they define: values, counters and scalars."""

    def __init__(self, names: Names, values: Mapping[str, Value]) -> None:
        self._names, self._outer = names, values
        self._inner: dict[str, Value] = {}
        self._symbols: dict[Term, Term] = {}

    def node(self, node: Node) -> Node:
        name = self._names.fresh(node.name)
        if node.has(Trait.LOOP):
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
