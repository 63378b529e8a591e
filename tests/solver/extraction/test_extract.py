"""Extraction with sharing, against enumeration of every choice."""

import gzip
import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from benchmarks.extraction import checked_cost, references

SHARED = {
    "x": {"eclass": "x", "cost": 3},
    "y": {"eclass": "a", "cost": 2},
    "f": {"eclass": "a", "children": ["x"], "op": "f"},
}


def random_egraph(rng, classes, nodes, costs):
    owners = [*range(classes), *(rng.randrange(classes) for _ in range(nodes - classes))]
    made = {}
    for place, owner in enumerate(owners):
        pool = range(min(place, classes))  # An e-class's first node keeps it finite.
        children = rng.sample(pool, min(len(pool), rng.choice([0, 1, 2, 2, 3])))
        children = [f"n{child}" for child in children]
        made[f"n{place}"] = {"eclass": f"c{owner}", "children": children, "cost": rng.choice(costs)}
    return ff.ExtractionProblem(made, [f"c{classes - 1}", f"c{classes - 2}"])


def cheapest_by_enumeration(egraph):
    members = {}
    for name, node in egraph.nodes.items():
        members.setdefault(node["eclass"], []).append(name)
    picks = (dict(zip(members, p, strict=True)) for p in itertools.product(*members.values()))
    costs = (checked_cost(egraph.nodes, egraph.roots, choices) for choices in picks)
    return min(cost for cost in costs if cost is not None)


@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.sampled_from([[1], [0], [0, 0, 1], [0, 1, 2, 7], [0.1, 1 / 3, 2.5e-4, 1e12], [-2, 0, 1, 3]]),
    st.sampled_from([None, None, 0, 60]),
)
def test_the_cost_and_the_bound_agree_with_enumeration(seed, costs, work):
    egraph = random_egraph(random.Random(seed), 7, 15, costs)
    best, least = ff.extract(egraph, work_limit=work), cheapest_by_enumeration(egraph)
    assert best.cost == pytest.approx(checked_cost(egraph.nodes, egraph.roots, best.choices))
    assert best.lower_bound <= least + 1e-9 * abs(least)
    assert best.status == "optimal" or work is not None
    assert best.status == "feasible" or best.cost == pytest.approx(least, rel=1e-9)


@pytest.mark.parametrize("large", [10**12, 10**14])
def test_whole_costs_are_optimal_to_the_last_unit(large):
    for seed in range(25):
        egraph = random_egraph(random.Random(seed), 6, 12, [large, large + 1, large + 7, 3, 1])
        best = ff.extract(egraph)
        assert best.lower_bound == best.cost == cheapest_by_enumeration(egraph)


def test_the_solver_beats_the_greedy_choice_and_a_start_is_never_lost():
    egraph = random_egraph(random.Random(3), 60, 200, [1, 2, 3, 5, 8])
    egraph = ff.ExtractionProblem(egraph.nodes, [f"c{n}" for n in range(40, 60)])
    first, best = ff.extract(egraph, work_limit=0), ff.extract(egraph)
    assert first.lower_bound < best.lower_bound == best.cost < first.cost
    assert (first.status, first.stop_reason) == ("feasible", "work_limit")
    assert ff.extract(egraph, work_limit=0, start=best.choices).cost == best.cost


def test_a_deep_chain_needs_no_recursion():
    nodes = {"n0": {"eclass": "c0"}}
    for n in range(1, 3000):
        nodes[f"n{n}"] = {"eclass": f"c{n}", "children": [f"n{n - 1}"] * 2}
        nodes[f"back{n}"] = {"eclass": f"c{n - 1}", "children": [f"n{n}"], "cost": 0}
    assert ff.extract(ff.ExtractionProblem(nodes, ["c2999"])).lower_bound == 3000


def test_subsumed_and_endless_nodes_are_never_chosen():
    nodes = {**SHARED, "f": {**SHARED["f"], "subsumed": True}, "g": {"eclass": "a", "cost": None}}
    assert ff.extract(ff.ExtractionProblem(nodes, ["a", "x"])).choices["a"] == "y"
    with pytest.raises(ff.NotFoundError, match="'a' has no finite term"):
        ff.extract(ff.ExtractionProblem({"f": {"eclass": "a", "children": ["f"]}}, ["a"]))


@pytest.mark.parametrize(
    ("choices", "message"),
    [({"a": "f"}, "'x'"), ({"a": "x"}, "'a'"), ({"a": "f", "x": "g"}, "cycle")],
)
def test_the_checker_refuses_what_is_no_program(choices, message):
    egraph = ff.ExtractionProblem({**SHARED, "g": {"eclass": "x", "children": ["f"]}}, ["a"])
    with pytest.raises(ff.UsageError, match=message):
        egraph.cost(choices)


@pytest.mark.parametrize("name", ["saved.json", "saved.json.gz"])
def test_files_round_trip(tmp_path, name):
    ff.ExtractionProblem(SHARED, ["a"], {"a": {"type": "Math"}}).save(tmp_path / name)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "rt") as file:
        document = json.load(file)
    assert document["nodes"]["f"] == {"op": "f", "eclass": "a", "children": ["x"], "cost": 1}
    loaded = ff.load_egraph(tmp_path / name)
    assert (loaded.nodes, loaded.class_data) == (document["nodes"], {"a": {"type": "Math"}})
    assert ff.extract(loaded).cost == 2
    assert ff.extract(ff.load_egraph(tmp_path / name, roots=["a", "x"])).cost == 4


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("e.json", "[]", "the field 'nodes'"),
        ("e.json", '{"nodes": []}', "'nodes' must map"),
        ("e.json", '{"nodes": {"n": {}}}', "node 'n' .* 'eclass'"),
        ("e.json", '{"nodes": {"n": {"eclass": "c", "children": ["m"]}}}', "child 'm'"),
        ("e.json", '{"nodes": {"n": {"eclass": "c", "cost": NaN}}}', "'cost' must be a number"),
        ("e.json", '{"nodes": {}, "root_eclasses": ["c"]}', "the root 'c'"),
        ("e.json.gz", "{}", "Not a gzipped file"),
    ],
)
def test_a_bad_file_says_where_and_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ff.FileError, match=f"{name}: .*{message}"):
        ff.load_egraph(tmp_path / name)


@pytest.mark.slow
def test_extraction_gym_with_little_work(data):
    for name, reference in references().items():
        egraph = ff.load_egraph(data / "egraphs" / name)
        best = ff.extract(egraph, work_limit=100_000)
        assert best.cost == pytest.approx(checked_cost(egraph.nodes, egraph.roots, best.choices))
        assert best.lower_bound <= reference.best + 1e-6 and best.cost >= reference.bound - 1e-6
