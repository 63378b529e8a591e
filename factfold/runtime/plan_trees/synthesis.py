"""``plan_tree``: from a graph, a budget and a range of shapes to a proved tree of plans."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from factfold.ir import (
    Branching,
    Given,
    Graph,
    Sort,
    Term,
    UsageError,
    Value,
    all_of,
    as_size,
    const,
    evaluate,
    free_variables,
    parse_budget,
)
from factfold.rewrite import simplify_specializations
from factfold.solver import (
    MemoryModel,
    Plan,
    ShapeRange,
    SymbolicPeak,
    as_model,
    check_plan,
    shape_range,
    symbolic_peak,
)

from .branches import RangeError
from .searches import Searches
from .tree import PlanTree, assemble

if TYPE_CHECKING:
    from .pool import Pool

MAX_BRANCHES = 64
_PLANS_PER_BRANCH = 2
_SPARE_SEARCHES = 3  # The time of so many searches is kept for the conditions and the proof.


def plan_tree(
    graph: Graph | MemoryModel,
    budget: int | str,
    given: Given = (),
    *,
    max_branches: int = 8,
    parts: Sequence[Sequence[str | Value]] | None = None,
    time_limit: float | None = None,
    work_limit: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    tile: bool | None = False,
) -> PlanTree:
    """Return plans for a graph, with a proof that one fits at every shape that the facts allow.

    ``given`` and the graph's own facts must bound every symbol that a size depends on. A budget
    such as ``"35%"`` is a share of the highest unplanned peak in the range. The branches are chosen
    to make uniformly drawn shapes cheap. ``time_limit`` is for the whole call and ``work_limit``
    for each search; without a time limit, the same seed gives the same tree. Once the range is
    covered, Ctrl-C ends the searches and returns the tree so far. ``RangeError`` names a shape
    for which no plan was found. With ``tile`` each branch gets the tiling that suits it; with None,
    only if no tree is found otherwise.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = b.apply("exp", b.input("x", ["n"]), name="y")
    >>> s = b.apply("sum", b.apply("exp", b.apply("exp", y)))
    >>> tree = plan_tree(b.build(b.apply("sum", y * s)), 1000, given=["1 <= n", "n <= 100"])
    >>> tree.branches[0]
    if n <= 83: no extra compute
    >>> tree.plan_at({"n": 90}).peak
    724
    """
    from .cover import cover
    from .pool import Pool

    if not isinstance(max_branches, int) or not 1 <= max_branches <= MAX_BRANCHES:
        raise UsageError(f"max_branches must be from 1 to {MAX_BRANCHES}, not {max_branches!r}")
    model = as_model(graph, parts)
    searches = Searches(model, time_limit, work_limit, seed, False if tile is None else tile)
    shapes = shape_range(model, given)
    unplanned = highest_unplanned(model, shapes)
    limit = parse_budget(budget, unplanned.peak)
    unplanned = searches.with_room(unplanned)
    pool = Pool(unplanned, shapes, limit, seed)
    try:
        chosen = cover(pool, searches, max_branches)
    except RangeError:
        if tile is not None:
            raise
        searches.tile, pool = True, Pool(unplanned, shapes, limit, seed)
        chosen = cover(pool, searches, max_branches)
    with searches.catching_ctrl_c():
        _add_cheaper_plans(pool, searches, _PLANS_PER_BRANCH * (max_branches - 1), progress)
    with searches.catching_ctrl_c(), contextlib.suppress(RangeError):  # The first cover stands.
        chosen = cover(pool, searches, max_branches)
    cases = [
        (condition, _within_budget(plan, shapes.assume(condition), limit))
        for condition, plan in ordered_cases([(c.plan, c.peak) for c in chosen], shapes, limit)
    ]
    tree = assemble(model, limit, shapes, cases)
    for obligation in tree.proof.obligations:
        if obligation.status != "proved":
            message = f"cannot prove the tree ({obligation}): narrow the range"
            raise RangeError(message, obligation.counterexample)
    return replace(tree, stop_reason="interrupted") if searches.interrupted else tree


def highest_unplanned(model: MemoryModel, shapes: ShapeRange) -> Plan:
    """Return the graph's own order, at the shape of a bounded range where its peak is highest."""
    shapes.require_bounds()
    found = shapes.find()
    if found.shape is None:
        raise RangeError(f"cannot find a shape that meets {shapes}: state that more simply", None)
    peak = symbolic_peak(check_plan(model, shape=found.shape), shapes)
    return check_plan(model, shape=shapes.highest(peak.term).shape or found.shape)


def _add_cheaper_plans(pool: Pool, searches: Searches, count: int, progress: bool | None) -> None:
    from tqdm.auto import tqdm

    # Halves first, then quarters and so on, so that stopping early leaves an even spread.
    places = sorted(range(1, count + 1), key=lambda place: -(place & -place))
    targets = pool.by_pressure([(place - 0.5) / count for place in places])
    hidden = None if progress is None else not progress
    for done, shape in enumerate(tqdm(targets, "plan tree", disable=hidden, leave=False, delay=1)):
        if searches.spent:
            return
        best = pool.fitting(shape)[0]
        if best.extra.any():
            share = 1 / (len(targets) - done + _SPARE_SEARCHES)
            pool.add(searches.at(shape, pool.budget, share, start=best.plan))


def _within_budget(plan: Plan, region: ShapeRange, budget: int) -> Plan:
    """Show the unplanned order, the one plan not made for the budget, at a shape where it fits."""
    if plan.peak <= budget:
        return replace(plan, budget=budget)
    peak = symbolic_peak(plan, region)
    shape = region.assume(*peak.limits(budget)).highest(peak.term).shape
    return check_plan(plan.model, plan.part_schedules, budget, shape=shape)


def ordered_cases(
    plans: Sequence[tuple[Plan, SymbolicPeak]], shapes: ShapeRange, budget: int
) -> list[tuple[Term, Plan]]:
    """Return a condition for each plan that is ever the first to fit; the last is ``true``.

    The plans must cover the range between them.
    """
    tree = Branching(plans[-1][0], sorts=shapes.symbols, default=Sort.INT64)
    for condition, plan in _regions(plans, shapes, budget):
        tree.specialize(condition, plan)
    tree = simplify_specializations(tree, shapes.facts)
    cases = [(branch.condition, branch.definition.body) for branch in tree.specializations]
    return [*cases, (const(True), tree.body)]


def _regions(
    plans: Sequence[tuple[Plan, SymbolicPeak]], remaining: ShapeRange, budget: int
) -> Iterator[tuple[Term, Plan]]:
    for plan, peak in plans:
        if remaining.find(*peak.limits(budget)).status == "proved":
            continue  # Earlier plans take every shape that it fits.
        limits = _binding_limits(peak, remaining, budget)
        condition = all_of(dict.fromkeys(_as_threshold(limit, remaining) for limit in limits))
        yield condition, plan
        remaining = remaining.assume(~condition)


def _binding_limits(peak: SymbolicPeak, shapes: ShapeRange, budget: int) -> list[Term]:
    """Return few of the steps' limits that, within ``shapes``, imply all the others."""
    limits = peak.limits(budget)
    kept: list[Term] = []
    while not (proof := peak.prove_within(budget, *shapes.facts, *kept)):
        if proof.counterexample is None:
            return list(limits)
        memory = [evaluate(step, proof.counterexample, overflow="exact") for step in peak.memory]
        kept.append(limits[memory.index(max(memory))])
    for limit in kept[:-1]:
        others = [other for other in kept if other is not limit]
        if shapes.find(*others, ~limit).status == "proved":
            kept = others
    return kept


def _as_threshold(limit: Term, shapes: ShapeRange) -> Term:
    """Write a limit on a growing function of one symbol as ``n <= 212``."""
    symbols = list(free_variables(limit).values())
    if len(symbols) != 1 or symbols[0].sort is Sort.BOOL:
        return limit
    last = shapes.assume(limit).highest(as_size(symbols[0])).shape
    if last is None:
        return limit
    threshold = symbols[0] <= last[symbols[0].payload]
    return threshold if shapes.find(threshold != limit).status == "proved" else limit
