"""Loading graph files: the full format, and the plain one of names, costs and sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

from ..errors import FactfoldError, FileError, LimitError
from ..files import PathLike, check_format, read_json
from ..terms import Op, Sort, Term, var
from .aliasing import Annotation
from .errors import GraphError, unknown_name
from .fields import Decoder, field, names, pairs, record, shown
from .graph import Graph
from .inference import Inferred, as_attributes, infer_node
from .nodes import MAX_NESTING, Attributes, Block, Link, Need, Node, Value
from .operators import Operator, find_operator, is_repeatable, opaque_operator, restore_operator
from .ordering import settle_updates, topological_order
from .sizes import ZERO, differ
from .symbols import symbols_in, terms_in
from .types import ScalarType, TensorType, ValueType, tensor_type, without_layout
from .validation import check_graph
from .writing import VERSION

_GRAPH_FIELDS = "format version name symbols facts nodes outputs extra_dependencies"
_NODE_FIELDS = (
    "name operator declaration inputs attributes links blocks priority device types outputs "
    "cost workspace size stream"
)
_DECLARATION_FIELDS = "annotation random side_effects repeatable registered"
_NEEDS = {need.name.lower(): need for need in (Need.ORDER, Need.SHAPE, Need.HOST)}


def load_graph(path: PathLike) -> Graph:
    """Read a file from ``Graph.save``, or one of ``{"name", "cost", "size", "inputs"}`` nodes.

    Nodes that are out of order are sorted. Anything else that is wrong raises ``FileError``.
    """
    document = read_json(path)
    try:
        top = {"nodes": document} if isinstance(document, list) else document
        if isinstance(top, dict) and "format" in top:
            check_format(top, "graph", VERSION, path)
        return _read(record(top, "a graph", _GRAPH_FIELDS.split()), Path(path).stem)
    except (FileError, LimitError):
        raise
    except RecursionError:
        raise LimitError(f"{path}: a type or an attribute nests too deeply") from None
    except FactfoldError as error:
        raise FileError(f"{path}: {error}") from error


def _read(fields: Mapping[str, Any], default_name: str) -> Graph:
    reader = _Reader(Decoder(field(fields, "symbols", dict, {})))
    nodes = reader.nodes(field(fields, "nodes", list), depth=0)
    facts = tuple(map(reader.decoder.term, field(fields, "facts", list, [])))
    if any(fact.sort is not Sort.BOOL for fact in facts):
        raise GraphError("each of 'facts' must be a condition")
    extra = [reader.values(names({"pair": p}, "pair")) for p in pairs(fields, "extra_dependencies")]
    outputs = reader.values(names(fields, "outputs"))
    name = field(fields, "name", str, default_name)
    graph = Graph(name, nodes, outputs, facts, tuple((v, w) for v, w in extra))
    check_graph(graph)
    if clash := graph.symbols.keys() & {value.name for value in graph.inputs}:
        raise GraphError(f"{min(clash)!r} names both an input and a symbol")
    sorts = {**reader.decoder.sorts, **graph.symbols}
    graph = replace(graph, declared=tuple(starmap(var, sorts.items())))
    with suppress(GraphError):  # As in the builder, conflicts are left for a run to report.
        graph = replace(graph, nodes=settle_updates(nodes))
    return graph


@contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except FactfoldError as error:
        raise GraphError(f"{place}: {error}") from error


class _Reader:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self._values: dict[str, Value] = {}

    def values(self, listed: Sequence[str]) -> tuple[Value, ...]:
        for name in listed:
            if name not in self._values:
                raise unknown_name("the graph", "value", name, self._values)
        return tuple(self._values[name] for name in listed)

    def nodes(self, entries: Sequence[Any], depth: int) -> tuple[Node, ...]:
        records = [_node_record(entry, position) for position, entry in enumerate(entries)]
        producers: dict[str, int] = {}
        for position, fields in enumerate(records):
            for name in _output_names(fields):
                if producers.setdefault(name, position) != position:
                    raise GraphError(f"two nodes are named {name!r}; names must be unique")
        predecessors = [
            {producers[name] for name in _used_names(fields, depth) if name in producers}
            for fields in records
        ]
        order = topological_order(predecessors, [fields["name"] for fields in records])
        nodes = []
        for position in order:
            with _inside(f"node {records[position]['name']!r}"):
                nodes.append(self._node(records[position], depth))
        return tuple(nodes)

    def _node(self, fields: Mapping[str, Any], depth: int) -> Node:
        decoder, operator = self.decoder, _operator(fields)
        entries = {
            k: decoder.attribute(v) for k, v in field(fields, "attributes", dict, {}).items()
        }
        blocks = tuple(self._block(entry, depth + 1) for entry in field(fields, "blocks", list, []))
        node = Node(
            name=fields["name"],
            operator=operator,
            inputs=self.values(names(fields, "inputs")),
            outputs=(),
            attributes=Attributes(entries) if blocks else as_attributes(entries),
            links=self._links(fields, entries),
            blocks=blocks,
            priority=field(fields, "priority", int, 0),
            device=field(fields, "device", str, "cpu"),
            stream=field(fields, "stream", str, None),
        )
        _check_form(node, _output_names(fields))
        types, cost, workspace = self._typed(node, fields)
        if len(types) != len(_output_names(fields)):
            raise GraphError(f"it has {len(types)} results; list as many names under 'outputs'")
        outputs = tuple(map(self._define, _output_names(fields), types))
        return replace(node, outputs=outputs, cost=cost, workspace=workspace)

    def _links(self, fields: Mapping[str, Any], attributes: Mapping[str, Any]) -> tuple[Link, ...]:
        """Return the links that are listed, and one to each host scalar that an attribute uses."""
        listed = pairs(fields, "links")
        if not all(isinstance(need, str) and need in _NEEDS for _, need in listed):
            raise GraphError(f"each link must be a name and one of {', '.join(_NEEDS)}")
        links = [Link(self.values([name])[0], _NEEDS[need]) for name, need in listed]
        used = (name for term in terms_in(attributes.values()) for name, _ in symbols_in(term))
        scalars = (self._values[name] for name in used if name in self._values)
        links += [Link(value, Need.HOST) for value in scalars if value.is_scalar]
        return tuple(dict.fromkeys(links))

    def _typed(self, node: Node, fields: Mapping[str, Any]) -> Inferred:
        """Return what the file states of a node's results and costs, and infer the rest."""
        decoder = self.decoder
        inferred = None
        if node.blocks or node.operator.shape is not None:
            inferred = infer_node(node)
        elif node.operator.external and "value" in node.attributes:
            array = node.attributes["value"]
            inferred = Inferred((tensor_type(array.shape, array.dtype.name),), ZERO, ZERO)
        if "operator" not in fields:
            nbytes = decoder.size(field(fields, "size", object), "size")
            types: tuple[ValueType, ...] = (tensor_type([nbytes], "uint8"),)
            field(fields, "cost", object)
        elif inferred is None or "types" in fields:
            types = tuple(map(decoder.type, field(fields, "types", list)))
        else:
            types = inferred.types
        if inferred is not None and not _agree(types, inferred.types):
            raise GraphError(f"its 'types' are {types}, but its operator gives {inferred.types}")
        cost, workspace = (ZERO, ZERO) if inferred is None or "types" in fields else inferred[1:]
        return Inferred(
            types,
            decoder.cost(fields["cost"]) if "cost" in fields else cost,
            decoder.size(fields["workspace"], "workspace") if "workspace" in fields else workspace,
        )

    def _block(self, entry: Any, depth: int) -> Block:
        fields = _block_record(entry)
        listed = pairs(fields, "parameters")
        types = (without_layout(self.decoder.type(kind)) for _, kind in listed)
        parameters = tuple(map(self._define, (name for name, _ in listed), types))
        nodes = self.nodes(field(fields, "nodes", list, []), depth)
        return Block(parameters, nodes, self.values(names(fields, "results")))

    def _define(self, name: str, kind: ValueType) -> Value:
        if isinstance(kind, ScalarType):
            self.decoder.sorts.setdefault(name, kind.sort)
        self._values[name] = Value(name, kind)
        return self._values[name]


def _node_record(entry: Any, position: int) -> dict[str, Any]:
    label = entry.get("name") if isinstance(entry, dict) else None
    with _inside(f"node {label!r}" if isinstance(label, str) else f"node number {position + 1}"):
        fields = record(entry, "a node", _NODE_FIELDS.split())
        if not field(fields, "name", str):
            raise GraphError("'name' is empty")
        if "size" in fields and "operator" in fields:
            raise GraphError("a node with an 'operator' has 'types', not a 'size'")
        for key, check in (("inputs", names), ("outputs", names), ("links", pairs)):
            check(fields, key)
        return fields


def _block_record(entry: Any) -> dict[str, Any]:
    return record(entry, "a block", ("parameters", "nodes", "results"))


def _output_names(fields: Mapping[str, Any]) -> list[str]:
    return names(fields, "outputs") if "outputs" in fields else [fields["name"]]


def _used_names(fields: Mapping[str, Any], depth: int) -> Iterator[str]:
    yield from names(fields, "inputs")
    yield from (name for name, _ in pairs(fields, "links"))
    for block in map(_block_record, field(fields, "blocks", list, [])):
        if depth >= MAX_NESTING:
            raise LimitError(f"blocks nest deeper than the limit of {MAX_NESTING}")
        yield from names(block, "results")
        for position, entry in enumerate(field(block, "nodes", list, [])):
            yield from _used_names(_node_record(entry, position), depth + 1)


def _operator(fields: Mapping[str, Any]) -> Operator:
    name = field(fields, "operator", str, "opaque")
    if "operator" in fields and "declaration" not in fields:
        return find_operator(name)
    declared = record(fields.get("declaration", {}), "a declaration", _DECLARATION_FIELDS.split())
    annotation = Annotation.parse(field(declared, "annotation", str, ""))
    random, effects = (field(declared, key, bool, False) for key in ("random", "side_effects"))
    repeatable = is_repeatable(annotation, effects, field(declared, "repeatable", bool, None))
    make = restore_operator if field(declared, "registered", bool, False) else opaque_operator
    return make(name, annotation, random, effects, repeatable)


def _check_form(node: Node, outputs: Sequence[str]) -> None:
    """Check the nodes that have no shape rule to do so."""
    kind, options = "" if node.operator.opaque else node.operator.name, node.attributes
    expected = {"if": 2, "loop": 1}.get(kind, 0)
    if len(node.blocks) != expected:
        raise GraphError(f"it must have {expected} blocks, not {len(node.blocks)}")
    if kind == "if":
        is_term = list(options) == ["condition"] and _is_term(options["condition"], Sort.BOOL)
        fits = (not node.inputs and is_term) or (len(node.inputs) == 1 and not options)
        if not fits or any(block.parameters for block in node.blocks):
            raise GraphError("an 'if' takes one input or a boolean term 'condition', and no more")
    elif kind == "loop":
        has_terms = all(_is_term(options.get(key), Sort.INT64) for key in ("counter", "count"))
        if not has_terms or options["counter"].op is not Op.VAR:
            raise GraphError("a 'loop' needs the int64 terms 'counter', a bare name, and 'count'")
    elif kind == "call" and not isinstance(options.get("function"), str):
        raise GraphError("a 'call' needs the name of its 'function'")
    elif node.operator.external:
        has_data = hasattr(options.get("value"), "dtype")
        if node.inputs or list(outputs) != [node.name] or has_data == (kind == "input"):
            wanted = "'types'" if kind == "input" else "an array as its attribute 'value'"
            raise GraphError(
                f"{shown(kind)} has no inputs, one result of its own name, and {wanted}"
            )


def _is_term(entry: Any, sort: Sort) -> bool:
    return isinstance(entry, Term) and entry.sort is sort


def _agree(stated: Sequence[ValueType], inferred: Sequence[ValueType]) -> bool:
    """Whether stated types could be the inferred ones, rewritten under some facts."""

    def agree(a: ValueType, b: ValueType) -> bool:
        if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
            return type(a) is type(b)
        if a.dtype != b.dtype or len(a.shape) != len(b.shape):
            return False
        places = zip((a.offset, *(a.strides or ())), (b.offset, *(b.strides or ())), strict=False)
        sizes = (*zip(a.shape, b.shape, strict=True), *places)
        return not any(x is not None and y is not None and differ(x, y) for x, y in sizes)

    return len(stated) == len(inferred) and all(map(agree, stated, inferred))
