"""The sublinear method for given split points: what each block discards, and the schedule."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence

from ..search.problem import Problem

Splits = tuple[int, ...]
"""The last task of each block, in rising order. The final task is always one."""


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
            min(task.before, default=len(problem.tasks)) if task.repeatable else -1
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
