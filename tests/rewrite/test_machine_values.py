"""A rewrite never breaks a program that ran, even at the limits of its types."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factfold as ff
from factfold.rewrite.rules.shipped import holds_when_wrapping
from factfold.testing import assert_equivalent, terms

MAX = 2**31 - 1
EDGES = [-MAX - 1, -MAX, -3, 0, 2, 10**9, 2 * 10**9, MAX - 1, MAX]
POINTS = [{"a": a, "b": b} for a, b in itertools.product(EDGES, repeat=2)]
OPS = {ff.Op[name] for name in ("ADD", "SUB", "MUL", "DIV", "MOD", "MIN", "MAX", "SELECT", "LT")}
CAREFUL = [
    "a + (b - a)/2",
    "min(a, 2147483647 - b) + b",
    "a/8 + select(a % 8 != 0, 1, 0)",
    "a/2 + b/2 + (a % 2 + b % 2)/2",
    "select(a < 10, min(a, 10) + 2147483600, b)",
    "max(a, 0)/4*4 + max(b, 0) % 2*3 - a % 4",
]
INDICES = st.sampled_from(CAREFUL).map(ff.parse) | terms(
    "int32", variables=[ff.var("a"), ff.var("b")], ops=OPS
)


def values(term, **options):
    """The term's value at each point where it has one."""
    found = {}
    for index, point in enumerate(POINTS):
        with contextlib.suppress(ff.EvaluationError):
            found[index] = ff.evaluate(term, point, **options)
    return found


@given(INDICES)
def test_wrapping_results_are_equal_in_machine_arithmetic(term):
    result = ff.simplify(term, wrapping=True)
    assert values(result, overflow="wrap") == values(term, overflow="wrap")


def test_wrapping_still_simplifies():
    assert str(ff.simplify("(x + y) - y + min(z, z)*1", wrapping=True)) == "(x + z)"
    assert str(ff.simplify("(x*4 + 1)/4", ["0 <= x", "x < 99"], wrapping=True)) == "x"
    with pytest.raises(ff.RuleError):
        ff.simplify("x", rules=["halve: x*2/2 => x"], wrapping=True)


def test_the_shipped_rules_used_when_wrapping_hold_there():
    for rule in filter(holds_when_wrapping, ff.shipped_rules()):
        # Each is proved at the unsigned and narrow types elsewhere; int32 is the new case.
        if ff.Sort.INT32 in rule.sorts:
            written = ff.Rule(rule.name, rule.pattern, rule.result, when=rule.when)
            assert ff.verify(written, wrapping=True), rule.name


@given(INDICES)
def test_specializing_adds_no_overflow(term):
    (result,) = ff.simplify_specializations(ff.Func("f", ["x"], term)).definition.values
    assert values(term).items() <= values(result).items()


@pytest.mark.parametrize(
    "text", ["int64(a) + int64(b) < 1000", "int64(a) - int64(b) == 7", "int64(a) + 9 < int64(b)"]
)
def test_arithmetic_is_never_narrowed(text):
    assert values(ff.simplify(text)) == values(ff.parse(text))


def test_what_has_left_floats_is_not_rearranged_into_an_overflow():
    text = "int32(float64(a) + floor((float64(b) - float64(a))/2.0))"
    result = ff.simplify(text, ["a >= 0", "b >= 0"])
    assert "float" not in str(result) and ff.evaluate(result, {"a": MAX, "b": MAX}) == MAX


@pytest.mark.parametrize("wrapping", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "select(0 <= a && a < 8, (uint8)x << max(min(a, 7), 0), (uint8)9)",
        "uint8(0 <= a && a < 8)*((uint8)x << max(min(a, 7), 0))",
        "select(a < 8, int8(float32(min(a, 8))*0.3f), (int8)9)",
    ],
)
def test_no_shift_or_conversion_becomes_undefined(text, wrapping):
    result, point = ff.simplify(text, wrapping=wrapping), {"a": 1000, "x": 3}
    assert ff.evaluate(result, point) == ff.evaluate(text, point)


@pytest.mark.parametrize("text", CAREFUL)
def test_optimize_adds_no_overflow(text):
    b = ff.GraphBuilder()
    arguments = {name: b.symbol(name, ff.Sort.INT32) for name in "ab"}
    graph = ff.optimize(b.build(b.func(ff.Func("f", ["i"], text), [1], arguments))).graph
    for index, value in values(ff.parse(text)).items():
        assert ff.run(graph, POINTS[index])[0].tolist() == [value]


def test_passes_add_no_parameter_and_no_read():
    b = ff.GraphBuilder()
    func = ff.Func("f", ["x"], "int64(x) + (int64)p/2")
    graph = ff.optimize(b.build(b.func(func, [2], {"p": b.symbol("n") * 2}))).graph
    assert ff.run(graph, {"n": 5})[0].tolist() == [5, 6]
    f = ff.simplify_specializations(ff.Func("f", ["x"], "x + p/4"), "p == 4*k")
    assert f.realize([2], {"p": 8}).tolist() == [2, 3]
    f = ff.simplify_specializations(ff.Func("f", ["x"], "select(x > 0, t(max(x - 1, 0)), 7)"))
    assert f.realize([3], {"t": np.array([4, 5], "int32")}).tolist() == [7, 4, 5]


def test_assert_equivalent_reports_a_new_overflow_and_takes_a_tolerance():
    with pytest.raises(AssertionError, match="overflows"):
        assert_equivalent("a + (b - a)/2", "(a + b)/2", inputs={"a": MAX - 2, "b": MAX})
    b = ff.GraphBuilder()
    x = b.input("x", [3])
    pairs = [
        ("(float32)x*0.1f*3.0f", "(float32)x*0.3f", {"x": 7.0}),
        (b.build(x * 0.1 * 3), b.build(x * 0.3), {"x": np.array([1, 7, 9], "float32")}),
    ]
    for before, after, inputs in pairs:
        assert_equivalent(before, after, inputs=inputs, tolerance=1e-6)
        with pytest.raises(AssertionError):
            assert_equivalent(before, after, inputs=inputs, tolerance=1e-12)


@pytest.mark.parametrize(
    "use",
    [
        ff.AliasDb,
        ff.optimize,
        ff.simplify_graph,
        ff.merge_equal,
        ff.remove_dead_code,
        ff.remove_mutation,
        ff.reuse_in_place,
        lambda graph, given: ff.compile_multi_part(graph, [graph.outputs], given=given),
    ],
)
def test_a_fact_about_a_loop_counter_is_refused(use):
    b, counters = ff.GraphBuilder(), []
    t, n = b.input("t", [4], "int64"), b.symbol("n", min=0, max=3)
    total = b.loop(n, [b.full([], 0, "int64")], lambda i, s: counters.append(i) or s + t[i])
    with pytest.raises(ff.GraphError, match="outside the block that binds it"):
        use(b.build(total), [counters[0] < n])


def test_a_sibling_long_past_still_prunes():
    f = ff.Func("f", ["x"], "x + p")
    for condition in ["p % 2 == 0", *(f"q == {i}" for i in range(30)), "p % 4 == 0"]:
        f.specialize(condition)
    assert len(ff.simplify_specializations(f).definition.specializations) == 31
