"""Cutting one graph into executables that run one after another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, overload

from factfold.ir import (
    Displayable,
    Given,
    Graph,
    GraphError,
    NotFoundError,
    PartAssignment,
    Trait,
    UsageError,
    Value,
    ValueRef,
    assign_parts,
    check_input_names,
    format_bytes,
    is_ordered,
    scheduled_graph,
    walk,
)
from factfold.rewrite import Pass, Rewritten, assuming, plan, reuse_in_place
from factfold.rewrite import optimize as run_pipeline
from factfold.solver import AliasDb, MemoryModel, Plan, PlanError, check_plan, with_wishes_listed

from .runner import PlanRunner, Runner

Callback: TypeAlias = Callable[[Any], object]
Output: TypeAlias = ValueRef | tuple[ValueRef, Callback | None]
Inputs: TypeAlias = Mapping[str, Any] | None

_SHOWN_NAMES = 8


def compile_multi_part(
    graph: Graph,
    parts: Sequence[Sequence[Output]],
    *,
    given: Given = (),
    optimize: bool = True,
    passes: Iterable[Pass] | None = None,
    budget: int | str | None = None,
    state: MutableMapping[str, Any] | None = None,
    seed: int = 0,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    **plan_options: Any,
) -> MultiPart:
    """Run the whole pipeline, and return one executable for each list of outputs.

    An output is a value, its name, or a pair of one and a callback. The graph is optimized once,
    under ``given`` and with ``passes``, for all the outputs together, and each node goes to the
    first part that needs it.

    With a ``budget``, one memory plan spans the parts; ``plan_options`` (``shape``,
    ``time_limit``, ``arena``, ...) go to ``plan``, and ``keep_order`` is on unless turned off.
    ``state``, ``seed`` and ``functions`` are the interpreter's; pass ``k`` uses ``seed + k``.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> y = (b.input("x", [], "int64") + 1).named("y")
    >>> first, second = compile_multi_part(b.build((y * y).named("z")), [["y"], [("z", print)]])
    >>> first.schedule, first({"x": 5})
    (['x', 'y'], [array(6)])
    >>> _ = second()
    36
    """
    graph = assuming(graph, given)
    if passes is not None and not optimize:
        raise UsageError("passes run only with optimize=True: leave one of the two out")
    if budget is None and plan_options:
        raise UsageError(f"{min(plan_options)!r} is not an option, unless of plan() with a budget")
    wanted, callbacks = _split(parts)
    assignment = assign_parts(graph, wanted, _effects(graph))
    rewritten = Rewritten(scheduled_graph(graph, assignment, frozen=False))
    if optimize:
        rewritten = rewritten.then(partial(run_pipeline, passes=passes))
        assignment = _assign_again(rewritten.graph, assignment)
    rewritten = rewritten.then(lambda now: Rewritten(scheduled_graph(now, assignment)))

    found, options = None, {"keep_order": True, "seed": seed, **with_wishes_listed(plan_options)}
    if budget is not None:
        # The parts hand their outputs over, so the plan need not hold them to the end.
        unheld = replace(rewritten.graph, outputs=())

        found = plan(unheld, budget, parts=assignment.outputs, **options)
    elif optimize:
        # Only now is it known which reader comes last. A plan would lose values to recompute from.
        reused = rewritten.then(reuse_in_place)
        again = _assign_again(reused.graph, assignment)
        if again.schedules == assignment.schedules:
            rewritten, assignment = reused, replace(again, ranks=assignment.ranks)
    compiled = Compiled(graph, rewritten, assignment, found, callbacks, options)
    return MultiPart(compiled, state=state, seed=seed, functions=functions)


def _split(parts: Any) -> tuple[Any, tuple[tuple[Callback | None, ...], ...]]:
    """Return the parts' values and their callbacks. ``assign_parts`` reports a wrong nesting."""
    if not isinstance(parts, list | tuple) or not all(isinstance(p, list | tuple) for p in parts):
        return parts, ()
    pairs = [[_pair(output, index) for output in part] for index, part in enumerate(parts)]
    values = [[value for value, _ in part] for part in pairs]
    return values, tuple(tuple(callback for _, callback in part) for part in pairs)


def _pair(output: Any, part: int) -> tuple[ValueRef, Callback | None]:
    if not isinstance(output, list | tuple):
        return output, None
    if len(output) != 2 or not (output[1] is None or callable(output[1])):
        raise GraphError(f"part {part}: {output!r} is neither a value nor a (value, callback) pair")
    return output[0], output[1]


def _assign_again(rewritten: Graph, before: PartAssignment) -> PartAssignment:
    """Assign a rewritten graph, whose outputs stand where the parts' outputs stood."""
    outputs = iter(rewritten.outputs)
    parts = [list(islice(outputs, len(names))) for names in before.outputs]
    return assign_parts(rewritten, parts, _effects(rewritten))


def _effects(graph: Graph) -> set[str]:
    """Name the top-level nodes that must run even if no output needs them.

    An ``update`` is not among them: it runs only if it is asked for, like any other value.
    """
    if not any(node.written or is_ordered(node) for node in graph.walk()):
        return set()
    aliases = AliasDb(graph)
    has_unknown_code = any(node.operator.side_effects for node in graph.walk())

    def is_visible(target: Value) -> bool:
        owners = map(graph.producer, aliases.storages(target))
        is_callers = any(owner.operator.external for owner in owners)
        return is_callers or (has_unknown_code and aliases.escapes(target))

    return {
        node.name
        for node in graph.nodes
        if not node.has(Trait.UPDATE)
        and any(is_ordered(inner) or any(map(is_visible, inner.written)) for inner in walk([node]))
    }


class PartOrderError(UsageError):
    """A part was run out of turn. Nothing has changed."""

    def __init__(self, expected: int, actual: int, count: int) -> None:
        super().__init__(expected, actual, count)
        self.expected, self.actual, self.count = expected, actual, count

    def __str__(self) -> str:
        return (
            f"expected part {self.expected}, but part {self.actual} was run: the {self.count} "
            "parts run in order, and part 0 starts a new pass at any time"
        )


class Compiled(NamedTuple):
    original: Graph
    rewritten: Rewritten
    assignment: PartAssignment
    plan: Plan | None
    callbacks: tuple[tuple[Callback | None, ...], ...]
    plan_options: Mapping[str, Any]


class Part:
    """One executable. Call it to run it and get its outputs, or ``start`` it and ``wait`` later."""

    def __init__(self, whole: MultiPart, index: int) -> None:
        self._whole, self.index = whole, index

    @property
    def schedule(self) -> list[str]:
        """The names of the nodes that it runs, in order, with any recomputations."""
        plan, assignment = self._whole.plan, self._whole.assignment
        return list((assignment.schedules if plan is None else plan.part_schedules)[self.index])

    def __call__(self, inputs: Inputs = None) -> list[Any]:
        """Run it. ``inputs`` last for the rest of the pass, and each is read by its own part."""
        job = self._whole._enqueue(self.index, inputs)
        job()
        return self.wait()

    def start(self, inputs: Inputs = None) -> None:
        """Run it in the background, after the parts that were started before it."""
        threading.Thread(target=self._whole._enqueue(self.index, inputs)).start()

    def wait(self) -> list[Any]:
        """Return the outputs of its latest run, once, or raise what made that run fail."""
        return self._whole._collect(self.index)

    def __repr__(self) -> str:
        names = self.schedule
        shown = ", ".join(names[:_SHOWN_NAMES]) + (", ..." if len(names) > _SHOWN_NAMES else "")
        return f"<Part {self.index}: {len(names)} steps{f' ({shown})' if names else ''}>"


class MultiPart(Displayable, Sequence[Part]):
    """A sequence of parts that share one pass at a time.

    ``graph`` is what runs, ``rewritten`` tells how it came from the original, ``assignment`` has
    its ranks and crossings, ``plan`` is None without a budget, and ``state`` holds the persistent
    tensors.
    """

    def __init__(
        self,
        compiled: Compiled,
        state: MutableMapping[str, Any] | None = None,
        seed: int = 0,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._compiled, self._seed, self._functions = compiled, seed, functions
        _, self.rewritten, self.assignment, self.plan, _, _ = compiled
        self.graph = self.rewritten.graph
        self.state = {} if state is None else state
        for name, array in self.graph.initial_state().items():
            self.state.setdefault(name, array)
        options: dict[str, Any] = {"state": self.state, "seed": seed, "functions": functions}
        self._runner = self._part_by_part = (
            Runner(self.graph, self.assignment.schedules, self.assignment.outputs, **options)
            if self.plan is None
            else PlanRunner(self.plan, **options)
        )
        self._parts = tuple(Part(self, index) for index in range(len(self.assignment.schedules)))
        self._snapshots = _inputs_to_snapshot(self.graph, self.assignment)
        self._lock = threading.Lock()
        self._expected, self._ended = 0, -1
        self._runs: dict[int, Future[list[Any]]] = {}
        self._latest: Future[list[Any]] | None = None
        self._failure: BaseException | None = None
        self._worker: int | None = None
        self._given: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self._parts)

    @overload
    def __getitem__(self, index: int) -> Part: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Part]: ...
    def __getitem__(self, index: int | slice) -> Part | Sequence[Part]:
        return self._parts[index]

    @property
    def held(self) -> tuple[str, ...]:
        """The names of the values whose data, shape or token is being kept for later parts."""
        if self.plan is not None:
            return self._runner.held
        ended = self._ended
        pending = (c.value for c in self.assignment.crossings if c.source <= ended < c.target)
        return tuple(dict.fromkeys(pending))

    @property
    def measured_peak(self) -> int | None:
        """Under a budget, the most bytes that the latest pass's own arrays held at once."""
        return self._runner.peak if isinstance(self._runner, PlanRunner) else None

    def run(self, inputs: Inputs = None) -> list[list[Any]]:
        """Run one whole pass, and return each part's outputs.

        It holds them all to the end, so under a budget it may need a plan of its own. If none is
        found, ``NotFoundError`` is raised before anything runs.
        """
        self._enqueue(0, inputs, self._all_at_once)()
        return [self[0].wait(), *(part() for part in self[1:])]

    @cached_property
    def _all_at_once(self) -> Runner:
        """The runner whose plan also counts the outputs of the parts that have ended."""
        if self.plan is None or len(self) == 1:
            return self._part_by_part
        model, budget = MemoryModel(self.graph, self.assignment.outputs), self.plan.budget
        try:
            check_plan(model, self.plan.part_schedules, budget, shape=self.plan.shape)
        except PlanError:
            pass
        else:
            return self._part_by_part
        options = {k: v for k, v in self._compiled.plan_options.items() if k != "start"}
        try:
            holding = plan(model, budget, **options)
        except NotFoundError as error:
            raise NotFoundError(
                "run() holds every part's outputs until the end, and they do not fit the budget; "
                f"call the parts one at a time and drop their outputs, or raise it. {error}"
            ) from error
        return PlanRunner(holding, state=self.state, functions=self._functions)

    def __repr__(self) -> str:
        steps = " + ".join(str(len(part.schedule)) for part in self)
        peak = "" if self.plan is None else f", peak {format_bytes(self.plan.peak)}"
        return f"<MultiPart {self.graph.name}: {steps} steps{peak}>"

    def __str__(self) -> str:
        return "\n".join([repr(self), *(f"  {part}" for part in self)])

    def __reduce__(self) -> tuple[object, ...]:
        return MultiPart, (self._compiled, self.state, self._seed, self._functions)

    def _enqueue(
        self, index: int, inputs: Inputs, runner: Runner | None = None
    ) -> Callable[[], None]:
        """Take a part's turn, and return the job that runs it."""
        self._refuse_from_callback()
        given = {} if inputs is None else inputs
        check_input_names(self._compiled.original, given)
        with self._lock:
            if index == 0:
                self._abandon_pass()
                self._runner = runner or self._part_by_part
            elif index != self._expected:
                raise PartOrderError(self._expected, index, len(self))
            self._expected = (index + 1) % len(self)
            previous, self._latest = self._latest, Future()
            self._runs[index] = self._latest
            return partial(self._job, index, dict(given), previous, self._latest)

    def _abandon_pass(self) -> None:
        wait([self._latest] if self._latest else [])
        self._runs, self._latest, self._expected = {}, None, 0
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def _job(
        self,
        index: int,
        inputs: dict[str, Any],
        previous: Future[list[Any]] | None,
        future: Future[list[Any]],
    ) -> None:
        try:
            earlier_failure = None if previous is None else previous.exception()
            del previous  # It holds that part's outputs.
            if earlier_failure is None:
                future.set_result(self._execute(index, inputs))
            else:
                future.set_exception(earlier_failure)
        except BaseException as error:
            self._failure = error
            future.set_exception(error)

    def _execute(self, index: int, inputs: dict[str, Any]) -> list[Any]:
        import numpy as np

        if index == 0:
            self._given, self._runner.seed, self._seed = {}, self._seed, self._seed + 1
        self._given.update(inputs)
        for name in self._snapshots[index]:
            if isinstance(self._given.get(name), np.ndarray):
                inputs[name] = self._given.pop(name).copy()
        used = {value.name for value in self.graph.inputs} | self.graph.symbols.keys()
        callbacks = self._compiled.callbacks[index]
        self._worker, self._ended = threading.get_ident(), -1
        try:
            results = self._runner.run_part(index, {k: v for k, v in inputs.items() if k in used})
            self._ended = index
            results = [self._detached(result) for result in results[: len(callbacks)]]
            for callback, result in zip(callbacks, results, strict=True):
                if callback is not None:
                    callback(result)
        finally:
            self._worker = None
        return results

    def _detached(self, result: Any) -> Any:
        """Return an output, copied if a later update could change it."""
        import numpy as np

        is_array = isinstance(result, np.ndarray)
        is_stored = is_array and any(np.may_share_memory(result, s) for s in self.state.values())
        return result.copy() if is_stored else result

    def _collect(self, index: int) -> list[Any]:
        self._refuse_from_callback()
        future = self._runs.get(index)
        if future is None:
            raise UsageError(f"part {index} is not running, so there is nothing to wait for")
        error = future.exception()
        with self._lock:
            if self._runs.get(index) is future:
                del self._runs[index]
                if error is not None:
                    self._failure, self._expected = None, 0
                elif self._latest is future:
                    self._latest = None
        return future.result()

    def _refuse_from_callback(self) -> None:
        if self._worker == threading.get_ident():
            raise UsageError("a callback cannot run or wait for a part; do so after its part ends")


def _inputs_to_snapshot(graph: Graph, assignment: PartAssignment) -> list[list[str]]:
    """Return, by part, the inputs to copy, so that the caller may refill them between parts.

    An input that the graph may write has to stay the caller's own array.
    """
    aliases = (
        AliasDb(graph) if any(n.written or n.operator.side_effects for n in graph.walk()) else None
    )
    snapshots: list[list[str]] = [[] for _ in assignment.schedules]
    for value in graph.inputs:
        part = assignment.part_of[value.name]
        if part < len(snapshots) - 1 and not (aliases and aliases.has_writers(value)):
            snapshots[part].append(value.name)
    return snapshots
