"""Loading graph files: the full format, and the plain one of names, costs and sizes."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

from ..errors import FactfoldError, FileError, LimitError
from ..files import PathLike, check_format, json_excerpt, json_field, read_json
from ..terms import Op, Sort, Term, as_size, as_sort, parse, var
from .annotations import Annotation
from .errors import GraphError, unknown_name
from .graph import Graph
from .inference import Inferred, as_attributes, infer_node
from .nodes import MAX_NESTING, Attributes, Block, Link, Need, Node, Value
from .operators import USER_TRAITS, Declaration, Operator, Trait, is_repeatable, opaque_operator
from .ordering import settle_updates, topological_order
from .registry import find_operator, restore_operator
from .sizes import ZERO, as_cost, differ, size
from .symbols import symbols_in, terms_in
from .types import (
    ListType,
    ObjectType,
    ScalarType,
    TensorType,
    TupleType,
    ValueType,
    item_size,
    tensor_type,
    without_layout,
)
from .validation import check_graph
from .writing import VERSION

# What people and spreadsheets write for a missing number. Each would also read as an expression.
_PLACEHOLDER = re.compile(r"#?n/?a|n\.a\.?|nan|none|null|nil|tbd|unknown|missing|inf|[-?]*")
_DECIMAL = re.compile(r"[0-9]*\.[0-9]+(?:e[+-]?[0-9]+)?|[0-9]+e[+-]?[0-9]+")

_GRAPH_FIELDS = "format version name symbols facts nodes outputs extra_dependencies"
_NODE_FIELDS = (
    "name operator declaration inputs attributes links blocks priority device types outputs "
    "cost workspace size stream"
)
_DECLARATION_FIELDS = (
    "annotation random side_effects repeatable registered traits in_place functional"
)
_TRAITS = {trait.value: trait for trait in (*USER_TRAITS, Trait.LIBRARY, Trait.WHOLE_STORAGE)}
_NEEDS = {need.name.lower(): need for need in (Need.ORDER, Need.SHAPE, Need.HOST)}


def record(entry: Any, what: str, known: Collection[str]) -> dict[str, Any]:
    """Return an object with its field names in lower case, all of them ``known``."""
    if not isinstance(entry, dict):
        raise GraphError(f"{what} must be an object, not {json_excerpt(entry)}")
    fields = {key.strip().lower(): item for key, item in entry.items()}
    if len(fields) < len(entry):
        raise GraphError(f"{what} has the same field twice, in different spellings")
    for key in fields:
        if key not in known:
            raise unknown_name(what, "field", key, known)
    return fields


def names(fields: Mapping[str, Any], key: str) -> list[str]:
    listed: list[str] = json_field(fields, key, list, [])
    if not all(isinstance(name, str) and name for name in listed):
        raise GraphError(f"{key!r} must be a list of names, not {json_excerpt(listed)}")
    return listed


def pairs(fields: Mapping[str, Any], key: str) -> list[list[Any]]:
    listed: list[list[Any]] = json_field(fields, key, list, [])
    if not all(type(pair) is list and len(pair) == 2 and type(pair[0]) is str for pair in listed):
        raise GraphError(f"{key!r} must be a list of pairs, each starting with a name")
    return listed


class Decoder:
    """Reads what holds terms, whose bare names are int64 unless ``sorts`` says otherwise."""

    def __init__(self, sorts: Mapping[str, Any]) -> None:
        self.sorts = {name: as_sort(json_field(sorts, name, str)) for name in sorts}

    def term(self, text: Any) -> Term:
        if not isinstance(text, str):
            raise GraphError(f"an expression must be text, not {json_excerpt(text)}")
        return parse(text, sorts=self.sorts, default=Sort.INT64)

    def cost(self, entry: Any) -> Term:
        if isinstance(entry, str) and _DECIMAL.fullmatch(entry.strip().lower()):
            entry = float(entry)
        return as_cost(entry) if isinstance(entry, float) else self.size(entry, "cost")

    def size(self, entry: Any, what: str, *, signed: bool = False) -> Term:
        if isinstance(entry, str) and _PLACEHOLDER.fullmatch(entry.strip().lower()):
            if not self.sorts.keys() >= set(entry.split("/")):
                raise GraphError(f"{what!r} is {json_excerpt(entry)}, which is not a number")
        if isinstance(entry, float) and entry.is_integer():
            entry = int(entry)
        if type(entry) not in (int, str):
            raise GraphError(
                f"{what!r} must be a whole number or an expression, not {json_excerpt(entry)}"
            )
        term = as_size(entry, sorts=self.sorts) if isinstance(entry, str) else size(entry)
        if not signed and isinstance(term.payload, int) and term.payload < 0:
            raise GraphError(f"{what!r} cannot be negative, as {json_excerpt(entry)} is")
        return term

    def type(self, entry: Any) -> ValueType:
        if isinstance(entry, dict) and len(entry) == 1:
            if "scalar" in entry:
                return ScalarType(as_sort(json_field(entry, "scalar", str)))
            if "list" in entry:
                return ListType(self.type(entry["list"]))
            if "tuple" in entry:
                return TupleType(tuple(map(self.type, json_field(entry, "tuple", list))))
            if "object" in entry:
                return ObjectType(json_field(entry, "object", str))
        fields = record(entry, "a type", TensorType.__match_args__)
        return self._tensor_type(fields).on(json_field(fields, "device", str, "cpu"))

    def _tensor_type(self, fields: Mapping[str, Any]) -> TensorType:
        dtype = json_field(fields, "dtype", str, "float32")
        shape = [self.size(extent, "shape") for extent in json_field(fields, "shape", list)]
        if fields.keys() <= {"dtype", "shape", "device"}:
            return tensor_type(shape, dtype)
        if fields.get("strides", ()) is None:
            return TensorType(dtype, shape)
        strides = [
            self.size(step, "strides", signed=True) for step in json_field(fields, "strides", list)
        ]
        offset = self.size(json_field(fields, "offset", object), "offset", signed=True)
        storage = self.size(json_field(fields, "storage_bytes", object), "storage_bytes")
        return TensorType(dtype, shape, strides, offset, storage)

    def attribute(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return tuple(map(self.attribute, entry))
        if not isinstance(entry, dict):
            return entry
        if entry.keys() == {"term"}:
            return self.term(entry["term"])
        if entry.keys() == {"float"} and entry["float"] in ("inf", "-inf", "nan"):
            return float(entry["float"])
        return _array(record(entry, "an array", ("dtype", "shape", "base64")))


def _array(fields: Mapping[str, Any]) -> Any:
    import numpy as np

    from .arrays import frozen_array

    dtype, shape = json_field(fields, "dtype", str), json_field(fields, "shape", list)
    item_size(dtype)
    try:
        data = base64.b64decode(json_field(fields, "base64", str), validate=True)
        array = np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).reshape(shape)
    except (binascii.Error, TypeError, ValueError, OverflowError) as error:
        raise GraphError(f"the data is not a {dtype} array of shape {shape}: {error}") from error
    return frozen_array(array, dtype)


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
    reader = _Reader(Decoder(json_field(fields, "symbols", dict, {})))
    nodes = reader.nodes(json_field(fields, "nodes", list), depth=0)
    facts = tuple(map(reader.decoder.term, json_field(fields, "facts", list, [])))
    if any(fact.sort is not Sort.BOOL for fact in facts):
        raise GraphError("each of 'facts' must be a condition")
    extra = [reader.values(names({"pair": p}, "pair")) for p in pairs(fields, "extra_dependencies")]
    outputs = reader.values(names(fields, "outputs"))
    name = json_field(fields, "name", str, default_name)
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
            k: decoder.attribute(v) for k, v in json_field(fields, "attributes", dict, {}).items()
        }
        blocks = tuple(
            self._block(entry, depth + 1) for entry in json_field(fields, "blocks", list, [])
        )
        node = Node(
            name=fields["name"],
            operator=operator,
            inputs=self.values(names(fields, "inputs")),
            outputs=(),
            attributes=Attributes(entries) if blocks else as_attributes(entries),
            links=self._links(fields, entries),
            blocks=blocks,
            priority=json_field(fields, "priority", int, 0),
            device=json_field(fields, "device", str, "cpu"),
            stream=json_field(fields, "stream", str, None),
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
            nbytes = decoder.size(json_field(fields, "size", object), "size")
            types: tuple[ValueType, ...] = (tensor_type([nbytes], "uint8"),)
            json_field(fields, "cost", object)
        elif inferred is None or "types" in fields:
            types = tuple(map(decoder.type, json_field(fields, "types", list)))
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
        nodes = self.nodes(json_field(fields, "nodes", list, []), depth)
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
        if not json_field(fields, "name", str):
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
    for block in map(_block_record, json_field(fields, "blocks", list, [])):
        if depth >= MAX_NESTING:
            raise LimitError(f"blocks nest deeper than the limit of {MAX_NESTING}")
        yield from names(block, "results")
        for position, entry in enumerate(json_field(block, "nodes", list, [])):
            yield from _used_names(_node_record(entry, position), depth + 1)


def _operator(fields: Mapping[str, Any]) -> Operator:
    name = json_field(fields, "operator", str, "opaque")
    if "operator" in fields and "declaration" not in fields:
        return find_operator(name)
    declared = record(fields.get("declaration", {}), "a declaration", _DECLARATION_FIELDS.split())
    annotation = Annotation.parse(json_field(declared, "annotation", str, ""))
    random, effects = (json_field(declared, key, bool, False) for key in ("random", "side_effects"))
    repeatable = is_repeatable(annotation, effects, json_field(declared, "repeatable", bool, None))
    make = restore_operator if json_field(declared, "registered", bool, False) else opaque_operator
    if unknown := set(names(declared, "traits")) - _TRAITS.keys():
        raise unknown_name("a declaration", "trait", min(unknown), _TRAITS)
    traits = frozenset(_TRAITS[trait] for trait in names(declared, "traits"))
    twins = (json_field(declared, key, str, None) for key in ("in_place", "functional"))
    return make(Declaration(name, annotation, random, effects, repeatable, traits, *twins))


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
                f"{json_excerpt(kind)} has no inputs, one result of its own name, and {wanted}"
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
