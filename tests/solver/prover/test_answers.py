import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest
import sympy
import z3

import factfold as ff
from benchmarks.prover_inputs import HUGE_CLAIMS, halide_queries, shape_queries
from factfold.solver import IncrementalProver
from factfold.solver.prover import scope

HARD = "x*x*x + y*y*y + z*z*z != 33"


@pytest.mark.parametrize(
    ("claim", "given", "tier"),
    [
        ("x + y == x + y", [], "normal form"),
        ("(x*4 + y)/4 == x + y/4", [], "normal form"),
        ("x/8*8 + x % 8 == x", [], "normal form"),
        ("min(x, y)/4 <= (x + 3)/4", [], "bounds"),
        ("a < c", ["a < b", "b <= c"], None),
        ("(a*b) % 8 == 0", ["a % 8 == 0"], None),
        ("i/n*n + i % n == i", ["n > 0"], None),
        ("(i/(h*w))*h*w + (i/w % h)*w + i % w == i", ["h > 0", "w > 0"], None),
        ("((uint8)x | (uint8)y) >= (x & y)", [], "z3"),
        ("f(x) == f(y)", ["x == y"], None),
        ("(float32)x*2.0f == x + x", ["x == x"], "z3"),
    ],
)
def test_true_claims(claim, given, tier):
    proof = ff.prove(claim, given)
    assert proof.status == "proved" and not proof.contradictory and tier in (None, proof.tier)


@pytest.mark.parametrize(
    "claim",
    [
        "x/4 <= x",
        "x != 123456789",
        "x*x != 1522756",
        "x/x == 1",
        "(uint8)x + 1 > x",
        "(float32)x == x",
        "((float32)x + (float32)y) - y == x",
        "f(x) == f(y)",
        "floor_div(floor_div(x, 2), -2) == floor_div(x, -4)",
        "max(int32((uint32)u), -3) == int32(u)",
    ],
)
def test_the_evaluator_confirms_each_counterexample(claim):
    proof = ff.prove(claim, check=True)
    point = proof.counterexample
    assert proof.status == "refuted" and not proof and not ff.can_prove(claim)
    assert ff.evaluate(proof.claim, point, functions=point.functions) is False


def test_options_change_the_meaning():
    assert ff.prove("x + 1 > x")
    assert ff.prove("x + 1 > x", wrapping=True).counterexample == {"x": 2**31 - 1}
    assert ff.prove("((float32)x + (float32)y) - y == x", real_algebra=True)


def test_contradictory_facts_are_reported():
    for facts in (["x > 3", "x < 2"], ["x*x == 2"]):
        proof = ff.prove("y == 7", facts)
        assert proof and proof.contradictory and "contradictory" in proof.reason
        assert ff.Facts(facts).contradictory


def test_limits_give_unknown_with_a_reason():
    assert "work limit of 20,000" in ff.prove(HARD, work_limit=20_000).reason
    assert "rules out Z3" in ff.prove(HARD, work_limit=0).reason
    proof = ff.prove(HARD, work_limit=2**32 - 1, time_limit=0.05)
    assert (proof.status, proof.tier) == ("unknown", None) and "time limit" in proof.reason


def test_check_catches_a_wrong_cheap_tier(monkeypatch):
    assert ff.prove("x/4 <= x", "x >= 0", check=True).checked
    monkeypatch.setattr(scope, "run_cheap_tiers", lambda *_: "bounds")
    with pytest.raises(ff.SoundnessError, match="disagree"):
        ff.prove("x/4 <= x", check=True)


def test_scopes_and_types_of_bare_names():
    outer = ff.Facts(["0 <= i", "i < n"])
    inner = outer.assume("n <= 8")
    assert inner.can_prove("i/8 == 0") and not outer.can_prove("i/8 == 0")
    assert inner.bounds("2*i + 1") == (1, 15)
    assert ff.prove("(uint8)x + 1 > x", given="x < 255")
    assert ff.prove(sympy.Symbol("n", integer=True, positive=True) * 2 > 1)
    with pytest.raises(ff.SortError, match="'x'"):
        ff.prove("(uint8)x > 0", given="(int16)x > 0")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ff.prove("x + 1"), "must be boolean"),
        (lambda: ff.prove("x > 0", given="x + 1"), "x \\+ 1"),
        (lambda: ff.prove("x > 0", work_limit=-1), "work_limit"),
        (lambda: ff.prove("x > 0", time_limit="1"), "time_limit"),
        (lambda: ff.prove_all("x > 0"), "list of claims"),
        (lambda: ff.bounds("(float32)x"), "integer"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(ff.FactfoldError, match=message):
        call()


def test_names_stay_text_in_smtlib():
    name = "x|) (assert false) (|"
    assert ff.prove(ff.var(name, "uint8") * 3 != 1, check=True).counterexample == {name: 171}
    assert "(assert false)" not in ff.to_smtlib(ff.var(name) > 0)


@pytest.mark.parametrize("name", HUGE_CLAIMS)
def test_terms_nested_far_beyond_the_recursion_limit(name):
    make, status = HUGE_CLAIMS[name]
    assert ff.prove(make(4 * sys.getrecursionlimit())).status == status


def dask_executor(contexts):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    return contexts.enter_context(distributed.Client(n_workers=2, **options)).get_executor()


@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
def test_any_executor_gives_the_same_answers(kind, contexts):
    claims = [f"(uint8)x*{n} != 1" for n in range(8)] + [ff.parse("y/4 <= y"), "y*y >= y"]
    executor = {
        "threads": lambda: contexts.enter_context(ThreadPoolExecutor(4)),
        "processes": lambda: contexts.enter_context(ProcessPoolExecutor(2, get_context("spawn"))),
        "dask": lambda: dask_executor(contexts),
    }[kind]()
    spread = ff.prove_all(claims, "y >= 0", executor=executor, check=True)
    assert list(map(repr, spread)) == list(map(repr, ff.prove_all(claims, "y >= 0", check=True)))
    assert [bool(proof) for proof in spread] == [True, False] * 4 + [True, True]


def test_results_pickle():
    proof, facts = ff.prove("f(x) > y", "y > 3"), ff.Facts("y > 3", wrapping=True)
    twin, twin_facts = pickle.loads(pickle.dumps((proof, facts)))
    assert twin.claim is proof.claim and twin.counterexample == proof.counterexample
    assert twin_facts == facts


def test_ctrl_c_stops_z3_and_is_not_remembered(ctrl_c_after):
    ctrl_c_after(0.3)
    with pytest.raises(KeyboardInterrupt):
        ff.prove(HARD, work_limit=2**32 - 1)
    assert ff.prove("((uint8)x | (uint8)y) >= (x & y)").tier == "z3"


def test_z3_is_set_up_and_torn_down_where_ctrl_c_cannot_land(monkeypatch):
    threads = []

    class Watched(z3.Context):
        def __init__(self):
            threads.append(threading.current_thread())
            super().__init__()

        def __del__(self):
            threads.append(threading.current_thread())
            super().__del__()

    monkeypatch.setattr(z3, "Context", Watched)
    assert ff.prove("((uint8)watched | (uint8)y) >= (watched & y)").tier == "z3"
    assert ff.prove("watched*7 + y*3 != 1234567 || watched - y*5 != 77773").tier == "z3"
    assert len(threads) >= 4 and threading.main_thread() not in threads


@pytest.mark.parametrize(("name", "step"), [("evaluation", 1), ("hard", 1), ("unproved", 3)])
def test_halides_queries(data, name, step):
    for claim, is_valid in halide_queries(data, name)[::step]:
        assert ff.prove(claim).status == ("proved" if is_valid else "refuted"), claim


def test_pytorchs_shape_queries():
    for condition, facts, always in shape_queries():
        claim = ff.from_sympy(condition)
        assert ff.prove(claim if always else ~claim, facts), claim


def test_a_long_sum_leaves_the_form_of_its_start_alone():
    start = ff.parse("a + b")
    total = sum((ff.var(f"v{n}") for n in range(120)), start)
    assert IncrementalProver(ff.Facts()).prove(total - 1 < start) is None
    assert ff.prove(total + 1 > start, start <= total, work_limit=0)
