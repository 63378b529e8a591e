import pickle

import pytest
from hypothesis import given, settings

from factfold.ir import Branching, Func, Sort, UsageError, parse, parse_funcs
from factfold.rewrite import explain_specializations, simplify_specializations
from factfold.testing import assert_equivalent, funcs


def simplified(text):
    (func,) = parse_funcs(text).values()
    before = str(func)
    result = simplify_specializations(func)
    assert str(func) == before
    return result


def check(text, expected):
    assert str(simplified(text)) == str(parse_funcs(expected)["f"])


def test_the_worked_example():
    check(
        """
        f(x) = select((uint1)b, x + p, select(p < 4, x, 0 - x))
            specialize(b)
            specialize(p > 9)
        """,
        """
        f(x) = select(p < 4, x, 0 - x)
            specialize((uint1)b)
                f(x) = x + p
            specialize(p > 9)
                f(x) = 0 - x
        """,
    )


def test_promotion_moves_the_whole_stage_and_repeats_until_stable():
    check(
        """
        f(x) = 0
            memoize()
        f(r) = 1; over(r, 0, n); where(r > 1)
            specialize(1 > 2)
            specialize(p < 0)
            specialize(p >= 0)
                f(r + 1) = 2; where(r > 2)
                split(r, ro, ri, 4)
                prefetch(a, ro, 2)
                compute_with(g, ro)
                atomic()
                specialize(p > -3)
                    allow_race_conditions()
                    specialize(false)
                    specialize(q == 1)
                specialize(q == 2)
            specialize_fail("never")
        """,
        """
        f(x) = 0
            memoize()
        f(r + 1) = 2; over(r, 0, n); where(r > 2)
            specialize(p < 0)
                f(r) = 1; where(r > 1)
            split(r, ro, ri, 4)
            prefetch(a, ro, 2)
            compute_with(g, ro)
            atomic()
            allow_race_conditions()
            specialize(q == 1)
        """,
    )


BITS = "reinterpret<uint32>((float32)q)"


@pytest.mark.parametrize(
    ("value", "conditions", "bodies"),
    [
        ("x", ["p % 2 == 0", "p % 4 == 0"], ["x", "x"]),
        ("select(p != 3, x, 7)", ["p == 3", "q > 0"], ["7", "x", "x"]),
        ("x + p", ["p > 5", "p >= 5"], ["x + p", "x + 5", "x + p"]),
        ("x*p", ["p == q"], ["x*q", "x*p"]),
        ("select((uint1)flag == true, 11, 22)", ["flag == false"], ["22", "11"]),
        (
            "select((uint1)b, x, 7)",
            ["b == (uint1)c"],
            ["select((uint1)c, x, 7)", "select((uint1)c, 7, x)"],
        ),
        ("x*3", ["f.stride.0 == 1"], ["x*3", "x*3"]),
        ("p*(let p = x in p)", ["p == 1"], ["x", "p*x"]),
        (BITS, ["q == 0"], [BITS, BITS]),
        (BITS, ["q == 2"], ["1073741824_u32", BITS]),
        ("select((float32)q >= 0, 1, 2)", ["q < 0"], ["2", "select((float32)q >= 0, 1, 2)"]),
    ],
)
def test_each_body_knows_its_path(value, conditions, bodies):
    func = Func("f", ["x"], value)
    for condition in conditions:
        func.specialize(condition)
    result = simplify_specializations(func)
    assert [str(tree.values[0]) for _, tree in result.definition.paths()] == [
        str(parse(b)) for b in bodies
    ]


def test_nested_facts_chain_and_the_report_names_them():
    func = Func("f", ["x"], "select(p < r, x, 0)")
    func.specialize("s > 0").specialize("p < q").specialize("q < r")
    report = pickle.loads(pickle.dumps(explain_specializations(func)))
    (folded,) = [change for change in report.changes if change.kind == "folded"]
    assert str(folded) == (
        "f / (s > 0) / (p < q) / (q < r): folded: p < r -> true, by p < q and q < r"
    )
    assert report.before == func
    assert report.after == simplify_specializations(func)


def test_the_default_behind_a_failure_is_marked_and_left_alone():
    result = simplified(
        """
        f(x) = select(p > 0, x + 0, 1)
            specialize(p > 0)
            specialize_fail("p must be positive")
        """
    )
    assert result.definition.unreachable
    assert result.definition.values[0] is parse("select(p > 0, x + 0, 1)")
    assert result.definition.specializations[1].failure == "p must be positive"


def test_the_result_is_independent_of_the_input():
    func = Func("f", ["x"], "x")
    func.specialize("p > 0")
    func.specialize_fail("no")
    result = simplify_specializations(func)
    for branch in result.definition.specializations:
        branch.definition.vectorize("x").specialize("(uint8)q > 0")
    for branch in func.definition.specializations:
        assert branch.definition.specializations == branch.definition.schedule.directives == ()
        branch.definition.specialize("(int16)q > 0")


def test_a_mapping_under_given_facts():
    pipeline = parse_funcs("external a(x)\ng(x) = min(a(x), y)*min(y, 0)\nf(y) = g(y) + min(y, 0)")
    result = simplify_specializations(pipeline, given="y > 0")
    assert list(result) == ["a", "g", "f"]
    assert result["g"].definition.values[0] is parse("0")
    assert result["f"] == pipeline["f"]  # Here y is a loop variable, not that parameter.
    with pytest.raises(UsageError, match="contradict"):
        simplify_specializations(pipeline, given=["y > 0", "y < 0"])


def test_any_leaves():
    tree = Branching("default", default=Sort.INT64)
    for condition, body in [("n < 0", "never"), ("n < 8", "small"), ("n >= 8", "large")]:
        tree.specialize(condition, body)
    result = simplify_specializations(
        tree, "n > 0", simplify_body=lambda body, facts: (body, facts.bounds("n").low)
    )
    assert [subtree.body for _, subtree in result.paths()] == [("small", 1), ("large", 8)]


@settings(max_examples=50)
@given(funcs())
def test_results_and_failures_are_preserved(func):
    assert_equivalent(func, simplify_specializations(func))
