"""Importing PyTorch graphs into the graph IR."""

import copy
import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.fx.node import map_aggregate

from factfold.ir import (
    Attributes,
    Graph,
    GraphBuilder,
    Node,
    Term,
    UsageError,
    Value,
    as_attributes,
    as_size,
    free_variables,
    from_sympy,
)

from .arguments import Arguments, Held, encode, tensors_in
from .aten import describe_call, faking, has_effect
from .diagnosis import located
from .effects import with_idle_dropout_as_alias
from .errors import CaptureError
from .private.tracing import (
    adding_no_guards,
    depends_on_data,
    frames_of,
    has_traced_values,
    in_schema_order,
    is_joint,
    module_path,
    plain_size,
    retrace_values,
    shape_conditions,
    shape_environment,
    storage_key,
    traced_in_backward,
)
from .tensors import Resolver, tensor_of, type_of

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, bool)


class Imported(NamedTuple):
    """A graph, and what the fx graph took and returned: values, sizes and other constants."""

    graph: Graph
    inputs: tuple[Any, ...]
    returned: tuple[Any, ...]


def import_graph(source: ExportedProgram | nn.Module, *example_inputs: Any) -> Graph:
    """Return the graph of an exported program, or of an fx graph whose nodes carry traced values.

    With ``example_inputs``, any module is exported first. Parameters and buffers become inputs,
    and each operator a node with its arguments, aliasing, traits, layouts and modelled cost.

    >>> graph = import_graph(nn.Linear(4, 2), torch.ones(3, 4))
    >>> graph.outputs
    (linear: float32[3, 2],)
    """
    if example_inputs and isinstance(source, nn.Module):
        source = torch.export.export(source, example_inputs)
    module = source.graph_module if isinstance(source, ExportedProgram) else source
    if not isinstance(module, fx.GraphModule) or not has_traced_values(module):
        raise UsageError(
            f"cannot import this {type(source).__name__}, which records no shapes: pass an "
            "exported program, a graph from make_fx, or a module followed by example inputs"
        )
    refuse_data_dependence(module)
    _refuse_sparse(module)
    traced: list[Any] = []
    map_aggregate([node.meta.get("val") for node in module.graph.nodes], traced.append)
    sizes = (plain_size(size) for x in filter(torch.is_tensor, traced) for size in x.shape)
    symbols = sorted({s for size in sizes for s in getattr(size, "free_symbols", ())}, key=str)
    facts = map(from_sympy, shape_conditions(shape_environment(traced), symbols))
    module, stored = _with_true_storages(module, is_static=not any(map(_is_symbolic, traced))), {}
    if isinstance(source, ExportedProgram):
        _restore_writes(module, source)
        stored = _stored_inputs(source)
    return read_fx(module, as_term_if_size, facts, stored).graph


def as_term_if_size(size: Any) -> Any:
    """A term for a symbolic integer. Other symbolic numbers stay as they are."""
    return as_size(size) if isinstance(size, sympy.Expr) and size.is_integer else size


def refuse_data_dependence(module: fx.GraphModule) -> None:
    """Raise `CaptureError` if a shape or a number in the graph comes from a tensor's contents."""
    for node in sorted(module.graph.nodes, key=lambda node: node.op == "placeholder"):
        if depends_on_data(node.meta.get("val")):
            raise CaptureError(
                f"{node.target} in {module_path(node) or 'the module'} yields a "
                "data-dependent shape or number, so memory is not known in advance: keep shapes "
                "fixed (mask with torch.where rather than select), keep numbers in tensors, or "
                f"move that code out of the module\n{located(frames_of(node))}".rstrip()
            )


def _refuse_sparse(module: fx.GraphModule) -> None:
    """Tracing with real tensors records None for a sparse one, which must not pass for None."""
    for node in module.graph.nodes:
        is_operand = any(getattr(user.target, "namespace", "") == "aten" for user in node.users)
        is_unrecorded = is_operand and node.meta.get("val", ()) is None
        if is_unrecorded or any(x.layout != torch.strided for x in tensors_in(_traced(node))):
            raise CaptureError(
                f"{node.name} in {module_path(node) or 'the module'} has no strides, so its size "
                f"is not known in advance: use dense tensors\n{located(frames_of(node))}".rstrip()
            )


def read_fx(
    module: fx.GraphModule,
    resolve: Resolver,
    facts: Iterable[Term] = (),
    stored: Mapping[str, Mapping[str, Any]] | None = None,
) -> Imported:
    """Read the calls of ``module``. Arithmetic on sizes becomes terms, and ``getitem`` goes.

    ``stored`` has attributes for some of the inputs.
    """
    facts = tuple(facts)
    reader = _Reader(module, cache(resolve), stored or {}, free_variables(*facts))
    nodes = list(module.graph.nodes)
    with adding_no_guards(shape_environment([_traced(node) for node in nodes])):
        for node in sorted(nodes, key=lambda node: node.op not in ("placeholder", "get_attr")):
            reader.read(node)
    reader.builder.assume(*facts)
    graph = reader.builder.build([x for x in reader.returned if isinstance(x, Value)])
    described = (replace(node, **reader.described[node.name]) for node in graph.nodes)
    inputs = (reader.meanings[node] for node in module.graph.find_nodes(op="placeholder"))
    return Imported(replace(graph, nodes=tuple(described)), tuple(inputs), tuple(reader.returned))


def _is_symbolic(traced: Any) -> bool:
    """Even an input of fixed shape may be a view into a storage of symbolic size."""
    sizes = [traced]
    if torch.is_tensor(traced):
        storage = traced.untyped_storage()
        sizes = [*traced.shape, *traced.stride(), traced.storage_offset(), storage.nbytes()]
    return any(isinstance(plain_size(size), sympy.Basic) for size in sizes)


def _with_true_storages(module: fx.GraphModule, is_static: bool) -> fx.GraphModule:
    """Return a copy whose traced values share storages as the real tensors do.

    A program that was loaded from a file, or traced on real tensors, records no sharing at all.
    """
    module = _copy(_without_idle_dropout(module))
    if any(map(_shares_with_operand, module.graph.nodes)):
        return module
    if is_static:
        with faking():
            _StorageTracer(module).run()
    else:
        retrace_values(module)
    return module


def _copy(module: fx.GraphModule) -> fx.GraphModule:
    graph = copy.deepcopy(module.graph)
    for node, original in zip(graph.nodes, module.graph.nodes, strict=True):
        node.name = original.name  # Copying renames `input`, and saved plans go by names.
    return fx.GraphModule(module, graph)


def _without_idle_dropout(module: fx.GraphModule) -> fx.GraphModule:
    """Turn idle dropout into an alias, inside regions such as ``no_grad`` too."""
    for name, region in module.named_children():
        if isinstance(region, fx.GraphModule) and region.graph.find_nodes(op="placeholder"):
            if (corrected := _without_idle_dropout(region)) is not region:
                module = _copy(module)
                setattr(module, name, _copy(corrected))  # Copying also generates its code anew.
                retrace_values(module)
    return with_idle_dropout_as_alias(module)


def _storages(nested: Any) -> list[int]:
    return [storage_key(x) for x in tensors_in(nested) if x.layout == torch.strided]


def _shares_with_operand(node: fx.Node) -> bool:
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    operands = _storages([_traced(source) for source in node.all_input_nodes])
    return not set(operands).isdisjoint(_storages(_traced(node)))


class _StorageTracer(fx.Interpreter):
    """Runs a graph on fake tensors to note the results that share a storage.

    The others keep their recorded layouts, which may be the real kernels' own.
    """

    def run_node(self, n: fx.Node) -> Any:
        if n.op == "output":
            return None
        result = self._shared_result(n) if n.op == "call_function" else None
        if result is None:
            recorded = self.fetch_attr(str(n.target)) if n.op == "get_attr" else _traced(n)
            result = _map_tensors(recorded, lambda x: tensor_of(type_of(x)))
        if tensors_in(result):
            n.meta["val"] = _map_tensors(result, torch.detach)  # A later `t_` must not change it.
        return result

    def _shared_result(self, node: fx.Node) -> Any:
        with suppress(Exception):  # An operator need not run on fake tensors.
            result = super().run_node(node)
            operands = set(_storages(self.fetch_args_kwargs_from_env(node)))
            made = _storages(result)
            if len(operands.union(made)) < len(operands) + len(made):
                return result
        return None


def _map_tensors(nested: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    return map_aggregate(nested, lambda x: change(x) if torch.is_tensor(x) else x)


def _restore_writes(module: fx.GraphModule, program: ExportedProgram) -> None:
    """A functionalized program returns what it would write to buffers and inputs: write that."""
    signature, graph = program.graph_signature, module.graph
    inputs = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
    state = {spec.target: node for spec, node in inputs}
    arguments = {spec.arg.name: node for spec, node in inputs}
    output, returned = graph.output_node(), []
    results: Any = output.args[0]
    for spec, result in zip(signature.output_specs, results, strict=True):
        if not spec.kind.name.endswith("_MUTATION"):
            returned.append(result)
            continue
        target = (arguments if spec.kind.name == "USER_INPUT_MUTATION" else state)[spec.target]
        with graph.inserting_before(output):
            write = graph.call_function(torch.ops.aten.copy_.default, (target, result))
        write.meta["val"] = _traced(target)
    output.args = (tuple(returned),)


def _stored_inputs(program: ExportedProgram) -> dict[str, dict[str, Any]]:
    """What lets `to_fx` find each parameter, buffer and constant again."""
    stored = {}
    for spec in program.graph_signature.input_specs:
        if spec.target in program.constants:
            stored[spec.arg.name] = {"data": Held("tensor", program.constants[spec.target])}
        elif spec.target is not None:
            stored[spec.arg.name] = {"state": spec.target}
    return stored


class _Reader:
    def __init__(
        self,
        module: fx.GraphModule,
        resolve: Resolver,
        stored: Mapping[str, Mapping[str, Any]],
        symbols: Container[str],
    ) -> None:
        self.module, self.resolve, self.stored, self.symbols = module, resolve, stored, symbols
        self.builder, self.is_joint = GraphBuilder("torch"), is_joint(module)
        self.meanings: dict[fx.Node, Any] = {}
        self.returned: list[Any] = []
        # The builder would link a node to the inputs that bind the symbols in its attributes.
        self.described: dict[str, dict[str, Any]] = {}

    def read(self, node: fx.Node) -> None:
        traced = _traced(node)
        if node.op == "output":
            map_aggregate(fx.map_arg(node.args[0], self.meanings.get), self.returned.append)
        elif node.op == "get_attr":
            self.meanings[node] = self._constant(node)
        elif node.op == "placeholder":
            self.meanings[node] = self._input(
                self._name(node), traced, self.stored.get(node.name, {})
            )
        elif node.target is operator.getitem and isinstance(self._first(node), list):
            self.meanings[node] = self._first(node)[node.args[1]]
        elif isinstance(traced, _NUMBERS):
            self.meanings[node] = self._number(traced)
        else:
            self.meanings[node] = self._call(node)

    def _name(self, node: fx.Node) -> str:
        """Nodes and symbols share one set of names, and a user may call a symbol ``t``."""
        return f"{node.name}.node" if node.name in self.symbols else node.name

    def _first(self, node: fx.Node) -> Any:
        return fx.map_arg(node.args[0], self.meanings.get)

    def _number(self, traced: Any) -> Any:
        plain = plain_size(traced)
        return self.resolve(plain) if isinstance(plain, sympy.Basic) else plain

    def _constant(self, node: fx.Node) -> Any:
        constant = operator.attrgetter(str(node.target))(self.module)
        if not torch.is_tensor(constant):
            return constant
        traced = node.meta.setdefault("val", constant)
        return self._input(self._name(node), traced, {"data": Held("tensor", constant)})

    def _input(self, name: str, traced: Any, attributes: Mapping[str, Any]) -> Any:
        if not torch.is_tensor(traced):
            return self._number(traced)
        self.described[name] = {"attributes": Attributes(attributes)}
        return self.builder.typed_input(name, type_of(traced, self.resolve))

    def _operand(self, source: fx.Node) -> Any:
        meaning = self.meanings[source]
        return meaning if isinstance(meaning, fx.GraphModule) else _traced(source)

    def _call(self, node: fx.Node) -> Any:
        returned, stated = _traced(node), in_schema_order(node.target, node.args, node.kwargs)
        arguments = Arguments(*fx.map_arg(stated, self._operand))
        found, attributes, (types, cost, _) = describe_call(
            node.target, arguments, returned, self.resolve, module_path(node)
        )
        inputs = encode(None, Arguments(*fx.map_arg(stated, self.meanings.get)))[0]
        listed = returned if isinstance(returned, list | tuple) else [returned]
        name = self._name(node)
        names = [f"{name}.{n}" for n, result in enumerate(listed) if torch.is_tensor(result)]
        with self.builder.options(device=device_of([*types, *(value.type for value in inputs)])):
            outputs = self.builder.opaque(
                found.name, inputs, types, name=name, output_names=names or None, cost=cost
            )
        made = Node(name, found, tuple(inputs), outputs)
        phase = (
            {"backward": True}
            if has_effect(made) and self.is_joint and traced_in_backward(node)
            else {}
        )
        entries = as_attributes({**attributes, **phase})
        self.described[name] = {"operator": found, "attributes": entries}
        values = iter(outputs)
        results = [next(values) if torch.is_tensor(x) else self._number(x) for x in listed]
        return results if listed is returned else results[0]


def device_of(types: Sequence[Any]) -> str:
    """The accelerator that tensors of these types touch, or else the CPU."""
    return next((kind.device for kind in types if kind.device != "cpu"), "cpu")


def _traced(node: fx.Node) -> Any:
    return node.meta.get("val")
