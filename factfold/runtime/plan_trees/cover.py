"""CEGIS: plan wherever the prover finds a shape that no plan fits."""

import contextlib
from dataclasses import replace

from factfold.ir import all_of
from factfold.solver import BudgetError

from .branches import RangeError, shape_text
from .pool import PlanCandidate, Pool, Shape
from .searches import Searches

_SHARE_OF_TIME = 0.12
_MOST_WITNESSES = 200


def cover(pool: Pool, searches: Searches, most: int) -> list[PlanCandidate]:
    """Return at most so many plans, cheapest first, that are proved to cover the range."""
    while True:
        chosen = pool.choose(most)
        if not pool.covers_witnesses(chosen):
            chosen = _widen(pool, searches, most)
        shape = _uncovered(pool, chosen)
        if shape is None:
            return chosen
        if len(pool.witnesses) >= _MOST_WITNESSES:
            raise _too_few_branches(shape, most)
        pool.add_witness(shape)
        if not pool.fitting(shape):
            _plan_at(pool, searches, shape)


def _uncovered(pool: Pool, chosen: list[PlanCandidate]) -> Shape | None:
    """Return the hardest shape that none of the plans fits: its plan is likely to fit others."""
    rest = pool.shapes.assume(*(~all_of(c.peak.limits(pool.budget)) for c in chosen))
    # One plan that fits everywhere, as is usual, is much quicker to prove than a patchwork.
    if chosen and chosen[-1].peak.prove_within(pool.budget):
        return None
    found = rest.highest(pool.unplanned.peak.term)
    if found.status == "unknown":
        raise RangeError(
            f"cannot decide whether the plans cover the range ({found.reason}): "
            "narrow the range, or state its facts more simply",
            None,
        )
    return found.shape


def _plan_at(pool: Pool, searches: Searches, shape: Shape) -> None:
    try:
        pool.add(searches.at(shape, pool.budget, _SHARE_OF_TIME))
    except BudgetError as error:
        message = f"the range includes the shape {shape_text(shape)}, where {error}"
        raise RangeError(message, shape, error.proved) from error


def _widen(pool: Pool, searches: Searches, most: int) -> list[PlanCandidate]:
    """The witnesses need too many plans: make plans that fit several, at a higher cost."""
    fitting = [pool.fitting(shape)[0].plan for shape in pool.witnesses]
    finest = max(fitting, key=lambda plan: len(plan.model.tasks))
    with contextlib.suppress(BudgetError):
        pool.add(searches.at_all(pool.witnesses, pool.budget, _SHARE_OF_TIME, finest))
    for shape in pool.witnesses[::-1]:
        if pool.covers_witnesses(chosen := pool.choose(most)):
            return chosen
        leanest = searches.at(shape, None, _SHARE_OF_TIME, start=pool.fitting(shape)[0].plan)
        pool.add(replace(leanest, budget=pool.budget, lower_bound=0.0, peak_bound=None, covered=()))
    if pool.covers_witnesses(chosen := pool.choose(most)):
        return chosen
    missed = (s for n, s in enumerate(pool.witnesses) if all(n not in c.witnesses for c in chosen))
    raise _too_few_branches(next(missed), most)


def _too_few_branches(shape: Shape, most: int) -> RangeError:
    return RangeError(
        f"found no {most} plans that cover the range between them; {shape_text(shape)} is left "
        "over: raise max_branches or the budget",
        shape,
    )
