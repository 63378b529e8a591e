"""Tensor rules: true ones are proved, and wrong ones refuted with arrays that NumPy confirms."""

import numpy as np
import pytest

import factfold as ff
from factfold.rewrite.tensors.refutation import refute
from factfold.rewrite.tensors.verification import is_proved
from factfold.solver import Limits

M, MM = [["m", "n"]], [["m", "n"]] * 2
SQUARES, CHAIN = [["n", "n"]] * 2, [["m", "k"], ["k", "l"], ["l", "n"]]
PRODUCT = [["m", "k"], ["k", "n"]]
c, i, j = ff.var("c", "float64"), ff.var("i", "int64"), ff.var("j", "int64")


def cat(*tensors, axis=0):
    return tensors[0].builder.concat(tensors, axis)


def rule(pattern, result, shapes, when=(), dtypes=None):
    return ff.TensorRule("rule", pattern, result, shapes, when=when, dtypes=dtypes)


EXACT = {
    "transposes": (lambda a: a.T.T, lambda a: a, M),
    "exp": (lambda a: a.T.exp(), lambda a: a.exp().T, M),
    "relu": (lambda a: a.relu().relu(), lambda a: a.relu(), M),
    "double": (lambda a, b: -a * b, lambda a, b: -(b * a), MM),
    "reverse": (lambda a: a[::-1][::-1], lambda a: a, M),
    "rejoin": (lambda a: cat(a[:"k"], a["k":]), lambda a: a, M),
    "split": (lambda a: cat(*a.split(2, 1), axis=1), lambda a: a, M),
    "strides": (lambda a: a[::2][::2], lambda a: a[::4], [["n"]]),
    "evens": (lambda a: a.reshape("n", 2)[:, 0], lambda a: a[::2], [["2*n"]]),
    "flatten": (lambda a: a.reshape("m*n").reshape("m", "n"), lambda a: a, M),
    "heads": (
        lambda a: a.reshape("s", "h", "d").transpose(1, 0, 2)[0],
        lambda a: a[:, :"d"],
        [["s", "h*d"]],
    ),
    "stack": (
        lambda a, b: cat(a, b).reshape(-1),
        lambda a, b: cat(a.reshape(-1), b.reshape(-1)),
        [["j", "n"], ["k", "n"]],
    ),
    "diagonal": (lambda a: a.as_strided(["n"], ["n + 1"])[:1], lambda a: a[0, :1], SQUARES[:1]),
    "where": (lambda a, b: (a < b).where(a, a), lambda a, b: a, MM),
    "take": (
        lambda a, i: a.take(i)[:"k"],
        lambda a, i: a.take(i[:"k"]),
        [["m", "n"], ["l"]],
        (),
        [None, "int64"],
    ),
    "integers": (lambda a, b, c: (a @ b) @ c, lambda a, b, c: a @ (b @ c), CHAIN, (), "int32"),
    "guarded": (lambda a: a[:"k"], lambda a: a, M, "k == m"),
    "same power": (lambda a, b: (a**b)[:1], lambda a, b: a[:1] ** b[:1], MM, (), "int32"),
    "infinite": (lambda a: (a + np.inf).tanh() * 1, lambda a: (a + np.inf).tanh(), M),
    "same product": (lambda a, b: (a @ b).T.T, lambda a, b: a.T.T @ b, PRODUCT),
}
REAL = {
    "associate": (lambda a, b, c: (a @ b) @ c, lambda a, b, c: a @ (b @ c), CHAIN),
    "add": (lambda a, b: (a + b) - b, lambda a, b: a, MM),
    "zero": (lambda a: a + 0, lambda a: a, M),
    "tiles": (lambda a: a.sum(0), lambda a: a[:"k"].sum(0) + a["k":].sum(0), M, "0 <= k && k <= m"),
    "backwards": (lambda a: a[::-1].sum(), lambda a: a.sum(), M),
    "blocks": (lambda a: a.reshape("m", "n").sum(1).sum(), lambda a: a.sum(), [["m*n"]]),
    "trace": (lambda a, b: (a * b.T).sum(), lambda a, b: (b * a.T).sum(), SQUARES),
    "square": (lambda a, b: (a + b) ** 2, lambda a, b: a * a + 2 * a * b + b * b, MM),
    "softmax": (lambda a: (a + c).softmax(), lambda a: a.softmax(), M),
    "mean": (lambda a: (a + c).mean(0), lambda a: a.mean(0) + c, M, "m > 0"),
    "relu": (lambda a: a.relu() - (-a).relu(), lambda a: a, M),
    "max": (
        lambda a, b: cat(a, b).max(0),
        lambda a, b: a.max(0).maximum(b.max(0)),
        [["j", "n"], ["k", "n"]],
        "j > 0 && k > 0",
    ),
    "ones": (lambda a: a @ a.builder.full(["n"], 1, "float64"), lambda a: a.sum(1), M),
}
WRONG = {
    "commute": (lambda a, b: a @ b, lambda a, b: b @ a, SQUARES),
    "transposed product": (lambda a, b: (a @ b).T, lambda a, b: a.T @ b.T, SQUARES),
    "symmetric": (lambda a: a.T, lambda a: a, SQUARES[:1]),
    "reshape is transpose": (lambda a: a.reshape("n", "m"), lambda a: a.T, M),
    "flatten transposed": (lambda a: a.T.reshape(-1), lambda a: a.reshape(-1), M),
    "relu of sum": (lambda a, b: (a + b).relu(), lambda a, b: a.relu() + b.relu(), MM),
    "relu of product": (lambda a, b: (a @ b).relu(), lambda a, b: a.relu() @ b.relu(), PRODUCT),
    "scaled relu": (lambda a: (a * c).relu(), lambda a: a.relu() * c, M),
    "sum of products": (lambda a, b: (a * b).sum(), lambda a, b: a.sum() * b.sum(), MM),
    "other axis": (lambda a: a.T.sum(0), lambda a: a.sum(0), SQUARES[:1]),
    "max of sum": (lambda a, b: (a + b).max(0), lambda a, b: a.max(0) + b.max(0), MM),
    "shifted sum": (lambda a: (a + 1).sum(0), lambda a: a.sum(0) + 1, M),
    "sum of broadcast": (lambda a: a.broadcast_to(["m", "n"]).sum(0), lambda a: a, [["n"]]),
    "mean of means": (
        lambda a, b: cat(a, b).mean(),
        lambda a, b: (a.mean() + b.mean()) / 2,
        [["j"], ["k"]],
    ),
    "concat commutes": (lambda a, b: cat(a, b), lambda a, b: cat(b, a), MM),
    "unguarded slice": (lambda a, b: cat(a, b)[:"k"], lambda a, b: a[:"k"], MM),
    "slice of softmax": (lambda a: a.softmax()[:, :"k"], lambda a: a[:, :"k"].softmax(), M),
    "square": (lambda a, b: (a + b) @ (a + b), lambda a, b: a @ a + 2 * (a @ b) + b @ b, SQUARES),
    "empty part": (
        lambda a, b: cat(a, b).max(),
        lambda a, b: a.max().maximum(b.max()),
        [["j"], ["k"]],
    ),
    "only when long": (lambda a: a[:"min(n, 100)"].sum(), lambda a: a.sum(), [["n"]]),
    "only when guarded": (lambda a: a[::-1], lambda a: a, [["n"]], "n <= 1 || n > 500"),
    "shape": (lambda a: a.sum(0, keepdims=True), lambda a: a.sum(0), M),
    "element type": (lambda a: a.astype("float32"), lambda a: a, M),
    "undefined": (lambda a: a * 0, lambda a: a.log() * 0, M),
    "undefined far out": (lambda a: a * 0, lambda a: (100 - a).log() * 0, M),
    "one pole": (lambda a, b: a * b, lambda a, b: a * b + (a / (b - 7) - a / (b - 7)), MM),
    "scalar too wide": (lambda a: a * i * j, lambda a: a * (i * j), M, (), "int8"),
    "negative power": (lambda a, b: a * b * 0, lambda a, b: a**b * 0, MM, (), "int32"),
    "negative scalar power": (lambda a: a * i * 0, lambda a: a**i * 0, M, (), "int32"),
    "wraps": (lambda a: (a * 2) // 2, lambda a: a, M, (), "int8"),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_rule_that_moves_elements_is_exact(name):
    for real_algebra in (False, True):
        proof = ff.verify(rule(*EXACT[name]), real_algebra=real_algebra)
        assert proof.status == "proved", proof


@pytest.mark.parametrize(
    ("arguments", "real_algebra"),
    [
        ((lambda a: (a + np.inf) * 0, lambda a: a * 0, M), True),
        ((lambda a: (a + np.inf) - (a + np.inf), lambda a: a * 0, M), True),
        ((lambda a, b: a * b, lambda a, b: b * a, MM, (), "complex64"), False),
        ((lambda a: a @ a.copy().T, lambda a: a @ a.T, M), False),
        ((lambda a, b: a @ b.copy().T, lambda a, b: a @ b.T, MM), False),
    ],
)
def test_what_infinities_or_a_choice_of_kernel_can_break_is_not_proved(arguments, real_algebra):
    assert not ff.verify(rule(*arguments), real_algebra=real_algebra)


def test_a_proof_says_if_the_rule_is_about_no_sizes():
    assert "claims nothing" in ff.verify(rule(lambda a: a, lambda a: -a, M, "m < 0")).reason


@pytest.mark.parametrize("name", REAL)
def test_a_rule_that_reorders_arithmetic_needs_real_algebra(name):
    proof = ff.verify(rule(*REAL[name]), real_algebra=True)
    assert proof.status == "proved", proof
    assert not is_proved(rule(*REAL[name]).instances()[0], False)


def test_rounding_refutes_associativity_and_the_reason_says_what_to_pass():
    proof = ff.verify(rule(*REAL["associate"]))
    assert proof.status == "refuted" and "real_algebra=True" in proof.reason


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rule_is_refuted_by_arrays_that_the_interpreter_confirms(name):
    proof = ff.verify(rule(*WRONG[name]), real_algebra=True)
    assert proof.status == "refuted", proof
    assert all(np.size(data) < 2_000 for data in proof.counterexample.values())
    (expected,) = ff.run(proof.instance.pattern, proof.counterexample)
    result = proof.instance.result
    known = {*result.symbols, *(value.name for value in result.inputs)}
    try:
        with np.errstate(all="ignore"):
            (found,) = ff.run(result, {k: v for k, v in proof.counterexample.items() if k in known})
    except ff.FactfoldError:
        assert "the result fails" in proof.reason
    else:
        alike = (expected.dtype, expected.shape) == (found.dtype, found.shape)
        assert not (alike and np.allclose(expected, found))


def test_there_are_enough_shipped_rules_and_their_ends_are_proved():
    rules = ff.tensor_rules()
    assert len({each.name for each in rules}) == len(rules) >= 40
    for each in rules:
        assert is_proved(each.instances()[0], True), each


@pytest.mark.slow
@pytest.mark.parametrize("shipped", ff.tensor_rules(), ids=lambda each: each.name)
def test_every_instance_of_a_shipped_rule_is_proved_and_survives_sampling(shipped):
    assert ff.verify(shipped, real_algebra=True).status == "proved"
    for side in ("pattern", "result"):
        graphs = (getattr(each, side) for each in shipped.instances())
        assert len({frozenset(node.operator.name for node in g.nodes) for g in graphs}) == 1
    instance = shipped.instances()[len(shipped.instances()) // 2]
    assert refute(instance, not is_proved(instance, False), Limits.start(0.1)) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda a: a, lambda a: a, M, "k > 0"), "mentions 'k'"),
        ((lambda a: a.relu_(), lambda a: a, M), "not pure"),
        ((lambda a: a.dropout(0.5)[0], lambda a: a, M), "not pure"),
        ((lambda a, b: a @ b, lambda a: a, M), "its pattern"),
        ((lambda a: a, lambda a: 3, M), "its result"),
        ((lambda a: a, lambda a: a, ["m", "n"]), "a list of sizes for each"),
        ((lambda a: a, "a", M), "both sides are functions"),
        ((lambda a: a, lambda a: a, M, "m +"), "its guard"),
        ((lambda a: a, lambda a: (a, a), M), "gives 1 tensors"),
    ],
)
def test_a_malformed_rule_says_why(arguments, message):
    with pytest.raises(ff.RuleError, match=message):
        rule(*arguments)
