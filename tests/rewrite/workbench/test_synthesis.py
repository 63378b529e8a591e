import numpy as np
import pytest

import factfold as ff


def holds_on_a_grid(rule):
    names = ff.free_variables(rule.pattern)
    grid = dict(zip(names, np.meshgrid(*[range(-7, 8)] * len(names), sparse=True), strict=True))
    return ff.evaluate_array(~rule.when | (rule.pattern == rule.result), grid).all()


@pytest.mark.parametrize(
    ("example", "general"),
    [
        (("min(a*b, k)*max(a*b, k) + n", "a*b*k + n"), "min(x, y)*max(x, y) => x*y"),
        (("(a*12 + k)/4", "a*3 + k/4"), "(x*c0 + y)/c1 => x*(c0/c1) + y/c1 if c0 % c1 == 0"),
        (("n + 5 > n", "true", "m > 0"), "x + c0 > x => true if c0 > 0"),
        (
            ("(i*4 + j)/4", "i", ["0 <= j", "j < 4", "i > 7"]),
            "(x*c0 + y)/c0 => x if 0 <= y && y < c0",
        ),
        (("c0/2 + c0 % 2", "(c0 + 1)/2"), "x/2 + x % 2 => (x + 1)/2"),
    ],
)
def test_an_example_is_generalized(example, general):
    (rule,) = ff.synthesize_rules([example], known=())
    assert rule == ff.parse_rules(f"{rule.name}: {general}")[rule.name] and holds_on_a_grid(rule)


def test_what_is_already_derived_makes_no_rule():
    assert not ff.synthesize_rules([("(a + 0)*1", "a")])
    assert len(ff.synthesize_rules([("a*6/3", "a*2"), ("b*8/2", "b*4")], known=())) == 1


def test_a_rule_claims_the_types_at_which_it_is_proved():
    rules = ff.synthesize_rules(
        [("a < a + 1", "true"), ("a - a", "0")], known=(), sorts=["int32", "uint8"]
    )
    assert [len(rule.sorts) for rule in rules] == [1, 2]


def test_all_small_terms_over_some_operators():
    rules = ff.synthesize_rules(operators=["-", "min"], size=5, known=["self: x - x => 0"])
    assert all(map(holds_on_a_grid, rules))
    found = {ff.compact(r.pattern): (ff.compact(r.result), ff.compact(r.when)) for r in rules}
    assert found["x - (x - y)"] == ("y", "true") and found["min(x, y)"] == ("x", "x <= y")
    assert found["x - c0 - c1"][0] == "x - (c0 + c1)" and "x - x" not in found
    assert not ff.synthesize_rules(
        operators=["-", "min"], size=5, known=[rules, "self: x - x => 0"]
    )


def test_enumerated_rules_get_guards_on_their_constants():
    rules = ff.synthesize_rules(operators="< &&", size=7, known=ff.shipped_rules())
    (empty,) = (r for r in rules if r.pattern is ff.parse("x < c0 && c1 < x"))
    assert empty.result is ff.const(False) and empty.when is ff.parse("c0 <= c1 + 1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs examples"),
        ({"examples": ["x + 0"]}, "example 1: write"),
        ({"examples": [("x % 8", "x")]}, "example 1: .*refuted at x = -1"),
        ({"examples": [("x + 0", "y")]}, "does not bind y"),
        ({"operators": ["plus"]}, "'plus' is not one of"),
        ({"operators": ["+"], "size": 40}, "from 2 to"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ff.UsageError, match=message):
        ff.synthesize_rules(**options)
