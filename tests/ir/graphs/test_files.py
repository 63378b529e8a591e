import json
import pickle
import random
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

from benchmarks.tables import graph_files
from factfold.ir import (
    FactfoldError,
    FileError,
    Func,
    GraphBuilder,
    GraphError,
    LimitError,
    ObjectType,
    Sort,
    TensorType,
    evaluate,
    load_graph,
    run,
)
from factfold.ir.graphs.registry import register_operator

SAMPLE = Path(__file__).with_name("sample_v1.json")
INPUTS = {"x": [[1, 2], [3, 4], [5, 6]], "k": 1, "rate": 0.5}
FUNCTIONS = {"box": lambda x: {"x": x}, "first": lambda x, scale: x[0]}


def every_feature():
    b = GraphBuilder("sample")
    x, k = b.input("x", ["n", 2]), b.symbol("k", min=0, max="n")
    w = b.persistent("w", [1.0, 2.0])
    total = b.loop(x.shape[0], b.constant([0.0, 0.0]), lambda i, so_far: so_far + x[i] * w)
    with b.options(priority=-3, device="gpu", after=total):
        chosen = b.if_(k > 0, lambda: x[k:], lambda: x[:k]).maximum(-np.inf)
    head = x[: (x > 4).sum().item()].T.view("int32")
    items = b.apply("list", x, x * b.symbol("rate", Sort.FLOAT32))
    items.append(b.apply("tuple", x)[0])
    b.call("box", x, returns=ObjectType("dict"))
    row = [TensorType("float32", [2], [1], 0, "n*8")]
    first = b.opaque(
        "first", [x], row, annotation="(Tensor(a)) -> Tensor(a)", attributes={"scale": 2}
    )
    ramp = b.func(Func("ramp", ["i"], "i * p"), [3], {"p": k + 1})
    b.also_compute(total, b.update(w, w + 1))
    return b.build(total, chosen, head.sum(), items[1], first, ramp, x.dropout(0.0)[0])


def outputs(graph):
    return [result.tolist() for result in run(graph, INPUTS, functions=FUNCTIONS)]


def load(tmp_path, document):
    path = tmp_path / "graph.json"
    path.write_text(document if isinstance(document, str) else json.dumps(document))
    return load_graph(path)


def plain(*nodes):
    return {"nodes": [{"name": n, "cost": 1, "size": 8, "inputs": list(i)} for n, i in nodes]}


def test_saving_and_pickling_keep_everything(tmp_path):
    graph = every_feature()
    graph.save(tmp_path / "saved.json")
    for copy in (load_graph(tmp_path / "saved.json"), pickle.loads(pickle.dumps(graph))):
        assert (copy.fingerprint, str(copy)) == (graph.fingerprint, str(graph))
        assert outputs(copy) == outputs(graph)
        assert copy.node("maximum").device == "gpu" and copy.node("maximum").priority == -3


def test_a_file_of_version_1_still_opens():
    total, chosen, _, halved, first, ramp, kept = outputs(load_graph(SAMPLE))
    assert (total, chosen, first, ramp) == ([9, 24], [[3, 4], [5, 6]], [1, 2], [0, 2, 4])
    assert (halved[0], kept) == ([0.5, 1], INPUTS["x"])


def test_the_fingerprint_tells_graphs_apart_but_not_their_names():
    def fingerprint(name="a", scale=1, data=0.0, extent="n", priority=0):
        b = GraphBuilder(name)
        with b.options(priority=priority):
            return b.build(b.input("x", [extent]) * scale + b.constant(data)).fingerprint

    changes = [{}, {"scale": 1.0}, {"data": -0.0}, {"extent": "m"}, {"priority": 1}]
    assert len({fingerprint(**change) for change in changes}) == len(changes)
    assert fingerprint(name="b") == fingerprint()


def test_an_operator_that_is_not_registered_loads_as_opaque(tmp_path):
    register_operator("saved_once", shape=lambda x: x, function=np.negative, random=True)
    b = GraphBuilder()
    b.build(b.apply("saved_once", b.input("x", [2]))).save(tmp_path / "saved.json")
    text = (tmp_path / "saved.json").read_text()
    assert not load(tmp_path, text).nodes[1].operator.opaque
    stand_in = load(tmp_path, text.replace("saved_once", "never_registered")).nodes[1].operator
    assert stand_in.opaque and stand_in.random


def test_benchmark_graphs_load_as_they_are(data):
    for name in ("resnet50_train", "rl100", "gpt2_6"):
        path = graph_files(data)[name]
        graph = load_graph(path)
        rows = [
            {
                "name": node.name,
                "cost": evaluate(node.cost),
                "size": evaluate(node.outputs[0].type.storage_bytes),
                "inputs": [value.name for value in node.inputs],
            }
            for node in graph.nodes
        ]
        assert {"name": graph.name, "nodes": rows} == json.loads(path.read_text())


def test_nodes_out_of_order_are_sorted_in_blocks_too(tmp_path):
    graph = load(tmp_path, plain(("c", "ab"), ("b", "a"), ("d", ""), ("a", "")))
    assert [node.name for node in graph.nodes] == ["d", "a", "b", "c"]
    document = json.loads(SAMPLE.read_text())
    document["nodes"] = document["nodes"][1:] + document["nodes"][:1]
    next(n for n in document["nodes"] if n["name"] == "loop")["blocks"][0]["nodes"].reverse()
    assert outputs(load(tmp_path, document)) == outputs(load_graph(SAMPLE))


def test_a_file_as_people_write_it(tmp_path):
    text = '\ufeff// two nodes\r\n[{"Name": "a", "COST": 1e3, "size": "8"},\r\n\r\n'
    text += '{"name": "b", "cost": 2.0, "size": 8, "inputs": ["a"]}]'
    assert [evaluate(node.cost) for node in load(tmp_path, text).nodes] == [1000, 2]


X = {"name": "x", "operator": "input", "types": [{"shape": [4]}]}


def after_x(**fields):
    return {"nodes": [X, {"name": "y", "inputs": ["x"], **fields}]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (plain(("z", "a"), ("a", "b"), ("b", "c"), ("c", "a")), "cycle.*'a' -> 'b' -> 'c' -> 'a'"),
        (plain(("a", "a")), "cycle.*'a' -> 'a'"),
        (plain(("conv", ""), ("b", ["conw"])), "node 'b': .* named 'conw'; did you mean 'conv'"),
        (plain(("a", ""), ("a", "")), "two nodes are named 'a'"),
        ({"nodes": [{"name": "a", "cost": 1}]}, "node 'a': the field 'size' is missing"),
        ({"nodes": [{"name": "a", "size": 1}]}, "node 'a': the field 'cost' is missing"),
        ({"nodes": [{"cost": 1}]}, "node number 1: the field 'name' is missing"),
        (after_x(cost=-1, size=1), "node 'y': 'cost' cannot be negative"),
        (after_x(cost=1, size=1.5), "'size' must be a whole number"),
        (after_x(cost=1, size=True), "'size' must be a whole number"),
        (after_x(cost=1, size=2**70), "node 'y'.*int64"),
        (after_x(cost=1, size=1, input=["x"]), "no field named 'input'; did you mean 'inputs'"),
        (after_x(cost=1, size=1, inputs="x"), "'inputs' must be a list"),
        (after_x(operator="expp"), "unknown operator 'expp'"),
        (after_x(operator="exp", types=[{"shape": [5]}]), "but its operator gives"),
        (after_x(operator="split", attributes={"count": 2, "axis": 0}), "has 2 results"),
        (after_x(operator="loop"), "must have 1 block"),
        (after_x(operator="update", inputs=["x", "x"]), "neither a persistent"),
        ({"nodes": [X], "outputs": ["y"]}, "no value named 'y'"),
        ({"nodes": [X], "facts": ["n + 1"]}, "must be a condition"),
        ({"format": "factfold-graph", "version": 3, "nodes": []}, "upgrade factfold"),
        ({"format": "factfold-plan", "version": 1}, "expected the format 'factfold-graph'"),
        ({"name": "empty"}, "'nodes' is missing"),
        ('{"nodes": [', r"graph.json:1:12: not JSON"),
    ],
)
def test_a_bad_file_says_where_and_why(tmp_path, document, message):
    with pytest.raises(FileError, match=message) as caught:
        load(tmp_path, document)
    assert "graph.json" in str(caught.value)


def test_limits_and_what_cannot_be_saved(tmp_path):
    node = X
    for depth in range(70):
        node = {"name": f"if{depth}", "operator": "if", "blocks": [{"nodes": [node]}, {}]}
    with pytest.raises(LimitError, match="limit of 64"):
        load(tmp_path, {"nodes": [node]})
    b = GraphBuilder()
    b.opaque("odd", [], [], attributes={"option": {1, 2}})
    with pytest.raises(GraphError, match="node 'odd': cannot save an attribute of type set"):
        b.build().save(tmp_path / "odd.json")


def slots(entry):
    keys = (
        entry if isinstance(entry, dict) else range(len(entry)) if isinstance(entry, list) else ()
    )
    for key in keys:
        yield entry, key
        yield from slots(entry[key])


def test_a_damaged_file_raises_nothing_but_our_errors(tmp_path, rounds=120):
    rng, original = random.Random(0), json.loads(SAMPLE.read_text())
    junk = [None, True, -1, 0, 2**70, 1.5, "", "x", "n*(", "loop", [], [[]], {}, {"term": "k > 0"}]
    opened = 0
    for _ in range(rounds):
        document = deepcopy(original)
        places = list(slots(document))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        holder[key] = deepcopy(rng.choice([rng.choice(junk), other[other_key]]))
        if rng.random() < 0.2:
            del holder[key]
        with suppress(FactfoldError), np.errstate(all="ignore"):
            graph = load(tmp_path, document)
            opened += bool(graph.fingerprint and str(graph))
            outputs(graph)
    assert 0 < opened < rounds / 2
