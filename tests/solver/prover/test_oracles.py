"""The tiers against brute force and against each other, over every integer type and operator."""

from unittest import mock

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

import factfold as ff
from factfold.solver.prover.scope import Scope, scope_of
from factfold.testing import points as points_of
from factfold.testing import terms
from tests.solver.prover.random_terms import INTEGERS, RandomTerms, box, points, value_at

randoms = st.integers(0, 2**32).map(RandomTerms)
sorts = st.sampled_from([ff.Sort.INT32] * 6 + INTEGERS)


def small_world(random, sort):
    """Facts over a small box, and every point that meets them."""
    low = random.choice([-6, -2, 0, 1]) if sort.is_signed else random.choice([0, 1])
    facts = box("xy", sort, low, low + 9)
    facts += [random.condition(sort, 2) for _ in range(random.randrange(3))]
    return facts, list(points(facts, low, low + 9))


def values_where_facts_hold(term, facts, everywhere, wrapping):
    inside = (p for p in everywhere if all(value_at(fact, p, wrapping) for fact in facts))
    return {value_at(term, point, wrapping) for point in inside} - {None}


@settings(max_examples=4 * settings().max_examples)
@given(randoms, sorts, st.booleans())
def test_no_cheap_tier_proves_a_claim_that_just_fails(random, sort, wrapping):
    facts, everywhere = small_world(random, sort)
    term = random.number(sort, 4)
    values = values_where_facts_hold(term, facts, everywhere, wrapping)
    values = {value for value in values if sort.min <= value <= sort.max}
    if values:
        low, high = ff.bounds(term, facts, wrapping=wrapping)
        assert (low is None or low <= min(values)) and (high is None or max(values) <= high)
        false = [term < max(values), term > min(values), term != random.choice(sorted(values))]
        # Without samples, nothing hides a wrong step of the normal form or the bounds.
        with mock.patch.object(Scope, "can_sample", return_value=False):
            for claim in false:
                assert not ff.prove(claim, facts, wrapping=wrapping, work_limit=0)
        scope_of.cache_clear()


@given(randoms, sorts, st.booleans())
def test_answers_agree_with_enumeration_and_with_z3(random, sort, wrapping):
    facts, everywhere = small_world(random, sort)
    claim = random.condition(sort, 3)
    proof = ff.prove(claim, facts, wrapping=wrapping, check=True, work_limit=300_000)
    truths = values_where_facts_hold(claim, facts, everywhere, wrapping)
    if proof.status == "proved":
        assert False not in truths and not (proof.contradictory and truths)
    if proof.status == "refuted":
        point = {"x": 0, "y": 0} | proof.counterexample
        assert values_where_facts_hold(claim, facts, [point], wrapping) == {False}


def z3_answer(script):
    solver = z3.Solver(ctx=z3.Context())
    solver.from_string(script)
    return str(solver.check())


def has_value(term, value):
    return term != term if value != value else term == ff.const(value, term.sort)


def assert_z3_computes_the_evaluators_value(term, point, wrapping):
    value = value_at(term, point, wrapping)
    if value is None or not (term.sort.is_float or term.sort.min <= value <= term.sort.max):
        return
    variables = ff.free_variables(term)
    # Equality cannot tell the zeros apart, and the bits of a NaN are unspecified.
    if any(v.sort.is_float and not abs(point[name]) > 0 for name, v in variables.items()):
        return
    pins = [has_value(variables[name], point[name]) for name in variables]
    assert z3_answer(ff.to_smtlib(~has_value(term, value), pins, wrapping=wrapping)) == "sat"
    assert ff.prove(has_value(term, value), pins, wrapping=wrapping).status != "refuted"


@given(randoms, st.sampled_from(INTEGERS), st.booleans())
def test_the_integer_encoding_is_exact(random, sort, wrapping):
    term = random.number(sort, 3)
    point = {name: random.integer(sort) for name in "xy"}
    value = value_at(term, point, wrapping)
    if value is not None and sort.min <= value <= sort.max:
        pins = [ff.var(name, sort) == point[name] for name in "xy"]
        assert z3_answer(ff.to_smtlib(term == value, pins, wrapping=wrapping)) == "unsat"
        assert z3_answer(ff.to_smtlib(term != value, pins, wrapping=wrapping)) == "sat"


@pytest.mark.parametrize("sort", [ff.Sort.FLOAT32, ff.Sort.FLOAT64])
@settings(max_examples=settings().max_examples // 2)
@given(random=randoms, data=st.data())
def test_the_float_encoding_allows_what_the_evaluator_computes(sort, random, data):
    term = random.float_operation(sort)
    assert_z3_computes_the_evaluators_value(term, data.draw(points_of(term)), wrapping=False)


@given(st.data())
def test_no_claim_of_mixed_types_is_proved_where_it_fails(data):
    claim = data.draw(terms("bool", max_depth=2))
    point = data.draw(points_of(claim))
    if (value := value_at(claim, point)) is not None:
        assert not ff.prove(~claim if value else claim, work_limit=50_000)
