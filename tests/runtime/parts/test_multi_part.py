import pickle
import threading
import weakref

import numpy as np
import pytest

from factfold.ir import EvaluationError, GraphBuilder, GraphError, Need, UsageError, load_graph, run
from factfold.ir.graphs.registry import register_operator
from factfold.runtime import PartOrderError, compile_multi_part


def example():
    builder = GraphBuilder()
    a = builder.input("a", [], "int64")
    with builder.options(priority=4):
        b = (a + 1).named("b")
    with builder.options(priority=-9):
        c = (a * 2).named("c")
    return builder.build((b + c).named("d"))


def three_parts(callback=None, **options):
    return compile_multi_part(example(), [[(name, callback)] for name in "bdc"], **options)


def cut(builder, parts, **options):
    return compile_multi_part(builder.build(), parts, **options)


def schedules(parts):
    return [part.schedule for part in parts]


@pytest.mark.parametrize("optimize", [False, True])
def test_the_worked_example(optimize):
    seen = []
    parts = three_parts(seen.append, optimize=optimize)
    assert schedules(parts) == [["a", "b"], ["c", "d"], []]
    assert parts.assignment.ranks == {"a": 0, "b": 1, "c": 2, "d": 3}
    assert [node.priority for node in parts.graph.nodes] == [-4, -3, -2, -1]
    held = []
    for part in parts:
        part({"a": 5} if part.index == 0 else None)
        held.append(set(parts.held))
        assert len(seen) == part.index + 1
    assert seen == [6, 16, 10] and held == [{"a", "b"}, {"c"}, set()]


def test_ties_go_to_the_most_recently_readied_and_then_the_most_recently_created():
    b = GraphBuilder()
    x = b.input("x", [])
    old, new = (x + 1).named("old"), (x + 2).named("new")
    outputs = [(new + 1).named("after_new"), (old + 1).named("after_old")]
    parts = cut(b, [outputs])
    assert schedules(parts) == [["x", "new", "after_new", "old", "after_old"]]
    assert set(parts.assignment.ranks.values()) == {0}


def test_extra_dependencies_are_followed_to_the_very_last():
    b = GraphBuilder()
    x, count = b.input("x", []), b.persistent("count", 0)
    first, last, reached, unreached = ((x + n).named(f"v{n}") for n in range(1, 5))
    middle, final = (x * 2).named("middle"), b.update(count, count + 1, name="final")
    for pair in [(first, reached), (last, middle), (middle, final), (unreached, x * 9)]:
        b.also_compute(*pair)
    parts = cut(b, [[first, reached], [last]])
    assert parts.assignment.outputs == (("v1", "v3"), ("v2", "middle", "final"))
    assert parts.run({"x": 1}) == [[2, 4], [3]] and parts.state["count"] == 1
    assert "v4" not in parts.assignment.part_of


def test_one_optimization_spans_the_parts_and_a_node_is_never_split():
    b = GraphBuilder()
    x = b.input("x", [2])
    left, right = x.exp().split(2)
    parts = cut(b, [[left.sum()], [(x.exp()[:1] + right).sum()]])
    assert parts[0].schedule == ["x", "exp", "split", "sum"]
    assert [name for name in parts[1].schedule if "exp" in name or "split" in name] == []
    assert parts.run({"x": [0, 0]}) == [[1], [2]]


def test_each_crossing_passes_the_first_need_that_applies():
    b = GraphBuilder()
    x, target = b.input("x", [6]), (b.input("dims", [2], "int64") + 0).named("target")
    data, shaped, far, near = ((x + n).named(name) for n, name in enumerate(["d", "s", "f", "n"]))
    constant, w = b.constant(1.0), b.persistent("w", 2.0)
    with b.options(device="gpu", after=far):
        remote = b.full([], 1)
    with b.options(after=near):
        local = b.full(shaped, 2) + b.full(data, 3) + constant + w
    first = [target, data, shaped, far, near, constant, w]
    last = [data.reshape(target), target * 2, remote, local]
    parts = cut(b, [first, [b.full([], 0)], last], optimize=False)
    needs = {"target": Need.HOST, "d": Need.DATA, "s": Need.SHAPE, "f": Need.ORDER}
    assert set(parts.assignment.crossings) == {(name, 0, 2, need) for name, need in needs.items()}

    outputs = parts[0]({"x": range(6), "dims": [3, 2]})
    buffer, others = outputs[1], [weakref.ref(array) for array in outputs[2:5]]
    del outputs
    assert [reference() for reference in others] == [None] * 3
    parts[1]()
    reshaped, *_, total = parts[2]()
    assert reshaped.shape == (3, 2) and reshaped.base is buffer and total.tolist() == [8] * 6


def test_a_crossing_buffer_is_not_reused_and_goes_after_its_last_reader():
    references = []

    def watch(x):
        references.append(weakref.ref(x))
        return np.float32(sum(reference() is not None for reference in references))

    register_operator("watch", shape=lambda x: x, function=watch)
    b = GraphBuilder()
    hidden = (b.input("x", []) + 1).named("hidden")
    late = b.apply("watch", hidden) + hidden
    early = (hidden * 2).exp()  # The last reader in reference order, but not in the parts.
    parts = cut(b, [[early], [late, b.apply("watch", late * 0)]])
    assert parts.graph.node("exp").operator.name == "exp_"
    assert parts.run({"x": 2}) == [[np.exp(np.float32(6))], [4, 1]]


def test_an_input_is_read_by_its_own_part_and_shapes_may_change_between_passes():
    b = GraphBuilder()
    x, y = b.input("x", ["n"]), b.input("y", ["m"])
    parts = cut(b, [[x.sum()], [b.concat([x, y, b.full(["n"], 7)])]])
    for n in (1, 3):
        data = np.ones(n, "float32")
        assert parts[0]({"x": data, "y": [0, 0]}) == [n]
        data[...] = -1
        assert parts[1]({"x": [5], "y": [2]})[0].tolist() == [1] * n + [2] + [7] * n


def test_a_size_symbol_brings_in_the_input_that_tells_it():
    b = GraphBuilder()
    x = b.input("x", ["n"])
    parts = cut(b, [[b.full(["n"], 1)], [x * 2]])
    assert schedules(parts) == [["x", "full"], ["mul"]]


def with_update():
    b = GraphBuilder()
    w = b.persistent("w", 10)
    return b, w, b.update(w, w + 3, name="step"), (w * 2).named("double")


def test_an_update_happens_when_its_part_runs():
    b, w, step, double = with_update()
    parts = cut(b, [[double, w], [step]])
    outputs = parts[0]()
    assert outputs == [20, 10] and parts.state["w"] == 10
    assert parts[1]() == [13] and parts.state["w"] == 13 and outputs == [20, 10]
    assert parts[0]() == parts[0]() == [26, 13]
    assert cut(b, [[step, double]]).run() == [[13, 20]]


def test_executables_coexist_and_may_share_their_state():
    b, w, step, double = with_update()
    reset = b.update(w, w * 0)
    graph, state = b.build(), {}
    stepper, resetter, reader = (
        compile_multi_part(graph, [[value]], state=state) for value in (step, reset, double)
    )
    assert [whole.run() for whole in (stepper, reader, resetter, reader)] == [
        [[n]] for n in (13, 26, 0, 0)
    ]
    assert compile_multi_part(graph, [[double]]).run() == [[20]]


@pytest.mark.parametrize(
    ("make_parts", "message"),
    [
        (lambda b, w, step, double: [], "there are no parts"),
        (lambda b, w, step, double: [[double], []], "part 1 is empty"),
        (lambda b, w, step, double: ["double"], "part 0 must be a list"),
        (lambda b, w, step, double: [[(double, "print")]], "neither a value nor"),
        (lambda b, w, step, double: [["duble"]], "did you mean 'double'"),
        (lambda b, w, step, double: [[double], [with_update()[3]]], "different graph"),
        (lambda b, w, step, double: [[w + step]], "cycle.*'step' -> 'add_1' -> 'step'"),
        (lambda b, w, step, double: [[step], [b.update(w, w)]], "'step' and 'update' both update"),
        (
            lambda b, w, step, double: [[step], [double]],
            "'double' in part 1 needs the old value, but the update 'step' of 'w' .* in part 0",
        ),
        (lambda b, w, step, double: [[step, w[...]]], "the output 'slice' in part 0 needs the old"),
        (
            lambda b, w, step, double: [b.opaque("log", [], [w.type], after=[double]), [double]],
            r"'log' \(part 0\) is ordered after 'double', which the later part 1",
        ),
        (
            lambda b, w, step, double: [
                [b.if_(True, lambda: (w + 1).named("in"), lambda: w), "in"]
            ],
            "'in' is inside a block",
        ),
    ],
)
def test_compile_time_errors(make_parts, message):
    b, *values = with_update()
    parts = make_parts(b, *values)
    with pytest.raises(GraphError, match=message):
        cut(b, parts)


def test_bad_options_are_named():
    with pytest.raises(UsageError, match="'time_limit' is not an option"):
        three_parts(time_limit=1)
    with pytest.raises(UsageError, match="mentions 'n'"):
        three_parts(given=["n > 0"])
    b, w, *_ = with_update()
    with pytest.raises(GraphError, match="made after the graph was built"):
        compile_multi_part(b.build(), [[w + 1]])
    with pytest.raises(UsageError, match="expected a Graph"):
        compile_multi_part("model.json", [["a"]])


def test_an_order_on_a_node_that_never_runs_is_dropped():
    b = GraphBuilder()
    x = b.input("x", [])
    with b.options(after=x.exp()):
        y = x + 1
    assert cut(b, [[y]]).run({"x": 1}) == [[2]]


def test_a_write_is_kept_and_its_earlier_readers_come_with_it():
    b = GraphBuilder()
    t = b.full([1], 3)
    view = t[...]
    before = (view + 100).named("before")
    t.mul_(5)
    parts = cut(b, [[view + 1], [before]])
    assert parts.run() == [[16], [103]] and parts[1].schedule == []


def test_a_write_is_dropped_with_the_container_that_made_it_look_visible():
    b = GraphBuilder()
    x, hidden = b.input("x", [1]), b.full([1], 3)
    hidden.mul_(5)
    b.apply("tuple", hidden)
    parts = cut(b, [[x + 1]], optimize=False)
    assert schedules(parts) == [["x", "add"]] and parts.run({"x": [1]}) == [[2]]


@pytest.mark.parametrize(
    ("calls", "expected"), [("01012", None), ("1", 0), ("02", 1), ("011", 2), ("0121", 0)]
)
def test_execution_order(calls, expected):
    seen = []
    parts = three_parts(seen.append)
    *legal, last = map(int, calls)
    for index in legal if expected is not None else [*legal, last]:
        parts[index]({"a": 5})
    if expected is None:
        assert seen == [6, 16, 6, 16, 10]
        return
    held = parts.held
    with pytest.raises(
        PartOrderError, match=f"expected part {expected}, but part {last}.* 3 "
    ) as e:
        parts[last]({"a": 0})
    assert str(pickle.loads(pickle.dumps(e.value))) == str(e.value)
    assert parts.held == held and parts[expected]({"a": 5}) == [[6, 16, 10][expected]]


def test_part_0_releases_the_abandoned_pass_and_a_value_fires_in_each_part_that_lists_it():
    seen = []
    parts = compile_multi_part(example(), [[("b", seen.append)], [("b", seen.append), "d"]])
    parts[0]({"a": 1})
    reference = weakref.ref(seen.pop())
    assert reference() is not None
    parts.run({"a": 2})
    assert reference() is None and seen == [3, 3]


def test_started_parts_run_in_order_and_part_0_waits_for_them():
    gate, seen = threading.Event(), []
    parts = three_parts(lambda value: [gate.wait(), seen.append(value)])
    parts[0].start({"a": 5})
    parts[1].start()
    assert seen == []
    gate.set()
    assert parts[0]({"a": 1}) == [2] and seen == [6, 16, 2]
    parts[1].start()
    assert parts[1].wait() == [4]
    with pytest.raises(UsageError, match="nothing to wait for"):
        parts[1].wait()


@pytest.mark.parametrize("surface", ["its wait", "a later part", "the next part 0"])
def test_an_asynchronous_failure_surfaces_once(surface):
    seen = []
    parts = three_parts(seen.append)
    parts[0].start({"a": [1, 2]})
    with pytest.raises(EvaluationError, match=r"node 'a'.*not int64\[2\]"):
        {"its wait": parts[0].wait, "a later part": parts[1]}.get(surface, parts[0])()
    assert seen == []
    with pytest.raises(PartOrderError):
        parts[1]()
    assert parts.run({"a": 5}) == [[6], [16], [10]]


def test_a_callback_cannot_run_a_part():
    parts = three_parts(lambda _: parts[1]())
    with pytest.raises(UsageError, match="a callback cannot"):
        parts[0]({"a": 1})


def test_each_pass_draws_anew_and_a_pickled_executable_carries_on():
    b = GraphBuilder()
    graph = b.build(b.apply("random_normal", shape=[]))
    parts = compile_multi_part(graph, [graph.outputs], seed=7)
    assert parts.run() == [run(graph, seed=7)]
    assert pickle.loads(pickle.dumps(parts)).run() == parts.run() == [run(graph, seed=8)]


def test_a_loaded_opaque_graph_is_cut_by_earliest_need(data):
    graph = load_graph(data / "graphs" / "vgg16_train.json")
    ends = [graph.nodes[20].name, graph.nodes[-1].name]
    done = set()
    for end, part in zip(ends, compile_multi_part(graph, [[end] for end in ends]), strict=True):
        needed = {end}
        for node in reversed(graph.nodes):
            needed |= {value.name for value in node.inputs if node.name in needed}
        assert sorted(part.schedule) == sorted(needed - done)
        for name in part.schedule:
            assert {value.name for value in graph.node(name).inputs} <= done
            done.add(name)


@pytest.mark.parametrize("arena", [False, True])
def test_under_a_budget_a_forward_value_is_recomputed_in_backward(arena):
    b = GraphBuilder()
    w = b.persistent("w", np.ones(256, "float32"))
    layers = [(b.input("x", ["n"]) * w).dropout(0.5)[0]]
    for _ in range(6):
        layers.append(layers[-1].tanh())
    loss, gradient = layers[-1].sum(), layers[-1] * 2
    for layer in layers[-2::-1]:
        gradient = gradient * layer
    outputs = [[loss], [gradient], [b.update(w, w - gradient)]]
    graph, inputs = b.build(*outputs), {"x": np.linspace(0, 9, 256, dtype="float32")}
    options = {"budget": "80%", "shape": {"n": 256}, "arena": arena, "work_limit": 0}
    parts, state = compile_multi_part(graph, outputs, **options), {}
    assert set(parts[0].schedule) & set(parts[1].schedule)
    assert list(dict.fromkeys(parts.plan.schedule)) == [node.name for node in parts.graph.nodes]
    for seed in range(2):
        expected = run(graph, inputs, state=state, seed=seed)
        for (result,), wanted in zip(parts.run(inputs), expected, strict=True):
            np.testing.assert_array_equal(result, wanted)
        assert 0 < parts.measured_peak <= parts.plan.budget < parts.plan.unplanned_peak
