"""The memory problem as plain numbers: tasks that read and make buffers."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from factfold.ir import UsageError


@dataclass(frozen=True, slots=True)
class Task:
    """One operator. Each run reads the newest copy of its inputs and makes all its outputs anew.

    ``inputs`` and ``outputs`` number buffers; ``after`` and ``before`` number tasks. No run of
    this task may come until every task in ``after`` has run, nor once any task in ``before`` has.
    It runs at most ``max_runs`` times. Its first run discards the buffers in ``drops``: a later
    read of one needs a later copy.
    """

    cost: float
    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()
    workspace: int = 0
    repeatable: bool = True
    after: Sequence[int] = ()
    before: Sequence[int] = ()
    max_runs: int | None = None
    drops: Sequence[int] = ()

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "after", "before", "drops"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))

    @property
    def most_runs(self) -> float:
        """How often it may run, for either reason."""
        return (self.max_runs or math.inf) if self.repeatable else 1


@dataclass(frozen=True, init=False, repr=False)
class Problem:
    """Tasks in a valid reference order, and the bytes of each buffer. Every task must run.

    >>> Problem([Task(3, outputs=[0]), Task(1, inputs=[0], outputs=[1])], [64, 8])
    Problem(2 tasks, 2 buffers)
    """

    tasks: tuple[Task, ...]
    sizes: tuple[int, ...]
    producers: tuple[int, ...] = field(compare=False)
    """The task that makes each buffer, or -1 for a buffer that no task mentions."""

    def __init__(self, tasks: Iterable[Task], sizes: Iterable[int]) -> None:
        object.__setattr__(self, "tasks", tuple(tasks))
        checked = (_bytes(size, f"the size of buffer {b}") for b, size in enumerate(sizes))
        object.__setattr__(self, "sizes", tuple(checked))
        producers = [-1] * len(self.sizes)
        for index, task in enumerate(self.tasks):
            _check_numbers(index, task, len(self.tasks))
            _link_buffers(index, task, producers)
            _check_drops(index, task, producers)
        object.__setattr__(self, "producers", tuple(producers))

    @property
    def base_cost(self) -> float:
        """The cost of running each task once."""
        return sum(task.cost for task in self.tasks)

    def without_drops(self) -> "Problem":
        """Return the problem in which no discard is forced, whose reference order is valid."""
        if not any(task.drops for task in self.tasks):
            return self
        return Problem((replace(task, drops=()) for task in self.tasks), self.sizes)

    def __repr__(self) -> str:
        return f"Problem({len(self.tasks)} tasks, {len(self.sizes)} buffers)"


def _bytes(amount: int, what: str) -> int:
    if not hasattr(amount, "__index__") or amount < 0:
        raise UsageError(f"{what} is {amount!r}: it must be a whole number of bytes from 0 up")
    return operator.index(amount)


def _check_numbers(index: int, task: Task, task_count: int) -> None:
    _bytes(task.workspace, f"the workspace of task {index}")
    if not 0 <= task.cost < math.inf:
        raise UsageError(f"task {index} costs {task.cost!r}: a cost must be finite and from 0 up")
    if not all(0 <= other < index for other in task.after):
        raise UsageError(f"task {index} has after={task.after}: name only earlier tasks there")
    if not all(index < other < task_count for other in task.before):
        raise UsageError(f"task {index} has before={task.before}: name only later tasks there")
    if task.max_runs is not None and task.max_runs < 1:
        raise UsageError(f"task {index} has max_runs={task.max_runs}: every task runs once or more")


def _check_drops(index: int, task: Task, producers: list[int]) -> None:
    if not task.drops:
        return
    done = {index, *task.after, *(producers[buffer] for buffer in task.inputs)}
    for buffer in task.drops:
        if not 0 <= buffer < len(producers) or producers[buffer] not in done:
            raise UsageError(
                f"task {index} drops buffer {buffer}, but does not wait for its maker: "
                "name that task in after"
            )


def _link_buffers(index: int, task: Task, producers: list[int]) -> None:
    for buffer in (*task.inputs, *task.outputs):
        if not 0 <= buffer < len(producers):
            raise UsageError(f"task {index} names buffer {buffer}, which has no size: add one")
    for buffer in task.inputs:
        if producers[buffer] < 0:
            raise UsageError(
                f"task {index} reads buffer {buffer}, which no earlier task makes: "
                "list each task after the makers of its inputs"
            )
    for buffer in task.outputs:
        if producers[buffer] >= 0:
            raise UsageError(
                f"tasks {producers[buffer]} and {index} both make buffer {buffer}: "
                "give each output its own buffer"
            )
        producers[buffer] = index
