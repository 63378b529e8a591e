"""The passes that make a traced step safe to rematerialize, and its memory foreseeable.

A step's outputs are its results, then its gradients.
"""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from factfold.ir import (
    Access,
    Annotation,
    Attributes,
    Declaration,
    Graph,
    GraphEditor,
    HazardScan,
    Link,
    Need,
    Node,
    TensorType,
    Trait,
    Value,
    as_size,
    check_graph,
    opaque_operator,
    same_layout,
    same_strides,
    tensor_type,
    times,
    total,
)

from . import kernels
from .arguments import (
    Arguments,
    encode,
    named_arguments,
    notes_of,
    operator_name,
    target_of,
    with_call_text,
)
from .aten import NO_RESULT, shares_storage, storage_owners
from .devices import allocated_bytes
from .effects import CALL_COST
from .importer import device_of
from .private.dynamo import real_tensors
from .private.joint import Role
from .private.tracing import FUNCTIONAL_BATCH_NORM
from .tensors import axis_order, packed, tensor_type_of, type_of, typical

aten = torch.ops.aten

FORWARD_END, BACKWARD_START, BACKWARD_END = "forward.end", "backward.start", "backward.end"

# Room for the scalars of `(loss / n).backward()` or `output.sum().backward()`.
SCALARS = "backward.scalars"
_SCALAR_COUNT = 4

_SMALL = 16  # A frozen parameter is copied if what is made from it is this many times as large.

_UPDATE = Annotation.parse("(Tensor(a!), Tensor(b!)) -> Tensor")

_STATISTICS = ("running_mean", "running_var")


def relinked(graph: Graph, nodes: Iterable[Node], outputs: Iterable[Value] | None = None) -> Graph:
    """The graph with other nodes, in which a name means the value that those define under it.

    Unlike an editor, it never describes a node again, so measured sizes stay.
    """
    values: dict[str, Value] = {}
    linked = []
    for node in nodes:
        inputs = tuple(values.get(value.name, value) for value in node.inputs)
        links = tuple(Link(values.get(value.name, value), need) for value, need in node.links)
        is_same = inputs == node.inputs and links == node.links
        linked.append(node if is_same else replace(node, inputs=inputs, links=links))
        values.update((value.name, value) for value in node.outputs)
    returned = (values[value.name] for value in (graph.outputs if outputs is None else outputs))
    return replace(graph, nodes=tuple(linked), outputs=tuple(returned))


def drop_needless_copies(graph: Graph, result_count: int) -> Graph:
    """Read the original instead of a ``detach``, or of a ``clone`` that changes no layout.

    Tracing turns ``dropout(p=0)`` into such a clone. Copies of inputs and copies among the results
    stay, since the caller may write to either side.
    """
    owners, editor = storage_owners(graph.nodes), GraphEditor(graph)
    visible = {owners[value.name] for value in graph.outputs[:result_count]}
    for node in graph.nodes:
        if _calls(node, aten.detach.default, aten.alias.default) or (
            _calls(node, aten.clone.default)
            and node.name not in visible
            and not graph.producer(owners[node.inputs[0].name]).operator.external
            and same_layout(node.outputs[0].type, node.inputs[0].type)
        ):
            editor.remove(node)
            editor.replace_value(node.outputs[0], node.inputs[0])
    return editor.finish()


def update_statistics_once(graph: Graph) -> Graph:
    """Let batch norm update its running statistics in place, on its first run only.

    In training they affect nothing else, so a rematerialization and the backward pass go without.
    """
    nodes = [_without_unused_statistics(node) for node in graph.nodes]
    readers = Counter(value for node in nodes for value in set(node.inputs))
    readers.update(graph.outputs)
    stores = {node.inputs: node for node in nodes if _calls(node, aten.copy_.default)}
    absorbed: set[Node] = set()
    for position, node in enumerate(nodes):
        if not _calls(node, FUNCTIONAL_BATCH_NORM) or not node.attributes["training"]:
            continue
        arguments = named_arguments(node)
        updates = list(
            zip((arguments[name] for name in _STATISTICS), node.outputs[3:], strict=True)
        )
        if all(
            (old, new) in stores and (readers[old], readers[new]) == (2, 1) for old, new in updates
        ) and not any(readers[stores[update].outputs[0]] for update in updates):
            absorbed.update(stores[update] for update in updates)
            changed = _redeclared(node, name=str(aten.native_batch_norm.default))
            changed = _noting(changed, returns=(True,) * 3, first_run_only=_STATISTICS)
            nodes[position] = replace(changed, outputs=node.outputs[:3])
    return relinked(graph, (node for node in nodes if node not in absorbed))


def _without_unused_statistics(node: Node) -> Node:
    if not _calls(node, aten.native_batch_norm_backward.default) or not node.attributes["train"]:
        return node
    target, arguments = target_of(node), named_arguments(node) | dict.fromkeys(_STATISTICS)
    inputs, attributes = encode(target, Arguments((), arguments))
    entries = with_call_text(target, len(inputs), attributes | notes_of(node.attributes))
    return replace(node, inputs=tuple(inputs), attributes=entries)


def isolate_writes(graph: Graph) -> Graph:
    """Read a copy of each input that the step overwrites, so that a rematerialization sees the old
    value. No node can then observe such a write, which becomes a plain side effect.
    """
    written = {v: None for node in graph.nodes for v in node.written if v in graph.inputs}
    snapshots = {
        value: _kernel(f"{value.name}.old", kernels.copy_storage, (value,), value.type, once=True)
        for value in written
        if _is_read_beyond_update(graph, value)
    }
    nodes = []
    for node in graph.nodes:
        own = [value for value in node.written if value in written]
        inputs = (
            v if v in own or v not in snapshots else snapshots[v].outputs[0] for v in node.inputs
        )
        node = replace(node, inputs=tuple(inputs)) if snapshots else node
        if own:
            node = _redeclared(node, annotation=node.annotation.without_writes(), side_effects=True)
            node = _after(node, *(snapshots[value] for value in own if value in snapshots))
        nodes += [node, *(snapshots[value] for value in node.outputs if value in snapshots)]
    return relinked(graph, sorted(nodes, key=lambda node: not node.operator.external))


def _is_read_beyond_update(graph: Graph, value: Value) -> bool:
    """Whether a written input's old value serves for more than computing its new one."""

    def only_updates(node: Node) -> bool:
        later = [reader for result in node.outputs for reader in graph.users(result)]
        feeds_write = bool(later) and all(value in reader.written for reader in later)
        return value in node.written or (
            feeds_write and set(graph.outputs).isdisjoint(node.outputs)
        )

    return not all(map(only_updates, graph.users(value)))


def isolate_inputs(
    graph: Graph, roles: Mapping[str, Role], backward: Container[str], tangents: Iterable[str]
) -> tuple[Graph, set[str]]:
    """Keep rematerialization from reading an input that the caller may have changed since.

    The forward pass reads a copy of it or, if their results are smaller than that, its readers run
    only once. ``backward`` names the nodes traced in the backward pass, which read the input itself
    as in eager mode. Also returns the nodes that must now run in the forward pass.
    """
    owners, late = storage_owners(graph.nodes), set(tangents)
    readers: dict[str, list[Node]] = {}
    saved: set[str] = set()
    for node in graph.nodes:
        read = dict.fromkeys(owners[value.name] for value in inputs_of_every_run(node))
        if node.name in backward or any(value.name in late for value in node.inputs):
            late.update(value.name for value in node.outputs)
            saved.update(read)
        elif node.operator.repeatable:
            for name in filter(roles.__contains__, read):
                readers.setdefault(name, []).append(node)
    returned = {owners[value.name] for value in graph.outputs}
    copies: dict[str, Node] = {}
    pinned: set[str] = set()
    for name, nodes in readers.items():
        kind, computing = (
            tensor_type_of(graph.value(name)),
            [n for n in nodes if not shares_storage(n)],
        )
        made = sum(typical(tensor_type_of(v).nbytes) for node in computing for v in node.outputs)
        size, role = typical(kind.nbytes), roles[name]
        # What eager mode saves may not change there either, and weights are too large to copy.
        if (role != "buffer" and name in saved) or (role == "frozen" and size * _SMALL > made):
            continue
        if size < made and name not in returned and same_layout(packed(kind), kind):
            args = (graph.value(name), axis_order(kind))
            copies[name] = _kernel(f"{name}.kept", kernels.copy_in_order, args, kind, once=True)
        elif role != "frozen":
            pinned.update(node.name for node in computing)
    redirected = {(node.name, name) for name in copies for node in readers[name]}
    nodes, waiting = [], dict(copies)
    for node in graph.nodes:
        if own := [v.name for v in node.inputs if (node.name, v.name) in redirected]:
            nodes += [waiting.pop(name) for name in own if name in waiting]
            inputs = (copies[v.name].outputs[0] if v.name in own else v for v in node.inputs)
            node = replace(node, inputs=tuple(inputs))
        nodes.append(_redeclared(node, repeatable=False) if node.name in pinned else node)
    return relinked(graph, nodes), pinned | {copy.name for copy in copies.values()}


def inputs_of_every_run(node: Node) -> list[Value]:
    """A node's inputs, less those that a rematerialization goes without."""
    skipped = [named_arguments(node)[name] for name in node.attributes.get("first_run_only", ())]
    return [value for value in node.inputs if not any(value is each for each in skipped)]


def save_generator_states(graph: Graph) -> Graph:
    """Put before each random node one that saves the generator's state, to be replayed from."""
    nodes: list[Node] = []
    previous: list[Node] = []
    for node in graph.nodes:
        if node.operator.random:
            device = torch.device(node.device)
            with real_tensors():
                kind = type_of(kernels.generator_state(device))
            save = _kernel(
                f"{node.name}.state", kernels.generator_state, (device,), kind, node, True
            )
            nodes.append(_after(save, *previous))
            node = replace(_noting(node, seeded=True), inputs=(*node.inputs, *save.outputs))
            previous = [node]
        nodes.append(node)
    return relinked(graph, nodes)


def copy_scalar_results(graph: Graph, result_count: int) -> Graph:
    """Copy the results that a kernel such as ``mse_loss`` may leave in a large buffer."""
    owners = storage_owners(graph.nodes)
    wanted = {
        position: packed(tensor_type_of(result))
        for position, result in enumerate(graph.outputs[:result_count])
        if owners[result.name] == result.name
        and not graph.producer(result).operator.external
        and not result.shape
    }
    return _copy_outputs(graph, wanted)


def copy_unfit_gradients(graph: Graph, parameters: Sequence[Value]) -> Graph:
    """Copy the gradients that autograd would copy, outside the plan, on storing them in ``.grad``.

    It takes over only a tensor that nothing else refers to, laid out like the parameter.
    """
    owners, first = storage_owners(graph.nodes), len(graph.outputs) - len(parameters)
    taken = {owners[result.name] for result in graph.outputs[:first]}
    unfit = {}
    for position, parameter in enumerate(parameters, first):
        kind, gradient = tensor_type_of(parameter), graph.outputs[position]
        is_dense = same_strides(packed(kind), kind)
        wanted = packed(kind, None if is_dense else tuple(range(len(kind.shape))))
        owner = owners[gradient.name]
        is_free = owner not in taken and not graph.producer(owner).operator.external
        if is_free and same_layout(wanted, gradient.type):
            taken.add(owner)
        else:
            unfit[position] = wanted
    return _copy_outputs(graph, unfit)


def copy_before_view(graph: Graph, name: str) -> Graph:
    """Give a view its operand in the traced order of axes, whatever the kernel made of it."""
    view = graph.node(name)
    kind = packed(tensor_type_of(view.inputs[0]))
    args = (view.inputs[0], axis_order(kind))
    copy = _kernel(f"{name}.operand", kernels.copy_in_order, args, kind, view)
    pair = (copy, replace(view, inputs=copy.outputs))
    return relinked(graph, (each for n in graph.nodes for each in (pair if n is view else (n,))))


def _copy_outputs(graph: Graph, wanted: Mapping[int, TensorType]) -> Graph:
    outputs, following = list(graph.outputs), dict[str, list[Node]]()
    for position, kind in wanted.items():
        source, producer = outputs[position], graph.producer(outputs[position])
        name, args = f"{source.name}.copy{position}", (source, axis_order(kind))
        copy = _kernel(name, kernels.copy_in_order, args, kind, producer)
        following.setdefault("" if producer.operator.external else producer.name, []).append(copy)
        outputs[position] = copy.outputs[0]
    nodes = [each for node in graph.nodes for each in (node, *following.get(node.name, ()))]
    return relinked(graph, [*nodes, *following.get("", ())], outputs)


def split_at_backward(
    graph: Graph, result_count: int, tangents: Sequence[str], in_time: Collection[str] = ()
) -> Graph:
    """Order the nodes by the pass that first needs them, and mark where each pass ends.

    The nodes named ``in_time`` run in the forward pass, whichever pass needs them.
    """
    results, owners = graph.outputs[:result_count], storage_owners(graph.nodes)
    effects = [n for n in graph.nodes if _acts_outside(n) or "first_run_only" in n.attributes]
    early = [node for node in effects if not (tangents and node.attributes.get("backward"))]
    needed_by = _dependences(graph, owners)
    in_step = needed_by(graph.outputs, effects)
    in_forward = needed_by(results, [*early, *map(graph.node, in_step.intersection(in_time))])
    externals = [n for n in graph.nodes if n.operator.external and n.name not in tangents]
    computed = [node for node in graph.nodes if not node.operator.external]
    # The caller holds the results, so computing one again would free nothing.
    held = {owners[result.name] for result in results}
    forward = [
        _redeclared(node, repeatable=False) if any(v.name in held for v in node.outputs) else node
        for node in computed
        if node.name in in_forward
    ]
    forward.append(_marker(FORWARD_END, dict.fromkeys(results), early))
    nodes, outputs = [*externals, *forward], [*graph.outputs, *forward[-1].outputs]
    if tangents:
        device = device_of([graph.value(name).type for name in tangents])
        room = times(_SCALAR_COUNT, allocated_bytes(torch.float32.itemsize, device))
        arriving = (*map(graph.value, tangents), Value(SCALARS, tensor_type([room], "uint8")))
        start = replace(_marker(BACKWARD_START, (), forward[-1:]), outputs=arriving)
        backward = [
            node if node.operator.repeatable else _after(node, start)
            for node in computed
            if node.name in in_step and node.name not in in_forward
        ]
        end = _marker(BACKWARD_END, (), [start, *(n for n in effects if n.name not in in_forward)])
        nodes += [start, *backward, end]
        outputs += [*arriving, *end.outputs]
    step = relinked(graph, nodes, outputs)
    check_graph(step)
    return step


def update_in_backward(graph: Graph, updates: Mapping[int, tuple[str, int]]) -> Graph:
    """Put a marker, at which an optimizer steps, in the place of some gradients among the outputs.

    ``updates`` has for those positions the parameter and the step's workspace. All inputs may
    alias, so the marker writes not the parameter but an empty tensor that its readers link to.
    """
    owners, outputs = storage_owners(graph.nodes), list(graph.outputs)
    versions = {name: _marker(f"{name}.version", (), ()) for name, _ in updates.values()}
    nodes = [node for node in graph.nodes if node.operator.external]
    nodes += versions.values()
    for node in graph.nodes:
        if not node.operator.external:
            read = () if shares_storage(node) else (owners[value.name] for value in node.inputs)
            links = {Link(versions[n].outputs[0], Need.DATA): None for n in read if n in versions}
            nodes.append(replace(node, links=(*node.links, *links)) if links else node)
    start = graph.node(BACKWARD_START)
    first = nodes.index(start)
    owners = storage_owners(nodes)
    last = {owners[v.name]: n for n, node in enumerate(nodes) for v in node.inputs + node.outputs}
    following: dict[int, list[Node]] = {}
    for position, (name, workspace) in updates.items():
        gradient = outputs[position]
        update = _marker(f"{name}.update", (gradient, *versions[name].outputs), [start])
        update = replace(_redeclared(update, annotation=_UPDATE), workspace=as_size(workspace))
        following.setdefault(max(first, last[name], last[owners[gradient.name]]), []).append(update)
        outputs[position] = update.outputs[0]
    placed = (each for n, node in enumerate(nodes) for each in (node, *following.get(n, ())))
    return relinked(graph, placed, outputs)


def _acts_outside(node: Node) -> bool:
    return node.operator.random or node.operator.side_effects


def _dependences(
    graph: Graph, owners: Mapping[str, str]
) -> Callable[[Iterable[Value], Iterable[Node]], set[str]]:
    """Return a function from values and nodes to the names of all the nodes that they need."""
    scan, nodes, earlier = HazardScan(), graph.nodes, []
    position_of = {value.name: n for n, node in enumerate(nodes) for value in node.outputs}
    for position, node in enumerate(nodes):
        reads, writes = (
            frozenset(owners[v.name] for v in vs) for vs in (node.inputs, node.written)
        )
        hazard = scan.add(position, Access(reads, writes))
        earlier.append({position_of[link.value.name] for link in node.needs()}.union(*hazard))

    def needed_by(values: Iterable[Value], roots: Iterable[Node]) -> set[str]:
        needed = {position_of[node.outputs[0].name] for node in roots}
        for value in values:
            own = position_of[value.name]
            needed |= {own, scan.last_writer.get(owners[value.name], own)}
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed |= earlier[position]
        return {nodes[position].name for position in needed}

    return needed_by


def is_marker(node: Node) -> bool:
    return _calls(node, kernels.marker)


def _calls(node: Node, *targets: Any) -> bool:
    return node.operator.name in map(operator_name, targets)


def _marker(name: str, reads: Iterable[Value], after: Iterable[Node]) -> Node:
    node = _kernel(name, kernels.marker, tuple(reads), NO_RESULT, once=True)
    return replace(_after(node, *after), cost=as_size(0))


def _kernel(
    name: str,
    kernel: Callable[..., Any],
    args: tuple[Any, ...],
    kind: Any,
    near: Node | None = None,
    once: bool = False,
) -> Node:
    """A node that calls one of `kernels` on behalf of the module of ``near``."""
    inputs, attributes = encode(kernel, Arguments(args, {}))
    attributes["module"] = near.attributes.get("module", "") if near else ""
    declared = Declaration(
        kernel.__name__, Annotation(), False, False, not once, frozenset([Trait.LIBRARY])
    )
    types = [kind, *map(tensor_type_of, inputs)]
    return Node(
        name,
        opaque_operator(declared),
        tuple(inputs),
        (Value(name, kind),),
        with_call_text(kernel, len(inputs), attributes),
        cost=total([*(each.nbytes for each in types), CALL_COST]),
        device=device_of(types),
    )


def _redeclared(node: Node, **changes: Any) -> Node:
    declared = Declaration.of(node.operator)._replace(**changes)
    return replace(node, operator=opaque_operator(declared))


def _noting(node: Node, **notes: Any) -> Node:
    return replace(node, attributes=Attributes({**node.attributes, **notes}))


def _after(node: Node, *earlier: Node) -> Node:
    return replace(node, links=(*node.links, *(Link(n.outputs[0], Need.ORDER) for n in earlier)))
