"""Each kind of simplification, by the stage that is meant to find it."""

from unittest import mock

import pytest

import factfold as ff
from factfold.rewrite.simplifier.pipeline import Pipeline
from factfold.testing import assert_equivalent

NORMALIZATION = ff.Effort(polynomials=0, failed_guesses=0, iterations=0)


@pytest.mark.parametrize(
    ("text", "given", "short"),
    [
        ("i % a + a*((i/a) % b)", ["i >= 0", "a > 0", "b > 0"], "i % (a*b)"),
        ("x % 4*3 + x/4 % 2*12", [], "x % 8*3"),
        ("i/n % 2 + i/(n*2) % 3*2", ["n > 0"], "i/n % 6"),
        ("x - trunc_div(x, 3)*3", [], "trunc_mod(x, 3)"),
        ("x*2 - trunc_div(x + 1, -7)*-14", [], "trunc_mod(x + 1, -7)*2 - 2"),
        ("select(x < 0, y, 0) + select(x < 0, 0, z)", [], "select(x < 0, y, z)"),
        ("select(x < y, z, 7) == 5", [], "x < y && z == 5"),
        ("max(a - x*5, a - y*5)", [], "a - min(x, y)*5"),
        ("min(x + 9, y) - min(x, y - 2)", [], "max(min(y - x, 9), 2)"),
        ("!(x < 0 || n <= x)", [], "0 <= x && x < n"),
        ("(uint8)a*200 + ((uint8)b - a*72) + a*128", [], "(uint8)b"),
        ("min(x, y)*max(y, x)", [], "x*y"),
        ("max(x/-4 - 3, y/-4)", [], "min(x + 12, y)/-4"),
        ("trunc_div(trunc_div(x*2, 6), 5)", [], "trunc_div(x, 15)"),
        ("(x + 3) % 7 == 1", [], "x % 7 == 5"),
        ("select(x == 3, 2, y) == 4", [], "x != 3 && y == 4"),
        ("int16(uint32(x))", [], "int16(x)"),
        ("int64(i + 3) - int64(i - j)", [], "int64(j) + 3"),
        ("int32(ceil(float64(n)/4.0))", ["0 <= n", "n < 9999"], "(n + 3)/4"),
    ],
)
def test_normalization_alone(text, given, short):
    found = ff.simplify(text, given, effort=NORMALIZATION)
    assert ff.tree_size(found) <= min(
        ff.tree_size(ff.parse(short)), ff.tree_size(ff.parse(text)) - 1
    )
    small = [
        abs(name) < 1000
        for name in ff.free_variables(ff.parse(text)).values()
        if not name.sort.wraps
    ]
    assert_equivalent(text, found, [*given, *small])


@pytest.mark.parametrize(
    "text", ["int32(int8(x))", "int32(float32(x))", "int32(float64(n)/3.0*3.0)", "i % a + a*(i/a)"]
)
def test_what_only_looks_simpler_is_left(text):
    assert ff.tree_size(ff.simplify(text)) == ff.tree_size(ff.parse(text))


@pytest.mark.parametrize(
    ("text", "without"),
    [
        ("(a + b)*(a - b) + b*b", {"polynomials": 0}),
        ("select(x < 8, min(x, 9), y)", {"failed_guesses": 0}),
        ("x < a && (uint1)p && x < b && (uint1)q", {"iterations": 0}),
    ],
)
def test_each_default_stage_gains(text, without):
    poorer = ff.simplify(text, effort=ff.Effort(**without))
    assert ff.tree_size(ff.simplify(text)) < ff.tree_size(poorer)


def test_a_stage_that_cannot_gain_is_not_run():
    with (
        mock.patch.object(Pipeline, "_saturate", side_effect=AssertionError),
        mock.patch("factfold.rewrite.simplifier.shrinking.Shrinker", side_effect=AssertionError),
    ):
        assert str(ff.simplify("min(x*4 + 0, y + 1 - 1)")) == "min(x*4, y)"


def test_work_under_one_facts_is_kept_and_changes_no_result():
    texts, facts = ["(i*4 + j)/4", "min(i, n) + j % 4"], ff.Facts(["0 <= j", "j < 4", "i < n"])
    first = [ff.simplify(text, facts) for text in texts]
    with mock.patch.object(Pipeline, "run", side_effect=AssertionError):
        assert [ff.simplify(text, facts) for text in texts] == first
    assert ff.simplify(texts[0], facts, wrapping=True) is not first[0]


def test_only_the_facts_that_bear_on_a_term_are_sampled():
    facts = [f"v{n}*v{n} == {n * n}" for n in range(3, 16)] + ["0 <= x", "x < y", "y < 5"]
    assert str(ff.simplify("select(x < 2, x/2, x/4) + y", facts)) == "y"


def test_no_rule_brings_in_another_kind_of_division():
    assert str(ff.simplify("x % 15 % 5", "x >= 0")) == "(x % 5)"
    assert str(ff.simplify("x - x/y*y", "y > 0")) == "(x % y)"
    assert str(ff.simplify("x//3//5")) == "floor_div(x, 15)"
