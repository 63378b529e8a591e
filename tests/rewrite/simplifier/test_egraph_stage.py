"""Equality saturation alone. These run against both major versions of egglog."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add

import pytest

import factfold as ff
from factfold.testing import assert_equivalent

ONLY_EGGLOG = {"depth": 0, "polynomials": 0, "failed_guesses": 0}
FACTORABLE = "select(p > 0, min(a, b), min(c, a))"


def explained(text, given=(), rules=(), **limits):
    return ff.explain(text, given, rules=rules, effort=ff.Effort(**ONLY_EGGLOG | limits))


def explosive(count):
    """A sum that associativity and commutativity can write in very many ways."""
    return reduce(add, (ff.call("f", ff.var(f"v{n}")) for n in range(count)))


def test_the_egraph_finds_what_one_way_rewriting_cannot():
    rules = ["out: g(x) => h(x + 1, 1)", "back: h(x, 1) => x"]
    effort = ff.Effort(**ONLY_EGGLOG)
    story = ff.explain("g(a + -1)", trusted=rules, effort=effort)
    assert str(story.result) == "a"
    assert ("egglog", "out") in [(step.stage, step.reason) for step in story.steps]
    without = ff.Effort(**ONLY_EGGLOG, iterations=0)
    assert "g(" in str(ff.simplify("g(a + -1)", trusted=rules, effort=without))


def test_a_guard_is_proved_under_the_facts_before_its_rule_applies():
    rules = ["out: g(x) => h(x + 1, 1) if x >= 0", "back: h(x, 1) => x"]
    assert str(ff.simplify("g(a - 1)", "a > 0", trusted=rules)) == "a"
    assert "g(" in str(ff.simplify("g(a - 1)", "a >= 0", trusted=rules))


@pytest.mark.parametrize(
    ("term", "limits", "reason"),
    [
        (explosive(2), {"iterations": 20}, "saturated"),
        (explosive(5), {"iterations": 1}, "iteration limit"),
        (explosive(30), {"iterations": 1000, "nodes": 2000}, "node limit"),
        (explosive(3), {"iterations": 0}, "effort"),
    ],
)
def test_it_stops_at_its_limit_with_the_best_so_far(term, limits, reason):
    story = explained(term + 0, **limits)
    assert story.stop_reason == reason and story.result_cost == ff.tree_size(term)


def test_the_last_iteration_does_not_carry_it_far_past_its_node_limit():
    classes = explained(explosive(30), iterations=99, nodes=8000).egraph.classes
    assert 1000 < sum(map(len, classes)) < 12_000


def test_a_time_limit_ends_saturation():
    effort = ff.Effort(iterations=10**6, nodes=10**5)
    assert ff.explain(explosive(30), effort=effort, time_limit=0.05).stop_reason == "time limit"


@pytest.mark.parametrize(
    "text",
    [
        "(((int64)x*4611686018427387904)*4) + (int64)y",
        "((x + 2147483647) + 2147483647) - y",
        "((uint64)x + (uint64)18446744073709551615) + (uint64)2",
        "((uint8)x + 200) + 100",
    ],
)
def test_constants_beyond_egglogs_integers(text):
    assert_equivalent(text, explained(text, iterations=5).result)


def test_threads_get_the_same_results():
    texts = [f"{FACTORABLE} + min(x + {n}, y + {n})" for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(ff.simplify, texts))
    assert all(result is ff.simplify(text) for result, text in zip(results, texts, strict=True))


def test_ctrl_c_leaves_the_simplifier_usable(ctrl_c_after):
    expected = ff.simplify(FACTORABLE)
    ctrl_c_after(0.2)
    with pytest.raises(KeyboardInterrupt):
        for _ in range(200):
            explained(explosive(30), iterations=99, nodes=5000)
    assert ff.simplify(FACTORABLE) is expected
