"""Each producer is computed once, at exactly the points that are read."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factfold as ff

INDICES = ["x - 1", "x + 2", "x/2", "x*3 % 1000", "x*1000 % 99991", "5", "F(x) % 7"]


def chain(length, body, first="f0(x) = x"):
    lines = (body.replace("G", f"f{i + 1}").replace("F", f"f{i}") for i in range(length))
    funcs = ff.parse_funcs("\n".join([first, *lines]))
    return functools.partial(funcs[f"f{length}"].realize, funcs=funcs)


@pytest.mark.parametrize(
    "body",
    [
        "G(x) = (F(x - 1) + F(x) + F(x + 1))/3",
        "G(x) = F(F(x))",
        "G(x) = 0 - x*2\nG(x) = G(x) + F(x + r); over(r, -1, 3)",
    ],
)
def test_a_long_chain(body):
    assert chain(300, body)([4]).tolist() == [0, 1, 2, 3]


def test_an_input_is_read_once_and_only_where_it_is_needed():
    seen = []
    realize = chain(3, "G(x) = F(2*x) + F(2*x + 4)", "f0(x) = t(x)")
    realize([2], {"t": lambda x: seen.append(x.tolist()) or x.astype("int32")})
    assert seen == [list(range(0, 40, 4))]


def test_an_error_deep_in_a_chain_is_reported():
    realize = chain(300, "G(x) = F(x - 1) + F(x)", "f0(x) = t(x)")
    with pytest.raises(ff.EvaluationError, match="t is read at -300"):
        realize([2], {"t": np.zeros(2, "int32")})


@given(st.lists(st.tuples(st.sampled_from(INDICES), st.sampled_from(INDICES)), max_size=4))
def test_against_pointwise_evaluation(reads):
    lines, functions = ["f0(x) = x*5 % 11"], {"f0": lambda x: x * 5 % 11}
    for i, (a, b) in enumerate(reads):
        text = f"F({a}) - f{i // 2}({b}) + x % 3".replace("F", f"f{i}")
        lines.append(f"f{i + 1}(x) = {text}")
        functions[f"f{i + 1}"] = lambda x, t=text: ff.evaluate(t, {"x": x}, functions=functions)
    funcs, last = ff.parse_funcs("\n".join(lines)), f"f{len(reads)}"
    found = funcs[last].realize([range(-2, 3)], funcs=funcs)
    assert found.tolist() == [functions[last](x) for x in range(-2, 3)]


@pytest.mark.parametrize(
    ("text", "domain"),
    [
        ("f(x) = x", [2**70]),
        ("f(x) = x", [range(2**70, 2**70 + 2)]),
        ("f(x, y) = x", [0, 2**40]),
        ("f(x) = 0\nf(0) = f(0) + 1; over(r, 0, 2000000000)", [1]),
        ("f(x) = 0\nf(0) = 1; over(r, 0, 100000); over(s, 0, 100000)", [1]),
    ],
)
def test_huge_extents_and_reductions_are_refused(text, domain):
    with pytest.raises(ff.LimitError):
        ff.parse_funcs(text)["f"].realize(domain)


def test_an_index_read_from_outside_the_region_leads_nowhere_else():
    (f,) = ff.parse_funcs("f(x) = table(x)\nf(0) = f(f(2) - 1)").values()
    for first in (9, 2**30):
        assert f.realize([1], {"table": np.array([first, 5, 2], "int32")}).tolist() == [5]
    with pytest.raises(ff.EvaluationError, match="outside its extent"):
        f.realize([1], {"table": np.array([1, 5, 9], "int32")})
