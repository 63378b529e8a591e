"""Wishes as numbers: caps on runs and forced discards, and the problem that grants them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .problem import Problem


class Drop(NamedTuple):
    """A buffer is discarded when the task ``point`` first runs, between two others' first runs."""

    buffer: int
    point: int
    earlier: int
    later: int | None

    @property
    def orders(self) -> list[tuple[int, int]]:
        pairs = ((self.earlier, self.point), (self.point, self.later))
        return [(first, then) for first, then in pairs if then is not None and first != then]


@dataclass(frozen=True)
class Wish:
    """One item of ``keep``, ``discard`` or ``max_runs``, in terms of tasks and buffers."""

    label: str
    caps: Mapping[int, int] = field(default_factory=dict)
    drops: Sequence[Drop] = ()


def granting(problem: Problem, wishes: Sequence[Wish]) -> Problem:
    """Return the problem whose schedules are those that grant the wishes."""
    if not wishes:
        return problem
    tasks = list(problem.tasks)
    after: dict[int, list[int]] = defaultdict(list)
    drops: dict[int, list[int]] = defaultdict(list)
    for wish in wishes:
        for index, most in wish.caps.items():
            if most < tasks[index].most_runs:
                cap = None if most == 1 else most
                tasks[index] = replace(tasks[index], repeatable=most > 1, max_runs=cap)
        for drop in wish.drops:
            for first, then in drop.orders:
                after[then].append(first)
            after[drop.point] += {problem.producers[drop.buffer]} - {drop.point}
            drops[drop.point].append(drop.buffer)
    for index, others in after.items():
        task = tasks[index]
        tasks[index] = replace(
            task, after=(*task.after, *others), drops=(*task.drops, *drops[index])
        )
    return Problem(tasks, problem.sizes)
