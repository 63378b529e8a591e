"""``simplify_sympy`` against Python's own integers, with C's remainder where PyTorch uses that."""

import itertools
import math

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Max, Mod, Piecewise, floor

import factfold as ff
from factfold.rewrite import count_divisions, simplify_for_kernel
from factfold.rewrite.indexing.quotients import IDENTITIES

i, j = sympy.symbols("i j", integer=True, nonnegative=True)
n, m = sympy.symbols("n m", integer=True, positive=True)
z = sympy.Symbol("z", integer=True)


@pytest.fixture(scope="module")
def shapes():
    return pytest.importorskip("torch.utils._sympy.functions")


def c_remainder(a, b):
    assert a >= 0 and b > 0, "C's % would differ here"
    return a % b


MEANINGS = {
    "Add": lambda *args: sum(args),
    "Mul": lambda *args: math.prod(args),
    "Pow": pow,
    "Min": min,
    "Max": max,
    "FloorDiv": lambda a, b: a // b,
    "PythonMod": lambda a, b: a % b,
    "Mod": c_remainder,
    "ModularIndexing": lambda a, b, c: c_remainder(a // b, c),
}


def value(expr, point, met=None):
    """``met`` gathers the worst that each sum can reach."""
    if expr.is_Atom:
        return int(point.get(expr, expr))
    args = [value(arg, point, met) for arg in expr.args]
    result = MEANINGS[type(expr).__name__](*args)
    if met is not None:
        parts = [sum(a for a in args if a > 0), sum(a for a in args if a < 0)] * expr.is_Add
        met += map(abs, [result, *parts])
    return result


def divisions(expr):
    return count_divisions(ff.from_sympy(expr))


@st.composite
def indices(draw, shapes, sizes, depth=3):
    """Sums of digits of such sums, as chains of views make them."""
    if depth == 0 or draw(st.integers(0, 4)) == 0:
        return draw(st.sampled_from([i, j, i + 3, 4 * i + j, sizes[-1] * i + j]))
    inner, size = draw(indices(shapes, sizes, depth - 1)), st.sampled_from(sizes)
    a, b = draw(size), draw(size)
    digits = [
        shapes.ModularIndexing(inner, 1, a),
        shapes.ModularIndexing(inner, a, b),
        shapes.FloorDiv(inner, a * b),
        shapes.PythonMod(draw(st.integers(0, 5)) - inner, a * b, evaluate=False),
        shapes.Min(inner, a * b),
    ]
    weights = st.sampled_from([0, 0, 1, a, b, a * b])
    return sum((digit * draw(weights) for digit in digits), draw(st.sampled_from([0 * i, j])))


@pytest.mark.parametrize("identity", IDENTITIES)
def test_the_identities_are_proved(identity):
    assert ff.prove(identity, ["d > 0", "e > 0"])


@pytest.mark.parametrize(
    ("sizes", "examples"),
    [([2, 3, 4, 6], 20), pytest.param([2, n, m + 1, n * m], 30, marks=pytest.mark.slow)],
)
def test_values_are_kept_and_divisions_never_added(shapes, sizes, examples):
    @settings(max_examples=examples)
    @given(indices(shapes, sizes, depth=2), st.sampled_from(sizes), st.sampled_from(sizes))
    def check(expr, rows, columns):
        facts = [i < 4 * rows, j < columns]
        results = [ff.simplify_sympy(expr, facts), simplify_for_kernel(expr, facts)]
        assert all(divisions(result) <= divisions(expr) for result in results)
        for size in ({n: 1, m: 2}, {n: 3, m: 2}):
            extents = (range(value(sympy.S(e), size)) for e in (4 * rows, columns))
            for point in itertools.product(*extents):
                point = size | dict(zip((i, j), point, strict=True))
                assert {value(result, point) for result in results} == {value(expr, point)}

    check()


def test_sympys_own_classes_come_back():
    f = sympy.Function("f", integer=True)
    for expr, facts, expected in (
        (floor((8 * i + j) / 16), [j < 8], floor(i / 2)),
        (Mod(n * i + j, n, evaluate=False) + z, [j < n], j + z),
        (4 * floor(n / 4), [sympy.Eq(Mod(n, 4), 0)], n),
        (Mod(z, 4) + 4 * Mod(floor(z / 4), 2), [], Mod(z, 8)),
        (f(Max(z, 0)) + Max(z, 9), ["z > 0"], f(z) + Max(z, 9)),
        (Piecewise((z, i < 9), (floor(i / 9) + j, True)), [i < 18, i > 8], j + 1),
        (floor(i / 8) < 1, [i < 8], sympy.true),
        (2**i * floor(j / 5 + 1), [j < 5], 2**i),
    ):
        assert ff.simplify_sympy(expr, facts) == expected
    assert ff.simplify_sympy(floor((8 * i + j) / 16), iter([j < 8])).subs(i, 7) == 3


def test_without_a_gain_the_input_comes_back():
    for expr in (floor(z / 3), (i + 1) * (j + 1), Piecewise((floor(i / z), z > 0), (0, True))):
        assert ff.simplify_sympy(expr) is expr


def test_a_guarded_division_keeps_its_guard():
    guarded = Piecewise((floor(i / z), sympy.Ne(z, 0)), (0, True))
    assert ff.simplify_sympy(guarded).subs({i: 1, z: 0}) == 0


def test_bad_input_is_explained():
    with pytest.raises(ff.UsageError, match="takes SymPy"):
        ff.simplify_sympy("x + 0")
    with pytest.raises(ff.ContradictionError):
        ff.simplify_sympy(floor(i / 2), [i < 2, i > 3])


def test_c_remainders_need_a_natural_dividend(shapes):
    def rejoined(x):
        return shapes.PythonMod(x, 4) + 4 * shapes.PythonMod(shapes.FloorDiv(x, 4), 2)

    assert ff.simplify_sympy(rejoined(z)) == shapes.PythonMod(z, 8)
    split = z - 8 * shapes.FloorDiv(z, 8)
    assert ff.simplify_sympy(split) == shapes.PythonMod(z, 8)
    assert ff.simplify_sympy(split, [z >= 0]) == shapes.ModularIndexing(z, 1, 8)
    assert ff.simplify_sympy(shapes.Mod(shapes.Mod(i, 8), 4)) == shapes.Mod(i, 4)


def test_a_kernels_index_with_a_negative_dividend_is_left_alone(shapes):
    index = shapes.ModularIndexing(z, 1, 4) + 4 * shapes.FloorDiv(z, 4)
    assert simplify_for_kernel(index, []) is index
    assert simplify_for_kernel(index, [z >= 0]) == z


@pytest.mark.parametrize(("extent", "is_changed"), [(2**20, True), (2**31 - 8, False)])
def test_a_kernels_index_gains_no_overflow(shapes, extent, is_changed):
    # Sharing the quotient gives 8*i - 63*(i//8), whose parts are far larger than the sum.
    index = 8 * shapes.ModularIndexing(i, 1, 8) + shapes.FloorDiv(i, 8)
    assert divisions(ff.simplify_sympy(index, [i < extent])) == 1
    result, met = simplify_for_kernel(index, [i < extent]), []
    value(result, {i: extent - 1}, met)
    assert (result != index) == is_changed and max(met) < 2**31


def test_every_size_class_of_pytorchs_imports(shapes):
    half = shapes.IntTrueDiv(n, 2)
    unary = [getattr(shapes, name) for name in dir(shapes) if name.startswith("OpaqueUnaryFn_")]
    builders = {
        "ModularIndexing": (n, 2, m),
        "Where": (n > m, n, m),
        "FloatPow": (shapes.ToFloat(n), sympy.Float(0.5)),
        "FloatTrueDiv": (half, shapes.ToFloat(m)),
        "RoundDecimal": (shapes.IntTrueDiv(n, 7), m),
        "IsNonOverlappingAndDenseIndicator": (n, m, m, 1),
        **dict.fromkeys(("ToFloat", "Identity"), (n,)),
        **{name: (half,) for name in shapes.__all__ if name.endswith("Int") or "Trunc" in name},
    }
    exprs = [getattr(shapes, name)(*builders.get(name, (n, m))) for name in shapes.__all__]
    exprs += [function(shapes.IntTrueDiv(n, 10)) for function in unary]
    exprs += [shapes.PowByNatural(4, n), shapes.IsNonOverlappingAndDenseIndicator(n, m, 2, n)]
    for expr, (a, b) in itertools.product(exprs, [(9, 3), (4, 1), (2, 2), (1, 1)]):
        expected = expr.xreplace({n: sympy.S(a), m: sympy.S(b)}).expand(identity=True)
        for evaluate in (ff.evaluate, ff.evaluate_array):
            found = evaluate(ff.from_sympy(expr), {"n": a, "m": b})
            assert float(found) == pytest.approx(float(expected), rel=1e-12), expr


def test_floats_come_back_in_pytorchs_classes(shapes):
    def root(x):
        return shapes.TruncToInt(shapes.FloatPow(shapes.ToFloat(x), 0.5))

    whole = shapes.ModularIndexing(n, 1, 4) + 4 * shapes.FloorDiv(n, 4)
    assert ff.simplify_sympy(root(whole)) == root(n)
    assert ff.simplify_sympy(shapes.TruncToInt(shapes.IntTrueDiv(8 * n, 4)), [n < 99]) == 2 * n
    assert ff.prove(root(n) <= n).status == "unknown"


@pytest.mark.parametrize("library", ["sympy", "torch"])
def test_any_kind_of_guard_stays_until_the_facts_decide_it(library):
    a, d = sympy.symbols("a d", integer=True, nonnegative=True)
    quotient = sympy.floor(a / d)
    guarded = sympy.Piecewise((0, sympy.Eq(d, 0)), (quotient, True))
    if library == "torch":
        functions = pytest.importorskip("torch.utils._sympy.functions")
        quotient = functions.FloorDiv(a, d)
        guarded = functions.Where(sympy.Eq(d, 0), 0, quotient)
    for expr in (guarded, sympy.Eq(d, 0) | (quotient > 2), sympy.Eq(d, 0) | (quotient < 2)):
        assert ff.simplify_sympy(expr) == expr
    assert ff.simplify_sympy(guarded + sympy.Mod(a, 9), [a < 9]) == guarded + a
    assert ff.simplify_sympy(guarded, [d > 0]) == quotient
