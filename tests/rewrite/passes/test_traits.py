"""Passes treat a registered operator by its traits, and the pipeline is the user's list."""

import numpy as np
import pytest

import factfold as ff
from factfold.testing import assert_equivalent

INPUTS = {"x": [1, 2], "y": [3, 5]}


def register_hypot(**options):
    same = {"shape": lambda x, y: x, "traits": ["pointwise", *options.pop("traits", ())]}
    ff.register_operator("hypot", function=np.hypot, **same, **options)
    ff.register_operator(
        "hypot_",
        shape=same["shape"],
        function=lambda x, y: np.hypot(x, y, out=x),
        annotation="(Tensor(a!), Tensor) -> Tensor(a!)",
        functional="hypot",
    )


def operators(graph):
    return [node.operator.name for node in graph.nodes[2:]]


def build(body):
    b = ff.GraphBuilder()
    return b.build(body(b, b.input("x", [2]), b.input("y", [2])))


@pytest.mark.parametrize(("traits", "count"), [([], 2), ([ff.Trait.COMMUTATIVE], 1)])
def test_swapped_operands_merge_only_if_it_commutes(traits, count):
    register_hypot(traits=traits)
    graph = build(lambda b, x, y: b.apply("hypot", x, y) + b.apply("hypot", y, x))
    assert operators(ff.optimize(graph).graph).count("hypot") == count


def test_twins_are_used_both_ways():
    register_hypot(in_place="hypot_")
    graph = build(lambda b, x, y: b.apply("hypot_", x.exp(), y))
    pure = ff.remove_mutation(graph).graph
    assert operators(pure) == ["exp", "hypot"]
    assert operators(ff.reuse_in_place(pure).graph) == ["exp", "hypot_"]
    assert_equivalent(graph, pure, inputs=INPUTS)


def test_a_twin_repeats_the_draws_of_a_recomputed_node():
    def shake(x, rng):
        return np.add(x, rng.random(x.shape, x.dtype), out=x)

    common = {"shape": lambda x: x, "random": True}
    ff.register_operator(
        "shake", function=lambda x, rng: shake(x.copy(), rng), in_place="shake_", **common
    )
    writes = "(Tensor(a!)) -> Tensor(a!)"
    ff.register_operator("shake_", function=shake, annotation=writes, functional="shake", **common)
    graph = build(lambda b, x, y: b.apply("shake", x.exp()))
    repeated = ff.apply_plan(ff.check_plan(graph, ["x", "y", "exp", "shake", "shake"]))
    reused = ff.reuse_in_place(repeated).graph
    assert operators(reused)[-1] == "shake_"
    for each in (reused, ff.remove_mutation(reused).graph):
        assert np.array_equal(ff.run(each, INPUTS, seed=0), ff.run(graph, INPUTS, seed=0))


def test_a_complex_product_keeps_the_order_of_its_operands():
    b = ff.GraphBuilder()
    z = b.input("z", [2], "complex64")
    assert not ff.reuse_in_place(b.build(z * z.exp())).changes


def test_a_returned_copy_of_a_broadcast_stays_writable():
    graph = build(lambda b, x, y: b.apply("broadcast_to", x.exp(), shape=[1, 2])[0].copy())
    assert ff.run(ff.merge_equal(graph).graph, INPUTS)[0].flags.writeable


def test_the_pipeline_runs_the_given_passes_in_order():
    graph = build(lambda b, x, y: x.exp() + x.exp())
    assert operators(ff.optimize(graph, passes=[]).graph) == ["exp", "exp", "add"]
    early = ff.optimize(graph, passes=[ff.reuse_in_place, ff.merge_equal])
    late = ff.optimize(graph, passes=[ff.merge_equal, ff.reuse_in_place])
    assert (operators(early.graph), operators(late.graph)) == (
        ["exp", "exp", "add_"],
        ["exp", "add_"],
    )


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ([lambda graph: None], "return a Graph"),
        (["cse"], "list of functions"),
        ([lambda graph: build(lambda b, x, y: [x, y])], "2 outputs in the place of 1"),
        ([lambda graph: build(lambda b, x, y: x.sum())], "turned the output"),
    ],
)
def test_a_faulty_pass_is_named(passes, message):
    with pytest.raises(ff.FactfoldError, match=message):
        ff.optimize(build(lambda b, x, y: x + y), passes=passes)
