"""The tile pass on small graphs: what it writes, and what it refuses."""

import numpy as np
import pytest

import factfold as ff
from factfold.testing import assert_equivalent


def operators(graph):
    return [node.operator.name for node in graph.nodes]


def gram(rows=7, dtype="int64"):
    b = ff.GraphBuilder()
    y = (b.input("x", [rows, 3], dtype) * 2).named("y")
    return b.build((y.T @ y).named("gram"))


def test_tiles_may_be_uneven_and_sums_accumulate_in_place():
    tiled = ff.tile(gram(), "y", 0, 3)
    lengths = [tiled.graph.value(f"y[{n}]").shape[0].payload for n in range(3)]
    assert lengths == [3, 2, 2] and operators(tiled.graph).count("add_") == 2
    assert {change.node for change in tiled.changes} >= {"y", "gram"}
    assert_equivalent(gram(), tiled.graph, inputs={"x": np.arange(21).reshape(7, 3)})


@pytest.mark.parametrize("rows", [0, 1, 4, 11])
def test_a_symbolic_axis_is_tiled_for_every_size(rows):
    tiled = ff.tile(gram("n"), "y", 0, 4).graph
    assert_equivalent(gram("n"), tiled, inputs={"x": np.arange(3 * rows).reshape(rows, 3)})


def test_the_sequence_is_split_inside_a_merged_batch_and_through_a_shift():
    b = ff.GraphBuilder()
    flat = (b.input("x", [2 * 17, 4], "int64") @ b.input("w", [4, 9], "int64")).named("flat")
    scores = flat.reshape(2, 17, 9).named("scores")
    graph = b.build((scores[:, 1:] * 3).sum())
    tiled = ff.tile(graph, "scores", 1, 4).graph
    assert tiled.value("flat[0]").shape[0].payload == 2 * 5
    assert ff.check_plan(tiled).peak < ff.check_plan(graph).peak / 3
    inputs = {"x": np.arange(136).reshape(34, 4), "w": np.arange(36).reshape(4, 9)}
    assert_equivalent(graph, tiled, inputs=inputs)


def test_half_precision_parts_are_summed_in_float32():
    b = ff.GraphBuilder()
    graph = b.build((b.input("x", [64], "float16") * 1).named("y").sum())
    x = np.array([2048, 0, *[0.5] * 62], np.float16)  # In float16, 2048 + 1 is 2048.
    assert ff.run(ff.tile(graph, "y", 0, 32).graph, {"x": x})[0] == np.float16(2079)


def test_a_random_draw_stays_whole_and_is_sliced():
    b = ff.GraphBuilder()
    noise = b.apply("random_uniform", shape=[8, 8])
    graph = b.build((b.input("x", [8, 8]) * noise).named("y").exp())
    tiled = ff.tile(graph, "y", 0, 4).graph
    assert operators(tiled).count("random_uniform") == 1 < operators(tiled).count("exp")
    assert_equivalent(graph, tiled, inputs={"x": np.ones((8, 8), "float32")})


def test_your_own_operator_is_whole_unless_it_states_its_axes():
    def build(axes):
        cumsum = {"shape": lambda x: x, "function": lambda x: np.cumsum(x, -1, x.dtype)}
        ff.register_operator("running_total", **cumsum, axes=axes)
        b = ff.GraphBuilder()
        return b.build(b.apply("running_total", b.input("x", [4, 6], "int64"), name="y"))

    for axes, axis in ((None, 0), ("..._->..._", 1)):
        with pytest.raises(ff.UsageError, match="need that dimension whole"):
            ff.tile(build(axes), "y", axis, 2)
    graph = build(lambda x: "i_->i_")
    assert_equivalent(graph, ff.tile(graph, "y", 0, 2).graph, inputs={"x": np.ones((4, 6), int)})
    with pytest.raises(ff.GraphError, match="is not 2 dimensions"):
        ff.tile(build("i->i"), "y", 0, 2)
    with pytest.raises(ff.GraphError, match="cannot read the axes"):
        build("ij")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("y", 2, 2), "no axis 2"),
        (("y", 0, 0), "from 1 up"),
        (("y", 0, 2.5), "whole number"),
        (("y", 0, 8), "room for 7 tiles"),
        (("z", 0, 2), "'z'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ff.FactfoldError, match=message):
        ff.tile(gram(), *arguments)
