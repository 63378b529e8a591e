"""MegEngine's sublinear planner, the baseline: split points, and what each block discards."""

from __future__ import annotations

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from factfold.ir import UsageError

from ..limits import Limits
from .search.dependences import DependenceIndex
from .search.greedy import replay
from .search.problem import Problem
from .search.simulator import ScheduleError, simulate

_SMALLEST_THRESHOLD = 1024

Splits = tuple[int, ...]
"""The last task of each block, in rising order. The final task is always one."""


@dataclass(frozen=True, kw_only=True)
class Sublinear:
    """The settings of the sublinear method, to pass to ``plan`` as its ``method``.

    The method keeps the order, recomputes each operator at most once, and minimizes the peak with
    no regard to cost. ``tries`` thresholds are taken in each even sweep. ``generations`` of a
    genetic search with ``pool`` survivors follow. If the peak is then under ``lb_memory``, the
    costliest recomputations are given up until it reaches that floor. If ``endpoints`` names any
    nodes, blocks end only at those.
    """

    tries: int = 10
    generations: int = 0
    pool: int = 20
    lb_memory: int = 0
    endpoints: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, least in (("tries", 1), ("generations", 0), ("pool", 1), ("lb_memory", 0)):
            number = getattr(self, name)
            if not isinstance(number, int) or number < least:
                raise UsageError(f"Sublinear: {name} is {number!r}; pass an int from {least} up")
        if isinstance(self.endpoints, str):
            raise UsageError(f"Sublinear: endpoints is a list of names; write [{self.endpoints!r}]")
        object.__setattr__(self, "endpoints", tuple(self.endpoints))


class SplitSearch:
    """One run of the sublinear method. ``best`` is always usable, however the run ends.

    A problem with forced discards needs a valid ``fallback``, for split points that break them.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Sublinear,
        endpoints: Collection[int] = (),
        seed: int = 0,
        fallback: Sequence[int] | None = None,
    ) -> None:
        self._fallback = fallback
        self._dependences = None if fallback is None else DependenceIndex(problem, True)
        self._problem, self._settings = problem, settings
        self._planner = BlockPlanner(problem)
        self._endpoints = frozenset(endpoints)
        self._random = random.Random(seed)
        self._last = len(problem.tasks) - 1
        self._cuts = sorted(self._endpoints - {self._last}) if endpoints else range(self._last)
        self._peaks: dict[Splits, int] = {}
        self.best: Splits = (self._last,)

    @property
    def schedule(self) -> tuple[int, ...]:
        """The schedule of the best split points so far."""
        return self._schedule(self.best)

    def run(self, time_limit: float | None = None) -> bool:
        """Search, and return whether the search was finished within ``time_limit``."""
        limits = Limits.start(time_limit)
        for stage in (self._preset, self._genetic, self._refine):
            for _ in stage():
                if limits.stopped():
                    return False
        return True

    def _schedule(self, splits: Splits) -> tuple[int, ...]:
        schedule = self._planner.schedule(splits)
        if self._dependences is None or self._fallback is None:
            return schedule
        schedule = tuple(replay(self._dependences, schedule, {}, {}))
        try:
            simulate(self._problem, schedule)
        except ScheduleError:
            return tuple(self._fallback)
        return schedule

    def _peak(self, splits: Splits) -> int:
        if splits not in self._peaks:
            self._peaks[splits] = simulate(self._problem, self._schedule(splits)).peak
        return self._peaks[splits]

    def _rank(self, splits: Splits) -> tuple[int, int]:
        return self._peak(splits), len(splits)

    def _preset(self) -> Iterator[None]:
        whole, tries = self._peak(self.best), self._settings.tries
        best_threshold = math.inf

        def sweep(thresholds: Iterable[int]) -> Iterator[None]:
            nonlocal best_threshold
            for threshold in thresholds:
                yield
                splits = self._planner.blocks(threshold, self._endpoints)
                if (self._peak(splits), -threshold) < (self._peak(self.best), -best_threshold):
                    self.best, best_threshold = splits, threshold

        halves = (whole >> shift for shift in range(1, whole.bit_length()))
        yield from sweep(half for half in halves if half >= _SMALLEST_THRESHOLD)
        yield from sweep(whole * i // (tries + 1) for i in range(1, tries + 1))
        centre = int(min(best_threshold, whole))
        low, high = centre // 2, centre * 2
        yield from sweep(low + (high - low) * i // max(tries - 1, 1) for i in range(tries))

    def _genetic(self) -> Iterator[None]:
        population = list(self._peaks)
        for _ in range(self._settings.generations if self._cuts else 0):
            survivors = self._select(population)
            population = []
            for parent in survivors:
                partner = self._random.choice(survivors)
                for child in (self._mutate(self._mutate(parent)), self._cross(parent, partner)):
                    yield
                    population.append(child)
                    self.best = min(self.best, child, key=self._rank)

    def _select(self, population: Iterable[Splits]) -> list[Splits]:
        waiting = sorted(population, key=self._rank)
        survivors: list[Splits] = []
        for turn in count():
            if not waiting or len(survivors) == self._settings.pool:
                break
            index = (turn - len(survivors)) % len(waiting)
            odds, against = 7 * self._peak(waiting[index]), 8 * self._peak(waiting[0])
            if self._random.random() * against <= odds:
                survivors.append(waiting.pop(index))
        return survivors

    def _mutate(self, splits: Splits) -> Splits:
        cuts = set(splits[:-1])
        change = self._random.choice(("insert", "delete", "move", "nothing"))
        if change in ("delete", "move") and cuts:
            cuts.remove(self._random.choice(splits[:-1]))
        if change in ("insert", "move"):
            cuts.add(self._random.choice(self._cuts))
        return (*sorted(cuts), self._last)

    def _cross(self, parent: Splits, partner: Splits) -> Splits:
        position = self._random.randrange((self._last + 1) // 2)
        return (*(s for s in parent if s < position), *(s for s in partner if s >= position))

    def _refine(self) -> Iterator[None]:
        floor, splits = self._settings.lb_memory, self.best
        if self._peak(splits) >= floor:
            return
        repeated = [task for task, runs in Counter(self.schedule).items() if runs > 1]
        for task in sorted(repeated, key=lambda task: -self._problem.tasks[task].cost):
            yield
            splits = tuple(sorted({*splits, task}))  # A block's last task is never discarded.
            if self._peak(splits) >= floor:
                self.best = splits
                return


class BlockPlanner:
    """Turns thresholds into blocks and blocks into schedules, over a problem's reference order."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        # A buffer's accesses are its definition, then its reads.
        self._accesses: list[list[int]] = [[] for _ in problem.sizes]
        for time, task in enumerate(problem.tasks):
            for buffer in (*task.inputs, *task.outputs):
                self._accesses[buffer].append(time)
        # The latest task that a clone may directly precede.
        self._last_replay = [
            min(task.before, default=len(problem.tasks)) if task.most_runs > 1 else -1
            for task in problem.tasks
        ]

    def blocks(self, threshold: float, endpoints: Collection[int] = ()) -> Splits:
        """Cut wherever the live bytes made in a block reach ``threshold``, at endpoints if any."""
        tasks, sizes, producers = self.problem.tasks, self.problem.sizes, self.problem.producers
        splits, start, live = [], 0, 0
        for time, task in enumerate(tasks[:-1]):
            live += sum(sizes[buffer] for buffer in task.outputs)
            for buffer in (*task.inputs, *task.outputs):
                if self._accesses[buffer][-1] == time and producers[buffer] >= start:
                    live -= sizes[buffer]
            if live >= threshold and (not endpoints or time in endpoints):
                splits.append(time)
                start, live = time + 1, 0
        return (*splits, len(tasks) - 1)

    def discards(self, splits: Splits) -> dict[int, int]:
        """Return, for each task whose outputs are dropped, the reader that needs them again."""
        rebuilds = {}
        for block, end in enumerate(splits[:-1]):
            start = splits[block - 1] + 1 if block else 0
            for producer in range(start, end):  # The block's last task is the checkpoint.
                time = self._rebuild_time(producer, end)
                if time is not None and time > splits[block + 1]:
                    rebuilds[producer] = time
        return rebuilds

    def schedule(self, splits: Splits) -> tuple[int, ...]:
        """Return the reference order with the clones that the discard plan needs."""
        rebuilds = self.discards(splits)
        ends = [times[-1] if times else -1 for times in self._accesses]
        due: dict[int, list[int]] = {}
        for producer, time in rebuilds.items():
            due.setdefault(time, []).append(producer)
            for buffer in self.problem.tasks[producer].outputs:
                ends[buffer] = self._last_access_before(buffer, time)
        steps: list[int] = []
        cloned: set[int] = set()
        for time in range(len(self.problem.tasks)):
            for producer in due.get(time, ()):
                block = bisect_left(splits, producer)
                start = splits[block - 1] + 1 if block else 0
                steps += self._clones(producer, time, start, ends, cloned)
            steps.append(time)
        return tuple(steps)

    def _rebuild_time(self, producer: int, block_end: int) -> int | None:
        """Choose one time for all of a task's outputs, since a clone remakes them together.

        The best time frees the most bytes for the most steps. With one output, that is the end
        of its longest gap.
        """
        outputs = self.problem.tasks[producer].outputs
        closings = {t for b in outputs for t in self._gap_closings(b, block_end, len(outputs))}
        best, most_freed = None, 0
        for time in sorted(t for t in closings if t <= self._last_replay[producer]):
            freed = sum(
                self.problem.sizes[buffer] * (time - self._last_access_before(buffer, time))
                for buffer in outputs
                if self._accesses[buffer][-1] >= time
            )
            if freed > most_freed:
                best, most_freed = time, freed
        return best

    def _gap_closings(self, buffer: int, block_end: int, output_count: int) -> Iterator[int]:
        times = self._accesses[buffer]
        # Dropping a lone output before its first read would only move its producer.
        first = max(bisect_left(times, block_end + 1), 2 if output_count == 1 else 1)
        for index in range(first, len(times)):
            if times[index] - times[index - 1] > len(self.problem.tasks[times[index]].inputs):
                yield times[index]

    def _last_access_before(self, buffer: int, time: int) -> int:
        times = self._accesses[buffer]
        return times[bisect_left(times, time) - 1]

    def _clones(
        self, root: int, time: int, block_start: int, ends: Sequence[int], cloned: set[int]
    ) -> list[int]:
        """Rebuild ``root`` depth-first. An input that is not cloned is read as it stands."""
        if root in cloned:
            return []
        tasks = self.problem.tasks
        cloned.add(root)
        order, stack = [], [(root, iter(tasks[root].inputs))]
        while stack:
            for buffer in stack[-1][1]:
                producer = self.problem.producers[buffer]
                gone = ends[buffer] < time and producer not in cloned
                if gone and producer >= block_start and time <= self._last_replay[producer]:
                    cloned.add(producer)
                    stack.append((producer, iter(tasks[producer].inputs)))
                    break
            else:
                order.append(stack.pop()[0])
        return order
