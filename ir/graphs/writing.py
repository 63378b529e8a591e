"""A graph as the plain data of its JSON file."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..terms import Term, to_sympy
from .annotations import Alias, Annotation
from .errors import GraphError
from .inference import Inferred, infer_node
from .nodes import Block, Node, Value
from .operators import Operator, Trait
from .sizes import ZERO, known, minus, size, size_text
from .types import ListType, ScalarType, TensorType, TupleType, ValueType, map_tensors, tensor_type

if TYPE_CHECKING:
    from .graph import Graph

VERSION = 2


def encode_graph(graph: Graph, *, for_hash: bool = False) -> dict[str, Any]:
    """Return the fields of a graph's file. ``for_hash`` states every type and digests the data."""
    return _without_empty(
        symbols={name: str(sort) for name, sort in graph.symbols.items()},
        facts=[size_text(fact) for fact in graph.facts],
        outputs=_names(graph.outputs),
        extra_dependencies=[_names(pair) for pair in graph.extra_dependencies],
    ) | {"nodes": [_node(node, for_hash) for node in graph.nodes]}


def fingerprint(graph: Graph) -> str:
    content = encode_graph(graph, for_hash=True)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def as_version_1(graph: Graph) -> Graph:
    """Return an imported graph as format version 1 had it, for the plans that were saved then.

    There a library's node listed each input once, and kept its arguments only as the text ``call``.
    The cost of ``linear`` and ``matmul`` left out their FLOPs.
    """
    if not any(node.has(Trait.LIBRARY) for node in graph.nodes):
        return graph
    return replace(graph, nodes=tuple(map(_node_as_version_1, graph.nodes)))


def _node_as_version_1(node: Node) -> Node:
    def renumber(match: re.Match[str]) -> str:
        return f"%{inputs.setdefault(node.inputs[int(match[1])], len(inputs))}"

    def relabel(alias: Alias) -> Alias:
        labels = (f"a{inputs[node.inputs[int(label[1:])]]}" for label in alias.labels)
        return replace(alias, labels=frozenset(labels))

    outputs = tuple(
        replace(v, type=map_tensors(v.type, lambda t: t.on("cpu"))) for v in node.outputs
    )
    if not node.has(Trait.LIBRARY):
        attributes = {} if node.has(Trait.INPUT) else node.attributes
        return replace(node, outputs=outputs, attributes=attributes)
    inputs: dict[Value, int] = {}
    call = re.sub(r"%([0-9]+)", renumber, node.attributes["call"])
    annotation = node.annotation
    arguments = (annotation.argument(node.inputs.index(value)) for value in inputs)
    annotation = Annotation(tuple(map(relabel, arguments)), tuple(map(relabel, annotation.results)))
    return replace(
        node,
        operator=replace(node.operator, annotation=annotation),
        inputs=tuple(inputs),
        outputs=outputs,
        attributes={"call": call, "module": node.attributes["module"]},
        cost=_cost_in_version_1(node),
    )


def _cost_in_version_1(node: Node) -> Term:
    flops = node.attributes.get("flops")
    if flops is None or not node.operator.name.startswith(("aten.linear.", "aten.matmul.")):
        return node.cost
    if known(node.cost) is not None:
        return minus(node.cost, flops)
    return size(to_sympy(node.cost) - to_sympy(size(flops)))  # Spelled as an import spells it.


def _without_empty(**fields: Any) -> dict[str, Any]:
    return {key: entry for key, entry in fields.items() if entry}


def _names(values: Iterable[Value]) -> list[str]:
    return [value.name for value in values]


def _node(node: Node, for_hash: bool) -> dict[str, Any]:
    try:
        attributes = {key: _attribute(entry, for_hash) for key, entry in node.attributes.items()}
    except GraphError as error:
        raise GraphError(f"node {node.name!r}: {error}") from None
    fields = {"name": node.name, "operator": node.operator.name} | _without_empty(
        declaration=_declaration(node.operator, for_hash),
        inputs=_names(node.inputs),
        attributes=attributes,
        links=[[value.name, need.name.lower()] for value, need in node.links],
        blocks=[_block(block, for_hash) for block in node.blocks],
        priority=node.priority,
        stream=node.stream,
        device="" if node.device == "cpu" else node.device,
    )
    stated = Inferred(tuple(value.type for value in node.outputs), node.cost, node.workspace)
    if for_hash or not _is_implied(node, stated):
        fields["types"] = [_type(kind) for kind in stated.types]
        fields["cost"] = node.cost.payload if node.cost.sort.is_float else _size(node.cost)
        fields |= {} if node.workspace is ZERO else {"workspace": _size(node.workspace)}
    if _names(node.outputs) != [node.name]:
        fields["outputs"] = _names(node.outputs)
    return fields


def _is_implied(node: Node, stated: Inferred) -> bool:
    """Whether a reader would infer exactly these types and costs."""
    has_rule = node.operator.shape is not None or node.has(Trait.BRANCH) or node.has(Trait.LOOP)
    with suppress(GraphError):
        return has_rule and node.operator.built_in and infer_node(node) == stated
    return False


def _declaration(operator: Operator, for_hash: bool) -> dict[str, Any]:
    if operator.built_in:
        return {}
    extras = _without_empty(
        registered=not operator.opaque,
        traits=sorted(trait.value for trait in operator.traits),
        in_place=operator.in_place,
        functional=operator.functional,
    )
    return {
        "annotation": str(operator.annotation),
        "random": operator.random,
        "side_effects": operator.side_effects,
        "repeatable": operator.repeatable,
    } | ({} if for_hash else extras)


def _block(block: Block, for_hash: bool) -> dict[str, Any]:
    return {
        "parameters": [[value.name, _type(value.type)] for value in block.parameters],
        "nodes": [_node(node, for_hash) for node in block.nodes],
        "results": _names(block.results),
    }


def _size(term: Term) -> int | str:
    number = known(term)
    return size_text(term) if number is None else number


def _type(kind: ValueType) -> dict[str, Any]:
    if isinstance(kind, TensorType):
        fields: dict[str, Any] = {"dtype": kind.dtype, "shape": [*map(_size, kind.shape)]}
        if kind.strides is None or kind.offset is None or kind.storage_bytes is None:
            fields["strides"] = None
        elif kind is not tensor_type(kind.shape, kind.dtype).on(kind.device):
            fields["strides"] = [*map(_size, kind.strides)]
            fields |= {"offset": _size(kind.offset), "storage_bytes": _size(kind.storage_bytes)}
        return fields if kind.device == "cpu" else fields | {"device": kind.device}
    if isinstance(kind, ScalarType):
        return {"scalar": str(kind.sort)}
    if isinstance(kind, ListType):
        return {"list": _type(kind.item)}
    if isinstance(kind, TupleType):
        return {"tuple": [*map(_type, kind.items)]}
    return {"object": kind.name}


def _attribute(entry: Any, for_hash: bool) -> Any:
    if isinstance(entry, float) and not math.isfinite(entry):
        return {"float": str(entry)}
    if entry is None or isinstance(entry, int | float | str):
        return entry
    if isinstance(entry, tuple):
        return [_attribute(item, for_hash) for item in entry]
    if isinstance(entry, Term):
        return {"term": size_text(entry)}
    if hasattr(entry, "tobytes") and hasattr(entry, "dtype"):
        data = entry.astype(entry.dtype.newbyteorder("<"), copy=False).tobytes()
        text = hashlib.sha256(data).hexdigest() if for_hash else base64.b64encode(data).decode()
        return {"dtype": entry.dtype.name, "shape": list(entry.shape), "base64": text}
    if callable(entry):
        return getattr(entry, "__name__", type(entry).__name__)
    raise GraphError(
        f"cannot save an attribute of type {type(entry).__name__}; use numbers, text, terms, "
        "arrays or tuples of them"
    )
