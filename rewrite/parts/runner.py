"""Running parts without a memory plan: each node once, and each buffer freed after its last use."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from factfold.ir import Graph, Interpreter, Need, PartAssignment


class PartRunner:
    """The counterpart of ``PlanRunner``. Shapes may differ from one pass to the next."""

    def __init__(
        self,
        graph: Graph,
        assignment: PartAssignment,
        *,
        state: MutableMapping[str, Any],
        seed: int,
        functions: Mapping[str, Callable[..., Any]] | None,
    ) -> None:
        self.seed = seed
        self.held: tuple[str, ...] = ()
        self._graph, self._assignment = graph, assignment
        self._state, self._functions = state, functions
        self._frees = _frees(graph, assignment)
        self._values: dict[str, Any] = {}

    def run_part(self, part: int, inputs: Mapping[str, Any]) -> list[Any]:
        if part == 0:
            self._values = {}
            self._interpreter = Interpreter(
                self._graph, state=self._state, seed=self.seed, functions=self._functions
            )
        # Taking the values out means that a failure releases them.
        values, self._values, self.held = self._values, {}, ()
        self._interpreter.feed(inputs)
        for name in self._assignment.schedules[part]:
            self._interpreter.run_nodes([self._graph.node(name)], values)
            for dead in self._frees.get(name, ()):
                del values[dead]
        results = [values[name] for name in self._assignment.outputs[part]]
        for dead in self._frees.get(part, ()):
            del values[dead]
        pending = (c.value for c in self._assignment.crossings if c.source <= part < c.target)
        self._values, self.held = values, tuple(dict.fromkeys(pending))
        return results


def _frees(graph: Graph, assignment: PartAssignment) -> dict[str | int, list[str]]:
    """Return the values that die after each node (by name) and at each part's end (by number)."""
    last_use: dict[str, str | int] = {}
    for part, schedule in enumerate(assignment.schedules):
        for node in map(graph.node, schedule):
            read = (link.value for link in node.needs() if link.need >= Need.DATA)
            last_use.update((value.name, node.name) for value in (*read, *node.outputs))
        last_use.update(dict.fromkeys(assignment.outputs[part], part))
    frees: dict[str | int, list[str]] = {}
    for name, moment in last_use.items():
        frees.setdefault(moment, []).append(name)
    return frees
