"""The greedy start: relieve the fullest step, again and again. It needs no compiled code."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from .limits import Meter
from .links import Links
from .simulator import simulate

_DEPTHS = (0, 1, 2, 4, 12)
_MOST_TASKS = 40
_MOVES_PER_STEP = 30
_ROUNDS = 100
_PATIENCE = 12
# A buffer with more readers than this (a mask, say) does not tie their repeats into one chain.
_SHARED = 6


class Style(NamedTuple):
    """How much to favour a discard that relieves many steps, and to shun long chains of repeats."""

    breadth: float
    chains: float


# No one style wins on every graph, and each is cheap, so the search tries them in turn.
STYLES = (Style(0.5, 2), Style(0, 0), Style(1, 2), Style(0, 2))


def greedy(
    links: Links, schedule: Sequence[int], budget: int, style: Style, meter: Meter
) -> Sequence[int]:
    """Add repeats to a schedule until it fits; failing that, return the lowest peak reached."""
    usage = simulate(links.problem, schedule)
    best, lowest, stale = schedule, usage.peak, 0
    for _ in range(_ROUNDS):
        if lowest <= budget or stale > _PATIENCE or meter.stopped():
            break
        meter.spent += _MOVES_PER_STEP * len(schedule)
        step = usage.memory.index(usage.peak)
        cut = _Cut(links, schedule, usage.memory, step, budget, style)
        if not cut.relieve(meter.stopped):
            break
        schedule = replay(links, schedule, {step: cut.rerun}, {})
        if len(schedule) > links.most_steps:
            break
        usage = simulate(links.problem, schedule)
        stale += 1
        if usage.peak < lowest:
            best, lowest, stale = schedule, usage.peak, 0
    return best


def replay(
    links: Links,
    schedule: Sequence[int],
    discards: Mapping[int, set[int]],
    wanted: Mapping[int, set[int]],
) -> list[int]:
    """Discard buffers after some steps, and make each again just before it is read or wanted."""
    missing: set[int] = set()
    steps = []
    for step, index in enumerate(schedule):
        needed, stack = {index}, [*links.tasks[index].inputs, *wanted.get(step, ())]
        while stack:
            buffer = stack.pop()
            if buffer in missing and links.producers[buffer] not in needed:
                needed.add(links.producers[buffer])
                stack += links.tasks[links.producers[buffer]].inputs
        for task in [*sorted(needed - {index}), index]:
            steps.append(task)
            missing.difference_update(links.tasks[task].outputs)
        missing.update(discards.get(step, ()))
    return steps


@dataclass
class _Option:
    """Discarding one buffer: what else is then made again or held, and what that is worth."""

    price: float
    freed: int
    remade: set[int]
    held: set[int]
    chains: set[int]


class _Cut:
    """The choice of what stays in memory across one step."""

    def __init__(
        self,
        links: Links,
        schedule: Sequence[int],
        memory: Sequence[int],
        step: int,
        budget: int,
        style: Style,
    ) -> None:
        self.links, self.budget, self.style = links, budget, style
        self.excess = memory[step] - budget
        self.limits = links.repeat_limits(schedule)
        self.over_before = [0, *accumulate(used > budget for used in memory)]
        task = links.tasks[schedule[step]]
        self.pinned = {*task.inputs, *task.outputs}
        self.last_use: dict[int, int] = {}
        for at in range(step + 1):
            task = links.tasks[schedule[at]]
            for buffer in (*task.inputs, *task.outputs):
                self.last_use[buffer] = at
        # The next read of each buffer that is held across the step.
        self.held: dict[int, int] = {}
        for at in range(len(schedule) - 1, step, -1):
            task = links.tasks[schedule[at]]
            for buffer in task.outputs:
                self.held.pop(buffer, None)
            for buffer in task.inputs:
                self.held[buffer] = at
        self.rerun: set[int] = set()
        # Repeats that feed one another form a chain: a union-find forest, with bytes at the roots.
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
        links, when = self.links, self.held[buffer]
        if self.limits[links.producers[buffer]] < when:
            return None
        best = None
        remade: set[int] = set()
        tasks: set[int] = set()
        dead, level = set[int](), {buffer}
        for depth in range(_DEPTHS[-1] + 1):
            remade |= level
            for index in {links.producers[b] for b in level} - tasks:
                tasks.add(index)
                dead.update(b for b in links.tasks[index].inputs if self._is_dead(b))
            dead -= remade
            # Holding a far smaller input is nearly free, so look no further behind it.
            level = {
                b
                for b in dead
                if self.limits[links.producers[b]] >= when
                and links.sizes[b] * 16 > links.sizes[buffer]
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
        links = self.links
        freed = links.sizes[buffer] - sum(links.sizes[b] for b in held)
        if freed <= 0:
            return None
        cost = sum(links.tasks[index].cost for index in tasks if index not in self.parent)
        chains = self._chains_touched(tasks)
        chain = links.sizes[buffer] + sum(self.chain_bytes[root] for root in chains)
        covered = self.over_before[self.held[buffer]] - self.over_before[self.last_use[buffer] + 1]
        # A long chain comes back all at once and makes a new peak of its own.
        crowding = 1 + self.style.chains * chain / max(self.budget, 1)
        worth = min(freed, self.excess) * covered**self.style.breadth / crowding
        return _Option(cost / worth, freed, set(remade), set(held), chains)

    def _chains_touched(self, tasks: set[int]) -> set[int]:
        links, touched = self.links, set(tasks)
        for index in tasks:
            for buffer in links.tasks[index].inputs:
                if buffer in self.rerun and len(links.readers[buffer]) <= _SHARED:
                    touched.add(links.producers[buffer])
            for buffer in links.tasks[index].outputs:
                if len(links.readers[buffer]) <= _SHARED:
                    touched.update(links.readers[buffer])
        return {self._root(index) for index in touched if index in self.parent}

    def _root(self, index: int) -> int:
        while self.parent[index] != index:
            self.parent[index] = self.parent[self.parent[index]]
            index = self.parent[index]
        return index

    def _neighbours(self, option: _Option) -> set[int]:
        """The held buffers whose price may have fallen because of what this option brought back."""
        links = self.links
        near = [links.producers[buffer] for buffer in option.remade]
        for buffer in option.remade | option.held:
            near += links.readers[buffer][:_SHARED]
        return {b for index in near for b in links.tasks[index].outputs[:_SHARED] if b in self.held}

    def _take(self, buffer: int, option: _Option) -> None:
        links, when = self.links, self.held.pop(buffer)
        self.rerun |= option.remade
        tasks = {links.producers[b] for b in option.remade}
        for index in tasks:
            for source in links.tasks[index].inputs:
                if source in self.held or source in option.held:
                    self.held[source] = min(when, self.held.get(source, when))
        root = links.producers[buffer]
        total = links.sizes[buffer] + sum(self.chain_bytes[other] for other in option.chains)
        for index in tasks | option.chains:
            self.parent[index] = root
        self.chain_bytes[root] = total
