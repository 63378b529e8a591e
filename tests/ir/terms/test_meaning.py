import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import EvaluationError, Op, apply, evaluate, evaluate_array, var
from factfold.testing import points, terms, values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-7/2", -4),
        ("-7 % 2", 1),
        ("7/-2", -3),
        ("7 % -2", 1),
        ("-7/-2", 4),
        ("-7 % -2", 1),
        ("floor_div(9, -4)", -3),
        ("floor_mod(9, -4)", -3),
        ("div_round_to_zero(-5, 4)", -1),
        ("mod_round_to_zero(-5, 4)", -1),
        ("5/0 + 5 % 0 + floor_div(5, 0) + mod_round_to_zero(5, 0)", 0),
        ("-128_i8/-1_i8", -128),
        ("200_u8 + 100_u8", 44),
        ("uint1(2)", False),
        ("int32(4294967290_u32)", -6),
        ("int32(-2.9f)", -2),
        ("-9 << -1", -5),
        ("-9 >> 1", -5),
        ("abs(-128_i8)", 128),
        ("absd(-128_i8, 127_i8)", 255),
        ("(1.0f + 1e30f) - 1e30f", 0.0),
        ("-5.5 % 2.0", 0.5),
        ("round(2.5) + round(3.5)", 6.0),
        ("reinterpret<uint32>(-0.0f)", 2**31),
        ("nan_f32() == nan_f32()", False),
        ("float32(1152921573326323713_i64)", 2.0**60 + 2.0**37),
    ],
)
def test_documented_values(text, expected):
    assert repr(evaluate(text)) == repr(expected) == repr(evaluate_array(text).item())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2147483647 + 1", "overflows int32"),
        ("-2147483648/-1", "overflows int32"),
        ("1_u8 << 8", "width of uint8"),
        ("int8(200.0)", "outside the range of int8"),
        ("select(true, 1, 65536*65536)", "overflows int32"),
        ("x + 1", "no value for the variable 'x'"),
        ("f(1)", "no definition of the function 'f'"),
    ],
)
def test_undefined_results_raise(text, reason):
    for evaluator in (evaluate, evaluate_array):
        with pytest.raises(EvaluationError, match=reason):
            evaluator(text)


def test_overflow_can_be_exact_or_wrap():
    assert evaluate("2147483647 + 1", overflow="exact") == 2**31
    assert evaluate("2147483647 + 1", overflow="wrap") == -(2**31)
    for evaluator in (evaluate, evaluate_array):
        with pytest.raises(EvaluationError, match="'a' is uint8"):
            evaluator("(uint8)a", {"a": 256})


@given(values("int16"), values("int16").filter(bool))
def test_each_division_obeys_its_law(a, b):
    def pair(div, mod):
        return [evaluate(apply(op, var("a"), var("b")), {"a": a, "b": b}) for op in (div, mod)]

    quotient, remainder = pair(Op.DIV, Op.MOD)
    assert a == quotient * b + remainder and 0 <= remainder < abs(b)
    assert pair(Op.FLOOR_DIV, Op.FLOOR_MOD) == list(divmod(a, b))
    assert pair(Op.TRUNC_DIV, Op.TRUNC_MOD) == [int(a / b), int(np.fmod(a, b))]


def outcome(compute):
    try:
        return repr(compute())
    except EvaluationError:
        return "undefined"


@settings(max_examples=600)
@given(terms(max_depth=1) | terms(max_depth=3), st.data())
def test_python_and_numpy_agree(term, data):
    point = data.draw(points(term))
    assert outcome(lambda: evaluate(term, point)) == outcome(
        lambda: evaluate_array(term, point).item()
    )


def test_arrays_broadcast():
    result = evaluate_array("(uint8)a*b", {"a": [[100], [3]], "b": np.arange(2)})
    assert result.dtype == np.int32
    assert result.tolist() == [[0, 100], [0, 3]]
