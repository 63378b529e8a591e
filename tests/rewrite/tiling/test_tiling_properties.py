"""Any tiling that the pass accepts gives the untiled results: exactly, on integers."""

from math import prod

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import factfold as ff
from factfold.testing import assert_equivalent, graphs

EXTENTS = st.sampled_from([2, 3, 4, 6, 9])


def extents(value):
    return [extent.payload for extent in value.shape]


@st.composite
def dataflow(draw):
    """A graph of integer tensors that uses each kind of axis, and its inputs."""
    b, inputs, rng = ff.GraphBuilder(), {}, np.random.default_rng(0)

    def fresh(shape, high=4):
        inputs[name := f"in{len(inputs)}"] = rng.integers(0, high, shape)
        return b.input(name, shape, "int64")

    def pick(choices):
        return draw(st.sampled_from(list(choices)))

    def like(x):
        broadcast = [pick([n, n, 1]) for n in extents(x)[pick(range(len(x.shape))) :]]
        return pick([*(v for v in values if v.shape == x.shape), fresh(broadcast)])

    def reshaped(x, _):
        count = prod(extents(x))
        first = pick(n for n in range(1, count + 1) if count % n == 0)
        shapes = [[first, -1], [-1, extents(x)[-1]], [extents(x)[0], -1], [1, *extents(x)]]
        return (x if x.type.is_contiguous else x.copy()).reshape(*pick(shapes))

    def permuted(x, order):
        return b.apply("transpose", x, axes=tuple(order))

    def sliced(x, dim):
        span = pick([slice(1, None), slice(None, -1), slice(None, None, 2), slice(None), 0])
        return x[(*[slice(None)] * dim, span if extents(x)[dim] > 1 else slice(None))]

    steps = [
        lambda x, _: x + like(x),
        lambda x, _: (x * like(x)) % 7,
        lambda x, _: x @ fresh([extents(x)[-1], draw(EXTENTS)]),
        lambda x, _: x @ permuted(x, (*range(len(x.shape) - 2), -1, -2)[: len(x.shape)]),
        lambda x, dim: x.sum(axis=dim, keepdims=draw(st.booleans())),
        lambda x, dim: x - b.apply("max", x, axis=dim, keepdims=True),
        lambda x, dim: x * x.sum(axis=dim, keepdims=True),
        lambda x, _: permuted(x, draw(st.permutations(range(len(x.shape))))),
        lambda x, dim: b.concat([x, x + 1], axis=dim),
        lambda x, _: b.apply("take", x, fresh([draw(EXTENTS)], extents(x)[0])),
        lambda x, _: b.apply("broadcast_to", x, shape=(2, *extents(x))),
        reshaped,
        reshaped,
        sliced,
    ]  # fmt: skip
    values = [fresh(draw(st.lists(EXTENTS, min_size=2, max_size=3))) * 2]
    for _ in range(draw(st.integers(2, 9))):
        x = pick([*values[-2:] * 3, *values])
        made = pick(steps)(x, pick(range(len(x.shape))))
        values += [made] if 0 < len(made.shape) < 5 and prod(extents(made)) < 3000 else []
    return b.build(values[-1].sum(), *(pick(values) for _ in range(pick([0, 1, 2])))), inputs


def some_tiling(data, graph):
    """Tile at a drawn place. None if the pass refuses."""
    made = (v for node in graph.nodes for v in node.outputs if isinstance(v.type, ff.TensorType))
    value = data.draw(st.sampled_from([v for v in made if v.shape]))
    axis, count = data.draw(st.integers(0, len(value.shape) - 1)), data.draw(st.integers(2, 4))
    some = [node for node in graph.nodes if data.draw(st.integers(0, 7)) < 7]
    nodes = data.draw(st.sampled_from([None, graph.nodes, some]))
    try:
        return ff.tile(graph, value, axis, count, nodes=nodes).graph
    except ff.UsageError:
        return None


def assert_same_arrays(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@given(dataflow(), st.data())
def test_a_tiling_and_a_second_on_top_give_equal_results(program, data):
    graph, inputs = program
    assume(once := some_tiling(data, graph))
    for tiled in filter(None, (once, some_tiling(data, once))):
        assert [v.type for v in tiled.outputs] == [v.type for v in graph.outputs]
        assert_same_arrays(ff.run(tiled, inputs), ff.run(graph, inputs))


@settings(max_examples=settings().max_examples // 2)
@given(graphs(), st.data())
def test_tiling_keeps_writes_views_and_random_draws(program, data):
    assume(tiled := some_tiling(data, program.graph))
    assert_equivalent(program.graph, tiled, inputs=program.inputs, functions=program.functions)


@settings(max_examples=settings().max_examples // 8)
@given(dataflow(), st.integers(30, 90))
def test_a_tiled_plan_runs_within_its_budget(program, percent):
    graph, inputs = program
    try:
        plan = ff.plan(graph, f"{percent}%", tile=True, work_limit=0)
    except ff.BudgetError as error:
        plan = ff.plan(graph, None, tile=True, work_limit=0)
        assert plan.peak > error.budget or not error.proved
    ran = ff.run_plan(plan, inputs)
    assert ran.peak <= plan.peak <= plan.budget
    assert_same_arrays(ran.outputs, ff.run(graph, inputs))
