import itertools

import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from factfold.ir import (
    EvaluationError,
    FactfoldError,
    Sort,
    UsageError,
    all_of,
    as_query,
    evaluate,
    free_variables,
    from_sympy,
    to_sympy,
    var,
)
from factfold.solver import prove
from factfold.testing import points, terms

a, b = sympy.symbols("a b", integer=True)
EXACT = [
    var(f"{name}_{sort}", sort)
    for sort in ("int8", "uint8", "int32", "uint32", "bool")
    for name in "ab"
]


@settings(max_examples=200)
@given(terms(variables=EXACT), st.data())
def test_the_evaluator_sympy_and_z3_agree(term, data):
    point = data.draw(points(term))
    try:
        value = evaluate(term, point)
    except EvaluationError:
        assume(False)
    expr = to_sympy(term)
    assert expr.xreplace({s: sympy.S(point[s.name]) for s in expr.free_symbols}) == value

    variables = free_variables(term)
    back = from_sympy(
        expr, sorts={name: v.sort for name, v in variables.items() if v.sort is Sort.BOOL}
    )
    assert evaluate(back, point, overflow="exact") == value

    pinned = all_of(variable == point[name] for name, variable in variables.items())
    assert prove(~pinned | (term == value), check=True).status == "proved"


@pytest.mark.parametrize(
    "expr",
    [
        sympy.floor(a / b),
        sympy.ceiling((a + 1) / b),
        sympy.floor(a / 2 + b / 3),
        sympy.Mod(a, b),
        sympy.Abs(a - b) + sympy.sign(a),
        sympy.Min(a, b, 2) * sympy.Max(a, -b),
        sympy.floor(sympy.Min(a / b, sympy.Rational(1, 2))),
        a / b < sympy.Rational(1, 2),
        sympy.Eq(a / 2, b),
        sympy.Piecewise((7, (a > 1) & (a <= 3)), (b, b < 0), (a**3, True)),
        sympy.Xor(a > 0, b > 0) | sympy.Implies(a > b, sympy.Ne(a, 2)),
    ],
    ids=str,
)
def test_sympy_keeps_its_own_meaning(expr):
    term = from_sympy(expr)
    for x, y in itertools.product(range(-4, 5), [-3, -2, -1, 1, 2, 3]):
        assert evaluate(term, {"a": x, "b": y}) == expr.xreplace({a: sympy.S(x), b: sympy.S(y)})


def test_pytorch_shape_classes():
    shapes = pytest.importorskip("torch.utils._sympy.functions")
    n, m = sympy.symbols("n m", integer=True, positive=True)
    for build in [
        *(shapes.FloorDiv, shapes.CeilDiv, shapes.Mod, shapes.PythonMod, shapes.Max, shapes.Min),
        lambda n, m: shapes.CleanDiv(n * m + m, n + 1),
        lambda n, m: shapes.PythonMod(n, -m),
        lambda n, m: shapes.ModularIndexing(n, m, sympy.S(3)),
        lambda n, m: shapes.TruncToInt(shapes.IntTrueDiv(n, m)),
    ]:
        term = from_sympy(build(n, m))
        for x, y in itertools.product(range(1, 9), range(1, 4)):
            assert evaluate(term, {"n": x, "m": y}) == build(sympy.S(x), sympy.S(y))


def test_nested_mod_is_not_handed_to_sympy():
    expr = to_sympy("(6*(a % 5)) % 14")
    assert [expr.subs(a, n) for n in range(5)] == [0, 6, 12, 4, 10]
    assert to_sympy("a/a").subs(a, 0) == 0


def test_assumptions_are_facts_and_integers_are_int64():
    n = sympy.Symbol("n", positive=True, even=True)
    claim, _ = as_query("n >= 2", [n < 2**40])
    assert claim.args[0].sort is Sort.INT64
    assert prove(sympy.Ne(n, 3)).status == "proved"
    assert prove(sympy.Ne(n, 4)).counterexample == {"n": 4}


def test_floats_need_real_algebra():
    with pytest.raises(UsageError, match="real_algebra=True"):
        to_sympy("(float32)q + 1")
    rounded = to_sympy("round((float64)q)", real_algebra=True)
    halves = [rounded.subs(*rounded.free_symbols, sympy.Rational(n, 2)) for n in range(-5, 6)]
    assert halves == [round(n / 2) for n in range(-5, 6)]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (sympy.Symbol("r") ** 2 >= sympy.Symbol("r"), "declare it integer=True"),
        (a / 2, "round it with floor or ceiling"),
        (sympy.sin(a), "sin has no counterpart"),
        (sympy.Piecewise((1, a > 0)), "always true"),
        (a - sympy.Symbol("a", integer=True, positive=True), "two different SymPy symbols"),
        (a + 2**70, "does not fit int64"),
    ],
)
def test_what_has_no_exact_term_is_refused(expr, message):
    with pytest.raises(FactfoldError, match=message):
        from_sympy(expr)
