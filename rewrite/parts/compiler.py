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
    Value,
    ValueRef,
    assign_parts,
    is_built_in,
    is_ordered,
    scheduled_graph,
    walk,
)
from factfold.solver import AliasDb, plan

from ..passes.in_place import reuse_in_place
from ..passes.report import Rewritten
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
    assignment = assign_parts(graph, wanted, _effects(graph))
    rewritten = Rewritten(scheduled_graph(graph, assignment, frozen=False))
    if optimize:
        rewritten = rewritten.then(pipeline.optimize)
        assignment = _assign_again(rewritten.graph, assignment)
    rewritten = rewritten.then(lambda now: Rewritten(scheduled_graph(now, assignment)))

    found, options = None, {"keep_order": True, "seed": seed, **plan_options}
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
        if not is_built_in(node, "update")
        and any(is_ordered(inner) or any(map(is_visible, inner.written)) for inner in walk([node]))
    }
