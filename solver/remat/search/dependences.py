"""A problem indexed for searching: who reads what, and what must come before what."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from factfold.ir import LimitError

from .problem import Problem
from .simulator import simulate

# The annealer adds up blocks of memory levels in 64 bits.
MOST_BYTES = 2**56


class Candidate(NamedTuple):
    """A simulated, valid schedule, with its peak and the cost of its recomputations."""

    schedule: tuple[int, ...]
    peak: int
    extra: float

    def rank(self, budget: int) -> tuple[int, float, int]:
        """Smaller is better: nearer to fitting, then cheaper, then shorter."""
        return max(self.peak, budget), self.extra, len(self.schedule)


class DependenceIndex:
    """The edges of a problem. Keeping the order is one more edge from each task to the next."""

    def __init__(self, problem: Problem, keep_order: bool) -> None:
        self.problem, self.keep_order = problem, keep_order
        self.tasks, self.sizes, self.producers = problem.tasks, problem.sizes, problem.producers
        if sum(self.sizes) + max((task.workspace for task in self.tasks), default=0) > MOST_BYTES:
            raise LimitError("the buffers add up to more than 2**56 bytes: use smaller shapes")
        self.readers: list[list[int]] = [[] for _ in self.sizes]
        # The tasks that may not run once this one has.
        self.closes: list[list[int]] = [[] for _ in self.tasks]
        # The tasks whose first run comes before, and after, this one's.
        self.earlier: list[list[int]] = []
        self.later: list[list[int]] = [[] for _ in self.tasks]
        for index, task in enumerate(self.tasks):
            for buffer in task.inputs:
                self.readers[buffer].append(index)
            for write in task.before:
                self.closes[write].append(index)
            earlier = {*task.after, *self.closes[index], *(self.producers[b] for b in task.inputs)}
            if keep_order and index:
                earlier.add(index - 1)
            self.earlier.append(sorted(earlier))
            for other in earlier:
                self.later[other].append(index)
        # Each forced discard, as (the task whose first run makes it, the buffer).
        self.drops = [(index, b) for index, task in enumerate(self.tasks) for b in task.drops]
        # The smallest peak can take exponentially many steps, so the search stops short of that.
        self.most_steps = 10 * len(self.tasks) + 2000

    @cached_property
    def unplanned_memory(self) -> tuple[int, ...]:
        """The bytes in use at each task, if each runs once in the reference order."""
        return simulate(self.problem.without_drops()).memory

    def awaited_drops(self) -> list[tuple[int, int]]:
        """The forced discards that a reader of the buffer waits for."""
        return [
            (task, buffer)
            for task, buffer in self.drops
            if any(task in self.earlier[reader] for reader in self.readers[buffer])
        ]

    def recomputed_after_drop(self) -> list[int]:
        """The tasks that every schedule recomputes."""
        return sorted({self.producers[buffer] for _, buffer in self.awaited_drops()})

    def footprint(self, index: int) -> int:
        """The bytes that any run of a task needs for itself."""
        task = self.tasks[index]
        return task.workspace + sum(self.sizes[b] for b in (*task.inputs, *task.outputs))

    def largest_first(self, buffers: Iterable[int]) -> tuple[int, ...]:
        """The buffers that take any room, for naming in an error."""
        return tuple(sorted((b for b in buffers if self.sizes[b]), key=lambda b: -self.sizes[b]))

    def uses(self, schedule: Sequence[int]) -> list[list[int]]:
        """The steps that make or read each buffer."""
        uses: list[list[int]] = [[] for _ in self.sizes]
        for step, index in enumerate(schedule):
            for buffer in (*self.tasks[index].inputs, *self.tasks[index].outputs):
                uses[buffer].append(step)
        return uses

    def first_steps(self, schedule: Sequence[int]) -> list[int]:
        """The step of each task's first run."""
        first = [0] * len(self.tasks)
        for step in reversed(range(len(schedule))):
            first[schedule[step]] = step
        return first

    def repeat_limits(self, schedule: Sequence[int]) -> list[int]:
        """For each task, the last step in front of which it may be recomputed; -1 if nowhere."""
        first = self.first_steps(schedule)
        return [
            min([len(schedule), *(first[w] for w in task.before)]) if task.most_runs > 1 else -1
            for task in self.tasks
        ]

    def repeats(self, schedule: Sequence[int]) -> list[int]:
        """The steps that are not first runs."""
        first = self.first_steps(schedule)
        return [step for step, index in enumerate(schedule) if step != first[index]]

    def extra(self, schedule: Sequence[int]) -> float:
        """The cost of the recomputations. Sorting makes a sum of floats the same in any order."""
        return sum(sorted(self.tasks[schedule[step]].cost for step in self.repeats(schedule)))

    def measure(self, schedule: Sequence[int]) -> Candidate:
        """Pass a schedule through the simulator."""
        peak = simulate(self.problem, schedule).peak
        return Candidate(tuple(map(int, schedule)), peak, self.extra(schedule))
