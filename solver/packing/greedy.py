"""First-fit placement, which is quick and usually within a few percent of the best."""

from collections.abc import Iterator

import numpy as np

from .effort import Effort
from .sections import Group, Ints


def greedy_placements(group: Group, effort: Effort) -> Iterator[Ints]:
    """Yield placements in several orders. There is always one, however little time is left."""
    length = group.end - group.first
    area = length * group.size.astype(float)
    for keys in ((-length, -group.size), (-group.size, -length), (-area,), (-group.end,)):
        yield _first_fit(group, np.lexsort(keys), effort)
        if effort.out_of_time:
            return


def _first_fit(group: Group, order: Ints, effort: Effort) -> Ints:
    first, end, padded = group.first[order], group.end[order], group.padded[order]
    bottom = np.zeros_like(padded)
    for b in range(len(order)):
        if effort.out_of_time:
            bottom[b:] = (bottom + padded)[:b].max(initial=0) + np.cumsum(padded[b:]) - padded[b:]
            break
        rivals = np.flatnonzero((first[:b] < end[b]) & (end[:b] > first[b]))
        # With bottoms and tops sorted apart, each gap lies between a top and the next bottom.
        floors = np.concatenate(([0], np.sort(bottom[rivals] + padded[rivals])))
        gaps = np.flatnonzero(np.sort(bottom[rivals]) - floors[:-1] >= padded[b])
        bottom[b] = floors[gaps[0] if len(gaps) else -1]
    return bottom[np.argsort(order)]
