import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import factfold as ff
from factfold import Sort

RULES = ff.parse_rules(
    """
    factor: x*y + x*z => x*(y + z)
    round-down: min(x/c0*c0, x) => x/c0*c0 if c0 > 0
    rejoin: x/2*2 + x % 2 => x
    halves: x/2*2 => x
    """,
    sorts=["int32", "int8"],
)


@pytest.fixture(scope="module")
def audit():
    return ff.audit_rules(RULES)


def test_each_rule_is_decided_at_each_type(audit):
    assert audit.counts == {"proved": 2, "refuted": 2, "unknown": 0} and not audit
    assert audit.counts_by_sort[Sort.INT32] == {"proved": 3, "refuted": 1, "unknown": 0}
    assert audit["round-down"].sorts("refuted") == (Sort.INT8,)
    assert [verdict.rule.name for verdict in audit.failures] == ["round-down", "halves"]
    assert [len(rule.sorts) for rule in audit.proved] == [2, 1, 2]
    assert "halves: refuted for int32 at x = 1" in str(audit)
    assert "round-down" in audit._repr_mimebundle_()["text/html"]
    assert str(pickle.loads(pickle.dumps(audit))) == str(audit)


def test_workers_give_the_same_verdicts(audit):
    with ThreadPoolExecutor(2) as pool:
        assert str(ff.audit_rules(RULES, executor=pool, progress=True)) == str(audit)


def test_every_width_is_claimed_only_where_it_is_so(audit):
    assert audit["factor"].every_width and not audit["round-down"].every_width
    for text, sort in [
        ("r: x*16*16 => 0", "uint8"),
        ("r: x < x + 1 => true", "int32"),
        ("r: (uint8)x + 200 => x - 56", ()),
        ("r: (uint8)saturating_sub((uint8)x, (uint8)y) => x - min(x, y)", ()),
    ]:
        (verdict,) = ff.audit_rules(ff.parse_rules(text, sorts=sort))
        assert verdict and not verdict.every_width


def test_a_rule_without_int32_is_proved_only_for_its_own_type():
    audit = ff.audit_rules(ff.Rule("r", "(uint8)x*16*16", "0", sorts=["int32", "int64"]))
    assert audit["r"].summary == "proved for uint8"


def test_a_counterexample_lists_only_the_calls_that_it_makes():
    point = ff.verify("r: f(x) + f(y) => f(x)*2").counterexample
    assert point.keys() == {"x", "y", f"f({point['x']})", f"f({point['y']})"}


def test_wrapping_and_real_algebra():
    assert not ff.audit_rules("r: x < x + 1 => true", wrapping=True)
    cancel = ff.Rule("cancel", "(x + y) - y", "x", sorts="float32")
    assert not ff.audit_rules(cancel) and ff.audit_rules(cancel, real_algebra=True)


@pytest.mark.parametrize(
    "text",
    [
        "r: x*c0 + y*c1 => (x + y*(c1/c0))*c0 if c1 % c0 == 0",
        "r: (x*c0 + y)/c1 => x*(c0/c1) + y/c1 if c0 > c1 && c1 > 1",
        "r: min(x, y) - z => x - z if x + y > 6",
    ],
)
def test_no_counterexample_is_much_nearer_to_zero(text):
    (rule,) = ff.parse_rules(text)
    found = ff.verify(rule).counterexample
    fails = rule.when & (rule.pattern != rule.result)
    assert ff.evaluate(fails, found)
    points = itertools.product(range(-2, 5), repeat=len(found))
    least = min(
        sum(map(abs, point))
        for point in points
        if ff.evaluate(fails, dict(zip(found, point, strict=True)))
    )
    assert sum(map(abs, found.values())) <= least + 1
