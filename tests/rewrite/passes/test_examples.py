"""What each rewrite does, and the faults of other tools that it must not repeat."""

import numpy as np
import pytest

import factfold as ff
from factfold.testing import assert_equivalent

PASSES = [ff.remove_dead_code, ff.merge_equal, ff.remove_mutation, ff.reuse_in_place, ff.optimize]


@pytest.fixture
def b():
    return ff.GraphBuilder()


def operators(rewritten):
    return [node.operator.name for node in rewritten.graph.walk()]


def rotating_loop(b):
    def body(_, p, q, total):
        q.add_(1)
        return q, p, total + q

    start = [b.full([1], value, "int64") for value in (5, 5, 0)]
    return [b.loop(2, start, body)[2]], [[12]]


def addition_of_zero(b):
    x = b.full([1], 4, "int64")
    y = x + 0
    x.add_(1)
    return [y, x], [[4], [5]]


def view_of_another_type(b):
    x = b.full([1], 1, "int32")
    y = x.view("uint8") * 2
    x.copy_(b.full([1], 9, "int32"))
    return [y, x], [[2, 0, 0, 0], [9]]


def write_with_an_unused_result(b):
    t = b.full([1], 3, "int64")
    t.mul_(5)
    return [t + 1], [[16]]


def view_carried_to_the_next_iteration(b):
    t, reads = b.constant([[1], [2], [3]], "int64").copy(), b.full([2, 1], 0, "int64")

    def body(i, previous):
        current = t[i]
        previous.add_(10)
        reads[i].copy_(current)
        return (t[i + 1],)

    b.loop(2, [b.full([1], 0, "int64")], body)
    return [reads], [[[1], [12]]]


@pytest.mark.parametrize("rewrite", PASSES)
@pytest.mark.parametrize(
    "program",
    [
        rotating_loop,
        addition_of_zero,
        view_of_another_type,
        write_with_an_unused_result,
        view_carried_to_the_next_iteration,
    ],
)
def test_faults_of_other_tools(b, program, rewrite):
    outputs, expected = program(b)
    graph = b.build(*outputs)
    for each in (graph, rewrite(graph).graph, rewrite(graph).graph):
        assert [array.tolist() for array in ff.run(each)] == expected


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_write_cannot_move_before_a_read_of_its_base(b, dtype):
    t = b.input("t", [4])
    view, y = t.view(dtype), (t + 1).named("y")
    graph = b.build(y, view.add_(1).named("write"))
    assert not ff.AliasDb(graph).check_move("write", before="y")
    with pytest.raises(ff.MoveError):
        ff.move_node(graph, "write", before="y")


def test_dead_code_goes_and_writes_to_inputs_stay(b):
    x = b.input("x", [2])
    x.exp().add_(1)
    x[:1].mul_(2)
    assert operators(ff.remove_dead_code(b.build(x))) == ["input", "slice", "mul_"]


def test_equal_nodes_merge_unless_both_leave_the_graph(b):
    x = b.input("x", [2])
    first, second = x.exp(), x.exp()
    assert not ff.merge_equal(b.build(first, second)).changes
    assert operators(ff.merge_equal(b.build(first + second))) == ["input", "exp", "add"]


def test_only_a_write_to_an_unaliased_tensor_is_made_pure(b):
    x = b.input("x", [2])
    alone, viewed = x.exp(), x.tanh()
    view = viewed[:1]
    graph = b.build(alone.add_(1), viewed.mul_(2), view)
    assert {"add", "mul_"} <= set(operators(ff.remove_mutation(graph)))


def test_reuse_lowers_the_peak_and_spares_what_is_read_later(b):
    x = b.input("x", [100])
    kept = x.exp()
    graph = b.build(((kept + 1) * 2) - kept)
    reused = ff.reuse_in_place(graph)
    assert operators(reused) == ["input", "exp", "add", "mul_", "sub_"]
    assert (ff.check_plan(graph).peak, ff.check_plan(reused.graph).peak) == (1200, 800)
    assert_equivalent(graph, reused.graph, inputs={"x": np.linspace(0, 1, 100, dtype="float32")})


@pytest.mark.parametrize("shape", [(33, 65), (3, 40), (2, 3, 40)])
def test_merging_the_operands_of_a_product_keeps_its_bits(b, shape):
    x = b.input("x", shape, "float64")
    graph = b.build(x.exp() @ x.exp().transpose(*range(len(shape) - 2), -1, -2))
    merged, inputs = ff.optimize(graph).graph, {"x": np.random.default_rng(0).normal(size=shape)}
    assert len(merged.nodes) < len(graph.nodes)
    assert np.array_equal(ff.run(merged, inputs)[0], ff.run(graph, inputs)[0])
