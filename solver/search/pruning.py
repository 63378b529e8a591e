"""Dropping the repeats that a schedule does not need."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

from .links import Links
from .simulator import simulate

_GONE = -(2**62)


def prune(
    links: Links, schedule: Sequence[int], budget: int, stopped: Callable[[], bool]
) -> list[int]:
    """Remove repeats, dearest first, until none can go without passing the budget.

    If the schedule is over budget already, its own peak is the limit.
    """
    pruner = _Pruner(links, schedule, budget)
    repeats = sorted(links.repeats(schedule), key=lambda s: (-links.tasks[schedule[s]].cost, -s))
    while True:
        kept = [step for step in repeats if stopped() or not pruner.remove(step)]
        if len(kept) == len(repeats):
            return [index for index, used in zip(schedule, pruner.memory, strict=True) if used >= 0]
        repeats = kept


class _Pruner:
    def __init__(self, links: Links, schedule: Sequence[int], budget: int) -> None:
        self.links, self.schedule = links, schedule
        usage = simulate(links.problem, schedule)
        self.memory, self.limit = list(usage.memory), max(budget, usage.peak)
        self.fullest = 0
        self.events = links.uses(schedule)

    def remove(self, step: int) -> bool:
        task = self.links.tasks[self.schedule[step]]
        buffers = (*task.inputs, *task.outputs)
        spans = self._changes(step, buffers)
        if any(self._overflows(*span) for span in spans):
            return False
        for start, stop, change in spans:
            self.memory[start:stop] = [used + change for used in self.memory[start:stop]]
        self.memory[step] = _GONE
        for buffer in buffers:
            self.events[buffer].remove(step)
        return True

    def _changes(self, step: int, buffers: Sequence[int]) -> list[tuple[int, int, int]]:
        """How memory changes without this step, as (start, stop, bytes) over disjoint spans."""
        starts = {step: 0}
        for buffer in buffers:
            events, producer = self.events[buffer], self.links.producers[buffer]
            at = bisect_left(events, step)
            read_next = at + 1 < len(events) and self.schedule[events[at + 1]] != producer
            # Whether the buffer is held up to this step: in future, less at present.
            change = read_next - (self.schedule[step] != producer)
            start = events[at - 1] + 1
            starts[start] = starts.get(start, 0) + change * self.links.sizes[buffer]
        spans, total = [], 0
        for start, stop in pairwise(sorted(starts)):
            total += starts[start]
            if total:
                spans.append((start, stop, total))
        return spans

    def _overflows(self, start: int, stop: int, change: int) -> bool:
        if change < 0:
            return False
        # The step that blocked the last removal usually blocks this one, which saves the scan.
        if not (start <= self.fullest < stop and self.memory[self.fullest] + change > self.limit):
            self.fullest = self.memory.index(max(self.memory[start:stop]), start)
        return self.memory[self.fullest] + change > self.limit
