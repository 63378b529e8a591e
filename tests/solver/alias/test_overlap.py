import pickle
from itertools import product

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.ir import FactfoldError, UsageError, evaluate
from factfold.solver import View, overlap

MEMORY = np.zeros(4096, np.uint8)


def array(view, values=None):
    """The view over real memory, whose middle is the storage's start."""
    offset, *sizes = (evaluate(term, values) for term in view.terms)
    shape, strides = sizes[: len(view.shape)], sizes[len(view.shape) :]
    size = view.item_size
    steps = [stride * size for stride in strides]
    return np.ndarray(shape, f"S{size}", MEMORY, 2048 + offset * size, steps)


def assert_witnessed(found, a, b):
    cells = (
        array(v, found.witness)[(*at, ...)] for v, at in zip((a, b), found.indices, strict=True)
    )
    first, second = cells
    assert np.shares_memory(first, second)
    assert first.ctypes.data - MEMORY.ctypes.data - 2048 == found.element * a.item_size


@st.composite
def views(draw, *symbols, item_sizes=(1, 1, 2, 3, 4), rank=3):
    def size(low, high):
        return st.sampled_from([*symbols * 3, *range(low, high + 1)])

    axes = draw(st.lists(st.tuples(size(0, 5), size(-9, 12)), max_size=rank))
    shape, strides = [axis[0] for axis in axes], [axis[1] for axis in axes]
    return View(draw(size(0, 15)), shape, strides, item_size=draw(st.sampled_from(item_sizes)))


@settings(max_examples=3 * settings.default.max_examples)
@given(views(), views())
def test_exact_on_concrete_views(a, b):
    found = overlap(a, b)
    assert found.status == ("overlap" if np.shares_memory(array(a), array(b)) else "disjoint")
    if found.status == "overlap":
        assert_witnessed(found, a, b)


symbolic_views = views("k", "n", "k + 1", item_sizes=(1, 1, 2), rank=2)


@settings(max_examples=settings.default.max_examples // 2)
@given(symbolic_views, symbolic_views)
def test_symbolic_views_agree_with_every_value_of_their_symbols(a, b):
    found = overlap(a, b, ["0 <= k", "k < 4", "0 <= n", "n < 4"])
    points = [{"k": k, "n": n} for k, n in product(range(4), repeat=2)]
    meets = any(np.shares_memory(array(a, point), array(b, point)) for point in points)
    assert found.status == ("overlap" if meets else "disjoint")
    if meets:
        assert_witnessed(found, a, b)


@pytest.mark.parametrize(
    ("a", "b", "facts"),
    [
        (View(0, ["k"]), View("k", ["n - k"]), []),
        (View(0, ["n"], [2]), View(1, ["m"], [2]), []),
        (View("i*n", ["n"]), View("(i + 1)*n", ["n"]), []),
        (View("i*n", ["n"]), View("j*n", ["n"]), ["i != j"]),
        (View(0, ["m", "h"], ["2*h", 1]), View("h", ["m", "h"], ["2*h", 1]), []),
        (View(0, ["m", "k"], ["n", 1]), View("k", ["m", "n - k"], ["n", 1]), []),
        (View(0, ["n"], ["2*s"]), View("s", ["n"], ["2*s"]), ["s != 0"]),
        (View(3, [0]), View(0, ["n"]), []),
        (View(0, ["n"], item_size=4), View("4*n", [8]), []),
        (View(0, [10**9, 10**6], [2 * 10**6, 1]), View(10**6, [10**9, 10**6], [2 * 10**6, 1]), []),
    ],
    ids=str,
)
def test_disjoint(a, b, facts):
    assert overlap(a, b, facts).status == overlap(b, a, facts).status == "disjoint"


def test_the_witness_is_the_smallest():
    head, middle = View(0, ["k"], [1]), View(offset=4, shape=[4], strides=[1])
    found = overlap(head, middle, given=["0 <= k", "k <= 10"])
    assert (found.status, found.witness, found.element) == ("overlap", {"k": 5}, 4)
    assert overlap(head, middle, given=["k < 5"]).status == "disjoint"
    assert pickle.loads(pickle.dumps(found)) == found


def test_bare_names_are_int64():
    assert overlap(View("k", [1]), View(2**40, [2])).witness == {"k": 2**40}


def test_sympy_assumptions_are_facts():
    k = sympy.Symbol("k", integer=True, positive=True)
    assert overlap(View(k, [4]), View(0, [1])).status == "disjoint"


def test_an_undecided_question_is_unknown():
    a, b = View("p*p*p + q*q*q"), View("r*r*r")
    found = overlap(a, b, ["p > 0", "q > 0"], work_limit=1000)
    assert found.status == "unknown" and found.reason and found.witness is None


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: View(0, [2, 3], [1]),
        lambda: View(0, "n"),
        lambda: View(0, [-1]),
        lambda: View(0.5, [1]),
        lambda: View("k +", [1]),
        lambda: View(None, [1]),
        lambda: View(0, [1], item_size=0),
        lambda: overlap(View(), [1]),
        lambda: bool(overlap(View(), View())),
    ],
)
def test_bad_views_are_errors(misuse):
    with pytest.raises(FactfoldError):
        misuse()


def test_contradictory_facts_prove_nothing():
    with pytest.raises(UsageError, match="no values satisfy"):
        overlap(View("k", [1]), View("k", [1]), ["k < 0", "k > 0"])
