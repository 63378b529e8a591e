import itertools
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import GraphBuilder, UsageError, evaluate, tensor_type
from factfold.solver import PlanError, check_plan, prove_fits, symbolic_peak

# Among them are sizes that shrink, or jump up and down, as a symbol grows.
SIZES = [
    "a",
    "b",
    "a*b",
    "b*b*a",
    "7",
    "(a + 1)*(b + 2)",
    "(b - 1)/2 + 1",
    "b % 4",
    "40 - a*3",
    "max(a, b)",
    "(a - b)*(a - b)",
]
FACTS = ["a*b <= 24", "a + b <= 9", "b % 3 == 0", "a <= b", "a != 4"]
BOX = ["1 <= a", "a <= 6", "1 <= b", "b <= 10"]


@st.composite
def plans(draw):
    builder, values, schedule = GraphBuilder(), [], []
    builder.symbol("a"), builder.symbol("b")
    schedule.append(builder.input("x", ["a", "b"]).name)
    for number in range(draw(st.integers(1, 7))):
        inputs = draw(st.lists(st.sampled_from(values), max_size=2)) if values else []
        outputs = draw(st.lists(st.sampled_from(SIZES), min_size=1, max_size=2))
        types = [tensor_type([size], "uint8") for size in outputs]
        workspace = draw(st.sampled_from(["0", *SIZES]))
        values += builder.opaque("op", inputs, types, name=f"n{number}", workspace=workspace)
        schedule += [
            f"n{number}",
            *(f"n{n}" for n in draw(st.sets(st.integers(0, number), max_size=1))),
        ]
    return check_plan(builder.build(values[-1]), schedule, shape={"a": 1, "b": 1})


@settings(max_examples=60)
@given(plans(), st.lists(st.sampled_from(FACTS), max_size=2))
def test_the_proof_agrees_with_enumeration(plan, facts):
    every = ({"a": a, "b": b} for a, b in itertools.product(range(1, 7), range(1, 11)))
    shapes = [shape for shape in every if all(evaluate(fact, shape) for fact in facts)]
    true = [check_plan(plan.model, plan.schedule, shape=shape).peak for shape in shapes]
    peak = symbolic_peak(plan, BOX + facts)
    assert [
        peak.at({name: shape[name] for name in peak.shapes.symbols}) for shape in shapes
    ] == true
    assert prove_fits(plan, BOX + facts, budget=max(true)).status == "proved"
    refuted = prove_fits(plan, BOX + facts, budget=max(true) - 1)
    assert (refuted.status, refuted.peak) == ("refuted", max(true))
    assert true[shapes.index(refuted.counterexample)] == max(true)


def chain(shape, at, length=3):
    builder = GraphBuilder()
    value = builder.input("x", shape)
    for _ in range(length):
        value = value.exp()
    return check_plan(builder.build(value), shape=at)


def test_dominated_steps_are_pruned_and_the_rest_expanded():
    peak = symbolic_peak(chain(["n + 1", "n"], {"n": 2}, length=50), "n >= 0")
    assert repr(peak) == repr(pickle.loads(pickle.dumps(peak))) == "n*n*8 + n*8"


def test_an_unbounded_range_goes_to_z3():
    proof = prove_fits(chain(["n - (n/11)*11"], {"n": 10}), "n >= 0")
    assert (proof.status, proof.tier) == ("proved", "z3")
    refuted = prove_fits(chain(["n"], {"n": 10}), "n >= 0")
    assert refuted.counterexample["n"] > 10 and not refuted


@pytest.mark.parametrize(
    ("given_", "message"),
    [
        (["n >= 5", "n <= 4"], "contradict"),
        (["m <= 4"], "mention 'm'"),
        (["n >= 0"], "negative size at the shape"),
    ],
)
def test_bad_ranges(given_, message):
    with pytest.raises(UsageError, match=message):
        prove_fits(chain(["n - 2"], {"n": 5}), given_)


def test_a_size_that_only_a_run_decides_is_refused():
    builder = GraphBuilder()
    count = builder.apply("item", builder.input("k", [], "int64"), name="count")
    builder.assume("0 <= count", "count <= 9")
    plan = check_plan(builder.build(builder.full([count.symbol], 1)))
    with pytest.raises(PlanError, match="only a run decides"):
        prove_fits(plan)
