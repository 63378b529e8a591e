"""Writing the nodes of a tiled graph: in built-in operators, or in a library's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from factfold.ir import (
    Attributes,
    Graph,
    GraphEditor,
    Link,
    Names,
    Need,
    Node,
    TensorType,
    Term,
    Trait,
    Value,
    as_cost,
    as_size,
    plus,
)

# In elements: about what NumPy gets through in the time that it takes to start a call.
CALL_COST = 1000

_HALF_PRECISION = ("float16", "bfloat16")


class NodeList:
    """The nodes written so far. ``like`` is the node that the next ones are written for.

    Tiles and layers repeat a few calls many times, so each is described once, in ``described``.
    """

    def __init__(self, graph: Graph, described: dict[object, Node] | None = None) -> None:
        self.nodes: list[Node] = []
        self.stem = ""
        self.like = graph.nodes[0]
        self.described = {} if described is None else described
        self.editor = GraphEditor(graph)
        self.names = Names([*names_in(graph), *graph.symbols])
        self._places: dict[str, int] = {}

    def add(self, node: Node) -> Node:
        self._places[node.name] = len(self.nodes)
        self.nodes.append(node)
        return node

    def writer_for(self, node: Node, stem: str) -> TileWriter:
        """Begin to write nodes for this one, with names that begin with ``stem``."""
        self.like, self.stem = node, stem
        return (TileWriter.library if node.has(Trait.LIBRARY) else TileWriter)(self)

    def define(self, value: Value, result: Value, after: Sequence[Value] = ()) -> None:
        """Let the node that made ``result``, which nothing reads yet, make ``value`` instead."""
        node = self.nodes[self._places[result.name]]
        links = (*node.links, *(Link(each, Need.ORDER) for each in after))
        self.nodes[self._places[result.name]] = replace(
            node, name=value.name, outputs=(value,), links=links
        )


class TileWriter:
    """The few operations that tiling needs, as built-in operators. A library has a subclass."""

    library: ClassVar[type[TileWriter]]
    """The writer for nodes of a library's operators. The library sets it."""

    def __init__(self, written: NodeList) -> None:
        self.written = written

    @staticmethod
    def decompose(graph: Graph) -> Graph:
        """Return the graph with operators that hide an axis, such as a mean loss, spelled out."""
        return graph

    def make(self, operator: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> Node:
        """Return a node on behalf of ``written.like``. It is not yet placed, nor named."""
        written = self.written
        node = written.editor.make(operator, inputs, attributes, name="?", like=written.like)
        return replace(node, cost=_with_call(node))

    def call(self, operator: str, *inputs: Value, **attributes: Any) -> Value:
        return self.place(self.make(operator, inputs, attributes), operator)[0]

    def place(self, node: Node, suffix: str = "") -> tuple[Value, ...]:
        written = self.written
        name = written.names.fresh(f"{written.stem}.{suffix}" if suffix else written.stem)
        names = written.names.of_results(name, len(node.outputs))
        builder = written.like.outputs[0].builder
        outputs = tuple(Value(n, v.type, builder) for n, v in zip(names, node.outputs, strict=True))
        return written.add(replace(node, name=name, outputs=outputs)).outputs

    def tile(
        self, node: Node, inputs: Sequence[Value], changes: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        """Run a node on tiles, with some attributes changed."""
        attributes = Attributes({**node.attributes, **changes})
        return self.place(self.make(node.operator.name, inputs, attributes))

    def tile_sum(self, node: Node, tile: Value, dtype: str) -> Value:
        """Add up in ``dtype`` what a node that takes a mean would average."""
        return self.call("sum", self.cast(tile, dtype), **node.attributes)

    def accumulate(self, node: Node, inputs: Sequence[Value], total: Value) -> Value | None:
        """Add a node's result to ``total`` without making it, if one kernel can do so."""
        return None

    def memory_order(self, value: Value) -> Sequence[int]:
        """The dimensions of a tensor that an operator allocated, outermost first."""
        return range(len(value.shape))

    def narrow(self, x: Value, dim: int, start: Term, length: Term) -> Value:
        spans = [(as_size(0), extent, 1) for extent in x.shape]
        return self.call("slice", x, index=(*spans[:dim], (start, length, 1), *spans[dim + 1 :]))

    def reshape(self, x: Value, shape: Sequence[Term]) -> Value:
        return self.call("reshape", self.contiguous(x), shape=tuple(shape))

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        return self.call("transpose", x, axes=tuple(order))

    def contiguous(self, x: Value) -> Value:
        return x if tensor_of(x).is_contiguous else self.call("copy", x)

    def concat(self, tiles: Sequence[Value], dim: int) -> Value:
        return self.call("concat", *tiles, axis=dim)

    def zeros(self, shape: Sequence[Term], like: Value) -> Value:
        return self.call("full", shape=tuple(shape), value=0, dtype=like.dtype)

    def assign(self, target: Value, source: Value) -> Value:
        return self.call("copy_", target, source)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.call("cast", x, dtype=dtype)

    def add_to(self, total: Value, part: Value) -> Value:
        return self.call("add_", total, part)

    def divide(self, total: Value, count: Term) -> Value:
        return self.call("div_", total, right=count)


TileWriter.library = TileWriter


def names_in(graph: Graph) -> set[str]:
    """The names of a graph's nodes and of their results."""
    nodes = list(graph.walk())
    return {node.name for node in nodes} | {value.name for node in nodes for value in node.outputs}


def summing_dtype(dtype: str) -> str:
    """The type in which partial sums of this one are kept."""
    return "float32" if dtype in _HALF_PRECISION else dtype


def tensor_of(value: Value) -> TensorType:
    assert isinstance(value.type, TensorType)
    return value.type


def _with_call(node: Node) -> Term:
    if node.has(Trait.VIEW) or node.has(Trait.LIBRARY):
        return node.cost
    if node.cost.sort.is_float:
        return as_cost(node.cost.payload + CALL_COST)
    return plus(node.cost, CALL_COST)
