"""The best placement so far of each independent group, and the ways to lower it."""

import math
from collections.abc import Hashable, Sequence

from ..limits import Limits
from .buffer import Buffer
from .constrained import ConstrainedGroup
from .sections import Group, Ints, greedy_placements, split

_RESTARTS_PER_TARGET = 12


class Arena:
    """Holds a valid placement from the start, so stopping at any moment loses nothing."""

    def __init__(
        self, buffers: Sequence[Buffer], alignment: int, goal: int, limits: Limits, seed: int
    ) -> None:
        self._buffers, self._limits, self._seed = buffers, limits, seed
        self._groups: list[tuple[list[Buffer], Group]] = []
        self._constrained: list[ConstrainedGroup] = []
        for members, group in split(buffers, alignment):
            steps = {math.lcm(alignment, buffer.alignment) for buffer in members}
            if len(steps) > 1 or any(b.gaps or b.offset is not None for b in members):
                self._constrained.append(ConstrainedGroup(members, alignment))
            else:
                self._groups += [(members, group)] if alignment in steps else split(members, *steps)
        self._empty = {buffer.id: buffer.offset or 0 for buffer in buffers if not buffer.size}
        bounds = [group.least_height() for _, group in self._groups]
        self.bound = max([0, *bounds, *self._empty.values(), *(g.bound for g in self._constrained)])
        self._offsets = [self._greedy(group, max(goal, self.bound)) for _, group in self._groups]

    @property
    def height(self) -> int:
        pairs = zip(self._groups, self._offsets, strict=True)
        heights = [group.height(offsets) for (_, group), offsets in pairs]
        return max([0, *heights, *self._empty.values(), *(g.height for g in self._constrained)])

    def offsets(self) -> dict[Hashable, int]:
        """Return the offset of every buffer; empty ones lie at 0 unless they are pinned."""
        found = dict.fromkeys((buffer.id for buffer in self._buffers), 0) | self._empty
        for constrained in self._constrained:
            found |= constrained.offsets
        for (members, _), offsets in zip(self._groups, self._offsets, strict=True):
            found.update(zip((buffer.id for buffer in members), offsets.tolist(), strict=True))
        return found

    def fit(self, capacity: int) -> None:
        """Try to bring every group within ``capacity``; raise ``bound`` if one cannot be."""
        self._lower_constrained(capacity)
        self._fit_plain(capacity, math.inf)

    def _lower_constrained(self, capacity: int | None) -> None:
        for group in self._constrained:
            is_hopeless = capacity is not None and capacity < self.bound
            if group.height > (capacity or self.bound) and not (
                is_hopeless or not self._limits.has_room()
            ):
                group.lower(capacity, self._limits, self._seed)
                self.bound = max(self.bound, group.bound)

    def _fit_plain(self, capacity: int, restarts: float) -> None:
        for index, (_, group) in enumerate(self._groups):
            if capacity < self.bound or not self._limits.has_room():
                return
            if group.height(self._offsets[index]) <= capacity:
                continue
            from .restarts import RestartSearch

            search = RestartSearch(group, capacity, self._seed)
            offsets = search.run(self._limits, restarts)
            if offsets is None:
                self.bound = capacity + 1 if search.impossible else self.bound
                return
            self._offsets[index] = offsets

    def minimize(self) -> None:
        """Try the bound, then bisect, with more patience each round, until the two meet."""
        self._lower_constrained(None)
        restarts, least = _RESTARTS_PER_TARGET, max([0, *(g.height for g in self._constrained)])
        while max(self.bound, least) < self.height and self._limits.has_room():
            target = missed = max(self.bound, least)
            while target < self.height and self._limits.has_room():
                self._fit_plain(target, restarts)
                missed = target if self.height > target else missed
                target = (missed + self.height + 1) // 2
            restarts *= 2
            self._seed += 1

    def _greedy(self, group: Group, goal: int) -> Ints:
        tried = []
        for offsets in greedy_placements(group, self._limits):
            tried.append(offsets)
            if group.height(offsets) <= goal:
                break
        return min(tried, key=group.height)
