"""The public e-graph. These run against both major versions of egglog."""

import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

import factfold as ff
from factfold.rewrite.egraph import engines
from factfold.testing import assert_equivalent, terms

AC = ["commute: x + y => y + x", "associate: (x + y) + z => x + (y + z)"]
SHARED = "let t = x*3 + y*5 + z in f(t, t*2 + 1, t + 7, t - y)"


def saturated(expr, *rules, **options):
    graph = ff.EGraph(*rules, **options)
    graph.add(expr)
    assert graph.run() == "saturated"
    return graph


def long_sum(names):
    return " + ".join(names)


def operations(term):
    return sum(1 for node in ff.postorder(term) if node.args)


def test_it_runs_only_its_own_rules():
    graph = saturated("(a + 0)*1", "zero: x + 0 => x")
    assert str(graph.extract("(a + 0)*1")) == "(a*1)"
    assert graph.equal("(a + 0)*1", "a*1") and not graph.equal("a*1", "1*a")


def test_a_rule_must_be_proved_or_trusted():
    with pytest.raises(ff.RuleError, match="'wrong' is wrong"):
        ff.EGraph("wrong: x/2*2 => x")
    assert saturated("a/2*2", trusted="wrong: x/2*2 => x").equal("a/2*2", "a")


def test_runs_go_on_from_one_another_and_say_why_they_stopped():
    graph = ff.EGraph(AC)
    graph.add(long_sum("abcdefg"))
    assert graph.stop_reason is None and graph.run(time_limit=0) == "time_limit"
    assert graph.run(iterations=1) == "iteration_limit"
    assert not graph.equal(long_sum("abcdefg"), long_sum("gfedcba"))
    assert graph.run(nodes=500) == "node_limit" and graph.node_count < 1500
    assert graph.run() == graph.stop_reason == "saturated"
    # Each subset is an e-class, and each ordered pair of disjoint subsets an e-node.
    assert (graph.class_count, graph.node_count) == (2**7 - 1, 3**7 - 2 * 2**7 + 1 + 7)


def test_an_explosive_rule_sits_out_while_the_others_go_on():
    countdown = "down: f(c0) => f(c0 - 1) if c0 > 0"
    graph = ff.EGraph(AC, trusted=countdown)
    graph.add(long_sum([*"abcdeghijklmn", "f(20)"]))
    assert graph.run(iterations=60, nodes=3000) == "node_limit"
    assert graph.equal("f(20)", "f(0)") and graph.node_count < 4500


@settings(max_examples=15)
@given(terms())
def test_each_step_of_an_explanation_keeps_the_value(term):
    graph = ff.EGraph(trusted=ff.shipped_rules())
    term = graph.add(term)
    graph.run(3, 300)
    story = graph.explain(term)
    assert story.result is graph.extract(term) and ff.tree_size(story.result) <= ff.tree_size(term)
    for step in story.steps:
        assert step.reason == step.rule.name
        assert_equivalent(term, step.term)
    assert [term, *(step.term for step in story.steps)][-1] is story.result


def test_an_explanation_names_rules_unions_and_facts():
    graph = ff.EGraph(AC, given="k == j")
    graph.union("f(a + b)", "k", "measured")
    graph.run()
    steps = graph.explain("f(b + a)", "j").steps
    assert [step.reason for step in steps] == ["commute", "measured", "given"]
    with pytest.raises(ff.NotFoundError, match="not known to equal"):
        graph.explain("a", "b")


def test_guards_are_proved_from_facts_and_from_the_bounds_of_equal_terms():
    rule = "small: x % n => x if 0 <= x && x < n"
    assert saturated("i % 8", rule, given=["0 <= i", "i < 4"]).equal("i % 8", "i")
    assert not saturated("i % 8", rule, given=["0 <= i", "i < 9"]).equal("i % 8", "i")
    graph = saturated("(f(i) + 1) % 8", rule, trusted="digit: f(x) => g(x) % 4")
    assert graph.equal("(f(i) + 1) % 8", "f(i) + 1") and graph.bounds("f(i) + 1") == (1, 4)
    with pytest.raises(ff.ContradictionError):
        ff.EGraph(given=["x < 0", "x > 0"])


def test_constants_fold_unless_they_overflow_or_that_is_turned_off():
    graph = saturated("f(a*(2 + 3), 7/2 < 4, 1.5f*2.0f, 2147483647 + 1)", given="a == 2")
    found = [graph.constant(e) for e in ("a*(2 + 3)", "7/2 < 4", "1.5f*2.0f", "2147483647 + 1")]
    assert found == [10, True, 3.0, None]
    assert saturated("2 + 3", fold_constants=False).constant("2 + 3") is None


def test_bare_names_and_literals_take_the_types_that_are_known():
    graph = saturated("n - n", ff.Rule("self", "x - x", "0", sorts="int64"), given="(int64)n > 0")
    assert graph.equal("0", "n - n") and graph.equal("n - n", 0)


def test_equal_floats_are_not_merged_because_of_their_zeros():
    assert not ff.EGraph(given="(float32)x == 0.0f").equal("x", "0.0f")


def test_an_analysis_joins_over_an_e_class_and_decides_guards():
    def is_even(term, operands):
        if term.op is ff.Op.CONST:
            return term.payload % 2 == 0 or None
        return {ff.Op.MUL: any, ff.Op.ADD: all}.get(term.op, lambda _: None)(operands) or None

    rules = ["twice: f(x) => x*2", "halve: x/2*2 => x if (bool)even(x)"]
    graph = saturated("g(f(a)/2*2, a/2*2)", trusted=rules, analyses={"even": ff.Analysis(is_even)})
    assert graph.analysis("even", "f(a) + 4") and graph.analysis("even", "a") is None
    assert graph.equal("f(a)/2*2", "f(a)") and not graph.equal("a/2*2", "a")


def test_costs_by_operator_by_function_by_callback_and_by_depth():
    graph = saturated("twice(a)", trusted=["add: twice(x) => x + x", "mul: twice(x) => x*2"])
    assert str(graph.extract("a + a")) == "twice(a)"
    assert str(graph.extract("a + a", costs={"twice": 9, "+": 2})) == "(a*2)"
    cheap_sums = graph.extract("a*2", costs=lambda term: 0 if term.op is ff.Op.ADD else 5)
    assert str(cheap_sums) in ("(a + a)", "twice(a)") and len(graph.members("a*2")) == 3
    shallow = saturated(long_sum("abcd"), AC).extract(long_sum("abcd"), combine=max)
    assert all(operand.op is ff.Op.ADD for operand in shallow.args)
    with pytest.raises(ff.UsageError, match="finite cost"):
        graph.extract("a*2", costs=lambda term: -1)
    with pytest.raises(ff.UsageError, match="'twise' is not an operator"):
        graph.extract("a*2", costs={"twise": 2})


def test_extraction_with_sharing_reuses_what_a_tree_would_pay_twice(tmp_path):
    whole = "f(g(g(g(a))), h(g(g(g(a)))))"
    graph = saturated(whole, trusted="short: h(g(g(g(x)))) => k(k(k(x)))")
    assert "k(" in str(graph.extract(whole))
    assert graph.extract(whole, sharing=True) is ff.parse(whole)
    graph.extraction_problem().save(tmp_path / "e.json")
    assert ff.extract(ff.load_egraph(tmp_path / "e.json")).lower_bound == 6


def test_simplify_with_sharing_adds_no_operation_and_still_simplifies():
    written = ff.inline_lets(ff.parse(SHARED))
    assert operations(ff.simplify(SHARED)) > operations(written) == 9
    padded = SHARED.replace("+ z", "+ z*1").replace("t + 7", "t + 9 - 2")
    story = ff.explain(padded, sharing=True)
    assert operations(story.result) <= 9 and story.steps[-1].term is story.result
    assert story.result_cost == len(ff.postorder(story.result)) < story.input_cost


@pytest.mark.slow
@settings(max_examples=60)
@given(terms(), terms(max_depth=2))
def test_simplify_with_sharing_keeps_values(outer, inner):
    names = [v for v in ff.free_variables(outer).values() if v.sort is inner.sort]
    term = ff.call("f", ff.substitute(ff.inline_lets(outer), dict.fromkeys(names, inner)), inner)
    try:
        result = ff.simplify(term, sharing=True)
    except ff.EvaluationError:
        return
    assert operations(result) <= operations(ff.inline_lets(term))
    for old, new in zip(term.args, result.args, strict=True):
        assert_equivalent(old, new)


def test_many_egraphs_live_at_once_and_move_between_threads_and_processes():
    graphs = [saturated(f"a + {n}", AC) for n in range(12)]
    graphs.append(pickle.loads(pickle.dumps(saturated("f(a) + 12", AC, trusted="id: f(x) => x"))))

    def goes_on(n):
        graphs[n].add(f"(a + {n}) + b")
        return graphs[n].run() == "saturated" and graphs[n].equal(f"a + {n} + b", f"b + {n} + a")

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(goes_on, range(13)))
    assert [graph.class_count for graph in graphs] == [7] * 13


def test_changing_one_rule_loads_only_that_one(monkeypatch):
    rules = [f"r{n}: f(x, {n}) => g(x, {n})" for n in range(60)]
    saturated("f(a, 1)", trusted=rules)
    loaded, load = [], engines.Schema.rule
    monkeypatch.setattr(engines.Schema, "rule", lambda *args: loaded.append(args) or load(*args))
    assert saturated("f(a, 0)", trusted=["new: f(x, 0) => x", *rules[1:]]).equal("f(a, 0)", "a")
    assert [args[1].rule.name for args in loaded] == ["new"]


def test_among_many_rules_only_those_that_may_match_are_loaded(monkeypatch):
    rules = [f"r{n}: h(x, {n}) => h(x, {n + 1})" for n in range(500) if n != 7]
    loaded, load = [], engines.Schema.rule
    monkeypatch.setattr(engines.Schema, "rule", lambda *args: loaded.append(args) or load(*args))
    graph = saturated("h(a, 4)", trusted=rules)
    assert [args[1].rule.name for args in loaded] == ["r4", "r5", "r6"]
    assert [step.reason for step in graph.explain("h(a, 4)", "h(a, 7)").steps] == ["r4", "r5", "r6"]


def test_ctrl_c_leaves_the_egraph_usable(ctrl_c_after):
    graph = ff.EGraph(AC)
    graph.add(long_sum("abcdefghijklm"))
    ctrl_c_after(0.05)
    with pytest.raises(KeyboardInterrupt):
        while True:
            graph.run(nodes=50_000)
    assert graph.equal("a + b", "b + a")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_silent_about_another_threads_egraph():
    program = """
import os, factfold as ff
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(lambda: ff.EGraph().equal("a", "b")).result()
os.wait() if os.fork() else os._exit(0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "unsendable" not in done.stderr


def test_the_picture_has_a_legend_and_numbers_the_operands():
    dot = ff.to_dot(saturated("a - b"))
    assert "Legend" in dot and "taillabel=1" in dot and "taillabel=2" in dot
    assert "empty" in ff.EGraph()._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.run(iterations=-1), ff.UsageError, "whole number"),
        (lambda g: g.equal("a < b", "a + 1"), ff.SortError, "bool"),
        (lambda g: g.analysis("shape", "a"), ff.UsageError, "no analysis"),
        (lambda g: g.extract("a", sharing=True, combine=max), ff.UsageError, "add up"),
        (lambda g: ff.EGraph(analyses={"a": len}), ff.UsageError, "Analysis"),
    ],
)
def test_misuse_says_why(call, error, message):
    with pytest.raises(error, match=message):
        call(ff.EGraph())


def test_one_wrong_rule_among_many_true_ones_is_refused():
    true = [f"r{n}: select(x < {n}, y, z) == y => x < {n} || y == z" for n in range(40)]
    ff.EGraph(true[:20])
    with pytest.raises(ff.RuleError, match="'wrong' is wrong"):
        ff.EGraph([*true[20:30], "wrong: min(x, 77777) => x if x <= 77778", *true[30:]])


def test_a_run_whose_last_guard_ran_out_of_time_is_not_saturated():
    slow = ff.Analysis(lambda term, operands: time.sleep(0.05))
    graph = ff.EGraph(trusted="drop: f(x) => x if rank(x) < 4", analyses={"rank": slow})
    graph.add("f(a)")
    graph.run(1)
    graph.add("b")  # So the analysis runs again, and egglog has nothing new to match.
    assert graph.run(time_limit=0.1) == "time_limit"
