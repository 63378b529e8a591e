"""The part of a range that one trace covers, as a memory model over the user's dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from factfold.ir import Graph, Term, all_of, from_sympy
from factfold.solver import ShapeRange, can_prove, shape_range

from ..capture import Capture, Step
from ..frontend import Captured
from ..importer import as_term_if_size
from ..measuring import with_measurements
from ..planning import Options
from ..private.tracing import plain_size
from ..tiling.tiler import StepModel, model_of
from .dimensions import Axis, resized_tensors
from .workspaces import bound_memory, shapes_to_measure


@dataclass(frozen=True, eq=False)
class Piece:
    """A trace, and the model of its memory at ``shapes``: those of the range with ``condition``."""

    capture: Capture
    step: Step
    condition: Term
    model: StepModel
    shapes: ShapeRange


def make_piece(
    captured: Captured, axes: Sequence[Axis], whole: ShapeRange, options: Options
) -> Piece:
    """Find where a trace holds, and measure its kernels there. ``axes`` are the traced call's."""
    capture = captured.capture
    traced = dict(zip(map(id, captured.inputs), capture.examples, strict=True))
    meanings, guards = _in_dimensions(capture, traced, axes)
    conditions = [guard for guard in guards if not can_prove(guard, whole.facts)]
    shapes = whole.assume(*conditions)

    def resolve(size: Any) -> Any:
        return as_term_if_size(size.xreplace(meanings)) if isinstance(size, sympy.Basic) else size

    updates = options.updates(capture, captured.inputs)
    step = capture.step(resolve, options.passes, shapes.facts, updates)

    def measure(graph: Graph, wanted: Sequence[Term]) -> Graph:
        measured = shapes_to_measure(shapes.assume(*wanted), options.seed)
        samples = [_symbols_at(shape, captured, traced, axes) for shape in measured]
        memory = bound_memory(graph, samples, options.budget_bytes, options.files)
        return with_measurements(graph, memory)

    model = model_of(step, measure, options.wishes)
    return Piece(capture, model.step, all_of(conditions), model, shape_range(model, shapes.facts))


def _in_dimensions(
    capture: Capture, examples: Mapping[int, Any], axes: Sequence[Axis]
) -> tuple[dict[sympy.Symbol, sympy.Expr], list[Term]]:
    """What the trace's symbols stand for, and what it assumed about the dimensions.

    A guard on anything else, such as a stride, is left out: the piece then holds more shapes.
    """
    meanings: dict[sympy.Symbol, sympy.Expr] = {}
    equations, dimensions = [], set()
    for tensor, position, dimension in axes:
        if id(tensor) in examples:
            symbol = sympy.Symbol(dimension.name, integer=True)
            traced = plain_size(examples[id(tensor)].shape[position])
            size = dimension.scale * symbol + dimension.offset
            if isinstance(traced, sympy.Symbol):
                meanings.setdefault(traced, size)
            equations.append((sympy.Integer(traced) if type(traced) is int else traced, size))
            dimensions.add(symbol)
    assumed = [sympy.Eq(traced.xreplace(meanings), size) for traced, size in equations]
    assumed += [condition.xreplace(meanings) for condition in capture.conditions]
    own = (guard for guard in assumed if guard.free_symbols <= dimensions)
    return meanings, list(dict.fromkeys(map(from_sympy, own)))


def _symbols_at(
    shape: Mapping[str, int], captured: Captured, examples: Mapping[int, Any], axes: Sequence[Axis]
) -> dict[str, int]:
    """The values of all symbols for arguments like the traced ones at another shape."""
    values = captured.capture.symbol_values(captured.capture.sizes(captured.inputs))
    for key, tensor in resized_tensors(shape, axes, "meta").items():
        if (example := examples.get(key)) is not None:
            traced = map(plain_size, (*example.shape, *example.stride()))
            pairs = zip(traced, (*tensor.shape, *tensor.stride()), strict=True)
            values.update((x.name, size) for x, size in pairs if isinstance(x, sympy.Symbol))
    return values | dict(shape)
