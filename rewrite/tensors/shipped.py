"""The shipped tensor rules. The tests prove every rank and variant of each.

A rule that pays off in either direction, depending on the sizes, is listed both ways.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, wraps
from itertools import combinations, permutations, product
from typing import Any

from factfold.ir import Given, Size, Value, as_size, total, var

from .rule import Shapes, Side, TensorRule

_RANKS = range(1, 5)
_f = TensorRule.pointwise
_c, _d = var("scale", "float64"), var("second_scale", "float64")

Variants = Sequence[dict[str, Any]]


@cache
def tensor_rules() -> tuple[TensorRule, ...]:
    """Return the shipped tensor rules, for ``optimize(graph, rules=...)``.

    Those that hold only of real numbers apply only with ``real_algebra``.

    >>> print(tensor_rules()[0].name)
    transpose-identity
    """
    groups = (_transposes, _reshapes, _slices, _broadcasts, _pointwise, _reductions, _products)
    return tuple(rule for group in groups for rule in group())


def is_shipped(rule: TensorRule) -> bool:
    return bool(tensor_rules.cache_info().currsize) and rule in tensor_rules()


def _shape(rank: int, stem: str = "n") -> list[Size]:
    return [f"{stem}{axis}" for axis in range(rank)]


def _with(rank: int, axis: int, extent: Size) -> list[Size]:
    return [extent if each == axis else f"n{each}" for each in range(rank)]


def _concat(*tensors: Value, axis: int) -> Value:
    assert tensors[0].builder is not None
    return tensors[0].builder.concat(tensors, axis)


def _narrow(x: Value, axis: int, start: Size = "start", length: Size = "length") -> Value:
    first = as_size(start)
    return x[(slice(None),) * axis + (slice(first, total([first, length])),)]


def _box(x: Value, stem: str = "") -> Value:
    """Take any range, with step 1, along every axis."""
    ends = ((as_size(f"{stem}start{a}"), f"{stem}length{a}") for a in range(len(x.shape)))
    return x[tuple(slice(start, total([start, length])) for start, length in ends)]


def _in_any_variant(side: Side) -> Side:
    return wraps(side)(lambda *tensors, **_: side(*tensors))


def _family(
    name: str, pattern: Side, result: Side, shapes: Callable[..., Shapes], variants: Variants
) -> TensorRule:
    return TensorRule(name, pattern, result, shapes, variants=variants)


_BY_RANK = [{"rank": rank} for rank in _RANKS]
_BY_AXIS = [{"rank": rank, "axis": axis} for rank in _RANKS for axis in range(rank)]
_ORDERS = [p for rank in _RANKS for p in list(permutations(range(rank)))[1:]]
_BY_ORDER = [{"p": p} for p in _ORDERS]
_SWAPS = [p for p in _ORDERS if sum(axis != place for place, axis in enumerate(p)) == 2]


def _one(rank: int, **_: Any) -> Shapes:
    return [_shape(rank)]


def _two(rank: int, **_: Any) -> Shapes:
    return [_shape(rank)] * 2


def _joinable(rank: int, axis: int, **_: Any) -> Shapes:
    return [_with(rank, axis, "j"), _with(rank, axis, "k")]


def _transposes() -> Iterator[TensorRule]:
    def shapes(p: Sequence[int], **_: Any) -> Shapes:
        return [_shape(len(p))]

    yield _family(
        "transpose-identity",
        lambda a, rank: a.transpose([*range(rank)]),
        lambda a, rank: a,
        _one,
        _BY_RANK,
    )
    yield _family(
        "transpose-transpose",
        lambda a, p, q: a.transpose(p).transpose(q),
        lambda a, p, q: a.transpose([p[axis] for axis in q]),
        shapes,
        [{"p": p, "q": q} for p, q in product(_ORDERS, repeat=2) if len(p) == len(q)],
    )
    yield _family(
        "transpose-out-of-unary",
        lambda a, p: _f(a.transpose(p)),
        lambda a, p: _f(a).transpose(p),
        shapes,
        _BY_ORDER,
    )
    yield _family(
        "transpose-out-of-binary",
        lambda a, b, p: _f(a.transpose(p), b.transpose(p)),
        lambda a, b, p: _f(a, b).transpose(p),
        lambda p: [_shape(len(p))] * 2,
        _BY_ORDER,
    )
    yield _family(
        "transpose-into-unary",
        lambda a, p: _f(a).transpose(p),
        lambda a, p: _f(a.transpose(p)),
        shapes,
        _BY_ORDER,
    )
    yield _family(
        "transpose-out-of-concat",
        lambda a, b, p, axis: _concat(a.transpose(p), b.transpose(p), axis=p.index(axis)),
        lambda a, b, p, axis: _concat(a, b, axis=axis).transpose(p),
        lambda p, axis: _joinable(len(p), axis),
        [{"p": p, "axis": axis} for p in _SWAPS for axis in range(len(p))],
    )
    yield _family(
        "slice-into-transpose",
        lambda a, p, axis: _narrow(a.transpose(p), axis),
        lambda a, p, axis: _narrow(a, p[axis]).transpose(p),
        shapes,
        [{"p": p, "axis": axis} for p in _SWAPS for axis in range(len(p))],
    )


def _reshapes() -> Iterator[TensorRule]:
    changes = [{"rank": rank, "to": to} for rank, to in product(_RANKS, repeat=2)]
    yield _family(
        "reshape-identity", lambda a, rank: a.reshape(a.shape), lambda a, rank: a, _one, _BY_RANK
    )
    yield _family(
        "reshape-reshape",
        lambda a, rank, by, to: a.reshape(_shape(by, "k")).reshape(_shape(to, "m")),
        lambda a, rank, by, to: a.reshape(_shape(to, "m")),
        _one,
        [{**change, "by": by} for change in changes for by in _RANKS],
    )
    yield _family(
        "reshape-out-of-unary",
        lambda a, rank, to: _f(a.reshape(_shape(to, "m"))),
        lambda a, rank, to: _f(a).reshape(_shape(to, "m")),
        _one,
        changes,
    )
    yield _family(
        "reshape-out-of-binary",
        lambda a, b, rank, to: _f(a.reshape(_shape(to, "m")), b.reshape(_shape(to, "m"))),
        lambda a, b, rank, to: _f(a, b).reshape(_shape(to, "m")),
        _two,
        changes,
    )


def _slices() -> Iterator[TensorRule]:
    def nested(a: Value, rank: int) -> Value:
        starts = [total([f"start{axis}", f"inner_start{axis}"]) for axis in range(rank)]
        return a[tuple(slice(s, total([s, f"inner_length{n}"])) for n, s in enumerate(starts))]

    def joined(a: Value, b: Value, rank: int, axis: int) -> Value:
        return _narrow(_concat(a, b, axis=axis), axis)

    across = [{**v, "other": o} for v in _BY_AXIS for o in range(v["rank"]) if o != v["axis"]]
    yield _family("slice-whole", lambda a, rank: a[...], lambda a, rank: a, _one, _BY_RANK)
    yield _family("slice-slice", lambda a, rank: _box(_box(a), "inner_"), nested, _one, _BY_RANK)
    yield TensorRule(
        "slice-first-of-concat",
        joined,
        lambda a, b, rank, axis: _narrow(a, axis),
        _joinable,
        when="start + length <= j",
        variants=_BY_AXIS,
    )
    yield TensorRule(
        "slice-second-of-concat",
        joined,
        lambda a, b, rank, axis: _narrow(b, axis, "start - j"),
        _joinable,
        when="start >= j",
        variants=_BY_AXIS,
    )
    yield _family(
        "slice-across-concat",
        lambda a, b, rank, axis, other: _narrow(_concat(a, b, axis=axis), other),
        lambda a, b, rank, axis, other: _concat(_narrow(a, other), _narrow(b, other), axis=axis),
        _joinable,
        across,
    )
    yield _family(
        "concat-adjacent-slices",
        lambda a, rank, axis: _concat(
            _narrow(a, axis), _narrow(a, axis, "start + length", "more"), axis=axis
        ),
        lambda a, rank, axis: _narrow(a, axis, "start", "length + more"),
        _one,
        _BY_AXIS,
    )
    yield _family(
        "concat-single",
        lambda a, rank, axis: _concat(a, axis=axis),
        lambda a, rank, axis: a,
        _one,
        _BY_AXIS,
    )
    yield _family(
        "concat-flatten-first",
        lambda a, b, c, rank, axis: _concat(_concat(a, b, axis=axis), c, axis=axis),
        lambda a, b, c, rank, axis: _concat(a, b, c, axis=axis),
        lambda rank, axis: [*_joinable(rank, axis), _with(rank, axis, "l")],
        _BY_AXIS,
    )
    yield _family(
        "concat-flatten-second",
        lambda a, b, c, rank, axis: _concat(a, _concat(b, c, axis=axis), axis=axis),
        lambda a, b, c, rank, axis: _concat(a, b, c, axis=axis),
        lambda rank, axis: [*_joinable(rank, axis), _with(rank, axis, "l")],
        _BY_AXIS,
    )
    yield _family(
        "concat-nest",
        lambda a, b, c, rank, axis: _concat(a, b, c, axis=axis),
        lambda a, b, c, rank, axis: _concat(_concat(a, b, axis=axis), c, axis=axis),
        lambda rank, axis: [*_joinable(rank, axis), _with(rank, axis, "l")],
        _BY_AXIS,
    )
    yield _family(
        "slice-into-unary",
        lambda a, rank: _box(_f(a)),
        lambda a, rank: _f(_box(a)),
        _one,
        _BY_RANK,
    )
    yield _family(
        "slice-into-binary",
        lambda a, b, rank: _box(_f(a, b)),
        lambda a, b, rank: _f(_box(a), _box(b)),
        _two,
        _BY_RANK,
    )
    yield _family(
        "concat-into-unary",
        lambda a, b, rank, axis: _concat(_f(a), _f(b), axis=axis),
        lambda a, b, rank, axis: _f(_concat(a, b, axis=axis)),
        _joinable,
        _BY_AXIS,
    )


def _broadcasts() -> Iterator[TensorRule]:
    def small(rank: int, missing: int, ones: Sequence[int], **_: Any) -> list[Size]:
        return [1 if axis in ones else f"n{axis}" for axis in range(missing, rank)]

    ways: list[dict[str, Any]] = [
        {"rank": rank, "missing": missing, "ones": ones}
        for rank in _RANKS
        for missing in range(rank + 1)
        for count in range(rank - missing + 1)
        for ones in combinations(range(missing, rank), count)
        if missing or ones
    ]
    yield _family(
        "broadcast-identity",
        lambda a, rank: a.broadcast_to(a.shape),
        lambda a, rank: a,
        _one,
        _BY_RANK,
    )
    yield _family(
        "broadcast-broadcast",
        lambda a, rank, **_: a.broadcast_to(_shape(rank)).broadcast_to(["m", *_shape(rank)]),
        lambda a, rank, **_: a.broadcast_to(["m", *_shape(rank)]),
        lambda **way: [small(**way)],
        [way for way in ways if way["rank"] < _RANKS[-1]],
    )
    yield _family(
        "broadcast-out-of-unary",
        lambda a, rank, **_: _f(a.broadcast_to(_shape(rank))),
        lambda a, rank, **_: _f(a).broadcast_to(_shape(rank)),
        lambda **way: [small(**way)],
        ways,
    )
    yield _family(
        "broadcast-implicit-first",
        lambda a, b, **_: _f(a.broadcast_to(b.shape), b),
        lambda a, b, **_: _f(a, b),
        lambda **way: [small(**way), _shape(way["rank"])],
        ways,
    )
    yield _family(
        "broadcast-implicit-second",
        lambda a, b, **_: _f(b, a.broadcast_to(b.shape)),
        lambda a, b, **_: _f(b, a),
        lambda **way: [small(**way), _shape(way["rank"])],
        ways,
    )
    yield _family(
        "sum-broadcast",
        lambda a, rank: a.broadcast_to(["m", *a.shape]).sum(0),
        lambda a, rank: a * as_size("m"),
        _one,
        _BY_RANK[:-1],
    )


def _pointwise() -> Iterator[TensorRule]:
    unary: dict[str, tuple[Side, Side]] = {
        "relu-relu": (lambda a: a.relu().relu(), lambda a: a.relu()),
        "abs-abs": (lambda a: abs(abs(a)), lambda a: abs(a)),
        "abs-neg": (lambda a: abs(-a), lambda a: abs(a)),
        "neg-neg": (lambda a: -(-a), lambda a: a),  # noqa: B002
        "mul-one": (lambda a: a * 1, lambda a: a),
        "scale-scale": (lambda a: a * _c * _d, lambda a: a * (_c * _d)),
    }
    binary: dict[str, tuple[Side, Side]] = {
        "add-commute": (lambda a, b: a + b, lambda a, b: b + a),
        "mul-commute": (lambda a, b: a * b, lambda a, b: b * a),
        "add-negated": (lambda a, b: a + -b, lambda a, b: a - b),
        "factor-scale": (lambda a, b: a * _c + b * _c, lambda a, b: (a + b) * _c),
    }

    ranks = [*_BY_RANK, {"rank": 0}]
    for table, shapes in ((unary, _one), (binary, _two)):
        for name, sides in table.items():
            yield _family(name, _in_any_variant(sides[0]), _in_any_variant(sides[1]), shapes, ranks)
    yield _family(
        "factor-mul",
        lambda a, b, c, rank: a * b + a * c,
        lambda a, b, c, rank: a * (b + c),
        lambda rank: [_shape(rank)] * 3,
        _BY_RANK,
    )


def _reductions() -> Iterator[TensorRule]:
    def twice(name: str) -> Side:
        return lambda a, rank, axis, then: getattr(getattr(a, name)(axis), name)(then)

    def once(name: str) -> Side:
        return lambda a, rank, axis, then: getattr(a, name)([axis, then + (then >= axis)])

    def unswapped(a: Value, p: Sequence[int], axis: int) -> Value:
        kept = [each for each in p if each != p[axis]]
        return a.sum(p[axis]).transpose([sorted(kept).index(each) for each in kept])

    pairs = [{**v, "then": then} for v in _BY_AXIS for then in range(v["rank"] - 1)]
    for name in ("sum", "max", "mean"):
        yield _family(f"{name}-{name}", twice(name), once(name), _one, pairs)
    yield _family(
        "sum-transpose",
        lambda a, p, axis: a.transpose(p).sum(axis),
        unswapped,
        lambda p, axis: [_shape(len(p))],
        [{"p": p, "axis": axis} for p in _SWAPS for axis in range(len(p))],
    )
    yield _family(
        "sum-all-of-reshape",
        lambda a, rank: a.reshape([a.type.elements]).sum(),
        lambda a, rank: a.sum(),
        _one,
        _BY_RANK[1:],
    )
    yield _family(
        "sum-concat",
        lambda a, b, rank, axis: _concat(a, b, axis=axis).sum(axis),
        lambda a, b, rank, axis: a.sum(axis) + b.sum(axis),
        _joinable,
        _BY_AXIS,
    )
    yield _family(
        "sum-add",
        lambda a, b, rank, axis: (a + b).sum(axis),
        lambda a, b, rank, axis: a.sum(axis) + b.sum(axis),
        _two,
        _BY_AXIS,
    )
    yield _family(
        "sum-scaled",
        lambda a, rank, axis: (a * _c).sum(axis),
        lambda a, rank, axis: a.sum(axis) * _c,
        _one,
        _BY_AXIS,
    )
    yield TensorRule(
        "sum-all-as-steps",
        lambda a, b: (a @ b).sum(),
        lambda a, b: a.sum(0) @ b.sum(1),
        [["m", "k"], ["k", "n"]],
    )
    for name in ("sum", "mean"):
        yield from _reduced_products(name)


def _reduced_products(name: str) -> Iterator[TensorRule]:
    def reduced(x: Value, axis: int, keepdims: bool) -> Value:
        result: Value = getattr(x, name)(axis, keepdims=keepdims)
        return result

    shapes, ways = [["...", "m", "k"], ["k", "n"]], [{"keep": False}, {"keep": True}]
    yield TensorRule(
        f"{name}-rows-of-matmul",
        lambda a, b, keep: reduced(a @ b, -2, keep),
        lambda a, b, keep: reduced(a, -2, keep) @ b,
        shapes,
        variants=ways,
    )
    yield TensorRule(
        f"{name}-columns-of-matmul",
        lambda a, b, keep: reduced(a @ b, -1, keep),
        lambda a, b, keep: a @ reduced(b, -1, keep),
        shapes,
        variants=ways,
    )


def _products() -> Iterator[TensorRule]:
    def rules(
        names: str, left: Side, right: Side, *rows: Sequence[str], when: Given = ()
    ) -> Iterator[TensorRule]:
        """Each row has the operands' shapes in one variant. A second name is the reverse rule's."""
        for name, (pattern, result) in zip(
            names.split(), ((left, right), (right, left)), strict=False
        ):
            yield TensorRule(
                name,
                _in_any_variant(pattern),
                _in_any_variant(result),
                lambda row: [shape.split() for shape in row],
                when=when,
                variants=[{"row": row} for row in rows],
            )

    pairs = ("... m k", "k n"), ("n0 m k", "n0 k n"), ("n0 n1 m k", "n0 n1 k n")
    vectors = ("k", "k n"), ("m k", "k")
    yield from rules(
        "associate-right associate-left",
        lambda a, b, c: (a @ b) @ c,
        lambda a, b, c: a @ (b @ c),
        ("... m k", "k l", "l n"),
        ("... m k", "... k l", "... l n"),
        ("... m k", "... k l", "l n"),
        ("m k", "k l", "... l n"),
        ("m k", "... k l", "l n"),
        ("m k", "... k l", "... l n"),
        ("... m k", "k l", "... l n"),
        ("... m k", "k l", "l"),
        ("k", "k l", "l n"),
        ("k", "k l", "l"),
    )
    for sign, combine in (("add", Value.__add__), ("sub", Value.__sub__)):
        yield from rules(
            f"distribute-{sign}-right factor-{sign}-right",
            lambda a, b, c, f=combine: a @ f(b, c),
            lambda a, b, c, f=combine: f(a @ b, a @ c),
            *((first, second, second) for first, second in (*pairs, *vectors)),
        )
        yield from rules(
            f"distribute-{sign}-left factor-{sign}-left",
            lambda a, b, c, f=combine: f(a, b) @ c,
            lambda a, b, c, f=combine: f(a @ c, b @ c),
            *((first, first, second) for first, second in (*pairs, *vectors)),
            ("... m k", "k", "k n"),
        )
    yield from rules(
        "transpose-into-matmul transpose-out-of-matmul",
        lambda a, b: (a @ b).T,
        lambda a, b: b.T @ a.T,
        ("... m k", "... k n"),
    )
    yield from rules(
        "transpose-into-add",
        lambda a, b: (a + b).T,
        lambda a, b: a.T + b.T,
        ("... m n", "... m n"),
    )
    yield from rules(
        "scale-out-of-first scale-into-first",
        lambda a, b: (a * _c) @ b,
        lambda a, b: (a @ b) * _c,
        *pairs,
    )
    yield from rules(
        "scale-out-of-second scale-into-second",
        lambda a, b: a @ (b * _c),
        lambda a, b: (a @ b) * _c,
        *pairs,
    )
    # An empty product is 0 whatever its operand was divided by.
    yield from rules(
        "divide-out-of-first divide-into-first",
        lambda a, b: (a / _c) @ b,
        lambda a, b: (a @ b) / _c,
        *pairs,
        when=_c != 0,
    )
    yield from rules(
        "divide-out-of-second divide-into-second",
        lambda a, b: a @ (b / _c),
        lambda a, b: (a @ b) / _c,
        *pairs,
        when=_c != 0,
    )
    yield from rules("neg-out-of-first", lambda a, b: -a @ b, lambda a, b: -(a @ b), *pairs)
    yield from rules("neg-out-of-second", lambda a, b: a @ -b, lambda a, b: -(a @ b), *pairs)
    yield from rules(
        "merge-shared-first split-shared-first",
        lambda a, b, c: _concat(a @ b, a @ c, axis=-1),
        lambda a, b, c: a @ _concat(b, c, axis=-1),
        ("... m k", "k j", "k n"),
    )
    yield from rules(
        "merge-shared-second split-shared-second",
        lambda a, b, c: _concat(a @ c, b @ c, axis=-2),
        lambda a, b, c: _concat(a, b, axis=-2) @ c,
        ("... j k", "... m k", "k n"),
    )
    yield from rules(
        "split-inner",
        lambda a, b, c, d: _concat(a, b, axis=-1) @ _concat(c, d, axis=-2),
        lambda a, b, c, d: a @ c + b @ d,
        ("... m j", "... m k", "j n", "k n"),
    )
    yield from rules(
        "slice-rows-of-matmul",
        lambda a, b: _narrow(a @ b, len(a.shape) - 2),
        lambda a, b: _narrow(a, len(a.shape) - 2) @ b,
        *pairs,
    )
    yield from rules(
        "slice-columns-of-matmul",
        lambda a, b: _narrow(a @ b, len(a.shape) - 1),
        lambda a, b: a @ _narrow(b, len(b.shape) - 1),
        *pairs,
    )
    yield from rules(
        "pick-row-of-matmul",
        lambda a, b: (a @ b)[..., "row", :],
        lambda a, b: a[..., "row", :] @ b,
        ("... m k", "k n"),
    )
    yield from rules(
        "matmul-of-merged-rows",
        lambda a, b: (a.reshape("j*m", "k") @ b).reshape("j", "m", "n"),
        lambda a, b: a @ b,
        ("j m k", "k n"),
    )
    yield from rules(
        "matmul-of-merged-batch",
        lambda a, b: (a.reshape("i*j", "m", "k") @ b.reshape("i*j", "k", "n")).reshape(
            "i", "j", "m", "n"
        ),
        lambda a, b: a @ b,
        ("i j m k", "i j k n"),
    )
