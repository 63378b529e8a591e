"""Buffers as arrays over the few moments in time that matter, and first fit on them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..limits import Limits
from .buffer import Buffer, events

Ints = NDArray[np.int64]


class Group(NamedTuple):
    """Buffers, in order of start, that share no time with any outside the group.

    A section is a moment at which the set of live buffers is maximal: whatever holds in every
    section holds at all times. Buffer ``b`` lives in sections ``first[b]`` to ``end[b] - 1``.
    """

    first: Ints
    end: Ints
    padded: Ints  # The size, rounded up to the alignment.
    size: Ints

    def height(self, offsets: Ints) -> int:
        """Return the highest address that a placement reaches."""
        return int((offsets + self.size).max())

    def loads(self) -> Ints:
        """Return the padded bytes that are live in each section."""
        change = np.zeros(self.end.max() + 1, np.int64)
        np.add.at(change, self.first, self.padded)
        np.subtract.at(change, self.end, self.padded)
        return np.cumsum(change[:-1])

    def least_height(self) -> int:
        """Return a lower bound: only the top buffer of a section can do without its padding."""
        return int(self.loads().max() - (self.padded - self.size).max())

    def window(self, left: int, right: int) -> Group:
        """Return the easier problem of sections ``left`` to ``right - 1`` alone."""
        inside = (self.first < right) & (self.end > left)
        first, end = (np.clip(edge[inside], left, right) - left for edge in (self.first, self.end))
        return Group(first, end, self.padded[inside], self.size[inside])


def split(buffers: Sequence[Buffer], alignment: int) -> Iterator[tuple[list[Buffer], Group]]:
    """Yield the independent groups among the buffers that take up room."""
    spans: dict[Buffer, list[int]] = {}
    section = live = 0
    growing = False
    for starts, buffer in events(b for b in buffers if b.size):
        section += growing and not starts
        growing = starts
        live += 1 if starts else -1
        spans.setdefault(buffer, []).append(section)
        if not live:
            rows = [(*span, b.size + -b.size % alignment, b.size) for b, span in spans.items()]
            yield list(spans), Group(*np.array(rows, np.int64).T.copy())
            spans, section = {}, 0


def greedy_placements(group: Group, limits: Limits) -> Iterator[Ints]:
    """Yield placements in several orders. There is always one, however little time is left."""
    length = group.end - group.first
    area = length * group.size.astype(float)
    for keys in ((-length, -group.size), (-group.size, -length), (-area,), (-group.end,)):
        yield _first_fit(group, np.lexsort(keys), limits)
        if limits.stopped():
            return


def _first_fit(group: Group, order: Ints, limits: Limits) -> Ints:
    first, end, padded = group.first[order], group.end[order], group.padded[order]
    bottom = np.zeros_like(padded)
    for b in range(len(order)):
        if limits.stopped():
            bottom[b:] = (bottom + padded)[:b].max(initial=0) + np.cumsum(padded[b:]) - padded[b:]
            break
        rivals = np.flatnonzero((first[:b] < end[b]) & (end[:b] > first[b]))
        # With bottoms and tops sorted apart, each gap lies between a top and the next bottom.
        floors = np.concatenate(([0], np.sort(bottom[rivals] + padded[rivals])))
        gaps = np.flatnonzero(np.sort(bottom[rivals]) - floors[:-1] >= padded[b])
        bottom[b] = floors[gaps[0] if len(gaps) else -1]
    return bottom[np.argsort(order)]
