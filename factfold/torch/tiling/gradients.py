"""Rewrites of the backward pass that let tiles be used up at once, and gradients be held once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from factfold.ir import Graph, Link, Need, Node, Trait, Value, same_layout
from factfold.rewrite import NodeList

from ..aten import has_effect, storage_owners
from ..passes import relinked
from ..tensors import tensor_type_of
from .decompositions import with_defaults
from .writer import AtenWriter

_SCALED_TYPES = ("float32", "float64", "bfloat16")  # Float16 relies on the scale of the loss.
_IN_PLACE = {
    "aten.add.Tensor": "aten.add_.Tensor",
    "aten.mul.Tensor": "aten.mul_.Tensor",
    "aten.index_add.default": "aten.index_add_.default",
}

# An operator is linear in each group of arguments, as long as the others are fixed.
_LINEAR: dict[str, list[list[str]]] = {
    name: [group.split() for group in groups.split("|")]
    for groups, names in {
        "self": "clone neg sum mean div _to_copy index_select gather index _unsafe_index cumsum "
        "flip roll tril triu repeat reshape zeros_like",
        "self | other": "mul",
        "self | mat2": "mm bmm",
        "self other": "add sub where",
        "tensors": "cat stack",
        "self value": "masked_fill constant_pad_nd",
        "self values": "index_put _unsafe_index_put",
        "self source": "index_add",
        "self src": "scatter_add slice_scatter select_scatter",
        "src": "copy",
    }.items()
    for name in names.split()
}


def defer_scaling(
    graph: Graph, tangent: Value, described: dict[object, Node]
) -> tuple[Graph, Value] | None:
    """Run the backward pass on a tangent of 1, and multiply by the real one as late as possible.

    That is before the first operator that is not known to be linear, or else at the gradients. So
    the backward pass can begin before the tangent has come. Return the graph and the 1.
    """
    values = (value for node in graph.nodes for value in node.outputs)
    if tangent.shape or any(value.dtype == "float16" for value in values):
        return None
    written = NodeList(graph, described)
    for node in graph.nodes:
        if node.operator.external:
            written.add(node)
    one = _writer(written, graph.producer(tangent), "one").full((), 1, tensor_type_of(tangent))
    unscaled, scaled, returned = {tangent.name}, {tangent.name: tangent}, set(graph.outputs)

    def scale(value: Value) -> Value:
        """Scale a whole storage and view it again, so that every layout stays."""
        if value.name in unscaled and value.name not in scaled:
            node = graph.producer(value)
            if node.has(Trait.VIEW):
                view = replace(node, inputs=(scale(node.inputs[0]),))
                again = _writer(written, node, node.name).place(view, "scaled")
                scaled.update(zip((each.name for each in node.outputs), again, strict=True))
            else:
                writer = _writer(written, node, value.name)
                factor = tangent if value.shape else writer.cast(tangent, value.dtype)
                product = writer.make("aten.mul.Tensor", [value, factor], {})
                (scaled[value.name],) = writer.place(product, "scaled")
        return scaled.get(value.name, value)

    for node in graph.nodes:
        if any(v.name in unscaled for v in node.inputs) and _is_linear(graph, node, unscaled):
            written.add(
                replace(node, inputs=tuple(one if v is tangent else v for v in node.inputs))
            )
            unscaled.update(value.name for value in node.outputs)
            for value in filter(returned.__contains__, node.outputs):
                scale(value)
        elif not node.operator.external:
            written.add(replace(node, inputs=tuple(map(scale, node.inputs))))
    if all(same_layout(graph.value(name).type, value.type) for name, value in scaled.items()):
        return relinked(graph, written.nodes, map(scale, graph.outputs)), one
    return None


def _writer(written: NodeList, like: Node, stem: str) -> AtenWriter:
    written.like, written.stem = like, stem
    return AtenWriter(written)


def _is_linear(graph: Graph, node: Node, unscaled: Collection[str]) -> bool:
    """Whether scaling the ``unscaled`` operands scales every result alike."""
    library, _, rest = node.operator.name.partition(".")
    if library != "aten" or has_effect(node) or node.links:
        return False
    if any(value.dtype not in _SCALED_TYPES for value in node.outputs):
        return False
    if node.has(Trait.VIEW):
        return all(value.dtype == node.inputs[0].dtype for value in node.outputs)
    family, arguments = rest.partition(".")[0], with_defaults(node)
    groups = _LINEAR.get(family, [])
    if "_backward" in family:
        groups = [[name for name in arguments if name.startswith("grad")]]

    def entries(names: Collection[str]) -> list[Any]:
        listed = (arguments[name] for name in names)
        return [x for each in listed for x in (each if isinstance(each, list) else [each])]

    def varies(entry: Any) -> bool:
        return isinstance(entry, Value) and entry.name in unscaled

    return arguments.get("rounding_mode") is None and any(
        all(varies(entry) or _is_zero(graph, entry) for entry in entries(group))
        and not any(map(varies, entries(arguments.keys() - group)))
        for group in groups
        if arguments.keys() >= set(group)
    )


def _is_zero(graph: Graph, entry: Any) -> bool:
    if not isinstance(entry, Value):
        return entry is None or (isinstance(entry, int | float) and entry == 0)
    while (node := graph.producer(entry)).has(Trait.VIEW):
        entry = node.inputs[0]
    name = node.operator.name
    if name in ("aten.full.default", "aten.full_like.default", "aten.scalar_tensor.default"):
        return _is_zero(graph, node.attributes.get("fill_value", node.attributes.get("s", 1)))
    return name in ("aten.zeros.default", "aten.zeros_like.default")


def start_backward_early(graph: Graph, results: Sequence[Value], one: str, tangent: str) -> Graph:
    """Keep in the forward pass what tiling has placed there of the backward pass."""
    owners, nodes = storage_owners(graph.nodes), list(graph.nodes)
    makers = (n for n, node in enumerate(nodes) if any(v in results for v in node.outputs))
    last = max(makers, default=0)
    from_one, from_tangent, early = {one}, {tangent}, []
    for node in nodes[:last]:
        read, made = ({owners[v.name] for v in vs} for vs in (node.inputs, node.outputs))
        if not read.isdisjoint(from_tangent):
            from_tangent |= made
        elif not read.isdisjoint(from_one) and not node.has(Trait.VIEW):
            from_one |= made
            early.append(Link(node.outputs[0], Need.SHAPE))  # It must have run, but is not held.
    if not early:
        return graph
    nodes[last] = replace(nodes[last], links=(*nodes[last].links, *early))
    return replace(graph, nodes=tuple(nodes))


def accumulations(graph: Graph, gradients: Sequence[Value]) -> list[Node]:
    """The sums and scalings that end in a gradient, and may overwrite their first operand."""
    owners, found = storage_owners(graph.nodes), dict[Node, None]()
    last_reader = {owners[v.name]: node for node in graph.nodes for v in node.inputs}
    returned = {owners[value.name] for value in graph.outputs}

    def may_overwrite(node: Node) -> bool:
        if node.operator.name not in _IN_PLACE:
            return False
        owner, *others = (owners[value.name] for value in node.inputs)
        is_dead = last_reader[owner] is node and owner not in returned and owner not in others
        is_own = not graph.producer(owner).operator.external
        return is_dead and is_own and same_layout(node.inputs[0].type, node.outputs[0].type)

    for value in gradients:
        while may_overwrite(node := graph.producer(owners[value.name])):
            found[node], value = None, node.inputs[0]
    return list(found)


def accumulate_in_place(
    graph: Graph, gradients: Sequence[Value], described: dict[object, Node]
) -> Graph:
    written, twins = NodeList(graph, described), {}
    for node in accumulations(graph, gradients):
        writer = _writer(written, node, "")
        twin = writer.make(_IN_PLACE[node.operator.name], node.inputs, node.attributes)
        twins[node] = replace(twin, name=node.name, outputs=node.outputs)
    return replace(graph, nodes=tuple(twins.get(node, node) for node in graph.nodes))
