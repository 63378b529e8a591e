import pytest

import factfold as ff


def test_rules_that_the_set_can_do_without():
    lint = ff.lint_rules(
        """
        special: y*z + 0 => z*y
        zero: x + 0 => x
        twice: (x + 0) + 0 => x
        never: x/c0 => 0 if c0 < 0 && c0 > 3
        exact: x*c0/c1 => x*(c0/c1) if c0 % c1 == 0
        same: x*c0/c0 => x*1 if c0 > 0
        wider: x*c0/c1 => x/(c1/c0) if c0 > 0
        """
    )
    assert lint.impossible == ("never",) and lint.derived == {"twice": ("zero",)}
    assert lint.subsumed == {"special": "zero", "same": "exact"}
    assert [rule.name for rule in lint.needed] == ["zero", "exact", "wider"]
    assert lint.termination == "proved" and not lint and ff.lint_rules(lint.needed)
    assert "subsumed by zero" in str(lint) and "never" in lint._repr_mimebundle_()["text/html"]


def test_of_two_equal_rules_one_stays():
    assert ff.lint_rules(["a: x + 0 => x", "b: 0 + y => y"]).subsumed == {"b": "a"}


@pytest.mark.parametrize(
    "rules",
    [
        ["guarded: min(x, y) => x if x < y", "other: min(x, x + 0) => x"],
        ["constant: x*c0/c0 => x if c0 > 0", "variable: x*y/y => x if y < 0"],
        [
            ff.Rule("narrow", "x + 0", "x"),
            ff.Rule("typed", "x*y + 0", "x*y", sorts=["int32", "int8"]),
        ],
    ],
)
def test_a_guard_a_constant_or_a_type_keeps_a_rule_from_subsuming(rules):
    assert len(ff.lint_rules(rules).needed) == 2


@pytest.mark.parametrize(
    ("rule", "order", "is_ordered"),
    [
        ("(x + c0) + c1 => x + (c0 + c1)", "size", True),
        ("f(x, 0) + 0 => x + x", "size", False),  # x may be large.
        ("x*2 => x << 1", "size", False),
        ("x*2 => x << 1", ["size", "*"], True),
        ("x*2 => x << 1", {"*": 3}, True),
        ("x*y/z => x*(y*1)", [{"/", "%"}, "size"], True),
        ("x*(y + z) => x*y + x*z", "size", False),
        ("x*(y + z) => x*y + x*z", "* > +", True),
        ("x*(y + z) => x*y + x*z", "+ > *", False),
        ("f(x) => g(x, x)", "f > g", True),
        ("(x - y) - z => x - (y - z)", "- > +", True),
        ("(x + y) + z => x + (y + z)", "+ > -", False),  # Operands commute.
    ],
)
def test_orders(rule, order, is_ordered):
    assert (ff.lint_rules(f"r: {rule}", order=order).termination == "proved") == is_ordered


def test_a_loop_is_shown_step_by_step():
    lint = ff.lint_rules(["out: x*c0 => x*(c0 - 1) + x if c0 > 2", "back: x*c0 + x => x*(c0 + 1)"])
    assert lint.termination == "refuted" and lint.unordered == ("out",)
    assert [step.rule.name for step in lint.loop] == ["out", "back"]
    assert lint.loop[0].old is lint.loop[-1].term
    assert len(ff.lint_rules("grow: f(x) => f(x + 1) - 1").loop) == 1


@pytest.mark.parametrize(
    "rule",
    ["x*c0 => x*(c0 - 1) + x if c0 > 2", "x > y => y < x", "f(x) => f(x - 1) if 0 < x && x < 5"],
)
def test_what_ends_outside_the_order_is_unknown(rule):
    assert ff.lint_rules(f"r: {rule}").termination == "unknown"


def test_no_loop_rests_on_a_guard_that_cannot_hold_at_one_type():
    text = "a: x*2 => x + x if x < 0\nb: x + x => x*2 if x >= 0"
    assert ff.lint_rules(ff.parse_rules(text, sorts=["int32", "uint8"])).termination == "unknown"


@pytest.mark.parametrize("order", ["depth", [], ["* > +", "size"], {"+": -1}, 3])
def test_a_bad_order(order):
    with pytest.raises(ff.UsageError, match="order"):
        ff.lint_rules("r: x + 0 => x", order=order)
