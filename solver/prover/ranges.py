"""Constant bounds on a term, by asking the tiers whether candidate bounds hold."""

from collections.abc import Callable

from factfold.ir import Term, is_mistyped, postorder

from .atoms import HUGE
from .elimination import shows
from .forms import Form, scale, shift
from .knowledge import Knowledge
from .results import Interval
from .scope import Scope


def find_bounds(scope: Scope, term: Term) -> Interval:
    if is_mistyped(term):
        return Interval(None, None)
    normalizer = scope.normalizer()
    form = normalizer.read(postorder(term))
    low = _least(normalizer.known, form)
    high = _least(normalizer.known, scale(form, -1))
    return Interval(low, None if high is None else -high)


def _least(known: Knowledge, form: Form) -> int | None:
    """The greatest lower bound that the bounds tier shows."""

    def holds(bound: int) -> bool:
        return shows(known, shift(form, -bound))

    low, high = known.close_span(form)
    if low <= -HUGE and not holds(-HUGE):
        return None
    low, high = int(max(low, -HUGE)), int(min(high, HUGE))
    return _greatest(holds, low + 1, high) if low < high and holds(low + 1) else low


def _greatest(holds: Callable[[int], bool], good: int, limit: int) -> int:
    """Bisect, but gallop out from 0 first: true bounds are mostly far smaller than intervals."""
    while good < limit:
        middle = (good + limit + 1) // 2
        if good < 0 < limit:
            middle = 0
        elif good >= 0:
            middle = min(middle, 4 * good + 1)
        else:
            middle = max(middle, 4 * limit)
        if holds(middle):
            good = middle
        else:
            limit = middle - 1
    return good
