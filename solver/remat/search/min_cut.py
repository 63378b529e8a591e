"""Where reordering helps least: the memory that a task's first run needs in every order."""

from collections.abc import Sequence

from ...limits import Limits
from .dependences import MOST_BYTES, DependenceIndex
from .simulator import simulate

_MOST_ARCS = 2_000_000  # over all the cuts
_MOVES_PER_ARC = 1


def hardest_points(
    dependences: DependenceIndex, schedule: Sequence[int], least: int, count: int, limits: Limits
) -> list[int]:
    """The tasks that need most, and over ``least``, if nothing is recomputed; hardest first.

    What a task needs in the reference order, or in the order of ``schedule``, is a ceiling on
    that, so most tasks need no cut.
    """
    order = list(dict.fromkeys(schedule))
    ceiling = list(dependences.unplanned_memory)
    memory = simulate(dependences.problem.without_drops(), order).memory
    for task, used in zip(order, memory, strict=True):
        ceiling[task] = min(ceiling[task], used)
    candidates = sorted(range(len(order)), key=lambda task: -ceiling[task])
    if dependences.keep_order:
        return [task for task in candidates[:count] if ceiling[task] > least]
    network = _Network(dependences)
    found: list[tuple[int, int]] = []
    for task in candidates[: 1 + _MOST_ARCS // len(network.arcs)]:
        if ceiling[task] <= least or limits.stopped():
            break
        limits.spent += _MOVES_PER_ARC * len(network.arcs)
        if (need := network.cut_at(task)) > least:
            found = sorted([*found, (-need, task)])[:count]
            least = -found[-1][0] if len(found) == count else least
    return [task for _, task in found]


class _Network:
    """A cut puts the finished tasks on the source's side, and costs the buffers that cross it."""

    def __init__(self, dependences: DependenceIndex) -> None:
        import numpy as np

        self._dependences, count = dependences, len(dependences.tasks)
        self._source = count + len(dependences.sizes)
        # Coarse units keep the sum of the uncuttable arcs within 64 bits.
        self._unit = 1 + (sum(dependences.sizes) >> 40)
        self._uncuttable = MOST_BYTES >> 15
        arcs = [(t, o, self._uncuttable) for t in range(count) for o in dependences.earlier[t]]
        for buffer, readers in enumerate(dependences.readers):
            if (producer := dependences.producers[buffer]) >= 0:
                arcs.append((producer, count + buffer, dependences.sizes[buffer] // self._unit))
                arcs += ((count + buffer, reader, self._uncuttable) for reader in readers)
        self.arcs = np.array([*arcs, (self._source, self._source + 1, 0)], np.int64)

    def cut_at(self, index: int) -> int:
        from ortools.graph.python import max_flow

        dependences, task, sink = (
            self._dependences,
            self._dependences.tasks[index],
            self._source + 1,
        )
        flow = max_flow.SimpleMaxFlow()
        flow.add_arcs_with_capacity(*self.arcs.T)
        flow.add_arc_with_capacity(self._source, index, self._uncuttable)
        own = (len(dependences.tasks) + buffer for buffer in (*task.inputs, *task.outputs))
        for node in (*dependences.later[index], *own):
            flow.add_arc_with_capacity(node, sink, self._uncuttable)
        flow.solve(self._source, sink)
        return int(flow.optimal_flow()) * self._unit + task.workspace
