"""Halide's text and SymPy's objects mean what they mean where they come from."""

import math

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import factfold as ff


@pytest.mark.parametrize(
    ("text", "value", "sort"),
    [("inff", math.inf, "float32"), ("-inf", -math.inf, "float64"), ("nanf", math.nan, "float32")],
)
def test_constants_that_are_not_finite(text, value, sort):
    assert (repr(ff.evaluate(text)), str(ff.parse(text).sort)) == (repr(value), sort)


@pytest.mark.parametrize("name", ["inf", "inff", "nan", "nanh"])
def test_a_variable_of_such_a_name_round_trips(name, tmp_path):
    term = ff.var(name) + 1
    assert ff.parse(str(term)) is term is ff.parse(f"{name} + 1", sorts={name: "int32"})
    old = ff.parse_funcs(f"version 1\nf(x) = x + {name}")
    ff.save_funcs(old, tmp_path / "f.ff")
    assert ff.load_funcs(tmp_path / "f.ff")["f"].realize([2], {name: 5}).tolist() == [5, 6]


@pytest.mark.parametrize("text", ["(int4)-x > 0", "(uint24)(a + b) > 0"])
def test_types_that_we_lack_are_refused(text):
    with pytest.raises(ff.SortError, match="not supported"):
        ff.parse(text)


@pytest.mark.parametrize(
    "claim",
    [
        "int4(x) + 1 > int4(x)",
        "x8((uint8)a) + 1 > x8(a)",
        "slice_vectors(v, 0, 1, 4) - 1 < slice_vectors(v, 0, 1, 4)",
        "sqrt_f32(x) + 1 > sqrt_f32(x)",
        "(float32)random_float() < 0.5f == (float32)random_float() >= 0.0f",
        "ramp(x, 1, 8) >= x",
    ],
)
def test_an_answer_that_depends_on_what_is_not_modelled_is_unknown(claim):
    assert ff.prove(claim).status == "unknown"
    assert ff.simplify(claim).op is not ff.Op.CONST


def test_answers_that_do_not_depend_on_one_stand():
    assert ff.prove("lerp(a, b, t) + 1 > lerp(a, b, t)")
    assert ff.prove("x < 5 || int4(y) > 0", ["x < 3", "int4(y) < 9"])
    assert ff.prove("x < 5", ["int4(x) + 1 <= int4(x)"]).status == "unknown"
    assert ff.bounds("int4(x) - int4(x)") == (None, None)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ("(uint8)saturating_add((uint8)a, (uint8)b) >= a", "proved"),
        ("(uint8)saturating_add((uint8)a, (uint8)b) == a + b", "refuted"),
        ("(uint8)halving_add((uint8)a, (uint8)b) <= max(a, b)", "proved"),
        ("(uint16)widening_mul((uint8)a, (uint8)b) <= 65025", "proved"),
        ("popcount(x) <= 32", "proved"),
        ("popcount(x) < 32", "refuted"),
        ("mux(c, 1, 5, 3) <= 5", "proved"),
        ("float16(x) + 1.0h > float16(x)", "refuted"),
        ("uint8x16(v) + 1 > uint8x16(v)", "refuted"),
    ],
)
@pytest.mark.parametrize("real_algebra", [False, True])
def test_the_prover_knows_the_intrinsics(claim, status, real_algebra):
    proof = ff.prove(claim, real_algebra=real_algebra)
    if not real_algebra or "float" not in claim:
        assert proof.status == status
    assert proof.status != "refuted" or not ff.evaluate(claim, proof.counterexample)


def test_the_pass_lets_an_input_have_an_intrinsics_name():
    f = ff.Func("f", ["x"], "select(popcount(x) <= 32, 1, 2)")
    f.specialize("popcount(p) > 40").define("popcount(x + 0)")
    report = ff.explain_specializations(f)
    assert str(report).endswith("popcount(x + 0) -> popcount(x)")
    for p, expected in ((0, [1, 2]), (1, [7, 99])):
        assert report.after.realize([2], {"popcount": [7, 99], "p": p}).tolist() == expected


def test_intrinsics_are_typed_call_by_call():
    term = ff.parse("int32((uint8)saturating_cast(y)) + saturating_cast((float32)g)")
    assert [str(t.sort) for t in ff.postorder(term) if t.op is ff.Op.CALL] == ["uint8", "int32"]
    assert ff.parse(str(term)) is term and not ff.prove(term <= 510)


def test_a_users_func_may_have_an_intrinsics_name():
    funcs = ff.parse_funcs("ramp(x) = uint8(x)\nmux(x) = ramp(x)*100")
    assert funcs["mux"].realize([4], funcs=funcs).tolist() == [0, 100, 200, 44]


@pytest.mark.parametrize("text", ["0 <= x < 4", "a < b < c", "a == b == c", "a == b < c"])
def test_a_chained_comparison_is_explained(text):
    with pytest.raises(ff.SortError, match="&&"):
        ff.parse(text)


def test_one_query_has_one_symbol_table():
    plain, positive = (
        sympy.Symbol("n", integer=True),
        sympy.Symbol("n", integer=True, positive=True),
    )
    f, g = (sympy.Function("f", integer=True, **more) for more in ({}, {"positive": True}))
    for ask in (
        lambda: ff.prove(plain > 0, [positive < 100]),
        lambda: ff.Facts(positive < 100).prove(plain > 0),
        lambda: ff.Facts(positive < 100).assume(plain < 5),
        lambda: ff.simplify(plain + 1, positive < 100),
        lambda: ff.prove(f(plain) > 0, g(plain) < 9),
    ):
        with pytest.raises(ff.UsageError, match="two different SymPy symbols"):
            ask()


@pytest.mark.parametrize("name", ["sign", "floor", "Abs", "Max", "Identity", "Not", "Piecewise"])
def test_an_undefined_function_has_no_built_in_meaning(name):
    n = sympy.Symbol("n", integer=True)
    term = ff.from_sympy(sympy.Function(name, integer=True)(n))
    assert term is ff.call(name, ff.var("n", "int64"), sort="int64")


KINDS = ["prime", "composite", "even", "odd", "zero", "nonzero", "positive", "nonpositive"]


@given(st.sampled_from(KINDS), st.booleans(), st.integers(-3, 130))
def test_a_counterexample_meets_every_assumption(kind, holds, value):
    symbol = sympy.Symbol("p", integer=True, **{kind: holds})
    proof = ff.prove(sympy.Ne(symbol, value, evaluate=False))
    if getattr(sympy.Integer(value), f"is_{kind}") == holds:
        assert proof.counterexample == {"p": value} or (value > 120 and proof.status == "unknown")
    else:
        assert proof.status == "proved" or (value > 120 and proof.status == "unknown")


def test_a_python_bool_warns_once_and_names_the_cause():
    x = ff.var("x")
    for ask in (
        lambda: ff.prove(not (x == 3)),  # noqa: SIM201
        lambda: ff.Facts().can_prove(True),
        lambda: ff.Facts([False]).assume("x > 0").prove("x > 1"),
        lambda: ff.simplify(x + 0, True),
    ):
        with pytest.warns(UserWarning, match="'not', 'and' or 'or' on a term") as caught:
            ask()
        assert [each.filename for each in caught] == [__file__]


def test_oversized_text_is_refused_before_it_is_scanned(monkeypatch):
    from factfold.ir.terms import tokens

    monkeypatch.setattr(tokens, "MAX_TEXT_LENGTH", 20)
    monkeypatch.setattr(tokens, "_DECLARATION", None)
    monkeypatch.setattr(tokens, "TOKEN", None)
    text = "(uint8)a + " * 3 + "1"
    for read in (
        ff.parse,
        ff.parse_funcs,
        lambda t: ff.prove(t, "x > 0"),
        lambda t: ff.Rule("r", t, 0),
    ):
        with pytest.raises(ff.FactfoldError, match="longer than the limit"):
            read(text)
