"""The checker that every schedule passes. It is simple, and shares no logic with the search."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from factfold.ir import UsageError

from .problem import Problem


class ScheduleError(UsageError):
    """A schedule that breaks a rule: ``task`` is at fault at ``step``, through task ``other``.

    ``rule`` is "unknown", "input", "after", "before", "repeat", "runs", "drop" or "missing".
    """

    def __init__(self, rule: str, step: int, task: int, other: int | None = None) -> None:
        super().__init__(rule, step, task, other)
        self.rule, self.step, self.task, self.other = rule, step, task, other

    def describe(self, names: Sequence[str] | None = None) -> str:
        """Return the message, calling the tasks by ``names`` in place of their numbers."""

        def name(task: int | None) -> str:
            known = names is not None and task is not None and self.rule != "unknown"
            return repr(names[task]) if known else f"task {task}"  # type: ignore[index]

        task, other = name(self.task), name(self.other)
        faults = {
            "unknown": f"there is no {task}",
            "input": f"{task} reads an output of {other}, which has not run",
            "after": f"{task} must wait for {other}, which has not run",
            "before": f"{task} may not run once {other} has",
            "repeat": f"{task} may run only once",
            "runs": f"{task} runs more often than it may",
            "drop": f"{task} reads a copy that is discarded at {other}",
            "missing": f"the schedule ends, but {task} has not run",
        }
        return f"step {self.step}: {faults[self.rule]}"

    def __str__(self) -> str:
        return self.describe()


class Lifetime(NamedTuple):
    """One copy of a buffer, resident from step ``first`` to step ``last``, both included."""

    buffer: int
    first: int
    last: int


@dataclass(frozen=True)
class Usage:
    """The bytes in use at each step of a schedule, their maximum, and the total cost."""

    memory: tuple[int, ...] = field(repr=False)
    peak: int
    cost: float


def lifetimes(problem: Problem, schedule: Sequence[int]) -> list[Lifetime]:
    """Return every copy that a schedule makes, in order of making; raise if it breaks a rule.

    A copy is freed after its last read. The answer does not depend on sizes or costs.
    """
    _check_rules(problem, schedule)
    copies: list[list[int]] = []
    newest: dict[int, list[int]] = {}
    for step, index in enumerate(schedule):
        task = problem.tasks[index]
        for buffer in task.inputs:
            newest[buffer][2] = step
        for buffer in task.outputs:
            newest[buffer] = [buffer, step, step]
            copies.append(newest[buffer])
    return [Lifetime(*copy) for copy in copies]


def simulate(problem: Problem, schedule: Sequence[int] | None = None) -> Usage:
    """Measure a schedule (by default the reference order); raise ScheduleError if it is invalid.

    Memory at a step is its workspace, its outputs and every copy still to be read, its own
    inputs included.

    >>> from factfold.solver import Task
    >>> simulate(Problem([Task(3, [], [0]), Task(1, [0], [1], workspace=4)], [64, 8])).memory
    (64, 76)
    """
    steps = range(len(problem.tasks)) if schedule is None else schedule
    change = [0] * (len(steps) + 1)
    for buffer, first, last in lifetimes(problem, steps):
        change[first] += problem.sizes[buffer]
        change[last + 1] -= problem.sizes[buffer]
    tasks = [problem.tasks[index] for index in steps]
    resident = accumulate(change[:-1])
    memory = tuple(held + task.workspace for held, task in zip(resident, tasks, strict=True))
    return Usage(memory, max(memory, default=0), sum(task.cost for task in tasks))


def _check_rules(problem: Problem, schedule: Sequence[int]) -> None:
    done = [0] * len(problem.tasks)
    dropped_by: dict[int, int] = {}
    for step, index in enumerate(schedule):
        if not hasattr(index, "__index__") or not 0 <= index < len(done):
            raise ScheduleError("unknown", step, index)
        task = problem.tasks[index]
        if done[index] and not task.repeatable:
            raise ScheduleError("repeat", step, index)
        if done[index] == task.max_runs:
            raise ScheduleError("runs", step, index)
        for buffer in task.inputs:
            if not done[problem.producers[buffer]]:
                raise ScheduleError("input", step, index, problem.producers[buffer])
            if buffer in dropped_by:
                raise ScheduleError("drop", step, index, dropped_by[buffer])
        for other in task.after:
            if not done[other]:
                raise ScheduleError("after", step, index, other)
        for other in task.before:
            if done[other]:
                raise ScheduleError("before", step, index, other)
        for buffer in task.outputs if dropped_by else ():
            dropped_by.pop(buffer, None)
        for buffer in () if done[index] else task.drops:
            dropped_by[buffer] = index
        done[index] += 1
    if not all(done):
        raise ScheduleError("missing", len(schedule), done.index(0))
