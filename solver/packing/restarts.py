"""Many short searches in different orders, which beat one long search by a wide margin."""

import itertools
import math

import numpy as np

from ..limits import Limits
from . import kernel
from .sections import Group, Ints

_RULES = (kernel.CONTESTED, kernel.FEWEST, kernel.ANYWHERE)
_ORDERS = 4
_CYCLE = len(_RULES) * _ORDERS
_FAILURES_PER_RUN = 100
_CELLS_PER_CALL = 10_000_000  # Some milliseconds, after which the clock and Ctrl-C are heard.


class RestartSearch:
    """Looks for a placement of one group within one capacity. It can be resumed."""

    def __init__(self, group: Group, capacity: int, seed: int) -> None:
        self.impossible = False
        self._group = group
        self._capacity = capacity
        self._random = np.random.default_rng(seed)
        self._runs = itertools.count()
        loads = group.loads()
        self._weight = np.ones(len(loads))
        self._length = group.end - group.first
        self._crowding = np.array([loads[a:b].max() for a, b in zip(*group[:2], strict=True)])

    def run(self, limits: Limits, restarts: float = math.inf) -> Ints | None:
        """Return offsets, or None when the limits or restarts are spent or none can exist."""
        while restarts > 0 and limits.has_room() and not self.impossible:
            restarts -= 1
            run = next(self._runs)
            if (offsets := self._dive(run, limits)) is not None:
                return offsets
            if (run + 1) % _CYCLE == 0:
                self.impossible |= self._window_is_impossible(run, limits)
        return None

    def _window_is_impossible(self, run: int, limits: Limits) -> bool:
        """Search a few sections that often fail on their own, where a proof is much shorter."""
        sections = len(self._weight)
        share = np.log1p(self._weight)
        centre = int(self._random.choice(sections, p=share / share.sum()))
        radius = int(self._random.integers(2, 12))
        window = self._group.window(max(centre - radius, 0), min(centre + radius, sections))
        search = RestartSearch(window, self._capacity, seed=run)
        search._dive(run + 1, limits)
        return search.impossible

    def _dive(self, run: int, limits: Limits) -> Ints | None:
        cycle = run // _CYCLE
        state = kernel.new_state(self._group, _FAILURES_PER_RUN * _luby(cycle + 1))
        rank = self._rank(run % _ORDERS, noise=0.3 if cycle else 0.0)
        rule = _RULES[run % len(_RULES)]
        self._weight = 0.3 + 0.7 * self._weight  # Old failures fade.
        outcome = kernel.PAUSED
        while outcome == kernel.PAUSED and limits.has_room():
            steps = int(min(_CELLS_PER_CALL // self._length.sum() + 1, limits.work_left))
            state.counts[2] = 0
            outcome = kernel.compiled_advance()(
                self._group, state, self._capacity, rank, self._weight, rule, steps
            )
            limits.spent += int(state.counts[2])
        self.impossible = outcome == kernel.EXHAUSTED
        return state.offset if outcome == kernel.SOLVED else None

    def _rank(self, order: int, noise: float) -> Ints:
        """Rank buffers by lifetime, area and the load of their fullest section, in some order."""
        length = self._length * self._random.lognormal(0, noise, len(self._length))
        area, crowding = length * self._group.size, self._crowding
        # The last key counts most.
        keys = [
            (crowding, area, length),
            (length, area, crowding),
            (area, length, crowding),
            (area,),
        ]
        return np.argsort(np.lexsort([-key for key in keys[order]]))


def _luby(index: int) -> int:
    """Return a term of 1, 1, 2, 1, 1, 2, 4, ..., which grows, so the search is complete."""
    while index & (index + 1):
        index -= (1 << (index.bit_length() - 1)) - 1
    return (index + 1) // 2
