"""The rewrites that every compiled graph goes through."""

from factfold.ir import Given, Graph, UsageError, free_variables, with_facts

from ..passes.dead_code import remove_dead_code
from ..passes.merging import merge_equal
from ..passes.mutation import remove_mutation
from ..passes.report import Rewritten
from ..passes.simplification import simplify_graph


def optimize(graph: Graph, given: Given = ()) -> Rewritten:
    """Simplify and specialize under the facts, then remove mutation, repeats and dead code.

    ``given`` joins the facts of the new graph, so a run that breaks it is refused.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", ["max(n, 8)"])
    >>> optimize(b.build(x.exp() + x.exp()), given=["n >= 16"]).graph.nodes
    (x: float32[n] = input(), exp: float32[n] = exp(x), add: float32[n] = add(exp, exp))
    """
    result = Rewritten(assuming(graph, given))
    for rewrite in (simplify_graph, remove_mutation, merge_equal, remove_dead_code):
        result = result.then(rewrite)
    return result


def assuming(graph: Graph, given: Given) -> Graph:
    """Return the graph with more facts about its symbols."""
    assumed = with_facts(graph, given)
    if unknown := free_variables(*assumed.facts).keys() - graph.symbols.keys():
        known = ", ".join(graph.symbols) or "none"
        raise UsageError(f"a fact mentions {min(unknown)!r}, but the graph's symbols are: {known}")
    return assumed
