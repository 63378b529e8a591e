import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import factfold as ff
from benchmarks.expressions import generate
from factfold.testing import assert_equivalent, terms
from tests.solver.prover.random_terms import INTEGERS, RandomTerms, box, points, value_at


@pytest.mark.parametrize(
    ("text", "facts", "result"),
    [
        ("(x*4 + y)/4", ["0 <= y", "y < 4"], "x"),
        ("x/8*8 + x % 8", [], "x"),
        ("i/n*n + i % n", ["n > 0"], "i"),
        ("(i/(h*w))*h*w + (i/w % h)*w + i % w", ["h > 0", "w > 0"], "i"),
        ("(a*b) % 8", ["a % 8 == 0"], "0"),
        ("(a + b)*(a - b) + b*b", [], "a*a"),
        ("min(x, 9) + max(y, y + 1)", ["x < 5"], "x + y + 1"),
        ("select(x < 3, x, x) <= x", [], "true"),
        ("let t = x + 1 in t - x", [], "1"),
        ("x/y*y", [], "x/y*y"),
        ("((uint8)x*2)/2", [], "(uint8)x*2/2"),
        ("(float32)x + 0.0f", [], "(float32)x + 0.0f"),
    ],
)
def test_results_are_as_small_as_expected(text, facts, result):
    found = ff.simplify(text, facts)
    assert ff.tree_size(found) <= ff.tree_size(ff.parse(result))
    assert_equivalent(result, found, facts)


@given(st.integers(0, 2**32).map(RandomTerms), st.sampled_from([ff.Sort.INT32] * 6 + INTEGERS))
def test_the_value_is_kept_at_every_point_that_meets_the_facts(random, sort):
    low = random.choice([-5, 0]) if sort.is_signed else 0
    facts = box("xy", sort, low, low + 9)[: random.choice([0, 1, 4, 4])]
    facts += [random.condition(sort, 2) for _ in range(random.randrange(2))]
    term = random.choice([random.number, random.number, random.condition])(sort, 4)
    everywhere = points(box("xy", sort, low, low + 9), low, low + 9)
    inside = [p for p in everywhere if all(value_at(fact, p) for fact in facts)]
    try:
        result = ff.simplify(term, facts, effort=random.choice(["fast", "normal", "normal"]))
    except ff.ContradictionError:
        assert not inside
    except ff.EvaluationError as error:
        assert "overflow" in str(error)
    else:
        assert ff.tree_size(result) <= ff.tree_size(term) and result.sort is term.sort
        for point in inside:
            assert value_at(term, point) in (None, value_at(result, point)), point


@given(terms())
def test_terms_of_every_type_keep_their_bits(term):
    try:
        result = ff.simplify(term)
    except ff.EvaluationError as error:
        assert "overflow" in str(error)
    else:
        assert_equivalent(term, result)


@pytest.mark.parametrize(("text", "facts"), [case[1:] for case in generate(3, seed=5)])
def test_each_step_of_an_explanation_keeps_the_value(text, facts):
    story = ff.explain(text, facts)
    assert story.result is ff.simplify(text, facts) and story.result_cost <= story.input_cost
    samples = ff.Facts(facts).samples(story.input, count=8)
    assert samples
    for step in story.steps:
        assert step.reason and (step.proof is None or step.proof.status == "proved")
        assert all(value_at(step.term, p) == value_at(story.input, p) for p in samples)
    assert not story.steps or story.steps[-1].term is story.result
    assert pickle.loads(pickle.dumps(story)).result is story.result


def test_costs_choose_between_equal_forms():
    assert str(ff.simplify("x*2", rules="twice: x*2 => x + x", costs={"*": 5})) == "(x + x)"
    assert str(ff.simplify("x + x", costs={"+": 5})) == "(x*2)"


def test_a_deep_term_is_simplified_without_recursion():
    term = x = ff.var("x")
    for step in range(4 * sys.getrecursionlimit()):
        term = ff.maximum(term, term - 1) + (1 if step % 2 else -1)
    assert ff.simplify(term) is x


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"given": ["x > 1", "x < 1"]}, ff.ContradictionError, "contradictory"),
        ({"effort": "hard"}, ff.UsageError, "'thorough'"),
        ({"costs": {"plus": 2}}, ff.UsageError, "not an operator"),
        ({"costs": {"+": 0}}, ff.UsageError, "positive"),
        ({"time_limit": -1}, ff.UsageError, "time_limit"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        ff.simplify("x + 1", **options)
