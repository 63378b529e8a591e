"""Cutting one graph into executables that run one after another."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

from factfold.ir import (
    Given,
    Graph,
    GraphError,
    PartAssignment,
    UsageError,
    ValueRef,
    assign_parts,
    scheduled_graph,
)
from factfold.solver import plan

from ..passes import Rewritten, reuse_in_place
from . import pipeline
from .executable import Callback, Compiled, MultiPart

Output: TypeAlias = ValueRef | tuple[ValueRef, Callback | None]


def compile_multi_part(
    graph: Graph,
    parts: Sequence[Sequence[Output]],
    *,
    given: Given = (),
    optimize: bool = True,
    budget: int | str | None = None,
    state: MutableMapping[str, Any] | None = None,
    seed: int = 0,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    **plan_options: Any,
) -> MultiPart:
    """Run the whole pipeline, and return one executable for each list of outputs.

    An output is a value, its name, or a pair of one and a callback. The graph is optimized once,
    under ``given``, for all the outputs together, and each node goes to the first part that needs
    it. With a ``budget``, one memory plan spans the parts; ``plan_options`` (``shape``,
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
    graph = pipeline.assuming(graph, given)
    if budget is None and plan_options:
        raise UsageError(f"{min(plan_options)!r} is not an option, unless of plan() with a budget")
    wanted, callbacks = _split(parts)
    assignment = assign_parts(graph, wanted)
    rewritten = Rewritten(scheduled_graph(graph, assignment, frozen=False))
    if optimize:
        rewritten = rewritten.then(pipeline.optimize)
        assignment = _assign_again(rewritten.graph, assignment)
    rewritten = rewritten.then(lambda now: Rewritten(scheduled_graph(now, assignment)))

    found = None
    if budget is not None:
        # The parts hand their outputs over, so the plan need not hold them to the end.
        unheld = replace(rewritten.graph, outputs=())
        options = {"keep_order": True, "seed": seed, **plan_options}
        found = plan(unheld, budget, parts=assignment.outputs, **options)
    elif optimize:
        # Only now is it known which reader comes last. A plan would lose values to recompute from.
        reused = rewritten.then(reuse_in_place)
        again = _assign_again(reused.graph, assignment)
        if again.schedules == assignment.schedules:
            rewritten, assignment = reused, replace(again, ranks=assignment.ranks)
    compiled = Compiled(graph, rewritten, assignment, found, callbacks)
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
    return assign_parts(rewritten, [list(islice(outputs, len(names))) for names in before.outputs])
