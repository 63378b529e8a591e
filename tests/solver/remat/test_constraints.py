"""The public encoding against exhaustive search, and through its SMT-LIB text."""

import math
from functools import reduce
from itertools import product

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

from factfold.display import render
from factfold.ir import (
    GraphBuilder,
    LimitError,
    Sort,
    UsageError,
    evaluate,
    maximum,
    minimum,
    select,
    tensor_type,
    var,
)
from factfold.solver import PlanError, UnsatisfiableError, plan, plan_constraints
from factfold.solver.limits import Limits
from factfold.solver.remat.formulas import encode_term
from factfold.solver.remat.search.backends import solve
from factfold.solver.remat.search.booleans import Model
from tests.solver.remat.programs import chain
from tests.solver.remat.test_wishes import assert_granted, optimum, random_case

WORK = 10**7
backends = pytest.mark.parametrize("backend", ["z3", "cpsat"])


def solve_text(text):
    """Z3's own optimizer on exported text: the cost and the values, or None."""
    optimizer = z3.Optimize(ctx=z3.Context())
    optimizer.from_string(text)
    if optimizer.check() != z3.sat:
        return None
    found = optimizer.model()
    values = {each.name(): found[each] for each in found.decls()}
    return values.pop("extra_cost").as_long(), {name: z3.is_true(x) for name, x in values.items()}


@settings(max_examples=settings.default.max_examples // 3)
@given(st.integers(0, 10**9), st.booleans(), st.sampled_from([None, 8]))
def test_the_text_and_the_solver_agree_with_exhaustive_search(seed, keep_order, stages):
    model, budget, wishes = random_case(seed)
    least = optimum(model, budget, keep_order, wishes)
    constraints = plan_constraints(model, budget, stages=stages, keep_order=keep_order, **wishes)
    exported = solve_text(constraints.to_smtlib())
    if exported is None:
        assert stages is None or least == math.inf
        with pytest.raises(UnsatisfiableError):
            constraints.solve(work_limit=WORK)
        return
    theirs, ours = constraints.to_plan(exported[1]), constraints.solve(work_limit=WORK)
    assert theirs.trace.extra_cost == ours.trace.extra_cost == exported[0] >= least
    assert exported[0] == least or (stages is None and not ours.optimal and ours.covered)
    assert_granted(theirs, **wishes)


@backends
def test_added_constraints_shape_the_plan(backend):
    free = plan_constraints(chain(6), "75%")
    first = free.solve(backend=backend, work_limit=WORK)
    name = first.schedule[first.repeats[0]]
    once = free.add(free.runs(name) == 1).solve(backend=backend, work_limit=WORK)
    assert first.optimal and once.schedule.count(name) == 1 and free.added == ()

    lean = free.add(free.resident_bytes("g4") <= 2408).solve(backend=backend, work_limit=WORK)
    step = lean.schedule.index("loss")
    held = (b for b, first, last in lean.trace.lifetimes if first <= step < last)
    assert sum(lean.trace.sizes[buffer] for buffer in held) <= 2408
    assert lean.overhead > first.overhead
    assert not lean.optimal and lean.covered == (free.family,) and free.family in str(lean)


def test_costs_lost_to_rounding_cover_no_family():
    b, byte = GraphBuilder(), [tensor_type([8], "int8")]
    held = [b.opaque("f", [], byte, cost=cost)[0] for cost in (1, 2)]
    wide = b.opaque("g", [], [], cost=10**18, workspace=16, side_effects=True)
    b.opaque("h", [*held, *wide], [])
    constraints = plan_constraints(b.build(), 24)
    assert "rounded down" in constraints.to_smtlib()
    solved = plan(b.build(), 24, keep_order=True, method="solver", work_limit=WORK)
    assert not constraints.solve(work_limit=WORK).covered and not solved.covered


def test_a_constraint_may_be_text():
    constraints = plan_constraints(chain(4), "100%")
    held = constraints.resident_at("a1", "loss")
    assert held in constraints.variables and held.payload == "resident_at.a1.4"
    assert constraints.add("!resident_at.a1.4").solve().schedule.count("a1") == 2


@backends
def test_a_minimal_set_of_constraints_is_blamed(backend):
    free = plan_constraints(chain(6), "100%", keep=["a0", "a2"])
    constraints = free.add(free.runs("a4") <= 2, ~free.resident_at("a2", "loss"))
    with pytest.raises(UnsatisfiableError, match="drop one of these") as caught:
        constraints.solve(backend=backend, work_limit=WORK)
    assert caught.value.proved
    assert caught.value.conflict == ("keep 'a2'", constraints.wishes[-1])


def test_a_write_hazard_forbids_a_recomputation():
    b = GraphBuilder()
    x = b.input("x", [100])
    y = x.exp().named("y")
    total = b.apply("add_", x, y.exp()).sum().named("total")
    constraints = plan_constraints(b.build(y * total), "1MB")
    with pytest.raises(UnsatisfiableError):
        constraints.add(~constraints.resident_at("y", "total")).solve()
    assert "write hazards" in render(constraints)["text/html"]


def test_a_solution_is_checked_before_it_becomes_a_plan():
    constraints = plan_constraints(chain(6), "75%")
    with pytest.raises(PlanError, match="over the budget"):
        constraints.to_plan({})
    values = solve_text(constraints.to_smtlib())[1]
    with pytest.raises(PlanError, match="breaks the constraint"):
        constraints.add(constraints.resident_bytes("loss") <= 800).to_plan(values)


def test_any_name_gives_standard_smtlib():
    b = GraphBuilder("a\nb")
    y = b.input("x", [10]).exp().named("größe.1")
    constraints = plan_constraints(b.build(y * y.exp().exp().sum()), "1MB", discard=[y])
    text = constraints.to_smtlib(minimize=False)
    assert text.isascii() and "minimize" not in text
    assert constraints.to_plan(solve_text(text)[1]).schedule.count("größe.1") > 1


def test_with_no_effort_the_answer_is_the_warm_start_if_that_is_a_solution():
    constraints = plan_constraints(chain(10), "75%")
    found = constraints.solve(work_limit=0)
    assert found.improvements[-1].stage == "start" and not found.covered
    with pytest.raises(UnsatisfiableError, match="allow more") as caught:
        constraints.add(constraints.resident_bytes("g8") <= 2408).solve(work_limit=0)
    assert not caught.value.proved


def test_a_start_is_a_hint_and_the_page_shows_the_variables():
    constraints = plan_constraints(chain(6), "75%")
    start = plan(chain(6), "75%", keep_order=True, work_limit=5000)
    assert constraints.solve(start=start, work_limit=WORK).overhead <= start.overhead
    page = render(constraints)["text/html"]
    assert "computed_at" in page and "0: a0" in page and constraints.family.split()[0] in page


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda c: c.add(var("other", Sort.BOOL)), "no variable of these constraints"),
        (lambda c: c.add(c.runs("a1")), "must be a boolean"),
        (lambda c: c.add(c.runs("a1") % 2 == 0), "cannot encode"),
        (lambda c: c.computed_at("a9", 0), "has no top-level 'a9'"),
        (lambda c: c.computed_at("a1", 99), "no stage 99"),
        (lambda c: c.resident_at("x", 1), "the caller owns it"),
        (lambda c: c.solve(backend="none"), "needs a backend"),
        (lambda c: plan_constraints(c.model, "90%", stages=0), "from 1 up"),
    ],
)
def test_misuse_is_refused(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse(plan_constraints(chain(4), "90%"))


def test_a_model_too_large_to_build_is_refused():
    with pytest.raises(LimitError, match="pass stages="):
        plan_constraints(chain(4), "90%", stages=10**6)


BITS = [var(name, Sort.BOOL) for name in "pqr"]
NUMBERS = st.recursive(
    st.builds(select, st.sampled_from(BITS), st.integers(-3, 3), st.integers(-3, 3)),
    lambda inner: st.builds(
        lambda combine, a, b: combine(a, b),
        st.sampled_from([lambda a, b: a + b, lambda a, b: a - b * a, minimum, maximum]),
        inner,
        inner,
    ),
    max_leaves=3,
)
COMPARISONS = st.builds(
    lambda name, a, b: getattr(a, f"__{name}__")(b),
    st.sampled_from(["lt", "le", "gt", "ge", "eq", "ne"]),
    NUMBERS,
    NUMBERS,
)
FORMULAS = st.one_of(
    st.builds(lambda a, b: ~a | b, COMPARISONS, COMPARISONS),
    st.builds(select, COMPARISONS, COMPARISONS, st.sampled_from(BITS)),
    st.builds(lambda a, b: (a == b) & a, COMPARISONS, st.sampled_from(BITS)),
)


@settings(max_examples=settings.default.max_examples // 3)
@given(FORMULAS)
def test_an_encoded_term_is_true_exactly_where_the_term_is(term):
    model = Model()
    literals = {bit: model.new() for bit in BITS}
    encoded, wrong = encode_term(model, term, literals.get), []
    for row in product((False, True), repeat=3):
        chosen = [x if value else -x for x, value in zip(literals.values(), row, strict=True)]
        truth = evaluate(term, dict(zip("pqr", row, strict=True)))
        wrong.append(reduce(model.both, chosen, -encoded if truth else encoded))
    assert not solve(model, "cpsat", Limits(), WORK).impossible
    model.require_any(*wrong)
    assert solve(model, "cpsat", Limits(), WORK).impossible
