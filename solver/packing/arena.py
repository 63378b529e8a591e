"""The best placement so far of each independent group, and the ways to lower it."""

from collections.abc import Hashable, Sequence

from .buffer import Buffer
from .effort import Effort
from .greedy import greedy_placements
from .sections import Group, Ints, split

_RESTARTS_PER_TARGET = 12


class Arena:
    """Holds a valid placement from the start, so stopping at any moment loses nothing."""

    def __init__(
        self, buffers: Sequence[Buffer], alignment: int, goal: int, effort: Effort, seed: int
    ) -> None:
        self._buffers, self._effort, self._seed = buffers, effort, seed
        self._groups = list(split(buffers, alignment))
        self.bound = max((group.least_height() for _, group in self._groups), default=0)
        self._offsets = [self._greedy(group, max(goal, self.bound)) for _, group in self._groups]

    @property
    def height(self) -> int:
        pairs = zip(self._groups, self._offsets, strict=True)
        return max((group.height(offsets) for (_, group), offsets in pairs), default=0)

    def offsets(self) -> dict[Hashable, int]:
        """Return the offset of every buffer; empty ones lie at 0."""
        found = dict.fromkeys((buffer.id for buffer in self._buffers), 0)
        for (members, _), offsets in zip(self._groups, self._offsets, strict=True):
            found.update(zip((buffer.id for buffer in members), offsets.tolist(), strict=True))
        return found

    def fit(self, capacity: int, restarts: float) -> None:
        """Try to bring every group within ``capacity``; raise ``bound`` if one cannot be."""
        for index, (_, group) in enumerate(self._groups):
            if capacity < self.bound or self._effort.spent:
                return
            if group.height(self._offsets[index]) <= capacity:
                continue
            from .restarts import Search  # Most inputs never need numba.

            search = Search(group, capacity, self._seed)
            offsets = search.run(self._effort, restarts)
            if offsets is None:
                self.bound = capacity + 1 if search.impossible else self.bound
                return
            self._offsets[index] = offsets

    def minimize(self) -> None:
        """Try the bound, then bisect, with more patience each round, until the two meet."""
        restarts = _RESTARTS_PER_TARGET
        while self.bound < self.height and not self._effort.spent:
            target = missed = self.bound
            while target < self.height and not self._effort.spent:
                self.fit(target, restarts)
                missed = target if self.height > target else missed
                target = (missed + self.height + 1) // 2
            restarts *= 2
            self._seed += 1

    def _greedy(self, group: Group, goal: int) -> Ints:
        tried = []
        for offsets in greedy_placements(group, self._effort):
            tried.append(offsets)
            if group.height(offsets) <= goal:
                break
        return min(tried, key=group.height)
