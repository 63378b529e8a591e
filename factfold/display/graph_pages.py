"""Notebook pages of graphs, their aliasing, their rewrites and their parts."""

from collections import Counter
from functools import partial

from markupsafe import Markup

from factfold.ir import Graph, Sort
from factfold.rewrite import Rewritten
from factfold.solver import AliasDb, MemoryDAG, Move, Overlap, View

from ..runtime import MultiPart
from .expression_pages import assignments
from .markup import (
    clip,
    code,
    fields,
    folded,
    heading,
    listing,
    preformatted,
    stack,
    table,
    term,
    verdict,
)
from .pages import diagram, page

_SMALL_GRAPH = 40

size_term = partial(term, default=Sort.INT64)


def _graph_picture(shown: Graph | MultiPart, graph: Graph) -> Markup:
    picture = diagram(shown, preformatted(graph))
    return picture if len(graph.nodes) <= _SMALL_GRAPH else folded("picture", picture)


@page.register
def _graph(graph: Graph) -> Markup:
    counts = Counter(node.operator.name for node in graph.walk())
    summary: dict[str, object] = {"given": listing(graph.facts, size_term)}
    if len(graph.nodes) > _SMALL_GRAPH:
        summary["inputs"] = listing(value.name for value in graph.inputs)
        summary["outputs"] = listing(value.name for value in graph.outputs)
        summary["operators"] = listing(f"{n:,} {name}" for name, n in counts.most_common())
    title = heading(graph.name, f"is a graph of {counts.total():,} nodes")
    return stack(title, fields(summary), _graph_picture(graph, graph))


@page.register
def _points_to(dag: MemoryDAG) -> Markup:
    data = dag.as_data()
    kinds = {"points to": data.points_to, "contains": data.contains, "escapes to": data.escapes}
    edges = [(tail, kind, head) for kind, pairs in kinds.items() for tail, head in pairs]
    fallback = table(
        ("element", "edge", "target"),
        edges,
        lambda edge: (code(data.names[edge[0]]), edge[1], code(data.names[edge[2]])),
    )
    size = f"of {len(data.names):,} elements and {len(edges):,} edges; locations are shaded"
    return stack(heading("Points-to graph", size), diagram(dag, fallback))


@page.register
def _aliases(aliases: AliasDb) -> Markup:
    return _points_to(aliases.dag)


@page.register
def _view(view: View) -> Markup:
    return fields(
        {
            "offset": size_term(view.offset),
            "shape": listing(view.shape, size_term),
            "strides": listing(view.strides, size_term),
            "bytes per element": view.item_size,
        }
    )


@page.register
def _overlap(overlap: Overlap) -> Markup:
    return fields(
        {
            "status": verdict(overlap.status),
            "witness": assignments(overlap.witness),
            "indices that meet": listing(overlap.indices or ()),
            "at element": overlap.element is not None and str(overlap.element),
            "reason": clip(overlap.reason),
        }
    )


@page.register
def _move(move: Move) -> Markup:
    return fields(
        {
            "move": verdict("safe" if move else "unsafe"),
            "reason": clip(move.reason),
            "moves along": listing(move.carried),
            "order": listing(move.order),
        }
    )


@page.register
def _rewritten(rewritten: Rewritten) -> Markup:
    changes = table(
        ("node", "change", "why it is allowed"),
        rewritten.changes,
        lambda change: (code(change.node), change.action, clip(change.reason)),
    )
    skipped = table(("skipped rule", "why"), [*rewritten.skipped.items()], lambda row: row)
    graph = folded("the new graph", _graph(rewritten.graph))
    return stack(changes or "Nothing changed.", skipped, graph)


@page.register
def _parts(parts: MultiPart) -> Markup:
    outputs = parts.assignment.outputs
    schedules = table(
        ("part", "steps", "delivers", "runs"),
        parts,
        lambda p: (p.index, len(p.schedule), listing(outputs[p.index]), listing(p.schedule)),
    )
    plan = parts.plan and page(parts.plan)
    return stack(schedules, _graph_picture(parts, parts.graph), plan)
