"""Runs a plan in NumPy, really freeing and recomputing."""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from factfold.ir import Interpreter, Need, Node, UsageError
from factfold.solver import Plan


class _Step(NamedTuple):
    number: int
    node: Node
    reads: tuple[str, ...]
    frees: tuple[str, ...]


class PlanRun(NamedTuple):
    """The graph's outputs, and the most bytes that the run's own arrays held at once."""

    outputs: list[Any]
    peak: int


class PlanRunner:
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
        from .meter import Meter
        from .slots import Slots

        if not isinstance(plan, Plan):
            raise UsageError(f"expected a Plan, not {plan!r}: make one with plan(graph, budget)")
        self.plan, self.seed = plan, seed
        self.state = {} if state is None else state
        self._functions = functions
        self._steps, self._kept = _steps_and_kept(plan)
        self._slots = None if plan.arena is None else Slots(plan, plan.arena)
        self._meter = Meter()
        self._values: dict[str, Any] = {}
        self._next_part = 0

    @property
    def peak(self) -> int:
        return self._meter.peak

    @property
    def held(self) -> tuple[str, ...]:
        """The names of the values that are being kept for later parts."""
        return tuple(self._values)

    @property
    def arena(self) -> Any:
        return self._slots and self._slots.buffer

    def run_part(self, part: int, inputs: Mapping[str, Any] | None = None) -> list[Any]:
        """Run one part, given any further inputs, and return the values that it delivers.

        Part 0 begins a new pass. Any other must directly follow its predecessor.
        """
        if part not in (0, self._next_part):
            raise UsageError(
                f"expected part {self._next_part}, not part {part!r}: the plan has "
                f"{len(self._steps)} parts, which run in order; part 0 starts again"
            )
        return self._run_part(part, inputs, self.plan.model.results[part])

    def run(self, inputs: Mapping[str, Any] | None = None) -> list[Any]:
        """Run all the parts, and return the graph's outputs."""
        *earlier, last = range(len(self._steps))
        for part in earlier:
            self._run_part(part, inputs, ())
        return self._run_part(last, inputs, [value.name for value in self.plan.graph.outputs])

    def _run_part(
        self, part: int, inputs: Mapping[str, Any] | None, wanted: Sequence[str]
    ) -> list[Any]:
        if part == 0:
            self._begin()
        self._feed({} if inputs is None else inputs)
        self._next_part = 0  # After a failure, only a new pass can follow.
        try:
            for step in self._steps[part]:
                self._run_step(step)
                for name in step.frees:
                    del self._values[name]
            results = [self._values[name] for name in wanted]
            self._next_part = (part + 1) % len(self._steps)
        finally:
            kept = self._kept[part] if self._next_part else ()
            self._values = {name: data for name, data in self._values.items() if name in kept}
        return results if self._slots is None else list(map(self._slots.copy_out, results))

    def _begin(self) -> None:
        self._values, self._next_part = {}, 0
        self._meter = type(self._meter)()
        self._interpreter = Interpreter(
            self.plan.graph,
            self.plan.shape,
            state=self.state,
            seed=self.seed,
            functions=self._functions,
        )

    def _feed(self, inputs: Mapping[str, Any]) -> None:
        for name, size in self.plan.shape.items():
            if isinstance(inputs, Mapping) and inputs.get(name, size) != size:
                raise UsageError(
                    f"the plan is for {name} = {size}, not {inputs[name]}: plan at that shape, "
                    "or check this schedule there with check_plan"
                )
        self._interpreter.feed(inputs)

    def _run_step(self, step: _Step) -> None:
        node = step.node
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


def _steps_and_kept(plan: Plan) -> tuple[list[list[_Step]], list[frozenset[str]]]:
    """Walk backwards to find what each step may free, and what each part leaves for later ones."""
    graph, number = plan.graph, len(plan.schedule)
    needed = {value.name for value in graph.outputs}
    parts, kept = [], []
    for names, results in zip(plan.part_schedules[::-1], plan.model.results[::-1], strict=True):
        kept.append(frozenset(needed))
        needed.update(results)
        steps = []
        for node in map(graph.node, reversed(names)):
            number -= 1
            links = (link for link in node.needs() if link.need >= Need.DATA)
            reads = tuple(dict.fromkeys(link.value.name for link in links))
            made = [value.name for value in node.outputs]
            frees = tuple(name for name in (*reads, *made) if name not in needed)
            steps.append(_Step(number, node, reads, frees))
            needed.difference_update(made)
            needed.update(reads)
        parts.append(steps[::-1])
    return parts[::-1], kept[::-1]
