"""The one runner of schedules in NumPy. It frees each value after its last use."""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from factfold.ir import Graph, Interpreter, Node, UsageError, data_read_by, last_uses
from factfold.solver import Plan


class _Step(NamedTuple):
    number: int
    node: Node | None  # None ends a part, which reads what it delivers.
    reads: tuple[str, ...]
    frees: tuple[str, ...]


class Runner:
    """Runs one schedule for each part, in order. ``kept`` stays alive until the last part ends."""

    def __init__(
        self,
        graph: Graph,
        schedules: Sequence[Sequence[str]],
        results: Sequence[Sequence[str]],
        kept: Sequence[str] = (),
        *,
        state: MutableMapping[str, Any] | None = None,
        seed: int = 0,
        functions: Mapping[str, Any] | None = None,
    ) -> None:
        self.seed = seed
        self.state = {} if state is None else state
        self._graph, self._results, self._functions = graph, results, functions
        self._steps = _steps_by_part(graph, schedules, results, kept)
        self._values: dict[str, Any] = {}
        self._next_part = 0

    @property
    def held(self) -> tuple[str, ...]:
        """The names of the values that are being kept for later parts."""
        return tuple(self._values)

    def run_part(self, part: int, inputs: Mapping[str, Any] | None = None) -> list[Any]:
        """Run one part, given any further inputs, and return the values that it delivers.

        Part 0 begins a new pass. Any other must directly follow its predecessor.
        """
        if part not in (0, self._next_part):
            raise UsageError(
                f"expected part {self._next_part}, not part {part!r}: the plan has "
                f"{len(self._steps)} parts, which run in order; part 0 starts again"
            )
        return self._run_part(part, inputs, self._results[part])

    def _run_part(
        self, part: int, inputs: Mapping[str, Any] | None, wanted: Sequence[str]
    ) -> list[Any]:
        if part == 0:
            self._begin()
        self._feed({} if inputs is None else inputs)
        self._next_part = 0  # After a failure, only a new pass can follow.
        try:
            for step in self._steps[part]:
                if step.node is None:
                    results = [self._values[name] for name in wanted]
                else:
                    self._run_step(step, step.node)
                for name in step.frees:
                    del self._values[name]
            self._next_part = (part + 1) % len(self._steps)
        finally:
            if not self._next_part:
                self._values = {}
        return results

    def _begin(self) -> None:
        self._values, self._next_part = {}, 0
        options: dict[str, Any] = {"seed": self.seed, "functions": self._functions}
        self._interpreter = Interpreter(self._graph, state=self.state, **options)

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        self._interpreter.feed(inputs)

    def _run_step(self, step: _Step, node: Node) -> None:
        self._interpreter.run_nodes([node], self._values)


class PlanRun(NamedTuple):
    """The graph's outputs, and the most bytes that the run's own arrays held at once."""

    outputs: list[Any]
    peak: int


class PlanRunner(Runner):
    """Runs a plan a part at a time, any number of passes. The options are the interpreter's.

    ``peak`` is measured on the real arrays after each step of the latest pass. It leaves out the
    caller's arrays, and whatever lives only inside one step. A plan with an arena keeps its values
    in the one buffer ``arena``, and hands out copies. One runner serves one thread.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        state: MutableMapping[str, Any] | None = None,
        seed: int = 0,
        functions: Mapping[str, Any] | None = None,
    ) -> None:
        from .arena import Slots
        from .meter import Meter

        if not isinstance(plan, Plan):
            raise UsageError(f"expected a Plan, not {plan!r}: make one with plan(graph, budget)")
        outputs = [value.name for value in plan.graph.outputs]
        options: dict[str, Any] = {"state": state, "seed": seed, "functions": functions}
        super().__init__(plan.graph, plan.part_schedules, plan.model.results, outputs, **options)
        self.plan = plan
        self._slots = None if plan.arena is None else Slots(plan, plan.arena)
        self._meter = Meter()

    @property
    def peak(self) -> int:
        return self._meter.peak

    @property
    def arena(self) -> Any:
        return self._slots and self._slots.buffer

    def run(self, inputs: Mapping[str, Any] | None = None) -> list[Any]:
        """Run all the parts, and return the graph's outputs."""
        *earlier, last = range(len(self._steps))
        for part in earlier:
            self._run_part(part, inputs, ())
        return self._run_part(last, inputs, [value.name for value in self.plan.graph.outputs])

    def _run_part(
        self, part: int, inputs: Mapping[str, Any] | None, wanted: Sequence[str]
    ) -> list[Any]:
        results = super()._run_part(part, inputs, wanted)
        return results if self._slots is None else list(map(self._slots.copy_out, results))

    def _begin(self) -> None:
        super()._begin()
        self._meter = type(self._meter)()
        self._interpreter.feed(self.plan.shape)

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        for name, size in self.plan.shape.items():
            if isinstance(inputs, Mapping) and inputs.get(name, size) != size:
                raise UsageError(
                    f"the plan is for {name} = {size}, not {inputs[name]}: plan at that shape, "
                    "or check this schedule there with check_plan"
                )
        super()._feed(inputs)

    def _run_step(self, step: _Step, node: Node) -> None:
        results: Sequence[Any] = self._interpreter.run_node(node, self._values)
        if self._slots is not None:
            results = self._slots.place(step.number, node.outputs, results, self._meter)
        self._values.update(zip((value.name for value in node.outputs), results, strict=True))
        # A block or a call may leave new arrays in a list that it was given.
        reached = [self._values[name] for name in step.reads if node.blocks or node.written]
        self._meter.watch([*results, *reached], counted=not node.operator.external)


def run_plan(
    plan: Plan,
    inputs: Mapping[str, Any] | None = None,
    *,
    state: MutableMapping[str, Any] | None = None,
    seed: int = 0,
    functions: Mapping[str, Any] | None = None,
) -> PlanRun:
    """Run a whole plan in NumPy. The outputs are those of ``run(plan.graph, ...)``, bit for bit.

    >>> from factfold.ir import GraphBuilder
    >>> from factfold.solver import plan
    >>> b = GraphBuilder()
    >>> y = b.input("x", [100], "int64") + 1
    >>> graph = b.build((y * (y * 2 * 3).sum()).sum())
    >>> run_plan(plan(graph, "70%"), {"x": [0] * 100})
    PlanRun(outputs=[array(60000)], peak=1608)
    """
    runner = PlanRunner(plan, state=state, seed=seed, functions=functions)
    return PlanRun(runner.run(inputs), runner.peak)


def _steps_by_part(
    graph: Graph,
    schedules: Sequence[Sequence[str]],
    results: Sequence[Sequence[str]],
    kept: Sequence[str],
) -> list[list[_Step]]:
    rows: list[tuple[int, Node | None, tuple[str, ...]]] = []
    for part, names in enumerate(schedules):
        rows += ((part, node, data_read_by(node)) for node in map(graph.node, names))
        rows.append((part, None, tuple(results[part])))
    uses = [(reads, [v.name for v in node.outputs] if node else []) for _, node, reads in rows]
    parts: list[list[_Step]] = [[] for _ in schedules]
    for at, ((part, node, reads), frees) in enumerate(
        zip(rows, last_uses(uses, kept), strict=True)
    ):
        parts[part].append(_Step(at - part, node, reads, frees))
    return parts
