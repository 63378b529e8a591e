import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given

from factfold.ir import (
    Op,
    Sort,
    SortError,
    UsageError,
    as_query,
    as_size,
    const,
    evaluate,
    free_variables,
    inline_lets,
    let,
    parse,
    substitute,
    tree_size,
    var,
)
from factfold.testing import points, terms

x, y = var("x"), var("y")


def test_terms_are_interned_by_exact_value():
    assert x + 1 is x + 1 is copy.deepcopy(x + 1)
    assert len({const(1), const(True), const(1.0), const(0.0), const(-0.0), const(1, "int8")}) == 6
    assert const(float("nan")) is const(float("nan"))
    assert tree_size(x + 0) == 3


def test_threads_agree_on_identity():
    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(lambda _: [var("shared") + n for n in range(2000)], range(4)))
    assert all(a is b for other in built[1:] for a, b in zip(built[0], other, strict=True))


def test_python_operators_keep_their_python_meaning():
    for a, b in [(7, 2), (-7, 2), (7, -2), (-7, -2)]:
        assert (evaluate(x // y, {"x": a, "y": b}), evaluate(x % y, {"x": a, "y": b})) == divmod(
            a, b
        )
    assert (x < 1) & ~(y >= 2) | (3 - x == y) is parse("x < 1 && !(y >= 2) || 3 - x == y")
    assert np.int64(3) * x is parse("3*x")
    assert evaluate(x**5, {"x": -3}) == -243
    assert str(evaluate(-var("q", "float32"), {"q": 0.0})) == "-0.0"


def test_only_equality_has_a_truth_value():
    assert x + 1 == x + 1 and x + 1 != 1 + x and x != "x" and x not in [x < 1, None]
    with pytest.raises(SortError, match="no truth value"):
        bool(x < 1)
    with pytest.raises(AttributeError, match="immutable"):
        x.payload = "y"


def test_substitution_respects_scopes():
    assert substitute(parse("x + (let x = x*2 in x)"), {"x": y}) is parse("y + (let x = y*2 in x)")
    captured = substitute(parse("let y = 1 in x + y"), {"x": y})
    assert evaluate(captured, {"y": 10}) == 11
    assert list(free_variables(parse("let t = b in t + a"))) == ["b", "a"]


VARIABLES = [var(name, "uint8") for name in "abc"]
SCOPED = terms("uint8", variables=VARIABLES, ops={Op.LET, Op.ADD, Op.MUL, Op.SUB}, max_depth=4)


def by_recursion(term, values):
    if term.op is Op.LET:
        return by_recursion(
            term.args[1], values | {term.payload: by_recursion(term.args[0], values)}
        )
    if not term.args:
        return values[term.payload] if term.op is Op.VAR else term.payload
    a, b = (by_recursion(arg, values) for arg in term.args)
    return {Op.ADD: a + b, Op.MUL: a * b, Op.SUB: a - b}[term.op] % 256


@given(SCOPED, SCOPED, points(*VARIABLES))
def test_substituting_is_evaluating_with_the_value(term, value, point):
    expected = by_recursion(term, point | {"a": by_recursion(value, point)})
    assert by_recursion(substitute(term, {"a": value}), point) == expected
    assert evaluate(term, point) == by_recursion(term, point)


def test_deeply_nested_lets_inline():
    term = var("t")
    for _ in range(10_000):
        term = let("t", var("t") + 1, term)
    assert evaluate(inline_lets(term), {"t": 0}) == 10_000


def test_a_name_has_one_type_in_a_query():
    claim, facts = as_query("n < 9", ["(int64)n > m", var("m", "uint8") > 0])
    assert free_variables(claim, *facts) == {"n": var("n", "int64"), "m": var("m", "uint8")}
    assert claim.args[0].sort is Sort.INT64
    with pytest.raises(SortError, match="'x' is both int32 and int64"):
        as_query(x > 0, "(int64)x > 1")
    with pytest.raises(SortError, match="a fact must be boolean"):
        as_query("x > 0", "x + 1")
    with pytest.raises(UsageError, match="not a mapping"):
        as_query("x > 0", {"x": 1})
    assert evaluate(as_size("n*65536*65536"), {"n": 2}) == 2**33
