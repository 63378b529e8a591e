"""Looking for small arrays on which the interpreter gives a rule's sides different results."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from factfold.ir import Array, FactfoldError, Graph, Node, Op, Sort, Term, evaluate, run, var
from factfold.solver import Facts, Limits

from .rule import ANY_POINTWISE, TensorInstance

_SIZE_RANGES = ((1, 2), (1, 3), (2, 4), (0, 2), (0, 6), (1, 9), (-3, 4))
_DRAWS, _KEPT = 60, 5
_SOLVED_BOUNDS = (4, 40, 2_000)
_MOST_DOUBTS = 12
_SMALL = 30
_MOST_ELEMENTS = 1 << 22
_SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.1, np.inf, -np.inf, np.nan, 1e308, -1e308, 3e38, 5e-324, 1e-45)
_PARTIAL = ("div", "log", "sqrt", "pow", "mean", "mod", "floor_div")
_FUNCTIONS = {ANY_POINTWISE: lambda *xs: sum(x * x * n + x for n, x in enumerate(xs, 2))}


class Counterexample(NamedTuple):
    inputs: dict[str, Any]
    sizes: dict[str, Any]
    reason: str


def refute(
    instance: TensorInstance,
    real_algebra: bool,
    limits: Limits,
    doubts: Sequence[Sequence[Term]] = (),
    *,
    only_undefined: bool = False,
) -> Counterexample | None:
    """Try small sizes, and then sizes that meet each of the ``doubts`` that a proof was left with.

    With ``only_undefined``, only a result that is not finite where the pattern is counts.
    """
    rng = np.random.default_rng(0)
    kinds = ["whole", "near"] if only_undefined else ["whole", "near", "wide"]
    kinds += ["stated"] * 2 if real_algebra else ["special"] * 3 + ["stated"]
    stated = _near_literals(instance)
    pattern, result = map(_with_all_values, (instance.pattern, instance.result))
    count = len(instance.pattern.outputs)
    points = _sizes(instance, doubts, rng, limits)
    for sizes in islice(points, 0, 5 * _KEPT, 2) if only_undefined else points:
        shapes = [[int(evaluate(n, sizes)) for n in value.shape] for value in pattern.inputs]
        if sum(np.prod(shape, dtype=float) for shape in shapes) > _MOST_ELEMENTS:
            continue
        # An empty sum of quotients divides by nothing, so a zero there shows no fault.
        for kind in kinds if all(map(all, shapes)) or not real_algebra else ["near"]:
            if limits.stopped():
                return None
            arrays = {
                value.name: _array(shape, value.dtype, kind, stated, rng)
                for value, shape in zip(pattern.inputs, shapes, strict=True)
                if hasattr(np, value.dtype)
            }
            expected = _run(pattern, arrays, sizes)
            if isinstance(expected, str):
                continue
            found = _run(result, arrays, sizes)
            if isinstance(found, str):
                reason: str | None = f"the result fails: {found}"
            else:
                reason = _undefined(result, expected, found, count) if real_algebra else None
                if reason is None and not only_undefined:
                    reason = _difference(expected, found, count, real_algebra)
            if reason:
                bound = {n.payload for v in pattern.inputs for n in v.shape if n.op is Op.VAR}
                unbound = {name: size for name, size in sizes.items() if name not in bound}
                return Counterexample(arrays | unbound, sizes, reason)
    return None


def is_partial(node: Node) -> bool:
    """Whether it has no value at some real numbers."""
    return node.operator.name in _PARTIAL


def _near_literals(instance: TensorInstance) -> list[float]:
    """Return the scalars of both sides with their neighbours, where special cases tend to lie."""
    nodes = (*instance.pattern.nodes, *instance.result.nodes)
    scalars = (node.attributes.get(key) for node in nodes for key in ("left", "right", "value"))
    finite = [s for s in scalars if isinstance(s, int | float) and np.isfinite(float(s))]
    return sorted(
        {sign * s + step for s in [0, *finite] for sign in (1, -1) for step in (-1, 0, 1)}
    )


def _with_all_values(graph: Graph) -> Graph:
    values = (value for node in graph.nodes for value in node.outputs)
    return replace(graph, outputs=(*graph.outputs, *values))


def _sizes(
    instance: TensorInstance,
    doubts: Sequence[Sequence[Term]],
    rng: np.random.Generator,
    limits: Limits,
) -> Iterator[dict[str, Any]]:
    symbols = instance.symbols

    def draw(sort: Sort, low: int, high: int) -> Any:
        if sort.is_float:
            return float(rng.choice([2, 3, -2, 0.5, 0.1, -1.5]))
        return bool(rng.integers(2)) if sort is Sort.BOOL else int(rng.integers(low, high + 1))

    def is_allowed(point: Mapping[str, Any]) -> bool:
        try:
            return all(evaluate(condition, point) for condition in instance.domain)
        except FactfoldError:
            return False

    for span in _SIZE_RANGES:
        points = (
            {name: draw(sort, *span) for name, sort in symbols.items()} for _ in range(_DRAWS)
        )
        yield from islice(filter(is_allowed, points), _KEPT)
    integers = [var(name, sort) for name, sort in symbols.items() if sort.is_int]
    nonempty = [n > 0 for value in instance.pattern.inputs for n in value.shape]
    # Empty tensors hide most faults, and are the only cause of some.
    cases = [(*doubt, *more) for doubt in doubts[:_MOST_DOUBTS] for more in (nonempty, ())]
    for bound in _SOLVED_BOUNDS:
        small = [(symbol <= bound) & (symbol >= -bound) for symbol in integers]
        for case in [*cases, (*instance.domain, *nonempty)]:
            proof = Facts([*case, *small]).prove(
                var("is refuted", Sort.BOOL), work_limit=500_000, time_limit=limits.time_limit
            )
            if proof.counterexample is not None:
                found = proof.counterexample
                point = {name: found.get(name, draw(sort, 1, 2)) for name, sort in symbols.items()}
                yield from filter(is_allowed, [point])


def _array(
    shape: Sequence[int], dtype: str, kind: str, stated: Sequence[float], rng: np.random.Generator
) -> Array:
    data: Any
    if dtype == "bool":
        data = rng.integers(0, 2, shape)
    elif kind == "stated":
        data = rng.choice(np.array(stated, float), shape)
    elif "int" in dtype and kind in ("wide", "special"):
        limits = np.iinfo(dtype)
        data = rng.choice(np.array([limits.min, limits.max, 0, 1, limits.max // 2], dtype), shape)
    elif kind == "whole" or "int" in dtype:
        data = rng.integers(-3, 4, shape) if kind == "whole" else rng.integers(0, 2, shape)
    elif kind == "special":
        data = rng.choice(_SPECIAL, shape)
    else:
        data = rng.uniform(0.1, 2, shape) * rng.choice([-1, 1, 1], shape)
        data = data * 10.0 ** rng.integers(-3, 7) if kind == "wide" else data
        data = data + 1j * rng.uniform(-2, 2, shape) if "complex" in dtype else data
    with np.errstate(all="ignore"):
        return np.array(data).astype(dtype)


def _run(graph: Graph, arrays: dict[str, Array], sizes: Mapping[str, Any]) -> list[Array] | str:
    inputs = arrays | {name: size for name, size in sizes.items() if name in graph.symbols}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            return [np.asarray(x) for x in run(graph, inputs, functions=_FUNCTIONS)]
        except FactfoldError as error:
            return str(error)


def _undefined(result: Graph, expected: list[Array], found: list[Array], count: int) -> str | None:
    """Say where the result leaves the real numbers, by no overflow, while the pattern does not."""
    if not _are_finite(expected) or _are_finite(found[:count]):
        return None
    arrays = dict(zip(result.outputs, found, strict=True))
    node = next(node for node in result.nodes if not _are_finite([arrays[v] for v in node.outputs]))
    finite = [x[np.isfinite(x)] for x in found]
    # Among rounded numbers that are large, it may be an overflow or a zero that underflowed.
    is_certain = node.operator.name in ("div", "log", "sqrt") and _is_exact(
        [arrays[v] for v in node.inputs]
    )
    if is_certain or all(np.abs(x).max(initial=0) < _SMALL for x in finite):
        return f"the pattern is finite, but {node.operator.name} in the result is not"
    return None


def _are_finite(arrays: list[Array]) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


def _difference(
    expected: list[Array], found: list[Array], count: int, real_algebra: bool
) -> str | None:
    for a, b in zip(expected[:count], found, strict=False):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            kinds = (f"{x.dtype}{list(x.shape)}" for x in (a, b))
            return "the pattern gives {} and the result {}".format(*kinds)
        if a.dtype.kind != "f":
            differs = (a != b) & ((a == a) | (b == b))
        elif not real_algebra:
            differs = ((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))
        else:
            differs = _beyond_rounding(a, b, expected + found)
        is_certain = a.dtype.kind == "f" or not real_algebra or _is_exact(expected + found)
        if differs.any() and is_certain:
            place = tuple(int(i) for i in np.argwhere(np.atleast_1d(differs))[0])[: a.ndim]
            return f"at {list(place)} the pattern gives {a[place]} and the result {b[place]}"
    return None


def _is_exact(values: list[Array]) -> bool:
    """Whether no float was rounded, so that what comparisons and casts gave holds of reals too."""
    floats = (x for x in values if x.dtype.kind == "f")
    return all((np.abs(x) < 1024).all() and (x * 16 == np.round(x * 16)).all() for x in floats)


def _beyond_rounding(a: Array, b: Array, values: list[Array]) -> Any:
    if not _are_finite(values):
        return np.False_
    floats = [x for x in values if x.dtype.kind == "f"]
    scale = max(float(np.abs(x).max(initial=0)) for x in floats)
    tolerance = max(float(np.finfo(x.dtype).eps) for x in floats) ** 0.5
    return np.abs(a.astype(float) - b) > tolerance * max(scale, 1)
