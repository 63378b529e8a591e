"""Programs written with the builder, run by the interpreter."""

import numpy as np
import pytest

from factfold.ir import (
    EvaluationError,
    GraphBuilder,
    GraphError,
    LimitError,
    ListType,
    Need,
    Sort,
    SortError,
    TensorType,
    check_graph,
    run,
    tensor_type,
)


def results(b, *outputs, **inputs):
    graph = b.build(*outputs)
    check_graph(graph)
    return [result.tolist() for result in run(graph, inputs)]


def test_python_operators_take_numbers_terms_and_arrays_on_either_side():
    b = GraphBuilder()
    x, rate = b.input("x", ["n"]), b.symbol("rate", Sort.FLOAT64)
    y = 1 - rate * x / x.shape[0] + np.float32(2) ** x - np.array([1, 2], "float32") * -x
    assert y.dtype == "float32"
    assert results(b, y, (x > 1) & x.ne(5), x=[1, 2], rate=4) == [[2, 5], [False, True]]


def test_augmented_assignment_writes_in_place():
    b = GraphBuilder()
    t = b.input("t", [4])
    t[1::2] += 10
    t[0] = t[3]
    data = np.arange(4, dtype="float32")
    run(b.build(), {"t": data})
    assert data.tolist() == [13, 11, 2, 13]


@pytest.mark.parametrize(("trips", "a", "c"), [(0, [1], [2]), (1, [11], [2]), (2, [11], [12])])
def test_a_loop_carries_references_not_copies(trips, a, c):
    b = GraphBuilder()
    first, second = b.full([1], 1), b.full([1], 2)
    b.loop(b.symbol("trips"), first, lambda _, carried: [carried.add_(10), second][1])
    assert results(b, first, second, trips=trips) == [a, c]


def test_nested_loops_index_by_their_counters():
    b = GraphBuilder()
    t = b.input("t", ["n", "n"])

    def row(i, total):
        return b.loop(i + 1, total, lambda j, so_far: so_far + t[i, j])

    lower = b.loop(t.shape[0], b.full([], 0), row)
    assert results(b, lower, t=[[1, 100], [2, 4]]) == [7]


@pytest.mark.parametrize(("k", "expected"), [(1, [2, 3]), (2, [1, 2])])
def test_branches_on_a_term_may_differ_in_shape(k, expected):
    b = GraphBuilder()
    t, cut = b.input("t", [3]), b.symbol("k")
    chosen = b.if_("k > 1", lambda: t[:cut], lambda: t[cut:])
    assert chosen.type.strides is None
    assert results(b, chosen, t=[1, 2, 3], k=k) == [expected]


def test_only_the_chosen_branch_runs():
    b = GraphBuilder()
    t = b.input("t", [2])
    b.if_(t.sum() > 0, lambda: [t.mul_(2), None][1])
    assert results(b, t, t=[1, 2]) == [[2, 4]]
    assert results(b, t, t=[1, -2]) == [[1, -2]]


def test_a_tensor_read_on_the_host_gives_shapes_and_indices():
    b = GraphBuilder()
    t, target = b.input("t", [6]), b.input("target", [2], "int64")
    count = (t > 3).sum().item()
    head = t[:count]
    assert [link.need for link in b.build().nodes[-1].links] == [Need.HOST]
    expected = [[1, 2], [[1, 2, 3], [3, 5, 6]]]
    assert results(b, head, t.reshape(target), t=[1, 2, 3, 3, 5, 6], target=[2, 3]) == expected


def test_containers_hold_references():
    b = GraphBuilder()
    x, more = b.input("x", [2]), b.typed_input("more", ListType(tensor_type([2])))
    items = b.apply("list", x, x[1:])
    joined = b.concat(items)
    items[1] = more[0]
    items.append(x * 2)
    b.apply("tuple", items, x)[0][0].add_(5)
    outputs = results(b, joined, x, items[1], items[-1], x=[1, 2], more=[np.zeros(2, "float32")])
    assert outputs == [[1, 2, 2], [6, 7], [0, 0], [2, 4]]


def test_an_unknown_call_may_keep_its_arguments():
    b, kept = GraphBuilder(), []
    x = b.full([2], 1)
    b.call(kept.append, x)
    b.call("last", returns=x.type).add_(1)
    assert run(b.build(x), functions={"last": kept.pop})[0].tolist() == [2, 2]


def test_an_update_waits_for_readers_of_the_old_value_through_any_view():
    b = GraphBuilder()
    w = b.persistent("w", [10.0, 20.0])
    tail, boxed = w[1:], b.apply("tuple", w)
    new = b.update(w, w + 3)
    graph, state = b.build(tail * 2, new * 2), {}
    assert [r.tolist() for r in run(graph, state=state)] == [[40], [26, 46]]
    assert [r.tolist() for r in run(graph, state=state)] == [[46], [32, 52]]
    assert graph.initial_state()["w"].tolist() == [10, 20]
    with pytest.raises(GraphError, match=r"'slice' is overwritten by the update"):
        run(b.build(tail))
    with pytest.raises(GraphError, match="cycle"):
        run(b.build(boxed[0] + new))


def test_persistent_tensors_share_memory_with_nothing_else():
    b = GraphBuilder()
    graph = b.build(b.persistent("v", [0.0]) + b.persistent("w", [0.0]) + b.input("x", [1]))
    data = np.zeros(2, "float32")
    assert run(graph, {"x": [1]}, state={"v": data[:1], "w": data[1:]})[0] == 1
    with pytest.raises(EvaluationError, match="'v' and 'w' share memory"):
        run(graph, {"x": [1]}, state={"v": data[:1], "w": data[:1]})
    with pytest.raises(EvaluationError, match="shares memory with the persistent 'w'"):
        run(graph, {"x": data[:1]}, state={"w": data[:1]})


def test_a_constant_is_a_snapshot_that_cannot_be_written():
    b, data = GraphBuilder(), np.ones(2)
    constant = b.constant(data)
    data += 1
    assert results(b, constant) == [[1, 1]]
    with pytest.raises(EvaluationError, match="read-only"):
        run(b.build(constant.add_(1)))


def test_the_gradients_of_an_attention_block_match_finite_differences():
    b = GraphBuilder()
    x, w = b.input("x", ["batch", "n", 4], "float64"), b.input("w", [4, 12], "float64")
    batch, n, _ = x.shape
    heads = (x @ w).reshape(batch, n, 6, 2).transpose(0, 2, 1, 3)
    q, k, v = heads.split(3, axis=1)
    positions = b.apply("arange", count=n)
    scores = (positions[:, None] >= positions).where(q @ k.T, b.full([], -np.inf, "float64"))
    p = scores.softmax()
    out = p @ v
    d_p = out @ v.T
    d_scores = p * (d_p - (d_p * p).sum(-1, keepdims=True))
    d_heads = b.concat([d_scores @ k, d_scores.T @ q, p.T @ out], axis=1)
    d_w = x.reshape(-1, 4).T @ d_heads.transpose(0, 2, 1, 3).reshape(-1, 12)
    graph = b.build((out * out).sum() / 2, d_w)

    rng = np.random.default_rng(0)
    data, weights, direction = (rng.normal(size=s) for s in [(2, 3, 4), (4, 12), (4, 12)])
    low, high = (run(graph, {"x": data, "w": weights + e * direction})[0] for e in (-1e-6, 1e-6))
    gradient = run(graph, {"x": data, "w": weights})[1]
    assert (gradient * direction).sum() == pytest.approx((high - low) / 2e-6, rel=1e-5)


def leaked(b, pick):
    kept = []
    b.loop(2, [], lambda i: kept.extend([i, b.full([1], 0)]))
    return kept[pick]


def nest(b, depth):
    return b.if_(True, lambda: nest(b, depth - 1)) if depth else None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + x.T, r"add\(x: float32\[2, 3\], transpose.*extents 2 and 3"),
        (lambda b, x: x @ x, "extents 3 and 2"),
        (lambda b, x: x[2], "not within an extent of 2"),
        (lambda b, x: x[0, 0, 0], "too many indices"),
        (lambda b, x: x[::0], "step cannot be zero"),
        (lambda b, x: x[x], "cannot index by"),
        (lambda b, x: x.reshape(4, -1), "another number of elements"),
        (lambda b, x: x.sum(2), "no axis 2"),
        (lambda b, x: x.split(2, 1), "does not divide"),
        (lambda b, x: x + "one", "must be a tensor, a number or a term"),
        (lambda b, x: x[0].add_(x), "do not fit"),
        (lambda b, x: x.astype("int32").div_(2), "cannot store float64 in int32"),
        (lambda b, x: x.astype("float"), "unknown element type"),
        (lambda b, x: bool(x > 0), "branch with if_"),
        (lambda b, x: b.apply("matmull", x), "did you mean 'matmul'"),
        (lambda b, x: b.apply("exp", x, axis=1), "takes 1 operand"),
        (lambda b, x: b.apply("exp", 3), "expected a value"),
        (lambda b, x: b.input("x", [1]), "already in use"),
        (lambda b, x: b.symbol("x"), "already in use"),
        (lambda b, x: b.input("y", [-1]), "negative size"),
        (lambda b, x: b.input("y", 3), "list of sizes"),
        (lambda b, x: x + GraphBuilder().input("x", [1]), "different graph"),
        (lambda b, x: b.update(x, x), "neither a persistent tensor"),
        (lambda b, x: b.assume("n + 1"), "not a condition"),
        (lambda b, x: b.if_(x, lambda: x, lambda: x), "one-element tensor"),
        (lambda b, x: b.if_(True, lambda: x), "return 1 and 0 values"),
        (lambda b, x: b.if_(x.sum() > 0, lambda: x, lambda: x.T), "types must agree"),
        (lambda b, x: b.if_(True, lambda: b.input("y", [])), "inside a branch"),
        (lambda b, x: b.loop(2, x, lambda i, y: y[1:]), "types must agree"),
        (lambda b, x: x[leaked(b, 0)], "outside the block that binds it"),
        (lambda b, x: x + leaked(b, 1), "block that has ended"),
        (lambda b, x: [y := x + 1, y * 2, y.named("z")], "only the newest"),
        (lambda b, x: b.apply("list", x, x[0]), "cannot hold"),
        (lambda b, x: TensorType("int8", [2], [1, 1], 0, 2), "needs 1 strides"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_builder_usable(mistake, message):
    b = GraphBuilder()
    x = b.input("x", [2, 3])
    with pytest.raises(GraphError, match=message):
        mistake(b, x)
    check_graph(b.build(x + 1))


def test_a_symbol_has_one_sort_and_blocks_have_a_limit():
    b = GraphBuilder()
    b.symbol("n")
    with pytest.raises(SortError, match="both int64 and float32"):
        b.symbol("n", Sort.FLOAT32)
    nest(b, 64)
    with pytest.raises(LimitError, match="limit of 64"):
        nest(b, 65)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [1, 2], "k": 0}, r"input \(y: int8\[n\]\) was not given"),
        ({"x": [1, 2], "y": [1, 2]}, "symbol 'k' has no value"),
        (
            {"x": [1, 2], "y": [1], "k": 0},
            r"'y'.*expected int8\[n\], here int8\[2\], not int8\[1\]",
        ),
        ({"x": np.ones(2), "y": [1, 2], "k": 0}, r"float32\[2\], not float64\[2\]"),
        ({"x": [1, 2], "y": [1.5, 2], "k": 0}, "does not fit int8"),
        ({"x": [1, 2], "y": [1, 2], "k": 3}, "assumes k <= n, which is false, k = 3, n = 2"),
        ({"x": [1, 2], "y": [1, 2], "k": 0, "n": 3}, r"here float32\[3\], not float32\[2\]"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    b = GraphBuilder()
    graph = b.build((b.input("x", ["n"]) + b.input("y", ["n"], "int8"))[: b.symbol("k", max="n")])
    with pytest.raises(EvaluationError, match=message):
        run(graph, inputs)
    with pytest.raises(GraphError, match="no input or symbol named 'xx'; did you mean 'x'"):
        run(graph, {"xx": 1})


def test_a_long_graph_needs_no_recursion_and_prints_briefly():
    b = GraphBuilder()
    x = b.input("x", [], "int64")
    for _ in range(3000):
        x = x + 1
    assert results(b, x, x=0) == [3000]
    assert len(str(b.build(x)).splitlines()) < 50
