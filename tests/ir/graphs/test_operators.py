"""Each entry of the table against NumPy, and its annotation against the real buffers."""

import pickle

import numpy as np
import pytest

from factfold.ir import (
    Annotation,
    EvaluationError,
    Func,
    GraphBuilder,
    GraphError,
    Interpreter,
    TensorType,
    change_funcs,
    evaluate,
    run,
    tensor_type,
)
from factfold.ir.graphs.registry import operator_table, register_operator

X = np.arange(1, 7, dtype="float32").reshape(3, 2).T / 4
Y = np.array([2, 1, 0.5], "float32")
ROWS = np.array([1, 0, 1])
FLAGS = np.array([True, False, True])

BINARY = {
    "add": X + Y, "sub": X - Y, "mul": X * Y, "div": X / Y, "floor_div": X // Y, "mod": X % Y,
    "pow": X**Y, "maximum": np.where(X > Y, X, Y), "minimum": np.where(X < Y, X, Y),
    "lt": X < Y, "le": X <= Y, "gt": X > Y, "ge": X >= Y, "eq": X == Y, "ne": X != Y,
}  # fmt: skip
UNARY = {
    **{name: getattr(np, name)(X) for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")},
    "neg": -X,
    "sigmoid": 1 / (1 + np.exp(-X)),
    "copy": X,
}
CASES = [
    *((name, [X, Y], {}, result) for name, result in BINARY.items()),
    *((name, [X], {}, result) for name, result in UNARY.items()),
    ("relu", [Y - 1], {}, np.array([1, 0, 0], "float32")),
    ("not", [FLAGS], {}, ~FLAGS),
    ("and", [ROWS, ROWS + 2], {}, ROWS & ROWS + 2),
    ("or", [ROWS, ROWS * 2], {}, ROWS * 3),
    ("sub", [X], {"left": 1}, 1 - X),
    ("add", [X[0, 0]], {"right": 0}, X[0, 0]),
    ("where", [FLAGS, X, Y], {}, np.where(FLAGS, X, Y)),
    ("cast", [Y], {"dtype": "float32"}, Y),
    ("cast", [X], {"dtype": "int8"}, X.astype("int8")),
    ("copy_", [X, Y], {}, np.stack([Y, Y])),
    ("matmul", [X, Y], {}, X @ Y),
    ("matmul", [Y, X.T[None]], {}, Y @ X.T[None]),
    ("sum", [X], {"axis": ()}, X),
    ("sum", [FLAGS], {}, np.int64(2)),
    ("mean", [ROWS], {"axis": -1, "keepdims": True}, np.array([2 / 3])),
    ("max", [X], {"axis": 0}, X[1]),
    ("softmax", [X], {"axis": 0}, np.exp(X) / np.exp(X).sum(0)),
    ("concat", [X], {"axis": 0}, X),
    ("concat", [Y, ROWS], {"axis": 0}, np.array([2, 1, 0.5, 1, 0, 1])),
    ("take", [X, ROWS], {}, X[ROWS]),
    ("take", [X, ROWS[0]], {}, X[1]),
    ("one_hot", [ROWS], {"classes": 2}, np.eye(2, dtype="float32")[ROWS]),
    ("full", [], {"shape": [2], "value": 3, "dtype": "int8"}, np.array([3, 3], "int8")),
    ("arange", [], {"count": 3}, np.arange(3)),
    ("dropout", [Y], {"rate": 0.5, "training": False}, Y),
    ("batch_norm", [X, Y, Y], {"training": False, "epsilon": 0}, (X - Y) / np.sqrt(Y)),
]
CASES += [(f"{name}_", *rest) for name, *rest in CASES if operator_table()[name].in_place]


@pytest.mark.parametrize(
    ("name", "arrays", "options", "expected"), CASES, ids=[c[0] for c in CASES]
)
def test_result_and_annotation_are_true(name, arrays, options, expected):
    b = GraphBuilder()
    given = {f"x{i}": np.array(array, order="K") for i, array in enumerate(arrays)}
    inputs = [b.input(key, a.shape, a.dtype.name, contiguous=False) for key, a in given.items()]
    graph = b.build(b.apply_all(name, *inputs, **options))
    node, arguments = graph.nodes[-1], list(given.values())
    results = Interpreter(graph).run_node(node, given)

    np.testing.assert_allclose(results[0], expected, rtol=1e-5, strict=True)
    for index, result in enumerate(results):
        shared = tuple(i for i, array in enumerate(arguments) if np.shares_memory(result, array))
        assert shared == node.annotation.sources(index, len(arguments))
        if node.annotation.is_fresh(index):
            assert result.flags.c_contiguous and result.flags.owndata
            assert result.nbytes == evaluate(node.outputs[index].type.storage_bytes)
    for index, (now, before) in enumerate(zip(arguments, arrays, strict=True)):
        assert node.annotation.argument(index).writes or np.array_equal(now, before)


def test_batch_norm_writes_its_statistics_unless_it_is_known_not_to_train():
    b = GraphBuilder()
    statistics = b.persistent("mean", [0.0]), b.persistent("variance", [1.0])
    x, training = b.input("x", [2, 1]), b.symbol("steps") > 0
    graph = b.build(b.apply("batch_norm", x, *statistics, training=training, momentum=0.5))
    assert graph.nodes[-1].written == statistics
    for steps, mean, variance in [(0, 0, 1), (1, 4, 4.5)]:
        state = graph.initial_state()
        run(graph, {"x": [[6], [10]], "steps": steps}, state=state)
        assert (state["mean"], state["variance"]) == (mean, variance)
    assert not b.build(b.apply("batch_norm", x, *statistics, training=False)).nodes[-1].written


def test_draws_depend_on_the_seed_the_node_and_the_trip():
    b = GraphBuilder()
    first, second = (b.apply("random_normal", shape=[500]) for _ in range(2))
    draws = b.apply("list", shape=[3])
    b.loop(2, [], lambda _: draws.append(b.apply("random_uniform", shape=[3])))
    graph = b.build(first, second, draws, *b.full([500], 3).dropout(0.25))
    one, two, (trip_0, trip_1), dropped, mask = run(graph)
    assert np.array_equal(one, run(graph)[0]) and 0.9 < one.std() < 1.1
    assert not np.array_equal(one, two) and not np.array_equal(one, run(graph, seed=1)[0])
    assert not np.array_equal(trip_0, trip_1)
    np.testing.assert_allclose(dropped, mask * 3)
    assert np.unique(dropped).tolist() == [0, 4] and 0.2 < (mask == 0).mean() < 0.3


@pytest.mark.parametrize(
    ("text", "sources", "written", "escaping"),
    [
        ("", (), [], []),
        ("(Tensor, Tensor(a)) -> Tensor(a)", (1,), [], []),
        ("(Tensor(a!), Tensor(b -> *)) -> (Tensor(a|b), Tensor)", (0, 1), [0], [1]),
        ("(Tensor, Tensor(a! -> *)...) -> Tensor(a)...", (1, 2), [1, 2], [1, 2]),
    ],
)
def test_annotations_are_read_and_printed(text, sources, written, escaping):
    annotation = Annotation.parse(text)
    assert annotation.sources(0, 3) == sources
    assert [i for i in range(3) if annotation.argument(i).writes] == written
    assert [i for i in range(3) if annotation.argument(i).escapes] == escaping
    assert Annotation.parse(str(annotation)) == annotation


@pytest.mark.parametrize(
    "text",
    ["Tensor", "(Tensor) -> Tensor(a)", "(Tensor(a)..., Tensor) -> ()", "(Tensor(a?)) -> ()"],
)
def test_a_bad_annotation_is_refused(text):
    with pytest.raises(GraphError, match=r"annotation|label"):
        Annotation.parse(text)


def test_a_registered_operator_has_its_shape_cost_and_function():
    register_operator(
        "tile",
        shape=lambda x, *, count: tensor_type([x.shape[0] * count], x.dtype),
        function=lambda x, *, count: np.tile(x, count),
        cost=lambda inputs, outputs: outputs[0].elements * 7,
    )
    b = GraphBuilder()
    graph = b.build(b.apply("tile", b.input("x", ["n"]), count=2))
    assert evaluate(graph.nodes[-1].cost, {"n": 3}) == 42
    assert run(pickle.loads(pickle.dumps(graph)), {"x": [1, 2]})[0].tolist() == [1, 2, 1, 2]
    with pytest.raises(GraphError, match="not built in"):
        register_operator("add", shape=lambda x: x, function=abs)


def test_a_result_that_is_declared_fresh_is_fresh_even_if_the_function_lies():
    register_operator("twice", shape=lambda x: [x, x], function=lambda x: (x, x))
    b = GraphBuilder()
    one, two = run(b.build(b.apply("twice", b.input("x", [3]))), {"x": Y})
    assert not any(np.shares_memory(*pair) for pair in [(one, two), (one, Y), (two, Y)])


def test_a_view_from_outside_the_table_has_a_layout_only_if_vouched_for_and_true():
    fields = {"shape": lambda x: x, "function": np.flip, "annotation": "(Tensor(a)) -> Tensor(a)"}
    register_operator("flip", **fields)
    register_operator("lying_flip", **fields, declares_layout=True)
    b = GraphBuilder()
    x = b.input("x", [3])
    flipped = b.apply("flip", x)
    assert flipped.type.strides is None
    assert np.shares_memory(run(b.build(flipped), {"x": Y})[0], Y)
    with pytest.raises(EvaluationError, match="not the view that it declares"):
        run(b.build(b.apply("lying_flip", x)), {"x": Y})


def test_opaque_nodes_run_given_functions_and_are_held_to_their_layouts():
    b = GraphBuilder()
    x, view = b.input("x", [3]), "(Tensor(a)) -> Tensor(a)"
    tail = b.opaque("tail", [x], [TensorType("float32", [2], [1], 1, 12)], annotation=view)
    spaced = b.opaque("spread", [x], [TensorType("float32", [3], [2], 0, 24)])
    graph, functions = b.build(tail, spaced), {"tail": lambda x: x[1:], "spread": np.negative}
    results = run(graph, {"x": Y}, functions=functions)
    assert results[0].tolist() == [1, 0.5] and results[1].strides == (8,)
    with pytest.raises(EvaluationError, match="not the view"):
        run(graph, {"x": Y}, functions=functions | {"tail": lambda x: x[:2]})
    with pytest.raises(EvaluationError, match=r"pass functions=\{'tail'"):
        run(graph, {"x": Y})


def test_types_that_numpy_lacks_can_be_built_but_not_run():
    b = GraphBuilder()
    x = b.input("x", [4, 4], "bfloat16")
    y = (x @ x * 2).sum(0)
    assert y.type is tensor_type([4], "bfloat16") and evaluate(y.type.nbytes) == 8
    with pytest.raises(EvaluationError, match="NumPy has no bfloat16"):
        run(b.build(y), {"x": np.zeros((4, 4))})


def test_a_func_is_an_operator():
    inner = Func("inner", ["x"], "a(x) * 2")
    outer = Func("outer", ["x"], ["inner(x) + inner(x + 1)", "x + n"])
    b = GraphBuilder()
    a = b.input("a", ["n"], "int32")
    pair = b.func(outer, [a.shape[0] - 1], {"a": a, "n": a.shape[0] * 10}, funcs=[inner])
    graph = b.build(pair)
    outer.update(["x"], ["0", "0"])  # The node took a snapshot.
    assert [r.tolist() for r in run(graph, {"a": [1, 2, 4]})] == [[6, 12], [30, 31]]

    def check_facts(funcs, facts):
        values = [{"n": n, "graph$n": 3} for n in (30, 3)]
        assert [all(evaluate(fact, point) for fact in facts) for point in values] == [True, False]
        return funcs

    assert change_funcs(graph.nodes[-1], graph.facts, check_facts).outputs == pair
    with pytest.raises(GraphError, match="pass a int32 tensor"):
        b.func(inner, [2], {"a": a.astype("float32")})
    with pytest.raises(GraphError, match="parameter 'n'"):
        b.func(outer, [2], {"a": a}, funcs=[inner])
