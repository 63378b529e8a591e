"""The shortest conditions that send each shape to the first plan that fits it."""

from collections.abc import Iterator, Sequence

from factfold.ir import Branching, Sort, Term, all_of, as_size, const, evaluate, free_variables
from factfold.solver import Plan, ShapeRange, SymbolicPeak

from ..specialization.entry_points import simplify_specializations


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
        if remaining.find(*peak.limits(budget)).verdict == "proved":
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
        if shapes.find(*others, ~limit).verdict == "proved":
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
    return threshold if shapes.find(threshold != limit).verdict == "proved" else limit
