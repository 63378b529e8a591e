"""The part of a range that one trace covers, as a memory model over the user's dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy

from factfold.ir import Term, all_of, from_sympy
from factfold.solver import MemoryModel, ShapeRange, can_prove, shape_range

from ..frontend import Captured
from ..importer import step_graph
from ..planning.options import Options
from ..programs.capture import Capture
from ..programs.program import Layout, Ref
from .dimensions import Axis
from .examples import resized_tensors
from .workspaces import bound_footprints, shapes_to_measure


@dataclass(frozen=True, eq=False)
class Piece:
    """A trace, and the model of its memory at ``shapes``: those of the range with ``condition``."""

    capture: Capture
    condition: Term
    model: MemoryModel
    shapes: ShapeRange


def make_piece(
    captured: Captured, axes: Sequence[Axis], whole: ShapeRange, options: Options
) -> Piece:
    """Find where a trace holds, and measure its kernels there. ``axes`` are the traced call's."""
    capture = captured.capture
    pairs = zip(captured.inputs, capture.program.inputs, strict=True)
    layouts = {id(x): capture.program.layouts[r.name] for x, r in pairs if isinstance(r, Ref)}
    meanings, guards = _in_dimensions(capture, layouts, axes)
    conditions = [guard for guard in guards if not can_prove(guard, whole.facts)]
    shapes = whole.assume(*conditions)
    measured = shapes_to_measure(shapes, options.seed)
    samples = [_sizes_at(shape, captured, layouts, axes) for shape in measured]
    footprints = bound_footprints(capture, samples, options.budget_bytes)
    graph = step_graph(capture, capture.program, footprints, meanings=meanings, facts=shapes.facts)
    model = MemoryModel(graph, capture.parts)
    return Piece(capture, all_of(conditions), model, shape_range(model, shapes.facts))


def _in_dimensions(
    capture: Capture, layouts: Mapping[int, Layout], axes: Sequence[Axis]
) -> tuple[dict[sympy.Symbol, sympy.Expr], list[Term]]:
    """What the trace's symbols stand for, and what it assumed about the dimensions.

    A guard on anything else, such as a stride, is left out: the piece then holds more shapes.
    """
    meanings: dict[sympy.Symbol, sympy.Expr] = {}
    equations, dimensions = [], set()
    for tensor, position, dimension in axes:
        if id(tensor) in layouts:
            symbol = sympy.Symbol(dimension.name, integer=True)
            traced = layouts[id(tensor)].shape[position]
            size = dimension.scale * symbol + dimension.offset
            if isinstance(traced, sympy.Symbol):
                meanings.setdefault(traced, size)
            equations.append((sympy.Integer(traced) if type(traced) is int else traced, size))
            dimensions.add(symbol)
    assumed = [sympy.Eq(traced.xreplace(meanings), size) for traced, size in equations]
    assumed += [condition.xreplace(meanings) for condition in capture.conditions]
    own = (guard for guard in assumed if guard.free_symbols <= dimensions)
    return meanings, list(dict.fromkeys(map(from_sympy, own)))


def _sizes_at(
    shape: Mapping[str, int],
    captured: Captured,
    layouts: Mapping[int, Layout],
    axes: Sequence[Axis],
) -> tuple[int, ...]:
    """The values of the trace's symbols for arguments like the traced ones at another shape."""
    values = dict(zip(captured.capture.symbols, captured.sizes, strict=True))
    for key, tensor in resized_tensors(shape, axes, "meta").items():
        if layout := layouts.get(key):
            pairs = zip(layout.shape + layout.strides, tensor.shape + tensor.stride(), strict=True)
            values.update((traced, size) for traced, size in pairs if traced in values)
    return tuple(values.values())
