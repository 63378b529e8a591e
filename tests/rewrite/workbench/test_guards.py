import itertools

import numpy as np
import pytest

import factfold as ff


def rule(text, sorts=()):
    return ff.parse_rules(f"r: {text}", sorts=sorts)["r"]


def on_grid(term, names, values):
    grid = np.meshgrid(*[np.array(values)] * len(names), indexing="ij")
    return np.broadcast_to(
        ff.evaluate_array(term, dict(zip(names, grid, strict=True))), grid[0].shape
    )


@pytest.mark.parametrize(
    ("text", "weakest"),
    [
        ("x*c0 < y*c0 => x < y", "c0 > 0"),
        ("min(x + c0, y) + c1 => min(x, y + c1) if c0 > 99", "c0 + c1 == 0"),
        ("x*c0/c1 => x*(c0/c1)", "c0 % c1 == 0"),
        ("x < c0 || c1 < x => true", "c1 < c0"),
    ],
)
def test_a_guard_on_constants_admits_exactly_those_for_which_the_rule_holds(text, weakest):
    wrong = rule(text)
    found = ff.infer_guard(wrong, constants_only=True)
    assert found and found.necessary and found.proof and found.rule.when is found.guard
    names = sorted(ff.free_variables(wrong.pattern))
    others = tuple(place for place, name in enumerate(names) if name[0] != "c")
    holds = on_grid(wrong.pattern == wrong.result, names, range(-6, 7)).all(axis=others)
    assert (on_grid(found.guard, names, range(-6, 7)).all(axis=others) == holds).all()
    assert ff.tree_size(found.guard) <= ff.tree_size(ff.parse(weakest))


@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ("x/2*2 => x", "x % 2 == 0"),
        ("min(x, 1000) + y => x + y", "x <= 1000"),
        ("select(p, x, y) => x", "(uint1)p || x == y"),
        ("trunc_div(x, y) => x/y", "x >= 0 || x % y == 0"),
        ("x + 0 => x", "true"),
    ],
)
def test_a_guard_on_variables(text, guard):
    found = ff.infer_guard(rule(text))
    assert found.guard is ff.parse(guard) and found.necessary
    assert ff.compact(found.guard) in str(found) and found._repr_mimebundle_()["text/html"]


def test_a_guard_that_is_not_the_weakest_is_not_marked_necessary():
    found = ff.infer_guard(rule("x/y/z => x/(y*z)"))
    assert found and not found.necessary and ff.can_prove(found.guard, "y > 0")


def test_a_guard_holds_for_a_type_that_wraps():
    found = ff.infer_guard(rule("min(x/c0*c0, x) => x/c0*c0", "int8"), constants_only=True)
    pattern, result, guard = found.rule.parts_for(ff.Sort.INT8)
    holds = on_grid(pattern == result, ["c0", "x"], range(-128, 128)).all(axis=1)
    assert (on_grid(guard, ["c0"], range(-128, 128)) == holds).all() and found.necessary


def test_the_options_of_the_prover():
    assert ff.infer_guard(rule("x < x + 1 => true")).guard is ff.const(True)
    found = ff.infer_guard(rule("x < x + 1 => true"), wrapping=True)
    assert ff.verify(found.rule, wrapping=True) and ff.can_prove(
        found.guard, "x < 99", wrapping=True
    )
    found = ff.infer_guard(rule("x*c0 < y*c0 => x < y", "float32"), real_algebra=True)
    assert found.guard is ff.parse("c0 > 0")


def test_a_hopeless_rule_and_no_time():
    found = ff.infer_guard(rule("x + 1 => x"))
    assert not found and found.guard is ff.const(False) and found.necessary
    found = ff.infer_guard(rule("x/2*2 => x"), time_limit=0)
    assert not found and not found.necessary
    assert not ff.infer_guard(rule("f(1) + 0 => 1")).necessary


def test_an_intrinsic_has_its_meaning():
    wrong = rule("(uint8)saturating_add((uint8)x, (uint8)c0) => x + c0")
    assert ff.infer_guard(wrong, constants_only=True).guard is ff.parse("(uint8)c0 == 0")


@pytest.mark.slow
def test_every_guard_for_a_family_of_wrong_rules_is_sufficient():
    sides = ["x/c0", "x % c0", "min(x, c0)", "(x + c1)/c0", "x*c0/c1", "max(x, c1) - c0"]
    for left, right in itertools.permutations(sides, 2):
        if "c1" in left or "c1" not in right:
            found = ff.infer_guard(rule(f"{left} => {right}"))
            broken = found.guard & (found.rule.pattern != found.rule.result)
            assert not on_grid(broken, ["x", "c0", "c1"], range(-20, 21)).any()
