"""Which wishes are to blame when no plan fits: an unsat core, cut down until each is needed."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ..limits import Limits
from .methods import SearchOptions
from .search.api import conflicting_caps, find_any
from .search.problem import Problem
from .search.restrictions import Wish, granting

Item = TypeVar("Item")

_TIME_SHARE = 0.3  # Of what is left, for each question.
_CORE_WORK = 20_000_000


class Conflict(NamedTuple):
    """Wishes that no plan was found for. It is ``minimal`` if each smaller set has a plan."""

    labels: tuple[str, ...]
    proved: bool
    minimal: bool


def shrink(items: Sequence[Item], conflicts: Callable[[list[Item]], bool]) -> list[Item]:
    """Return a minimal part of some conflicting items that still conflicts, by QuickXplain.

    It halves the items, so a few culprits among many take few questions.
    """

    def needed(given: list[Item], is_new: bool, rest: Sequence[Item]) -> list[Item]:
        if is_new and conflicts(given):
            return []
        if len(rest) <= 1:
            return list(rest)
        left, right = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        from_right = needed([*given, *left], True, right)
        return needed([*given, *from_right], bool(from_right), left) + from_right

    return needed([], True, items) if items else []


def find_conflict(
    problem: Problem, wishes: Sequence[Wish], budget: int, proved: bool, options: SearchOptions
) -> Conflict | None:
    """Explain why ``problem`` has no plan that keeps the wishes; None if none is found anyway.

    ``proved`` says whether it is known that there is no such plan.
    """
    began = time.monotonic()
    backend = "auto" if options.backend == "none" else options.backend

    def limits(work: float | None) -> Limits:
        return Limits.start(options.remaining(began, _TIME_SHARE).time_limit, work)

    # The core is over the caps. A discard also orders tasks, so the model cannot guard it.
    caps, discards = [w for w in wishes if w.caps], [w for w in wishes if w.drops]
    core = conflicting_caps(
        granting(problem, discards),
        budget,
        [wish.caps for wish in caps],
        options.keep_order,
        limits(_CORE_WORK if options.work_limit is None else min(options.work_limit, _CORE_WORK)),
        backend,
    )
    suspects = [*(caps if core is None else (caps[at] for at in core)), *discards]
    proofs = {_labels(suspects): proved or core is not None}
    all_fit = True

    def conflicts(chosen: list[Wish]) -> bool:
        nonlocal all_fit
        own = limits(options.work_limit)
        fits, reason = find_any(
            granting(problem, chosen), budget, options.keep_order, own, options.seed, backend
        )
        if not fits and reason in ("optimal", "converged"):
            proofs[_labels(chosen)] = reason == "optimal"
            return True
        all_fit &= fits
        return False

    found = shrink(suspects, conflicts)
    if not found:
        return None
    is_proved = any(known and labels <= _labels(found) for labels, known in proofs.items())
    return Conflict(tuple(wish.label for wish in wishes if wish in found), is_proved, all_fit)


def _labels(wishes: Sequence[Wish]) -> frozenset[str]:
    return frozenset(wish.label for wish in wishes)
