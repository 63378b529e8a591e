import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import (
    COMPARISONS,
    Op,
    Sort,
    SortError,
    UsageError,
    apply,
    as_size,
    cast,
    evaluate,
    select,
    var,
)
from factfold.ir.terms.box_bounds import BoxBounds
from factfold.solver import ShapeRange
from factfold.solver.shapes import boxes

A, B = var("a", Sort.INT64), var("b", Sort.INT64)
OPERATORS = [
    Op.ADD,
    Op.SUB,
    Op.MUL,
    Op.MIN,
    Op.MAX,
    Op.DIV,
    Op.MOD,
    Op.FLOOR_DIV,
    Op.FLOOR_MOD,
    Op.TRUNC_DIV,
    Op.TRUNC_MOD,
    Op.BIT_AND,
]


def comparisons(operands):
    return st.builds(apply, st.sampled_from(sorted(COMPARISONS, key=str)), operands, operands)


sizes = st.recursive(
    st.sampled_from([A, B]) | st.integers(-4, 9).map(as_size),
    lambda inner: st.one_of(
        st.builds(apply, st.sampled_from(OPERATORS), inner, inner),
        st.builds(select, comparisons(inner), inner, inner),
        inner.map(lambda size: cast(Sort.INT64, cast(Sort.UINT8, size) * 37)),
        inner.map(lambda size: cast(Sort.INT64, cast(Sort.FLOAT64, size) / 2.5)),
    ),
    max_leaves=6,
)
sides = st.builds(lambda low, width: (low, low + width), st.integers(-6, 8), st.integers(0, 9))


def points(a, b):
    pairs = itertools.product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))
    return [{"a": x, "b": y} for x, y in pairs]


@settings(max_examples=200)
@given(sizes | comparisons(sizes), sides, sides)
def test_bounds_hold_over_a_box_and_are_exact_at_points(term, a, b):
    evaluator = BoxBounds([term], {"a": a, "b": b})
    values = [evaluate(term, point) for point in points(a, b)]
    assert evaluator.overall[0].low[0] <= min(values) <= max(values) <= evaluator.overall[0].high[0]
    rows = np.array([list(point.values()) for point in points(a, b)])
    (span,) = evaluator(rows, rows)
    assert span.low.tolist() == span.high.tolist() == values


@settings(max_examples=120)
@given(sizes, comparisons(sizes), sides, sides)
def test_the_highest_shape_agrees_with_enumeration(size, fact, a, b):
    shapes = ShapeRange.of([a[0] <= A, a[1] >= A, b[0] <= B, b[1] >= B, fact])
    members = [point for point in points(a, b) if evaluate(fact, point)]
    found = shapes.highest(size)
    assert found.certain and found.tier == "branch and bound"
    assert shapes.find().status == ("refuted" if members else "proved")
    if members:
        assert found.shape in members
        assert evaluate(size, found.shape) == max(evaluate(size, point) for point in members)
        assert shapes.sample(1000) == members


def test_z3_takes_over_where_boxes_give_up(monkeypatch):
    monkeypatch.setattr(boxes, "_MOST_BOXES", 0)
    shapes = ShapeRange.of(["1 <= a", "a <= 90", "1 <= b", "3*a + 7*b <= 500"])
    found = shapes.highest(A + B)
    assert (sum(found.shape.values()), found.certain, found.tier) == (122, True, "z3")
    assert shapes.find(A + B > 122).status == "proved"


def test_bounds_follow_from_products_and_chains():
    shapes = ShapeRange.of(["2 <= a", "1 <= b", "a*b <= 8192", "0 <= c && c <= b"])
    assert [shapes.extent(name) for name in "abc"] == [(2, 8192), (1, 4096), (0, 4096)]
    assert all(shape["a"] * shape["b"] <= 8192 for shape in shapes.sample(500))


def test_values_beyond_64_bits_are_exact():
    shapes = ShapeRange.of(["1 <= a", "a <= 4000000000"])
    assert shapes.find(A * A * A < 0).status == "proved"


def test_unbounded_and_float_symbols_are_named():
    shapes = ShapeRange.of(["a >= 1", "b >= 1", "b <= 4"])
    assert shapes.find(A < B - 3).status == "proved"
    with pytest.raises(UsageError, match="nothing bounds 'a'"):
        shapes.sample(5)
    with pytest.raises(SortError, match="'q' is float32"):
        ShapeRange.of(["(float32)q < 1.0f"])
