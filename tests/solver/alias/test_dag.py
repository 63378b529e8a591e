import pickle
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from factfold.ir import UsageError
from factfold.solver import MemoryDAGBuilder


def build(names, points=(), holds=()):
    builder = MemoryDAGBuilder()
    elements = {name: builder.fresh(str(name)) for name in names}
    for pointer, target in points:
        builder.point_to(elements[pointer], elements[target])
    for container, item in holds:
        builder.contain(elements[item], elements[container])
    return builder.build(), *elements.values()


def test_may_alias_is_not_transitive_until_the_pointer_escapes():
    dag, m, a, b, other = build("mabo", ["ma", "mb"])
    assert dag.may_alias(m, a) and dag.may_alias(b, m)
    assert not dag.may_alias(a, b) and not dag.may_contain_alias(a, b)
    assert dag.pointers_to(a) == {m}
    dag.escape(m)
    assert dag.may_alias(a, b) and dag.may_contain_alias(a, b)
    assert dag.locations(a) == {a, dag.wildcard()}
    assert not dag.may_alias(a, other)


def test_two_lists_of_one_tensor_contain_an_alias_but_are_none():
    dag, x, y, t = build("xyt", holds=["xt", "yt"])
    assert dag.may_contain_alias(x, y) and not dag.may_alias(x, y)
    assert dag.reach(x) == {x, t}
    assert dag.may_contain_alias([x], (t, y))
    assert not dag.may_contain_alias([], x)


def test_a_cycle_has_the_locations_of_its_exits():
    dag, p, q, a = build("pqa", ["pq", "qp", "qa"])
    assert dag.locations(p) == dag.locations(q) == {a}


def test_a_cycle_with_no_exit_is_one_location():
    dag, r, p, q, item = build("rpqi", ["rq", "pq", "qp"], ["qi"])
    assert dag.locations(r) == dag.locations(p) == dag.locations(q) == {p}
    assert dag.may_contain_alias(r, item)


def test_each_kind_has_its_own_wildcard():
    dag, tensor = build("t")
    first, second = dag.fresh("first", kind="list"), dag.fresh("second", kind="list")
    assert not dag.may_alias(first, second)
    dag.escape(tensor, first, second)
    assert dag.may_alias(first, second) and not dag.may_alias(tensor, first)


def test_misuse_is_an_error():
    builder = MemoryDAGBuilder()
    x, items, stranger = builder.fresh("x"), builder.fresh("l", kind="list"), build("s")[1]
    with pytest.raises(UsageError, match="contain itself"):
        builder.contain(x, x)
    with pytest.raises(UsageError, match="one kind"):
        builder.point_to(x, items)
    with pytest.raises(UsageError, match="points to nothing"):
        builder.point_to(builder.wildcard(), x)
    dag = builder.build()
    for late in (builder.fresh, builder.build, lambda: builder.point_to(x, x)):
        with pytest.raises(UsageError, match="frozen"):
            late()
    for query, wrong in product((dag.may_alias, dag.may_contain_alias), (stranger, "x", None)):
        with pytest.raises(UsageError, match="no element"):
            query(x, wrong)


def test_long_chains_need_no_recursion():
    count = 5_000
    dag, *chain = build(range(count), [(i, i + 1) for i in range(count - 1)])
    assert dag.locations(chain[0]) == {chain[-1]}


def test_pickles_and_exports_plain_data():
    dag, m, a, box = build("mab", ["ma"], ["bm"])
    dag.escape(m)
    assert dag.may_alias(m, a)
    dag, box, a = pickle.loads(pickle.dumps((dag, box, a)))
    assert dag.may_contain_alias(box, a)
    data = dag.as_data()
    assert data.names == ("m", "a", "b", "*tensor")
    assert (data.points_to, data.contains, data.escapes) == (((0, 1),), ((2, 0),), ((1, 3),))


def closure(start, step):
    found = {start}
    while more := {after for vertex in found for after in step(vertex)} - found:
        found |= more
    return found


VERTICES = range(7)
vertices = st.sampled_from(VERTICES)
edges = st.lists(st.tuples(vertices, vertices), max_size=9)


@given(edges, edges, st.lists(vertices, max_size=2), st.permutations(VERTICES))
def test_agrees_with_the_definitions_in_any_query_order(points, holds, escapes, order):
    holds = [(a, b) for a, b in holds if a != b]
    dag, *elements = build(VERTICES, points, holds)
    below = [closure(v, lambda u: [b for a, b in points if a == u]) for v in VERTICES]
    where = {v: {u for u in below[v] if all(u in below[w] for w in below[u])} for v in VERTICES}
    where["*"] = set()

    def reach(v):
        return closure(v, lambda u: where[u] | {b for a, b in holds if a == u})

    for escaping in [None, *escapes]:
        if escaping is not None:
            dag.escape(elements[escaping])
            for v in [v for v in VERTICES if where[v] & where[escaping]]:
                where[v].add("*")
        for a, b in product(order, order):
            assert dag.may_alias(elements[a], elements[b]) == bool(where[a] & where[b])
            assert dag.may_contain_alias(elements[a], elements[b]) == bool(reach(a) & reach(b))
