import pickle

import numpy as np
import pytest
import sympy

import factfold as ff
from factfold.ir import DIVISIONS
from factfold.rewrite.rules.matching import claimed_sorts
from factfold.rewrite.rules.verification import same_value


@pytest.mark.parametrize("rule", list(ff.shipped_rules()), ids=lambda rule: rule.name)
def test_every_shipped_rule_is_proved_for_every_type_that_it_claims(rule):
    # Z3 follows few proofs about unknown divisors, so those rules are also tried on a grid.
    divides = any(
        n.op in DIVISIONS and n.args[1].op is ff.Op.VAR for n in ff.postorder(rule.pattern)
    )
    for sort in claimed_sorts(rule):
        pattern, result, when = rule.parts_for(sort)
        proof = ff.prove(same_value(pattern, result), when, check=not divides)
        assert proof.status == "proved" and not proof.contradictory, proof
        assert proof.checked or divides
    if divides:
        names = ff.free_variables(rule.pattern)
        axes = [[False, True] if v.sort is ff.Sort.BOOL else range(-9, 10) for v in names.values()]
        grid = dict(zip(names, np.meshgrid(*axes, sparse=True), strict=True))
        assert ff.evaluate_array(~rule.when | (rule.pattern == rule.result), grid).all()


def test_a_rule_is_the_same_from_text_terms_and_sympy():
    x = ff.var("x")
    rule = ff.Rule("double", x + x, x * 2)
    assert rule == ff.parse_rules("# A comment.\r\n\r\ndouble: x + x => x*2\r\n")["double"]
    assert rule == ff.RuleSet(str(rule))["double"] == pickle.loads(pickle.dumps(rule))
    n = sympy.Symbol("n", integer=True, positive=True)
    assert ff.verify(ff.Rule("positive", sympy.Max(n, 3, evaluate=False) * 0 + n * n, n * n))


def test_a_rule_is_checked_for_each_of_its_types():
    assert ff.verify(ff.Rule("halve", "x*2/2", "x", sorts=["int32", "int64"]))
    proof = ff.verify(ff.Rule("halve", "x*2/2", "x", sorts=["int32", "uint8"]))
    assert proof.status == "refuted" and proof.counterexample["x"] >= 128


def test_float_rules_must_keep_nan_and_the_sign_of_zero():
    assert ff.verify("plus: (float32)x + 0 => x").status == "refuted"
    assert ff.verify("minus: (float32)x - x => 0").status == "refuted"


def test_simplify_refuses_a_wrong_rule_unless_it_is_trusted():
    wrong = "halves: x/2*2 => x"
    with pytest.raises(ff.RuleError, match=r"'halves' is wrong.*x = -?\d+"):
        ff.simplify("a/2*2", rules=wrong)
    assert str(ff.simplify("a/2*2", trusted=wrong)) == "a"
    assert str(ff.simplify("a/2*2")) != "a"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + 0 = x", "line 1: write 'name: pattern => result'"),
        ("\nbare: x => x + 0", "line 2: .* has no operator"),
        ("free: x + 0 => y", "does not bind y"),
        ("kind: x + 0 => x < 1", "its result is bool"),
        ("broken: x + => x", "broken"),
        ("a: x + 0 => x\na: x*1 => x", "two rules are named 'a'"),
    ],
)
def test_malformed_rules(text, message):
    with pytest.raises(ff.RuleError, match=message):
        ff.parse_rules(text)


def test_a_pattern_needs_an_operator_at_each_of_its_types():
    with pytest.raises(ff.RuleError, match="for uint8 its casts vanish"):
        ff.Rule("low", "int32(uint8(x))", "x & 255", sorts=["int32", "uint8"])
