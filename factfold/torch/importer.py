"""Importing PyTorch graphs into the graph IR."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import sympy
import torch
from torch import fx, nn
from torch.export import ExportedProgram

from factfold.ir import (
    Graph,
    GraphBuilder,
    TensorType,
    Term,
    UsageError,
    Value,
    as_size,
    from_sympy,
    tensor_type,
)

from .measuring.footprints import Footprint
from .private.nodes import has_traced_values
from .private.sizes import shape_conditions, shape_environment
from .programs import runtime
from .programs.capture import Capture, refuse_data_dependence
from .programs.costs import modelled_cost
from .programs.effects import with_idle_dropout_as_alias
from .programs.program import Call, Program, Ref, Size, map_leaves, references
from .programs.reader import read_program


def import_graph(source: ExportedProgram | nn.Module, *example_inputs: Any) -> Graph:
    """Return the graph of an exported program, or of an fx graph whose nodes carry traced values.

    With ``example_inputs``, any module is exported first. Parameters and buffers become inputs,
    and each operator an opaque node with its aliasing, writes, layouts and modelled cost.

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
    program = read_program(with_idle_dropout_as_alias(module))
    layouts = program.layouts.values()
    sizes = (size for each in layouts for size in each.shape if isinstance(size, sympy.Basic))
    symbols = sorted({symbol for size in sizes for symbol in size.free_symbols}, key=str)
    traced = [node.meta.get("val") for node in module.graph.nodes]
    return to_graph(
        program, facts=map(from_sympy, shape_conditions(shape_environment(traced), symbols))
    )


def to_graph(
    program: Program,
    footprints: Mapping[str, Footprint] | None = None,
    *,
    costs: Mapping[str, Size] | None = None,
    facts: Iterable[Term] = (),
    meanings: Mapping[sympy.Symbol, sympy.Expr] | None = None,
    outputs: Iterable[str] | None = None,
    name: str = "torch",
) -> Graph:
    """A graph with a node for each call and a value for each tensor, under the same names.

    ``footprints`` and ``costs``, by call, replace the traced sizes and the modelled costs; they
    may be symbolic too. ``meanings`` replace the trace's symbols. A call that returns no
    tensor gets an empty one, named after it.
    """
    importer = _Importer(program, footprints or {}, meanings or {}, name)
    for external in (*references(program.inputs), *program.constants):
        importer.values[external] = importer.builder.typed_input(external, importer.type(external))
    for call in program.calls:
        importer.add(call, (costs or {}).get(call.name))
    importer.builder.assume(*facts)
    returned = references(program.outputs) if outputs is None else outputs
    return importer.builder.build([importer.values[output] for output in returned])


def step_graph(
    capture: Capture, program: Program, footprints: Mapping[str, Footprint], **options: Any
) -> Graph:
    """The graph to plan with ``capture.parts``, for the capture's program or that at one shape."""
    held = dict.fromkeys(name for part in capture.parts for name in part)
    return to_graph(program, footprints, outputs=held, name="step", **options)


class _Importer:
    def __init__(
        self,
        program: Program,
        footprints: Mapping[str, Footprint],
        meanings: Mapping[sympy.Symbol, sympy.Expr],
        name: str,
    ) -> None:
        self.program, self.footprints, self.meanings = program, footprints, meanings
        self.builder = GraphBuilder(name)
        self.values: dict[str, Value] = {}
        self.first_outputs: dict[str, Value] = {}
        self.storage_bytes = {
            result: size
            for call in program.calls
            if call.name in footprints
            for result, size in zip(call.results, footprints[call.name].results, strict=True)
        }
        self.term = cache(self._term)

    def _term(self, size: Size) -> Term:
        return as_size(size.xreplace(self.meanings) if isinstance(size, sympy.Basic) else size)

    def type(self, name: str) -> TensorType:
        layout, owner = self.program.layouts[name], self.program.owner(name)
        dtype, shape = str(layout.dtype).removeprefix("torch."), map(self.term, layout.shape)
        storage = self.term(self.storage_bytes.get(owner, layout.storage_bytes))
        strides = map(self.term, layout.strides)
        return TensorType(dtype, shape, strides, self.term(layout.offset), storage)

    def add(self, call: Call, cost: Size | None) -> None:
        names = call.results or (call.name,)
        footprint = self.footprints.get(call.name)
        if cost is None:
            cost = 0 if call.target is runtime.marker else modelled_cost(self.program, call)
        with self.builder.options(device=str(call.device(self.program.layouts))):
            outputs = self.builder.opaque(
                call.operator_name,
                [self.values[name] for name in call.inputs],
                [self.type(name) for name in call.results] or [tensor_type([0], "uint8")],
                name=call.name,
                output_names=names,
                annotation=_annotation(self.program, call),
                cost=self.term(cost),
                workspace=self.term(footprint.workspace if footprint else 0),
                random=call.random,
                side_effects=call.side_effect,
                repeatable=call.repeatable,
                attributes={"call": _call_text(call), "module": call.module},
                after=[self.first_outputs[earlier] for earlier in call.after],
            )
        self.values.update(zip(names, outputs, strict=True))
        self.first_outputs[call.name] = outputs[0]


def _annotation(program: Program, call: Call) -> str:
    """Which arguments the call writes, and which of them each result shares a storage with."""
    bases = [program.bases.get(name) for name in call.results]
    labels = {name: f"a{position}" for position, name in enumerate(call.inputs)}
    arguments = [
        f"Tensor({label}{'!' * (name in call.writes)})"
        if name in bases or name in call.writes
        else "Tensor"
        for name, label in labels.items()
    ]
    # Results that share one new storage have no notation of their own, so both count as escaped.
    siblings = {
        name for name, base in zip(call.results, bases, strict=True) if base in call.results
    }
    siblings |= {program.bases[name] for name in siblings}
    results = [
        f"Tensor({labels[base]})"
        if base in labels
        else "Tensor(*)"
        if name in siblings
        else "Tensor"
        for name, base in zip(call.results, bases, strict=True)
    ]
    return f"({', '.join(arguments)}) -> ({', '.join(results)})"


def _call_text(call: Call) -> str:
    """The arguments in full, with ``%n`` for the n-th input of the node."""

    def show(leaf: Any) -> str:
        if not isinstance(leaf, Ref):
            return f"<graph {id(leaf)}>" if isinstance(leaf, fx.GraphModule) else repr(leaf)
        return f"%{call.inputs.index(leaf.name)}" if leaf.name in call.inputs else leaf.name

    args, kwargs = map_leaves((call.args, call.kwargs), show)
    arguments = [*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())]
    return ", ".join(arguments).replace("'", "")
