"""The tensor graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import islice
from typing import Any

from ..display import Displayable
from ..errors import UsageError
from ..files import PathLike, write_json
from ..terms import Sort, Term
from .errors import GraphError, unknown_name
from .nodes import Node, Value, ValueRef, walk
from .operators import Trait
from .sizes import size_label
from .symbols import symbols_of_graph
from .writing import VERSION, as_version_1, encode_graph, fingerprint

_SHOWN_LINES = 40


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Displayable):
    """An immutable program over tensors: what running ``nodes`` in order does.

    Inputs, constants and persistent tensors are nodes too. ``facts`` hold of the symbols in every
    run. An extra dependency ``(v, w)`` says that whenever ``v`` is computed, so is ``w``. Make one
    with ``GraphBuilder`` or ``load_graph``, and a changed copy with ``GraphEditor``.
    """

    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...] = ()
    facts: tuple[Term, ...] = ()
    extra_dependencies: tuple[tuple[Value, Value], ...] = ()
    declared: tuple[Term, ...] = ()
    """Symbols that a run accepts even where no node mentions them, as after a rewrite."""

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(node.outputs[0] for node in self.nodes if node.has(Trait.INPUT))

    @cached_property
    def symbols(self) -> Mapping[str, Sort]:
        """The sort of every symbol in its terms: sizes, host scalars and loop counters."""

        return symbols_of_graph(self)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything but its name, which saving, loading and pickling keep."""
        return fingerprint(self)

    def walk(self) -> Iterator[Node]:
        """Yield every node in order, each followed by the nodes of its blocks."""
        return walk(self.nodes)

    def node(self, name: str) -> Node:
        if name not in self._nodes:
            raise unknown_name(f"graph {self.name!r}", "node", name, self._nodes)
        return self._nodes[name]

    def value(self, ref: ValueRef) -> Value:
        """Return this graph's value for a name, or for a value of the graph it was derived from."""
        name = ref.name if isinstance(ref, Value) else ref
        if not isinstance(name, str):
            raise GraphError(f"expected a value or its name, not {ref!r}")
        if name not in self._definitions and isinstance(ref, Value):
            raise GraphError(
                f"({ref}) is not in graph {self.name!r}: it belongs to a different graph, was "
                "made after the graph was built, or was removed by a rewrite"
            )
        if name not in self._definitions:
            raise unknown_name(f"graph {self.name!r}", "value", name, self._definitions)
        found = self._definitions[name][0]
        if isinstance(ref, Value) and ref is not found and ref.builder is not found.builder:
            raise GraphError(
                f"the value {name!r} belongs to a different graph than {self.name!r}; "
                "pass its name to mean this graph's value"
            )
        return found

    def producer(self, ref: ValueRef) -> Node:
        """Return the node that defines a value; for a loop-carried variable, its loop."""
        name = ref.name if isinstance(ref, Value) else ref
        return (self._definitions.get(name) or self._definitions[self.value(ref).name])[1]

    def users(self, ref: ValueRef) -> Sequence[Node]:
        """Return, once per use, the nodes with a value as an input, a link or a block's result."""
        return self._users.get(self.value(ref).name, ())

    def initial_state(self) -> dict[str, Any]:
        """Return new arrays that hold the persistent tensors' first values, by name."""
        persistent = (node for node in self.nodes if node.has(Trait.PERSISTENT))
        return {node.name: node.attributes["value"].copy() for node in persistent}

    def save(self, path: PathLike) -> None:
        """Write it as JSON for ``load_graph``."""

        write_json(path, "graph", VERSION, {"name": self.name, **encode_graph(self)})

    def __repr__(self) -> str:
        counts = f"{len(self.nodes)} nodes, {len(self.inputs)} inputs, {len(self.outputs)} outputs"
        return f"<Graph {self.name}: {counts}>"

    def __str__(self) -> str:
        lines = list(islice(_lines(self.nodes, "  "), _SHOWN_LINES + 1))
        if len(lines) > _SHOWN_LINES:
            lines[-1] = f"  ... ({len(self.nodes)} nodes in all)"
        given = [f"  given {size_label(fact)}" for fact in self.facts]
        ending = [f"  return {_names(self.outputs)}"] if self.outputs else []
        return "\n".join([f"graph {self.name}:", *given, *lines, *ending])

    def __reduce__(self) -> tuple[object, ...]:
        return Graph, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.walk()}

    @cached_property
    def _definitions(self) -> dict[str, tuple[Value, Node]]:
        definitions = {}
        for node in self.walk():
            for value in node.outputs:
                definitions[value.name] = value, node
            for block in node.blocks:
                definitions.update({value.name: (value, node) for value in block.parameters})
        return definitions

    @cached_property
    def _users(self) -> dict[str, list[Node]]:
        users: dict[str, list[Node]] = {}
        for node in self.walk():
            results = (value for block in node.blocks for value in block.results)
            for value in (*node.inputs, *(link.value for link in node.links), *results):
                users.setdefault(value.name, []).append(node)
        return users


def require_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise UsageError(
            f"expected a Graph, not {type(graph).__name__}: make one with build() or load_graph()"
        )


def is_fingerprint_of(saved: object, graph: Graph) -> bool:
    """Tell whether a saved plan's fingerprint is this graph's, in this or an earlier format."""
    return saved == graph.fingerprint or saved == fingerprint(as_version_1(graph))


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values[:_SHOWN_LINES])


def _lines(nodes: Sequence[Node], indent: str) -> Iterator[str]:
    for node in nodes:
        yield f"{indent}{node}"
        for block in node.blocks:
            yield f"{indent}  block({_names(block.parameters)}):"
            yield from _lines(block.nodes, f"{indent}    ")
            yield f"{indent}    yield {_names(block.results)}"
