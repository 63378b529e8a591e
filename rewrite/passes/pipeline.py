"""The pipeline: a list of passes, run in order."""

from collections.abc import Iterable
from dataclasses import replace

from factfold.ir import (
    Given,
    Graph,
    GraphError,
    TensorType,
    UsageError,
    differ,
    free_variables,
    with_facts,
)
from factfold.solver import Limits

from ..tensors.rule import TensorRule
from .cse import merge_equal
from .dce import remove_dead_code
from .functionalize import remove_mutation
from .rewritten import Pass, Rewritten
from .simplify import simplify_graph
from .tensor_rules.admission import as_tensor_rules
from .tensor_rules.api import Optimizer


def default_passes() -> list[Pass]:
    """Return a new list of the passes that ``optimize`` runs, to reorder or extend.

    They simplify under the facts, functionalize, and eliminate common subexpressions and dead code.
    """
    return [simplify_graph, remove_mutation, merge_equal, remove_dead_code]


def optimize(
    graph: Graph,
    given: Given = (),
    *,
    passes: Iterable[Pass] | None = None,
    rules: TensorRule | Iterable[TensorRule] = (),
    real_algebra: bool = False,
    specialize: bool = False,
    time_limit: float | None = None,
) -> Rewritten:
    """Run ``passes`` in order, by default those of ``default_passes``, and then apply ``rules``.

    A pass takes a graph and returns a graph or a ``Rewritten``. ``given`` joins the facts of the
    new graph, so a run that breaks it is refused.

    ``rules``, such as ``tensor_rules()``, are proved and then saturate an e-graph, from which the
    graph of least modelled cost is extracted. Those that hold only of real numbers apply to floats
    only with ``real_algebra``. The result is no dearer at any size that leaves no tensor empty.
    With ``specialize``, its ``specializations`` hold graphs that are cheaper at some sizes only.
    After ``time_limit`` seconds the rules stop, and the best so far is extracted.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", ["max(n, 8)"])
    >>> optimize(b.build(x.exp() + x.exp()), given=["n >= 16"]).graph.nodes
    (x: float32[n] = input(), exp: float32[n] = exp(x), add: float32[n] = add(exp, exp))
    """
    limits, checked = Limits.start(time_limit), as_tensor_rules(rules)
    result = Rewritten(assuming(graph, given))
    for rewrite in default_passes() if passes is None else as_passes(passes):
        before, result = result.graph, result.then(rewrite)
        _check_outputs(before, result.graph, getattr(rewrite, "__name__", repr(rewrite)))
    if not checked and not specialize:
        return result
    optimizer = Optimizer(result.graph, checked, real_algebra, limits)

    def finished(rewritten: Rewritten) -> Rewritten:
        is_tidied = passes is None and rewritten.changes
        return rewritten.then(remove_dead_code) if is_tidied else rewritten

    result = result.then(lambda _: replace(finished(optimizer.best()), skipped=optimizer.skipped()))
    return replace(
        result, specializations=optimizer.specializations(finished) if specialize else None
    )


def as_passes(passes: Iterable[Pass]) -> tuple[Pass, ...]:
    listed = tuple(passes) if isinstance(passes, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise UsageError(f"passes must be a list of functions from graph to graph, not {passes!r}")
    return listed


def _check_outputs(before: Graph, after: Graph, name: str) -> None:
    """Catch the pass at fault, before a later one meets its result."""
    if len(before.outputs) != len(after.outputs):
        counts = f"{len(after.outputs)} outputs in the place of {len(before.outputs)}"
        raise GraphError(f"the pass {name} returned a graph with {counts}")
    for old, new in zip(before.outputs, after.outputs, strict=True):
        if isinstance(a := old.type, TensorType) and isinstance(b := new.type, TensorType):
            if (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)) or any(
                map(differ, a.shape, b.shape)
            ):
                raise GraphError(f"the pass {name} turned the output ({old}) into ({new})")


def assuming(graph: Graph, given: Given) -> Graph:
    """Return the graph with more facts about its symbols."""
    assumed = with_facts(graph, given)
    if unknown := free_variables(*assumed.facts).keys() - graph.symbols.keys():
        known = ", ".join(graph.symbols) or "none"
        raise UsageError(f"a fact mentions {min(unknown)!r}, but the graph's symbols are: {known}")
    return assumed
