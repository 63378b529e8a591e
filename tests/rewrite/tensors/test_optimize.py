"""``optimize`` with tensor rules: cheaper graphs that behave as before."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from benchmarks.tensor_rules import attention, chain, cost, fewest_flops, low_rank, optimized
from factfold.testing import assert_equivalent, graphs

CHAIN = [["m", "k"], ["k", "l"], ["l", "n"]]
ASSOCIATE = ff.TensorRule("right", lambda a, b, c: (a @ b) @ c, lambda a, b, c: a @ (b @ c), CHAIN)
SQUARE, THIN = [6, 6], [6, 1]


def cat(*tensors, axis=0):
    return tensors[0].builder.concat(tensors, axis)


def graph_of(function, *shapes, dtype="float64"):
    b = ff.GraphBuilder()
    return b.build(function(*(b.input(f"x{n}", shape, dtype) for n, shape in enumerate(shapes))))


def operators(graph):
    return " ".join(node.operator.name for node in graph.nodes if not node.operator.external)


def inputs_of(graph, **sizes):
    rng = np.random.default_rng(0)
    shapes = {value: [ff.evaluate(n, sizes) for n in value.shape] for value in graph.inputs}
    return {v.name: (rng.normal(size=shape) * 3).astype(v.dtype) for v, shape in shapes.items()}


def checked(graph, rules=None, real_algebra=False, sizes=None, **options):
    rules, sizes = ff.tensor_rules() if rules is None else rules, sizes or {}
    result = ff.optimize(graph, rules=rules, real_algebra=real_algebra, **options)
    inputs = inputs_of(graph, **sizes) | sizes
    assert_equivalent(graph, result.graph, inputs=inputs, tolerance=1e-9 * real_algebra)
    assert cost(result.graph, **sizes) <= cost(graph, **sizes)
    assert tuple(map(result.value, graph.outputs)) == result.graph.outputs
    return result


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (lambda a: a.T.T.relu().relu(), [[3, 4]], "relu"),
        (lambda a: a.T.T, [[3, 4]], ""),
        (lambda a: a.exp()[:2], [[9, 4]], "slice exp"),
        (lambda a: a.T.exp().T, [[3, 4]], "exp"),
        (lambda a: a.reshape(2, 6).reshape(12).tanh(), [[3, 4]], "reshape tanh"),
        (lambda a, b: cat(a, b, axis=1)[:, 4:].exp(), [[3, 4], [3, 2]], "exp"),
        (lambda a, b: cat(a, b)[:3], [[3, 4], [9, 4]], "copy"),
        (lambda a: cat(*a.split(2, 1), axis=1).exp(), [[3, 4]], "exp"),
        (lambda a: a.broadcast_to([9, 4]).exp() + 1, [[4]], "exp broadcast_to add"),
        (lambda a, b: a + -b, [[4], [4]], "sub"),
    ],
)
def test_exact_rules_keep_every_bit(function, shapes, expected):
    assert operators(checked(graph_of(function, *shapes)).graph) == expected


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (lambda a, b, c: a @ b + a @ c, [SQUARE] * 3, "add matmul"),
        (lambda a, b: (a @ b)[:, :2], [SQUARE] * 2, "slice matmul"),
        (lambda a, b: (a @ b).sum(0), [SQUARE] * 2, "sum matmul"),
        (lambda a, b: (2 * a) @ b, [SQUARE, THIN], None),
        (lambda a: a * 3 * 0.5, [SQUARE], "mul"),
        (lambda a, b, c: (a @ b).T @ c, [SQUARE, SQUARE, THIN], None),
        (lambda q, k, v: (q @ k.T / 8) @ v, [[2, 9, 2]] * 3, "transpose matmul div matmul"),
        (lambda a, b, c: -(a @ b) @ c, [SQUARE, SQUARE, THIN], "matmul matmul neg"),
        (lambda a, b, c: a @ b @ c, [[3, 6, 6], SQUARE, [3, 6, 1]], None),
        (lambda x, w, bias, v: (x @ w + bias) @ v, [[9, 2], [2, 6], [6], THIN], None),
    ],
)
def test_real_rules_apply_only_when_allowed(function, shapes, expected):
    graph = graph_of(function, *shapes)
    assert not checked(graph).changes
    result = checked(graph, real_algebra=True).graph
    assert cost(result) < cost(graph) and expected in (None, operators(result))


def test_a_rule_is_proved_again_for_each_element_type():
    for dtype, is_changed in (("int32", True), ("float32", False)):
        graph = graph_of(lambda a, b, c: a @ b @ c, SQUARE, SQUARE, THIN, dtype=dtype)
        assert bool(checked(graph, [ASSOCIATE]).changes) == is_changed


def test_each_change_names_its_rules():
    result = checked(graph_of(lambda a, b, c: a @ b @ c, SQUARE, SQUARE, THIN), ASSOCIATE, True)
    assert [change[:2] for change in result.changes] == [
        ("removed", "matmul"),
        ("rewritten", "matmul_1"),
    ]
    assert result.changes[1].reason.startswith("by right, it is now (matmul_3: float64[6, 1] =")


@settings(max_examples=4)
@given(st.lists(st.integers(1, 300), min_size=4, max_size=9))
def test_chains_reach_the_optimum_of_dynamic_programming(sides):
    assert cost(optimized(chain(sides)).graph) == fewest_flops(sides)


@pytest.mark.parametrize("rows", [2, 5000])
def test_a_low_rank_update_takes_its_cheaper_form(rows):
    forms = [low_rank(rows, 64, 4, merged=merged) for merged in (True, False)]
    assert [cost(optimized(form).graph) for form in forms] == [min(map(cost, forms))] * 2


def test_a_product_that_is_needed_anyway_is_not_reassociated():
    graph = graph_of(lambda a, b, c: [(ab := a @ b) @ c, ab], SQUARE, SQUARE, THIN)
    assert not checked(graph, real_algebra=True).changes


def test_symbolic_sizes_need_a_proof_that_no_size_loses():
    sizes = {"seq": 9, "d": 2}
    assert not checked(attention(), real_algebra=True, sizes=sizes).changes
    long = checked(attention(), real_algebra=True, sizes=sizes, given="seq > 2*d").graph
    assert cost(long, **sizes) == 4 * 9 * 2 * 2


def test_what_gains_at_every_size_is_kept_beside_what_does_not():
    shapes = [["m", "k"], ["k", "l"], ["l", "n"]]
    graph = graph_of(lambda a, b, c: (a @ b @ c).relu().relu(), *shapes)
    result = checked(graph, real_algebra=True, sizes={"m": 2, "k": 3, "l": 4, "n": 5})
    assert operators(result.graph) == "matmul matmul relu"


def test_sizes_that_agree_only_when_empty_are_left_alone():
    graph = graph_of(lambda a, b: (c := cat(a, b)) * b + c * c.relu(), ["n"], ["n"], dtype="int64")
    assert not checked(graph, sizes={"n": 0}).changes


def test_attention_specializes_on_length_against_head_size():
    tree = optimized(attention(), specialize=True).specializations
    assert [ff.compact(branch.condition) for branch in tree.specializations] == ["d < seq"]
    for sizes in ({"seq": 9, "d": 2}, {"seq": 2, "d": 9}):
        graph, inputs = tree.dispatch(sizes), inputs_of(attention(), **sizes)
        assert cost(graph, **sizes) == 4 * 9 * 2 * 2
        assert_equivalent(attention(), graph, inputs=inputs, tolerance=1e-9)
    assert not optimized(attention(), "seq <= d", specialize=True).specializations.specializations


def test_a_write_in_between_stops_a_rule_and_one_before_or_after_does_not():
    def program(when):
        def function(a, b, c):
            steps = [lambda: a @ b, lambda: results[-1] @ c]
            results = []
            for place, step in enumerate([*steps, None]):
                if place == when:
                    b.mul_(2)
                results += [step()] if step else []
            return results[-1]

        return graph_of(function, SQUARE, SQUARE, THIN)

    changed = [bool(checked(program(when), [ASSOCIATE], True).changes) for when in range(3)]
    assert changed == [True, False, True]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: [a.relu(), a.relu().relu()],
        lambda a: [(r := a.relu()).T, r.relu().T, r.relu().relu()[1:]],
        lambda a: [(r := a.relu()).relu().mul_(2), r + 1],
        lambda a: [(r := a.relu().relu()).T.T, r[1:]],
        lambda a: [-(-a), a.T.T[1:].mul_(2), abs(-a)],  # noqa: B002
    ],
)
def test_what_shared_memory_still_does_and_nothing_else(function):
    checked(graph_of(function, SQUARE), passes=[])


def test_rules_apply_inside_blocks():
    b = ff.GraphBuilder()
    x = b.input("x", [3, 4], "float64")
    graph = b.build(b.loop(3, [x[0]], lambda i, total: total + x.T.T[i].relu().relu()))
    names = [node.operator.name for node in checked(graph).graph.walk()]
    assert names.count("relu") == 1 and "transpose" not in names


def test_a_rule_with_two_results_and_a_guard():
    rule = ff.TensorRule(
        "both",
        lambda a, b: (a * b, -a * b),
        lambda a, b: (a * b, -(a * b)),
        [["n"]] * 2,
        when="n > 4",
    )
    graphs_ = [graph_of(lambda a, b: (a * b, -a * b), [n], [n]) for n in (4, 5)]
    assert [bool(checked(graph, [rule]).changes) for graph in graphs_] == [False, True]


def test_every_variant_of_a_large_family_is_applied():
    names = ["abs", "exp", "log", "sqrt", "tanh", "sin", "cos", "neg", "relu", "sigmoid"]
    family = ff.TensorRule(
        "narrow",
        lambda a, name: a.builder.apply(name, a)[:"k"],
        lambda a, name: a.builder.apply(name, a[:"k"]),
        [["n"]],
        variants=[{"name": name} for name in names],
    )
    result = checked(graph_of(lambda a: a.exp()[:2], [9]), [family])
    assert operators(result.graph) == "slice exp" and not result.skipped


def test_a_product_with_a_copy_of_its_own_transpose_keeps_the_copy():
    graph = graph_of(lambda a: (a @ a.copy().T, (r := a.relu()) @ r.relu().T), [5, 82])
    assert "copy" in operators(checked(graph, passes=[]).graph)
    assert "copy" not in operators(checked(graph, real_algebra=True, passes=[]).graph)


def merged(a, b, c):
    return (a @ cat(b, c, axis=1)).split(2, 1)


@pytest.mark.parametrize(
    ("pattern", "result", "shapes", "real_algebra", "reason"),
    [
        (lambda a, b: (a @ b).T.T, lambda a, b: a @ b, [SQUARE] * 2, False, "includes matmul"),
        (lambda a: a * 2 * 4, lambda a: a * 8 + 0, [SQUARE], False, "not proved for float64"),
        (lambda a: a.T.T, lambda a: a, [["h*d", 6]], True, "the value of 'd'"),
        (lambda a: a.copy(), lambda a: a, [SQUARE], True, "nothing to match"),
        (lambda a, b, c: (a @ b, a @ c), merged, [SQUARE] * 3, True, "depend on 'c'"),
    ],
)
def test_a_proved_rule_that_is_passed_over_is_reported(
    pattern, result, shapes, real_algebra, reason
):
    graph, rule = (
        graph_of(pattern, *[SQUARE] * len(shapes)),
        ff.TensorRule("r", pattern, result, shapes),
    )
    outcome = checked(graph, [rule], real_algebra)
    assert reason in outcome.skipped["r"] and "skipped r" in repr(outcome)
    assert (
        "r was skipped" in str(outcome)
        and "skipped rule" in outcome._repr_mimebundle_()["text/html"]
    )


def test_a_registered_pointwise_operator_is_moved_like_a_built_in_one():
    ff.register_operator("cubed", shape=lambda x: x, function=lambda x: x**3, traits=["pointwise"])
    graph = graph_of(lambda a: a.builder.apply("cubed", a)[:2], SQUARE)
    assert operators(checked(graph).graph) == "slice cubed"


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (ff.TensorRule("r", lambda a: a.T, lambda a: a, [["n", "n"]]), "not proved, but refuted"),
        (ff.TensorRule("r", lambda a: a * 0, lambda a: a.log() * 0, [["n"]]), "refuted"),
        (ff.TensorRule("r", lambda a, b: a, lambda a, b: a, [["n"]] * 2), "does not use 'b'"),
        ("r: x + 0 => x", "TensorRules"),
    ],
)
def test_a_rule_that_cannot_be_used_says_why(rule, message):
    with pytest.raises(ff.RuleError, match=message):
        ff.optimize(attention(), rules=[rule])


@pytest.mark.slow
@given(graphs())
def test_programs_with_blocks_containers_and_calls_keep_their_behaviour(program):
    graph, inputs, functions = program
    result = ff.optimize(graph, passes=[], rules=ff.tensor_rules())
    assert_equivalent(graph, result.graph, inputs=inputs, functions=functions)


STEPS = [
    lambda x, y: x.T,
    lambda x, y: x.T.T,
    lambda x, y: x[::-1],
    lambda x, y: x.reshape(2, 8).reshape(4, 4),
    lambda x, y: x[:1].broadcast_to([4, 4]),
    lambda x, y: cat(x[:2], y[2:]),
    lambda x, y: cat(x, y, axis=1)[:, 4:],
    lambda x, y: cat(*x.split(2)),
    lambda x, y: x.relu(),
    lambda x, y: x.tanh(),
    lambda x, y: -x,
    lambda x, y: x.copy(),
    lambda x, y: x * 0.5,
    lambda x, y: x + y,
    lambda x, y: x * y,
    lambda x, y: x @ y,
    lambda x, y: x @ y[:, :1] + y,
    lambda x, y: x.sum(0) + y,
]


@st.composite
def float_graphs(draw):
    b = ff.GraphBuilder()
    values = [b.input(name, [4, 4], "float64") for name in "xy"]
    recent = st.sampled_from([-1, -1, -1, -2, -2, 0, 1])
    for step in draw(st.lists(st.sampled_from([*STEPS, None, None]), min_size=3, max_size=9)):
        x, y = values[draw(recent)], values[draw(recent)]
        if step is not None:
            values.append(step(x, y))
        elif all(ff.evaluate(stride, {}) for stride in x.type.strides):
            x[1:].mul_(0.5)
    return b.build([values[-1], *(values[n] for n in draw(st.lists(recent, max_size=2)))])


@settings(max_examples=settings.default.max_examples // 4)
@given(float_graphs(), st.booleans())
def test_graphs_with_views_and_writes_keep_their_results_and_never_cost_more(graph, real_algebra):
    checked(graph, real_algebra=real_algebra, passes=[])
