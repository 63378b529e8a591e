"""MegEngine's sublinear planner: the search for the split points with the smallest peak."""

import math
import random
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from factfold.ir import UsageError

from ..search.problem import Problem
from ..search.simulator import simulate
from .discards import BlockPlanner, Splits

_SMALLEST_THRESHOLD = 1024


@dataclass(frozen=True, kw_only=True)
class Sublinear:
    """The settings of the sublinear method, to pass to ``plan`` as its ``method``.

    The method keeps the order, repeats each operator at most once, and minimizes the peak with
    no regard to cost. ``tries`` thresholds are taken in each even sweep. ``generations`` of a
    genetic search with ``pool`` survivors follow. If the peak is then under ``lb_memory``, the
    costliest repeats are given up until it reaches that floor. If ``endpoints`` names any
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
    """One run of the sublinear method. ``best`` is always usable, however the run ends."""

    def __init__(
        self, problem: Problem, settings: Sublinear, endpoints: Collection[int] = (), seed: int = 0
    ) -> None:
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
        return self._planner.schedule(self.best)

    def run(self, time_limit: float | None = None) -> bool:
        """Search, and return whether the search was finished within ``time_limit``."""
        deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        for stage in (self._preset, self._genetic, self._refine):
            for _ in stage():
                if time.monotonic() >= deadline:
                    return False
        return True

    def _peak(self, splits: Splits) -> int:
        if splits not in self._peaks:
            self._peaks[splits] = simulate(self._problem, self._planner.schedule(splits)).peak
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
