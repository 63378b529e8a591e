import pickle

import numpy as np
import pytest

from factfold.ir import GraphBuilder, GraphError, ListType, ObjectType, UsageError, run, tensor_type
from factfold.solver import AliasDb

VECTOR = tensor_type([4])


@pytest.fixture
def b():
    return GraphBuilder()


def fresh(b, count, value=0):
    return [b.full([4], value + index) for index in range(count)]


def test_inputs_may_be_one_array_but_keep_their_own_storage(b):
    x, y, w = b.input("x", [4]), b.input("y", [2, 2], "int8"), b.persistent("w", [1.0])
    view, total = x[1:], x + 1
    db = AliasDb(b.build(total))
    assert db.may_alias(view, y) and db.overlap("x", "y").status == "unknown"
    assert not db.may_alias(x, total) and not db.may_alias(x, w)
    assert db.storages(view) == {"x"}
    assert [db.leaves_scope(v) for v in (view, total, w)] == [True] * 3
    assert db.escapes(view) and not db.escapes(total)


def test_numbers_never_alias(b):
    symbol = b.input("x", [1], "int64").item()
    db = AliasDb(b.build())
    assert not db.may_alias(symbol.payload, symbol.payload)
    assert not db.storages(symbol.payload)


@pytest.mark.parametrize(
    ("annotation", "aliased", "written", "escaped"),
    [
        ("", "", "", ""),
        ("(Tensor(a), Tensor) -> Tensor(a)", "p", "", ""),
        ("(Tensor(a!), Tensor) -> Tensor(a!)", "p", "p", ""),
        ("(Tensor(a -> *), Tensor) -> Tensor", "", "", "p"),
        ("(Tensor, Tensor) -> Tensor(*)", "", "", "r"),
        ("(Tensor(a), Tensor(b)) -> Tensor(a|b)", "pq", "", ""),
    ],
)
def test_annotations(b, annotation, aliased, written, escaped):
    x, p, q = b.input("x", [4]), b.full([4], 0).named("p"), b.full([4], 1).named("q")
    b.opaque("op", [p, q], [VECTOR], annotation=annotation, name="r")
    db = AliasDb(b.build())
    assert {name for name in "pq" if db.may_alias(name, "r")} == set(aliased)
    assert {name for name in "pq" if db.has_writers(name)} == db.writes("r") == set(written)
    assert {name for name in "pqr" if db.may_alias(name, x)} == set(escaped)
    assert db.reads("r") >= {"p", "q"}


def test_an_opaque_view_with_a_default_layout_may_lie_anywhere(b):
    t = b.full([8], 0)
    (tail,) = b.opaque("view", [t[4:]], [VECTOR], annotation="(Tensor(a)) -> Tensor(a)")
    (placed,) = b.opaque("view", [t], [t[:4].type], annotation="(Tensor(a)) -> Tensor(a)")
    part, end = tail[2:], t[6:]
    db = AliasDb(b.build())
    assert db.may_alias(part, end)
    assert not db.may_alias(placed, end)


def test_what_enters_or_leaves_a_container_escapes(b):
    p, q, apart = fresh(b, 3)
    first, second = b.apply("list", p), b.apply("tuple", p)
    first.append(q)
    item = first[1]
    late = b.full([4], 9)
    first.append(late)
    db = AliasDb(b.build())
    assert db.may_alias(item, q) and not db.may_alias(item, apart)
    assert db.may_contain_alias(first, second) and not db.may_alias(first, second)
    assert db.may_contain_alias([apart, first], [q]) and not db.may_contain_alias([], first)
    assert db.has_writers(first) and not db.has_writers(p)
    assert db.storages(item) == {p.name, q.name, first.name}
    assert late.name in db.storages(first)


def test_a_list_used_once_by_a_pure_consumer_only_contains_its_items(b):
    x, (p, q) = b.input("x", [4]), fresh(b, 2)
    items = b.apply("list", p, q)
    joined = b.concat(items)
    db = AliasDb(b.build(joined))
    assert db.may_contain_alias(items, p) and db.reads(joined.name) >= {p.name, q.name}
    assert not db.may_alias(p, q) and not db.may_alias(p, x) and not db.leaves_scope(p)
    assert AliasDb(b.build(joined, items)).may_alias(p, q)


def test_an_operator_that_writes_a_list_may_write_its_items(b):
    (p,) = fresh(b, 1)
    b.opaque("scale_all_", [b.apply("list", p)], [], annotation="(List(a!)) -> ()")
    assert AliasDb(b.build()).has_writers(p)


def test_a_list_of_views_holds_their_base(b):
    (p,) = fresh(b, 1)
    kind = ListType(VECTOR.without_layout())
    (pieces,) = b.opaque("unbind", [p], [kind], annotation="(Tensor(a)) -> List(a)")
    piece = pieces[0]
    db = AliasDb(b.build())
    assert db.may_alias(piece, p) and p.name in db.storages(piece)


def test_unknown_calls_write_and_return_whatever_has_escaped(b):
    p, apart = fresh(b, 2)
    box = b.call("keep", b.apply("list", p), returns=ObjectType())
    result = b.call("fetch", returns=VECTOR, name="fetch")
    db = AliasDb(b.build())
    assert db.has_writers(p) and not db.has_writers(apart)
    assert db.may_alias(result, p) and db.may_contain_alias(box, p)
    assert db.writes("fetch") & db.locations(p)
    assert p.name in db.storages(result) and apart.name not in db.storages(result)


@pytest.mark.parametrize(
    ("training", "given", "writes"),
    [(True, (), True), (False, (), False), ("n", (), True), ("n", ["n <= 0"], False)],
)
def test_batch_norm_writes_unless_provably_not_training(b, training, given, writes):
    mean, variance = fresh(b, 2)
    training = b.symbol("n") > 0 if training == "n" else training
    b.apply("batch_norm", b.input("x", [2, 4]), mean, variance, training=training)
    assert AliasDb(b.build(), given).has_writers(mean) is writes


def test_dropout_in_inference_is_as_fresh_as_it_is_declared(b):
    x = b.input("x", [4])
    y, _ = x.dropout(0.5, training=False)
    data = np.ones(4, np.float32)
    assert not AliasDb(b.build(y)).may_alias(x, y)
    assert not np.shares_memory(run(b.build(y), {"x": data})[0], data)


def test_exclusive_branches_never_alias(b):
    (p, q), n = fresh(b, 2), b.symbol("n")
    u = b.if_(n > 0, lambda: p, lambda: q)
    w = b.if_(n >= 1, lambda: q, lambda: p)
    other = b.if_(n >= 2, lambda: q, lambda: p)
    db = AliasDb(b.build())
    assert db.may_alias(u, p) and db.may_alias(u, q)
    assert not db.may_alias(u, w)
    assert db.overlap(u, other).witness == {"n": 1}
    assert not AliasDb(db.graph, ["n > 5"]).may_alias(u, q)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_tested_tensor_decides_alike_until_it_is_written(b, is_written):
    (p, q), flag = fresh(b, 2), b.full([], 1, "int64")
    u, swapped = b.if_(flag, lambda: (p, q), lambda: (q, p))
    if is_written:
        flag.sub_(1)
    w = b.if_(flag, lambda: q, lambda: p)
    db = AliasDb(b.build())
    assert not db.may_alias(u, swapped)
    assert db.may_alias(u, w) is is_written


def test_a_loop_of_zero_trips_returns_its_initial_value(b):
    a = b.full([1], 1)
    result = b.loop(b.symbol("n"), a, lambda i, carried: carried * 2)
    result.add_(10)
    graph = b.build(a)
    assert run(graph, {"n": 0})[0] == [11]
    assert AliasDb(graph).has_writers(a) and AliasDb(graph).overlap(a, result).witness == {"n": 0}
    assert not AliasDb(graph, ["n > 0"]).may_alias(a, result)


def test_a_carried_variable_points_along_the_back_edge(b):
    a, c = b.full([1], 1), b.full([1], 2)
    b.loop(2, a, lambda i, carried: (carried.add_(10), c)[1])
    graph = b.build(c)
    assert run(graph)[0] == [12]
    assert AliasDb(graph).has_writers(c) and AliasDb(graph).may_alias("carried", c)


def test_a_carried_view_was_made_in_another_iteration(b):
    t, seen = b.constant([1, 2, 3]).copy(), b.full([2], 0, "int64")

    def body(i, prev):
        cur = t[i].named("cur")
        prev.add_(10)
        seen[i] = cur
        return t[i + 1].named("next")

    b.loop(2, b.full([], 0, "int64"), body)
    graph = b.build(seen)
    db = AliasDb(graph)
    assert run(graph)[0].tolist() == [1, 12]
    assert db.may_alias("cur", "carried") and db.overlap("cur", "carried").element == 1
    assert not db.may_alias("cur", "next") and not db.may_alias("carried", "next")


def test_a_view_carried_for_many_iterations_is_still_found(b):
    t, count = b.full([20], 0), 7
    carried = []

    def body(i, *queue):
        carried.extend([*queue, t[i]])
        return (*queue[1:], t[i + count])

    b.loop(10, [b.full([], 0) for _ in range(count)], body)
    assert AliasDb(b.build()).may_alias(carried[0], carried[-1])


def test_each_iteration_allocates_anew(b):
    b.loop(5, b.full([4], 0), lambda i, old: (old * 2).named("new"))
    db = AliasDb(b.build())
    assert not db.may_alias("carried", "new") and db.may_alias("loop", "new")


def test_a_carried_condition_belongs_to_its_own_iteration(b):
    p, q = fresh(b, 2)

    def body(i, old):
        b.if_(i % 2 == 0, lambda: p, lambda: q, name="now")
        return b.if_(i % 2 == 0, lambda: q, lambda: p, name="next")

    b.loop(4, b.full([4], 0), body)
    db = AliasDb(b.build())
    assert db.may_alias("now", "carried") and not db.may_alias("now", "next")


DISJOINT = {
    "split at k": lambda t, k: (t[:k], t[k:]),
    "even and odd rows": lambda t, k: (t[0::2], t[1::2]),
    "even and odd columns": lambda t, k: (t[:, 0::2], t[:, 1::2]),
    "rows k and k + 1": lambda t, k: (t[k], t[k + 1]),
    "columns k and k + 1": lambda t, k: (t[:, k], t[:, k + 1]),
    "chunks": lambda t, k: t.split(3)[1:],
    "column halves": lambda t, k: t.split(2, axis=1),
    "columns split at k": lambda t, k: (t[:, :k], t[:, k:].T),
    "an empty view": lambda t, k: (t[k:k], t),
}


@pytest.mark.parametrize("shape", [(6, 8), ("m", "n"), ("m", "n", "d")], ids=str)
@pytest.mark.parametrize("pair", DISJOINT)
def test_proved_disjoint(b, pair, shape):
    first, second = DISJOINT[pair](b.input("t", shape), b.symbol("k"))
    db = AliasDb(b.build())
    assert not db.may_alias(first, second) and not db.may_contain_alias(first, second)
    assert db.storages(first) == db.storages(second) == {"t"}


def test_an_overlap_has_a_witness(b):
    t = b.full([10], 0)
    head, middle = t[: b.symbol("k")], t[4:8]
    found = AliasDb(b.build()).overlap(head, middle)
    assert (found.status, found.witness, found.element) == ("overlap", {"k": 5}, 4)


def test_what_is_not_proved_may_alias(b):
    t, (p, q, r) = b.input("t", ["n"]), (b.symbol(name, min=1) for name in "pqr")
    left, right = t[p * p * p + q * q * q], t[r * r * r]
    db = AliasDb(b.build(), work_limit=0)
    assert db.may_alias(left, right) and db.overlap(left, right).status == "unknown"


def test_too_many_paths_may_alias(b):
    t, apart = b.full([200], 0), b.full([1], 0)
    chosen, last = t[:1], t[199:]
    for index in range(1, 60):
        chosen = b.if_(b.symbol(f"n{index}") > 0, lambda c=chosen: c, lambda i=index: t[i : i + 1])
    db = AliasDb(b.build())
    assert db.may_alias(chosen, last) and not db.may_alias(chosen, apart)


def test_bad_arguments_and_pickling(b):
    x = b.input("x", ["n"])
    items = b.apply("list", x)
    db = pickle.loads(pickle.dumps(AliasDb(b.build(), ["n > 0"])))
    assert db.may_alias("x", "x") and len(db.given) == 1
    with pytest.raises(GraphError, match="no value named 'y'"):
        db.may_alias("x", "y")
    with pytest.raises(GraphError, match="expected a value"):
        db.may_alias(["x"], "x")
    with pytest.raises(UsageError, match="not a tensor"):
        db.overlap("x", items.name)
    with pytest.raises(UsageError, match="expected a Graph"):
        AliasDb(b)
    with pytest.raises(UsageError, match="no run"):
        AliasDb(b.build(), ["n < 0"]).may_alias(x, x)
