"""Unknown divisors, digits, rings that wrap, and sizes through floats."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import factfold as ff
from factfold.solver.prover.scope import Scope, scope_of


@pytest.mark.parametrize(
    ("claim", "facts"),
    [
        ("(x*c + y) % c == y % c", []),
        ("(x*n + y) % c == y % c", ["n % c == 0", "c > 0"]),
        ("(x*n + y) % c == y % c", ["n == k*c", "c > 0"]),
        ("i % a + a*((i/a) % 6) == i % (a*6)", ["a > 0"]),
        ("i/4/a == i/(a*4)", ["a > 0"]),
        ("floor_mod(x - floor_mod(x, y), y) == 0", ["y != 0"]),
        ("trunc_div(trunc_div(x, a), b) == trunc_div(x, a*b)", []),
        ("x*a/b == x*(a/b)", ["a % b == 0 || x == 0 || x == 1"]),
        ("select(c < 0, 0 - (uint32)y*(uint32)z, y*(uint32)w) == y*select(c < 0, 0 - z, w)", []),
        ("(uint64)x/(uint64)y*y + x % y == x", ["y != 0"]),
        ("int32(float64(n*8)/4.0) == n*2", ["0 <= n", "n <= 4096"]),
    ],
)
def test_proved(claim, facts):
    assert ff.prove(claim, facts, work_limit=200_000)


@pytest.mark.parametrize(
    ("claim", "facts"),
    [
        ("(x*n + y) % c == y % c", ["c % n == 0", "c > 0"]),
        ("i % a + a*((i/a) % 6) == i % (a*6)", []),
        ("x*a/b == x*(a/b)", ["a % b == 0 || x == 2"]),
        ("(uint8)x/(uint8)y*y + x % y == x", []),
        ("(uint8)x*(uint8)y/y == x", ["y != 0"]),
        ("trunc_div(700, x) + 7/0 + floor_mod(-5, 3) != 3 || !(2 < 3)", []),
        ("int32(float32(n)) == n", ["0 <= n", "n <= 20000000"]),
    ],
)
def test_refuted(claim, facts):
    assert ff.prove(claim, facts).status == "refuted"


def digits(random, depth):
    if not depth:
        return random.choice(["x", "x", "a", "b", "2", "x*a + b"])
    inner, size = digits(random, depth - 1), random.choice(["a", "b", "a*b", "2", "a*2", "-3"])
    form = random.choice(
        [
            *("({})/({})", "({}) % ({})", "({})*({})", "floor_div({}, {})", "floor_mod({}, {})"),
            *("trunc_div({}, {})", "trunc_mod({}, {})", "{} + {}"),
        ]
    )
    return form.format(inner, size)


@given(st.randoms(use_true_random=False))
def test_no_near_miss_among_digits_is_proved_and_simplifying_keeps_them(random):
    signs = ["a > 0", "b > 0", "a < 0 || b == 2", "b != 0", "x >= 0", "b % a == 0"]
    facts = [fact for fact in signs if random.random() < 0.4]
    axes = np.meshgrid(range(-13, 14), range(-4, 5), range(-4, 7), indexing="ij")
    grid = dict(zip("xab", axes, strict=True))
    inside = np.broadcast_to(
        ff.evaluate_array(ff.all_of(map(ff.parse, facts)), grid), axes[0].shape
    )
    terms = [ff.parse(digits(random, random.choice([1, 2, 2, 3]))) for _ in range(5)]
    values = {t: np.broadcast_to(ff.evaluate_array(t, grid), inside.shape)[inside] for t in terms}
    pairs = [(s, t) for s, t in itertools.combinations(values, 2) if (values[s] != values[t]).any()]
    # Without samples, nothing hides a wrong step of the normal form or the bounds.
    with mock.patch.object(Scope, "can_sample", return_value=False):
        for s, t in sorted(pairs, key=lambda pair: (values[pair[0]] != values[pair[1]]).sum())[:1]:
            assert not ff.prove(s == t, facts, work_limit=0)
    scope_of.cache_clear()
    total = terms[0] + terms[1]
    same = ff.simplify(total, facts, effort="fast") == total
    assert np.broadcast_to(ff.evaluate_array(same, grid), inside.shape)[inside].all()
