"""Places a plan's copies in one buffer, and plans tighter when they do not fit."""

import time
from collections.abc import Callable
from dataclasses import replace

from ..packing.api import pack
from ..packing.placement import NoPlacementError
from .methods import SearchOptions
from .plan import Plan, arena_buffers
from .search.results import BudgetError

_ROUNDS = 8
_SEARCH_SHARE, _PACKING_SHARE = 0.5, 0.3  # Of the time left, so that later rounds get some.

Replan = Callable[[int | None, SearchOptions, Plan | None], Plan]


def fit_arena(replan: Replan, capacity: int | None, alignment: int, method: SearchOptions) -> Plan:
    """Return a plan with a placement in ``capacity`` bytes; for None, in as few as are found."""
    began = time.monotonic()
    first = found = replan(capacity, method.remaining(began, _SEARCH_SHARE), None)
    lowest, can_tighten = None, True
    for attempt in range(_ROUNDS):
        limits = method.remaining(began, _PACKING_SHARE if capacity and can_tighten else 1.0)
        interrupted = found.stop_reason == "interrupted"
        try:
            placed = pack(
                arena_buffers(found),
                capacity,
                alignment=alignment,
                time_limit=limits.time_limit,
                work_limit=0 if interrupted else limits.work_limit,
                seed=method.seed,
            )
        except NoPlacementError as failure:
            best = failure.best
        else:
            # Only the first bound speaks of the whole arena; the others assumed less room.
            bound = first.lower_bound if placed.capacity <= first.budget else 0.0
            if found is not first or placed.capacity > first.budget:
                found = replace(found, covered=())
            return replace(found, budget=placed.capacity, lower_bound=bound, arena=placed)
        if interrupted:
            raise KeyboardInterrupt
        lowest = best if lowest is None or best.height < lowest.height else lowest
        if capacity is None or not can_tighten:
            break
        # Gaps that a weak packing leaves would overstate the cut, so it grows from a small one.
        cut = min(best.height - capacity, 1 + (capacity << attempt) // 100) << attempt // 2
        try:
            tighter = max(found.peak - cut, 0)
            found = replan(tighter, method.remaining(began, _SEARCH_SHARE), found)
        except BudgetError as error:
            schedules = found.model.node_schedule(error.schedule)
            trace = found.model.trace(schedules, found.shape)
            if max(trace.memory) <= capacity:
                found = replace(first, part_schedules=schedules, trace=trace)
            can_tighten = False
    assert lowest is not None
    raise NoPlacementError(
        f"plans fit {capacity} bytes, but none was placed in an arena of that size with alignment "
        f"{alignment}; this is not proved impossible. The lowest placement needs {lowest.height} "
        "bytes: raise the budget to that, lower the alignment, or search for longer",
        False,
        lowest,
    )
