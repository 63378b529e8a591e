"""Simplifying the terms and Funcs inside a graph under facts about its symbols."""

from factfold.ir import (
    Given,
    Graph,
    GraphEditor,
    Node,
    Op,
    Sort,
    Term,
    Trait,
    UsageError,
    change_funcs,
    const,
    global_facts,
    with_facts,
)
from factfold.solver import Facts

from ..simplifier.api import simplify_safely
from ..specialization.api import simplify_specializations
from .rewritten import Change, Rewritten


def simplify_graph(graph: Graph, given: Given = ()) -> Rewritten:
    """Simplify shapes, indices, conditions and Funcs under ``given`` and the graph's own facts.

    Every node stays, under its name, so a schedule of the graph is one of the result too. The
    result carries the facts: alias analysis uses them, and a run checks them.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> graph = b.build(b.input("x", ["min(n, 64)"]).exp())
    >>> simplify_graph(graph, given="n <= 8").graph.outputs
    (exp: float32[n],)
    """
    graph = with_facts(graph, given)
    facts = Facts(global_facts(graph))
    if facts.contradictory:
        raise UsageError(f"the facts about graph {graph.name!r} contradict each other")
    editor, changes = GraphEditor(graph), []
    for node in graph.walk():
        if node.has(Trait.FUNC):
            specialized = change_funcs(node, facts.terms, simplify_specializations)
            if specialized.attributes["source"] != node.attributes["source"]:
                editor.replace_node(node, specialized)
    editor.change_terms(lambda term: _simplified(term, facts))
    result = editor.finish()
    for old, new in zip(graph.walk(), result.walk(), strict=True):
        if _statement(old) != _statement(new):
            changes.append(Change("simplified", old.name, f"the facts make it {new}"))
    return Rewritten(result, tuple(changes))


def _statement(node: Node) -> tuple[object, ...]:
    plain = [entry for entry in node.attributes.values() if isinstance(entry, str | Term | tuple)]
    return repr(plain), *(value.type for value in node.outputs)


def _simplified(term: Term, facts: Facts) -> Term:
    if term.sort is Sort.BOOL and term.op is not Op.CONST:
        for truth, claim in ((True, term), (False, ~term)):
            if facts.can_prove(claim):
                return const(truth)
    return simplify_safely(term, facts, effort="fast")
