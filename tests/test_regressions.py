"""Arithmetic and e-graph faults seen in other tools. Other subjects' are with their own tests."""

import pytest
import sympy

import factfold as ff

FAULTS = {
    "division by zero": ("-1/y", "y", {-3: 1, 0: 0, 3: -1}),
    "a cast that wraps": ("max(int32((uint32)u), -3)", "u", {4294967290: -3}),
    "Euclidean division": ("(8*x + 3)/4", "x", {-1: -2}),
    "floor division": ("floor_div(8*x + 3, 4)", "x", {-1: -2}),
    "truncating division": ("trunc_div(8*x + 3, 4)", "x", {-1: -1}),
    "floor quotient": ("floor_div(x, -4)", "x", {9: -3}),
    "floor remainder": ("floor_mod(x, -4)", "x", {9: -3}),
    "Euclidean quotient": ("x/-4", "x", {9: -2}),
    "Euclidean remainder": ("x % -4", "x", {9: 1}),
    "nested remainders": ("(6*(n % 5)) % 14", "n", dict(enumerate([0, 6, 12, 4, 10]))),
    "a half-open interval": ("select(r > 10 && r <= 20, 7, r)", "r", {2: 2, 11: 7, 21: 21}),
    "a negative base": ("floor_mod(floor_div(11 - i, 2), 3)", "i", dict(enumerate([2, 2, 1, 1]))),
    "its truncating twin": ("trunc_mod(trunc_div(11 - i, 2), 3)", "i", {0: 2, 1: 2, 2: 1, 3: 1}),
    "a guard without a proof": ("(a - a)/(a - a)", "a", {0: 0, 5: 0}),
}


@pytest.mark.parametrize(("text", "name", "expected"), FAULTS.values(), ids=FAULTS)
def test_every_route_gives_the_right_value(text, name, expected):
    term = ff.parse(text)
    variable, exported = ff.free_variables(term)[name], ff.to_sympy(term)
    simplified = ff.simplify(term, effort="thorough")
    for point, value in expected.items():
        assert ff.evaluate(term, {name: point}) == value
        assert ff.evaluate(simplified, {name: point}) == value
        assert exported.subs(dict.fromkeys(exported.free_symbols, sympy.Integer(point))) == value
        assert ff.prove(term == value, variable == point, check=True).checked
        assert ff.can_prove(term == value, variable == point)


@pytest.mark.parametrize(
    ("rule", "guard"),
    [
        ("-1/y => select(y < 0, 1, -1)", "y != 0"),
        ("x/x => 1", "x != 0"),
        ("trunc_div(8*x + 3, 4) => 2*x", "x >= 0"),
        ("floor_div(floor_div(x, 2), -2) => floor_div(x, -4)", "x % 2 == 0"),
        ("max(int32((uint32)u), -3) => int32(u)", "u < 1000"),
    ],
)
def test_each_wrong_rule_is_refuted_and_its_guard_mends_it(rule, guard):
    assert ff.verify(f"seen: {rule}").status == "refuted"
    assert ff.verify(f"mended: {rule} if {guard}").status == "proved"


def test_a_guard_needs_a_proof_in_the_egraph():
    cancel = "cancel: x/x => 1 if x != 0"
    assert str(ff.simplify("(a - a)/(a - a)", rules=cancel)) == "0"
    assert ff.evaluate(ff.simplify("(a*b)/(b*a)", rules=cancel), {"a": 0, "b": 1}) == 0
    assert str(ff.simplify("(a*b)/(b*a)", ["a > 0", "b > 0"], rules=cancel)) == "1"


def test_inequalities_are_chained():
    assert ff.simplify("a < c", ["a < b", "b <= c"]) is ff.const(True)


def test_sharing_survives_simplification():
    term = ff.var("x") + 0
    for _ in range(30):
        term = ff.call("f", term, term)
    result = ff.simplify(term, effort="thorough")
    assert len(ff.postorder(result)) == 31 and ff.tree_size(result) == 2**31 - 1
