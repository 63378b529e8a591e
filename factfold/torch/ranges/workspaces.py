"""Bounds on what each kernel allocates over a range, from measurements at some of its shapes.

Nothing here is proved. A bound is a sum of the element counts of the kernel's tensors, with the
least weights that cover every measurement. Where no such sum matches exactly, a margin is added.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import sympy
from ortools.linear_solver import pywraplp

from factfold.ir import Sort, as_size, var
from factfold.solver import ShapeRange

from ..measuring.footprints import Footprint, measure_footprints
from ..private.sizes import evaluate_size
from ..programs.capture import Capture
from ..programs.program import Call, Program, Size, references

MARGIN = 0.25
_RANDOM_SHAPES = 12
_MOST_CORNERS = 16
_ROUNDING = 1e-6

Sizes = tuple[int, ...]


def shapes_to_measure(shapes: ShapeRange, seed: int) -> list[dict[str, int]]:
    """The corners of a range, and some shapes from within it."""
    symbols = [var(name, Sort.INT64) for name in shapes.symbols]
    signs = itertools.islice(itertools.product((1, -1), repeat=len(symbols)), _MOST_CORNERS)
    slopes = (sum(map(lambda x, s: x * s, symbols, each), as_size(0)) for each in signs)
    corners = [shapes.highest(slope).shape for slope in slopes]
    found = [*filter(None, corners), *shapes.sample(_RANDOM_SHAPES, seed)]
    return [dict(items) for items in dict.fromkeys(tuple(shape.items()) for shape in found)]


def bound_footprints(
    capture: Capture, samples: Sequence[Sizes], limit: int | None
) -> dict[str, Footprint]:
    """A symbolic footprint for each call, which covers what it allocates at each sample."""
    program = capture.program
    measured = {sizes: measure_footprints(capture.at(sizes), limit=limit) for sizes in samples}

    @cache
    def value(size: Size, sizes: Sizes) -> int:
        values = dict(zip(capture.symbols, sizes, strict=True))
        return int(evaluate_size(size, values) if isinstance(size, sympy.Basic) else size)

    bounds = {}
    for call in program.calls:
        seen = {sizes: found[call.name] for sizes, found in measured.items() if call.name in found}
        if seen:
            bounds[call.name] = _bound_call(program, call, seen, value)
    return bounds


def _bound_call(
    program: Program,
    call: Call,
    seen: Mapping[Sizes, Footprint],
    value: Callable[[Size, Sizes], int],
) -> Footprint:
    counts = _element_counts(program, call)

    def bound(needed: Mapping[Sizes, int]) -> Size:
        if max(needed.values()) <= 0:
            return 0
        rows = tuple(tuple(value(count, sizes) for count in counts) for sizes in needed)
        weights = _least_weights(rows, tuple(needed.values()))
        return sum(weight * count for weight, count in zip(weights, counts, strict=True) if weight)

    results = []
    for position, name in enumerate(call.results):
        traced = 0 if name in program.bases else program.layouts[name].storage_bytes
        excess = {sizes: f.results[position] - value(traced, sizes) for sizes, f in seen.items()}
        results.append(traced + bound(excess))
    return Footprint(tuple(results), bound({sizes: f.workspace for sizes, f in seen.items()}))


def _element_counts(program: Program, call: Call) -> list[Size]:
    """The elements of each tensor and of one of its rows, constant factors aside; then 1."""
    # A marker's workspace is the copy of a gradient.
    names = (call.inputs + call.results) or references(program.outputs)
    shapes = (program.layouts[name].shape for name in names)
    counts = (math.prod(part) for shape in shapes for part in (shape, shape[1:]))
    varying = (count.as_coeff_Mul()[1] for count in counts if isinstance(count, sympy.Basic))
    return [*dict.fromkeys(varying), 1]


@cache
def _least_weights(rows: tuple[Sizes, ...], needed: Sizes) -> list[int]:
    """Whole weights from 0 up, such that each weighted row reaches what it needs."""
    solver = pywraplp.Solver.CreateSolver("GLOP")
    unknowns = [solver.NumVar(0, solver.infinity(), "") for _ in rows[0]]
    totals = [sum(u * float(x) for u, x in zip(unknowns, row, strict=True)) for row in rows]
    for total, amount in zip(totals, needed, strict=True):
        solver.Add(total >= amount)
    solver.Minimize(sum(totals))
    solved = solver.Solve() == solver.OPTIMAL
    found = [unknown.solution_value() if solved else 0.0 for unknown in unknowns]

    def shortfalls(weights: list[int]) -> list[int]:
        pairs = zip(rows, needed, strict=True)
        return [amount - sum(map(int.__mul__, weights, row)) for row, amount in pairs]

    exact = [round(weight) for weight in found]
    if not any(shortfalls(exact)):
        return exact
    weights = [math.ceil(weight * (1 + MARGIN) - _ROUNDING) for weight in found]
    weights[-1] += max(0, *shortfalls(weights))
    return weights
