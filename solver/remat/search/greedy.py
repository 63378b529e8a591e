"""The greedy start: relieve the fullest step, again and again. It needs no compiled code."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...limits import Limits
from .dependences import DependenceIndex
from .simulator import ScheduleError, simulate

_DEPTHS = (0, 1, 2, 4, 12)
_MOST_TASKS = 40
_MOVES_PER_STEP = 30
_ROUNDS = 100
_PATIENCE = 12
# A buffer with more readers than this (a mask, say) does not chain their recomputations.
_SHARED = 6

_GONE = -(2**62)


class Style(NamedTuple):
    """How much to favour discards that relieve many steps, and to shun long chains."""

    breadth: float
    chains: float


# No one style wins on every graph, and each is cheap, so the search tries them in turn.
STYLES = (Style(0.5, 2), Style(0, 0), Style(1, 2), Style(0, 2))


def greedy(
    dependences: DependenceIndex, schedule: Sequence[int], budget: int, style: Style, limits: Limits
) -> Sequence[int]:
    """Add recomputations to a schedule until it fits; or else return the lowest peak reached."""
    usage = simulate(dependences.problem, schedule)
    best, lowest, stale = schedule, usage.peak, 0
    for _ in range(_ROUNDS):
        if lowest <= budget or stale > _PATIENCE or limits.stopped():
            break
        limits.spent += _MOVES_PER_STEP * len(schedule)
        step = usage.memory.index(usage.peak)
        cut = _Cut(dependences, schedule, usage.memory, step, budget, style)
        if not cut.relieve(limits.stopped):
            break
        schedule = replay(dependences, schedule, {step: cut.rerun}, {})
        if len(schedule) > dependences.most_steps:
            break
        try:
            usage = simulate(dependences.problem, schedule)
        except ScheduleError:  # A forced discard led to a recomputation that is not allowed.
            break
        stale += 1
        if usage.peak < lowest:
            best, lowest, stale = schedule, usage.peak, 0
    return best


def replay(
    dependences: DependenceIndex,
    schedule: Sequence[int],
    discards: Mapping[int, set[int]],
    wanted: Mapping[int, set[int]],
) -> list[int]:
    """Discard buffers after some steps, and recompute each just before it is read or wanted.

    The problem's own drops are made too, and undone before a write would make that too late.
    """
    tasks, producers = dependences.tasks, dependences.producers
    missing: set[int] = set()
    dropped: set[int] = set()
    done: set[int] = set()
    steps = []
    for step, index in enumerate(schedule):
        needed, stack = {index}, [*tasks[index].inputs, *wanted.get(step, ())]
        for closed in dependences.closes[index] if dropped and index not in done else ():
            outputs = dropped.intersection(tasks[closed].outputs)
            stack += (b for b in outputs if not done.issuperset(dependences.readers[b]))
        while stack:
            buffer = stack.pop()
            if buffer in missing and producers[buffer] not in needed:
                needed.add(producers[buffer])
                stack += tasks[producers[buffer]].inputs
        for task in [*sorted(needed - {index}), index]:
            steps.append(task)
            missing.difference_update(tasks[task].outputs)
        missing.update(discards.get(step, ()))
        if index not in done:
            done.add(index)
            missing.update(tasks[index].drops)
            dropped.update(tasks[index].drops)
    return steps


@dataclass
class _Option:
    """Discarding one buffer: what else is then recomputed or held, and what that is worth."""

    price: float
    freed: int
    remade: set[int]
    held: set[int]
    chains: set[int]


class _Cut:
    """The choice of what stays in memory across one step."""

    def __init__(
        self,
        dependences: DependenceIndex,
        schedule: Sequence[int],
        memory: Sequence[int],
        step: int,
        budget: int,
        style: Style,
    ) -> None:
        self.dependences, self.budget, self.style = dependences, budget, style
        self.excess = memory[step] - budget
        self.limits = dependences.repeat_limits(schedule)
        for index, runs in Counter(schedule).items():
            if runs == dependences.tasks[index].max_runs:
                self.limits[index] = -1
        self.over_before = [0, *accumulate(used > budget for used in memory)]
        task = dependences.tasks[schedule[step]]
        self.pinned = {*task.inputs, *task.outputs}
        self.last_use: dict[int, int] = {}
        for at in range(step + 1):
            task = dependences.tasks[schedule[at]]
            for buffer in (*task.inputs, *task.outputs):
                self.last_use[buffer] = at
        # The next read of each buffer that is held across the step.
        self.held: dict[int, int] = {}
        for at in range(len(schedule) - 1, step, -1):
            task = dependences.tasks[schedule[at]]
            for buffer in task.outputs:
                self.held.pop(buffer, None)
            for buffer in task.inputs:
                self.held[buffer] = at
        self.rerun: set[int] = set()
        # Recomputations that feed one another form a chain: union-find, with bytes at the roots.
        self.parent: dict[int, int] = {}
        self.chain_bytes: dict[int, int] = {}

    def relieve(self, stopped: Callable[[], bool]) -> bool:
        """Discard the buffers of lowest price until the step fits; say whether any went."""
        queue = [(0.0, buffer) for buffer in sorted(self.held) if buffer not in self.pinned]
        while queue and self.excess > 0 and not stopped():
            _, buffer = heapq.heappop(queue)
            if buffer not in self.held or buffer in self.pinned:
                continue
            option = self._best_option(buffer)
            if option is None:
                continue
            if queue and option.price > queue[0][0] * 1.02:
                heapq.heappush(queue, (option.price, buffer))
                continue
            self.excess -= option.freed
            self._take(buffer, option)
            for other in sorted(option.held | self._neighbours(option)):
                heapq.heappush(queue, (0.0, other))
        return bool(self.rerun)

    def _best_option(self, buffer: int) -> _Option | None:
        """Try making the buffer again with more and more levels of its dead inputs."""
        dependences, when = self.dependences, self.held[buffer]
        if self.limits[dependences.producers[buffer]] < when:
            return None
        best = None
        remade: set[int] = set()
        tasks: set[int] = set()
        dead, level = set[int](), {buffer}
        for depth in range(_DEPTHS[-1] + 1):
            remade |= level
            for index in {dependences.producers[b] for b in level} - tasks:
                tasks.add(index)
                dead.update(b for b in dependences.tasks[index].inputs if self._is_dead(b))
            dead -= remade
            # Holding a far smaller input is nearly free, so look no further behind it.
            level = {
                b
                for b in dead
                if self.limits[dependences.producers[b]] >= when
                and dependences.sizes[b] * 16 > dependences.sizes[buffer]
            }
            if depth in _DEPTHS or not level:
                option = self._price(buffer, tasks, remade, dead)
                if option and (best is None or option.price < best.price):
                    best = option
            if not level or len(tasks) > _MOST_TASKS:
                break
        return best

    def _is_dead(self, buffer: int) -> bool:
        return buffer not in self.held and buffer not in self.rerun and buffer not in self.pinned

    def _price(
        self, buffer: int, tasks: set[int], remade: set[int], held: set[int]
    ) -> _Option | None:
        dependences = self.dependences
        freed = dependences.sizes[buffer] - sum(dependences.sizes[b] for b in held)
        if freed <= 0:
            return None
        cost = sum(dependences.tasks[index].cost for index in tasks if index not in self.parent)
        chains = self._chains_touched(tasks)
        chain = dependences.sizes[buffer] + sum(self.chain_bytes[root] for root in chains)
        covered = self.over_before[self.held[buffer]] - self.over_before[self.last_use[buffer] + 1]
        # A long chain comes back all at once and makes a new peak of its own.
        crowding = 1 + self.style.chains * chain / max(self.budget, 1)
        worth = min(freed, self.excess) * covered**self.style.breadth / crowding
        return _Option(cost / worth, freed, set(remade), set(held), chains)

    def _chains_touched(self, tasks: set[int]) -> set[int]:
        dependences, touched = self.dependences, set(tasks)
        for index in tasks:
            for buffer in dependences.tasks[index].inputs:
                if buffer in self.rerun and len(dependences.readers[buffer]) <= _SHARED:
                    touched.add(dependences.producers[buffer])
            for buffer in dependences.tasks[index].outputs:
                if len(dependences.readers[buffer]) <= _SHARED:
                    touched.update(dependences.readers[buffer])
        return {self._root(index) for index in touched if index in self.parent}

    def _root(self, index: int) -> int:
        while self.parent[index] != index:
            self.parent[index] = self.parent[self.parent[index]]
            index = self.parent[index]
        return index

    def _neighbours(self, option: _Option) -> set[int]:
        """The held buffers whose price may have fallen because of what this option brought back."""
        dependences = self.dependences
        near = [dependences.producers[buffer] for buffer in option.remade]
        for buffer in option.remade | option.held:
            near += dependences.readers[buffer][:_SHARED]
        return {
            b
            for index in near
            for b in dependences.tasks[index].outputs[:_SHARED]
            if b in self.held
        }

    def _take(self, buffer: int, option: _Option) -> None:
        dependences, when = self.dependences, self.held.pop(buffer)
        self.rerun |= option.remade
        tasks = {dependences.producers[b] for b in option.remade}
        for index in tasks:
            for source in dependences.tasks[index].inputs:
                if source in self.held or source in option.held:
                    self.held[source] = min(when, self.held.get(source, when))
        root = dependences.producers[buffer]
        total = dependences.sizes[buffer] + sum(self.chain_bytes[other] for other in option.chains)
        for index in tasks | option.chains:
            self.parent[index] = root
        self.chain_bytes[root] = total


def prune(
    dependences: DependenceIndex, schedule: Sequence[int], budget: int, stopped: Callable[[], bool]
) -> list[int]:
    """Remove recomputations, dearest first, until none can go without passing the budget.

    If the schedule is over budget already, its own peak is the limit.
    """
    pruner = _Pruner(dependences, schedule, budget)
    repeats = sorted(
        dependences.repeats(schedule), key=lambda s: (-dependences.tasks[schedule[s]].cost, -s)
    )
    while True:
        kept = [step for step in repeats if stopped() or not pruner.remove(step)]
        if len(kept) == len(repeats):
            return [index for index, used in zip(schedule, pruner.memory, strict=True) if used >= 0]
        repeats = kept


class _Pruner:
    def __init__(self, dependences: DependenceIndex, schedule: Sequence[int], budget: int) -> None:
        self.dependences, self.schedule = dependences, schedule
        usage = simulate(dependences.problem, schedule)
        self.memory, self.limit = list(usage.memory), max(budget, usage.peak)
        self.fullest = 0
        self.events = dependences.uses(schedule)
        first = dependences.first_steps(schedule)
        self.dropped_at: dict[int, list[int]] = {}
        for task, buffer in dependences.drops:
            self.dropped_at.setdefault(buffer, []).append(first[task])

    def remove(self, step: int) -> bool:
        task = self.dependences.tasks[self.schedule[step]]
        if any(self._undoes_drop(step, b) for b in task.outputs if b in self.dropped_at):
            return False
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

    def _undoes_drop(self, step: int, buffer: int) -> bool:
        """Whether the copy that this step makes is read, and the one before it was dropped."""
        events = self.events[buffer]
        at = bisect_left(events, step)
        is_read = at + 1 < len(events) and self.schedule[events[at + 1]] != self.schedule[step]
        return is_read and any(events[at - 1] <= drop < step for drop in self.dropped_at[buffer])

    def _changes(self, step: int, buffers: Sequence[int]) -> list[tuple[int, int, int]]:
        """How memory changes without this step, as (start, stop, bytes) over disjoint spans."""
        starts = {step: 0}
        for buffer in buffers:
            events, producer = self.events[buffer], self.dependences.producers[buffer]
            at = bisect_left(events, step)
            read_next = at + 1 < len(events) and self.schedule[events[at + 1]] != producer
            # Whether the buffer is held up to this step: in future, less at present.
            change = read_next - (self.schedule[step] != producer)
            start = events[at - 1] + 1
            starts[start] = starts.get(start, 0) + change * self.dependences.sizes[buffer]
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
