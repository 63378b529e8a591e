"""Bounds on what each kernel allocates over a range, from measurements at some of its shapes.

Nothing here is proved. A bound is a sum of the element counts of the kernel's tensors, with the
least weights that cover every measurement. Where no such sum matches exactly, a margin is added.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from ortools.linear_solver import pywraplp

from factfold.ir import (
    Graph,
    Node,
    Sort,
    Term,
    as_size,
    known,
    product,
    times,
    total,
    var,
)
from factfold.solver import ShapeRange

from ..aten import storage_owners
from ..devices import block_size
from ..measuring import AtShape, KernelMemory, Meter
from ..passes import is_marker
from ..tensors import placement, tensor_type_of

MARGIN = 0.25
_RANDOM_SHAPES = 12
_MOST_CORNERS = 16
_ROUNDING = 1e-6

Sizes = tuple[int, ...]
Evaluator = Callable[[Term], int]  # From a size to its value at one sample.


def shapes_to_measure(shapes: ShapeRange, seed: int) -> list[dict[str, int]]:
    """The corners of a range, and some shapes from within it."""
    symbols = [var(name, Sort.INT64) for name in shapes.symbols]
    signs = itertools.islice(itertools.product((1, -1), repeat=len(symbols)), _MOST_CORNERS)
    slopes = (sum(map(lambda x, s: x * s, symbols, each), as_size(0)) for each in signs)
    corners = [shapes.highest(slope).shape for slope in slopes]
    found = [*filter(None, corners), *shapes.sample(_RANDOM_SHAPES, seed)]
    return [dict(items) for items in dict.fromkeys(tuple(shape.items()) for shape in found)]


def bound_memory(
    graph: Graph,
    samples: Sequence[Mapping[str, int]],
    limit: int | None,
    file: Callable[[str], Path] | None,
) -> dict[str, KernelMemory]:
    """For each kernel, symbolic sizes that cover what it allocates at each sample."""
    meter = Meter(graph, limit, file)
    measured = {at.size: meter.memory(at) for at in map(AtShape, samples)}
    owners, bounds = storage_owners(graph.nodes), {}
    for node in graph.nodes:
        if seen := {at: found[node.name] for at, found in measured.items() if node.name in found}:
            bounds[node.name] = _bound_node(graph, node, owners, seen)
    return bounds


def _bound_node(
    graph: Graph, node: Node, owners: Mapping[str, str], seen: Mapping[Evaluator, KernelMemory]
) -> KernelMemory:
    counts = _element_counts(graph, node)

    def bound(needed: Mapping[Evaluator, int]) -> Term:
        if max(needed.values()) <= 0:
            return as_size(0)
        rows = tuple(tuple(map(at, counts)) for at in needed)
        return total(map(times, _least_weights(rows, tuple(needed.values())), counts))

    results = []
    for position, value in enumerate(node.outputs):
        is_own = owners[value.name] == value.name
        traced = placement(tensor_type_of(value))[2] if is_own else as_size(0)
        excess = {
            at: at(as_size(found.results[position])) - at(traced) for at, found in seen.items()
        }
        results.append(total([traced, bound(excess)]))
    workspace = bound({at: at(as_size(found.workspace)) for at, found in seen.items()})
    # At another shape, each block of scratch space may be rounded up by more than it was here.
    blocks = max((found.blocks for found in seen.values() if found.workspace), default=0)
    return KernelMemory(tuple(results), total([workspace, blocks * (block_size(node.device) - 1)]))


def _element_counts(graph: Graph, node: Node) -> list[Term]:
    """The elements of each tensor and of one of its rows, constant factors aside; then 1."""
    # A marker's workspace is the copy of a gradient.
    values = graph.outputs if is_marker(node) else node.inputs + node.outputs
    parts = (part for value in values for part in (value.shape, value.shape[1:]))
    counts = (product(extent for extent in part if known(extent) is None) for part in parts)
    return [*dict.fromkeys(count for count in counts if known(count) is None), as_size(1)]


@cache
def _least_weights(rows: tuple[Sizes, ...], needed: Sizes) -> list[int]:
    """Whole weights from 0 up, such that each weighted row reaches what it needs."""
    solver = pywraplp.Solver.CreateSolver("GLOP")
    unknowns = [solver.NumVar(0, solver.infinity(), "") for _ in rows[0]]
    totals = [sum(u * float(x) for u, x in zip(unknowns, row, strict=True)) for row in rows]
    for weighted, amount in zip(totals, needed, strict=True):
        solver.Add(weighted >= amount)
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
