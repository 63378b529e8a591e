import csv
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import (
    FactfoldError,
    LimitError,
    Origin,
    ParseError,
    Sort,
    SortError,
    call,
    compact,
    format_term,
    let,
    parse,
    postorder,
    var,
)
from factfold.testing import terms


@settings(max_examples=400)
@given(terms(max_depth=4))
def test_text_round_trips(term):
    assert parse(str(term)) is term
    assert parse(format_term(term, default=Sort.INT64), default=Sort.INT64) is term
    assert pickle.loads(pickle.dumps(term)) is term
    for default in (Sort.INT32, Sort.INT64):
        assert parse(compact(term, default=default), default=default) is term


@pytest.mark.parametrize(
    "text",
    [
        "(x*4 + y)/4 - (a - b) <= x % 4",
        "(x % 4)*3 + x//4 % 2",
        "(a < b && b < c) || !(a == c) || (bool)p",
        "(x << 2) + (y & ~z & 7)",
        "(uint8)a*a + 1 < uint8(x) && (float32)g*0.1f > g",
        "int64(x)*(int64)n + n",
    ],
)
def test_compact_text_is_as_people_write_it(text):
    assert compact(parse(text)) == text


def test_sizes_print_without_type_marks():
    term = parse("x*2 + y", default="int64")
    assert str(term) == "(((int64)x*(int64)2) + (int64)y)"
    assert (compact(term), repr(term)) == ("x*2 + y", "Term('x*2 + y', default='int64')")


@given(st.text(min_size=1).filter(str.isprintable) | st.sampled_from(["min", "let", "$0", "int8"]))
def test_any_name_round_trips(name):
    term = let(name, call(name, var(name, "uint8")), var(name) + var("other", "int16"))
    assert parse(str(term)) is term


@pytest.mark.parametrize(
    "text",
    [
        "((x*2) + (y % 3))",
        "min(x + 1, y)",
        "select(x < y, x, y)",
        "!(x < y)",
        "(let t = (x + 1) in (t*t))",
        "(0 - x)",
        "int16(p)",
        "(uint1)b",
        "(uint32)abs(p)",
        "((float32)f.0(x$1)*1.500000f)",
        "shift_left(a, b)",
        "(x - -3)",
    ],
)
def test_halide_text_prints_as_it_was_read(text):
    assert str(parse(text)) == text


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("3_u8", "(uint8)3"),
        ("-4_i16", "(int16)-4"),
        ("true", "(uint1)1"),
        ("(a & b)", "bitwise_and(a, b)"),
        ("a | b ^ ~c", "bitwise_or(a, bitwise_xor(b, bitwise_not(c)))"),
        ("a << 1 + b", "shift_left(a, 1 + b)"),
        ("a - b - c*d/e", "(a - b) - ((c*d)/e)"),
        ("-x*y", "(0 - x)*y"),
        ("a < b || c < d && !(e == 1)", "(a < b) || ((c < d) && !(e == 1))"),
        ("clamp(a, l, h)", "max(min(a, h), l)"),
        ("select(a < 1, 1, a < 2, 2, 3)", "select(a < 1, 1, select(a < 2, 2, 3))"),
        ("a // b", "floor_div(a, b)"),
        ("likely(a)", "a"),
        ("reinterpret<float32>(a)", "(float32)reinterpret(a)"),
        ("a + (uint8)a", "(uint8)a + (uint8)a"),
        ("(uint8)a + 1", "(uint8)a + (uint8)1"),
        ("(uint8)a + (int8)b", "int8((uint8)a) + (int8)b"),
        ("(uint32)a + (int16)b", "int32((uint32)a) + int32((int16)b)"),
        ("(int64)a + b", "(int64)a + int64(b)"),
        ("(int64)a + (float32)b", "float32((int64)a) + (float32)b"),
        ("x + (let x = 1_u8 in (uint8)x)", "(int32)x + int32((let x = 1_u8 in x))"),
    ],
)
def test_both_dialects_and_mixed_types(text, same):
    assert parse(text) is parse(same)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("x +", ParseError, "1:4: expected an expression"),
        ("", ParseError, "1:1: expected an expression"),
        ("(x", ParseError, "1:1: this is never closed"),
        ("x)", ParseError, "1:2: this closes nothing"),
        ("x = 1", ParseError, "1:3: expected an operator, found '=': write =="),
        ("x +\n  3y", ParseError, "2:3: not a number"),
        ("f(x,)", ParseError, "1:5: expected an expression"),
        ("select(stride, a, b)", SortError, "select needs a boolean condition, not int32"),
        ("a < b < c", SortError, "1:7: comparisons do not chain"),
        ("(uint8)a + 300", SortError, "300 does not fit uint8"),
        ("(uint8)a + (int8)a", SortError, "'a' is both uint8 and int8"),
        ("min(a)", SortError, "min takes 2 operands, not 1"),
        ("(float16)-x", ParseError, "write this cast as a call"),
        ("9" * 5000, LimitError, "at most 400 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_say_where_and_why(text, error, message):
    with pytest.raises(error) as raised:
        parse(text)
    assert message in str(raised.value)


def test_an_error_points_into_its_file():
    with pytest.raises(SortError) as raised:
        parse("1 + (x && y)", origin=Origin("index.ff", line=3, column=5))
    assert str(raised.value).splitlines()[1:] == ["    1 + (x && y)", "           ^^"]
    assert str(raised.value).startswith("index.ff:3:12: ")


FRAGMENTS = "( ( ) ) , x y $0 `a` ` 1 -1 0x 1.5 1e999 2f 3_u8 99999999999999999999 + - * / // % < "
FRAGMENTS += "== << && ! ~ & = let in min select abs floor clamp (uint8) (uint1) (float32) int8 f "
FRAGMENTS += "true reinterpret > nan_f32 \n ² . 1e38f"


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(FRAGMENTS.split(" ")), max_size=9).map(" ".join) | st.text())
def test_only_factfold_errors_escape(text):
    try:
        term = parse(text)
    except FactfoldError as error:
        assert str(error)
    else:
        assert parse(str(term)) is term


def test_depth_is_no_limit():
    deep = parse("(" * 10_000 + "x" + " + 1)" * 10_000)
    assert parse(str(deep)) is deep is pickle.loads(pickle.dumps(deep))
    assert len(repr(deep)) < 500


def test_sharing_survives_printing():
    term = var("x")
    for _ in range(200):
        term = call("f", term, term)
    assert len(str(term)) < 10_000
    assert parse(str(term)) is term
    assert len(postorder(term)) == 201


def test_real_queries_print_as_halide_printed_them(data):
    with (data / "halide/evaluation.tsv").open() as stream:
        texts = [row["expression"] for row in csv.DictReader(stream, delimiter="\t")][::5]
    assert [str(parse(text)) for text in texts] == texts
