"""Terms, graphs, points-to graphs and e-graphs as Graphviz diagrams."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import singledispatch
from itertools import chain, islice

import graphviz

from factfold.ir import Graph, Node, Op, Term, UsageError, Value, postorder
from factfold.rewrite import EGraph, EGraphSnapshot, Explanation
from factfold.solver import AliasDb, MemoryDAG

from ..runtime import MultiPart
from .markup import clip

_LABEL_WIDTH = 36
_PLAIN, _SOURCE, _CHOSEN, _WARNING = "#eef2f7", "#ffffff", "#d6efd9", "#fde3cf"
_PART_COLOURS = ("#dbe9f6", "#fde3cf", "#d6efd9", "#e9def3", "#fbf3c9")
_RED = "#cf222e"


def to_dot(shown: object, *, limit: int | None = None) -> str:
    """Return a Term, Graph, MultiPart, MemoryDAG, AliasDb, EGraph or Explanation as DOT.

    With ``limit``, only that many nodes are drawn, and the caption says so.

    >>> from factfold.ir import parse
    >>> to_dot(parse("x + x")).count("->")
    2
    """
    dot = graphviz.Digraph(
        graph_attr={"fontname": "Helvetica", "fontsize": "10", "ranksep": "0.3"},
        node_attr={"fontname": "Helvetica", "fontsize": "10", "shape": "box", "height": "0.3"},
        edge_attr={"fontname": "Helvetica", "fontsize": "9", "arrowsize": "0.6"},
    )
    dot.node_attr.update(style="rounded,filled", fillcolor=_PLAIN, color="#57606a")
    total = _draw(shown, dot, limit)
    if limit is not None and total > limit:
        dot.graph_attr["label"] = f"{limit:,} of {total:,} nodes are drawn"
    return str(dot.source)


def _label(*lines: object) -> str:
    # Graphviz reads backslashes, entities and a surrounding <...> even between quotes.
    escaped = (graphviz.escape(clip(line, _LABEL_WIDTH).replace("&", "&amp;")) for line in lines)
    label: str = graphviz.nohtml(r"\n".join(escaped))
    return label


def _legend(dot: graphviz.Digraph, fills: Mapping[str, str], notes: Iterable[str]) -> None:
    """Add a box that says what each fill colour and each other mark means."""
    fill_rows = (
        f'<tr><td bgcolor="{fill}" border="1" width="16"></td><td align="left">{meaning}</td></tr>'
        for meaning, fill in fills.items()
    )
    note_rows = (f'<tr><td colspan="2" align="left">{note}</td></tr>' for note in notes)
    rows = "".join(['<tr><td colspan="2"><b>Legend</b></td></tr>', *fill_rows, *note_rows])
    table = f'<<table border="0" cellpadding="1">{rows}</table>>'
    dot.node("legend", table, style="solid", color="#d0d7de", fontsize="9")


@singledispatch
def _draw(shown: object, dot: graphviz.Digraph, limit: int | None) -> int:
    """Add up to ``limit`` nodes to ``dot``, and return how many there are in all."""
    raise UsageError(
        "to_dot takes a Term, Graph, MultiPart, MemoryDAG, AliasDb, EGraph or Explanation, "
        f"not {type(shown).__name__}"
    )


@_draw.register
def _term(term: Term, dot: graphviz.Digraph, limit: int | None) -> int:
    nodes = postorder(term)[::-1]
    ids = {node: f"t{index}" for index, node in enumerate(nodes[:limit])}
    dot.attr(ordering="out")
    for node, name in ids.items():
        words = {Op.CALL: node.payload, Op.LET: f"let {node.payload}", Op.CAST: node.sort}
        dot.node(name, _label(words.get(node.op, node.op.value) if node.args else node))
        dot.edges((name, ids[arg]) for arg in node.args if arg in ids)
    return len(nodes)


class _GraphDrawing:
    def __init__(
        self, graph: Graph, dot: graphviz.Digraph, limit: int | None, fill: Callable[[Node], str]
    ) -> None:
        self._dot, self._fill = dot, fill
        self._ids = {node.name: f"n{i}" for i, node in enumerate(islice(graph.walk(), limit))}
        self._delivered = {value.name for value in graph.outputs}
        self._sources: dict[str, str] = {}
        self.notes = ["A thick border marks a result."]
        self._add(graph.nodes, dot)

    def _add(self, nodes: Iterable[Node], scope: graphviz.Digraph) -> None:
        for node in nodes:
            if (name := self._ids.get(node.name)) is None:
                return
            is_result = any(value.name in self._delivered for value in node.outputs)
            types = ", ".join(str(value.type) for value in node.outputs[:3])
            is_plain = node.operator.opaque or node.name == node.operator.name
            label = _label(node.name if is_plain else f"{node.name} = {node.operator.name}", types)
            scope.node(
                name, label, fillcolor=self._fill(node), penwidth="2.5" if is_result else "1"
            )
            written = {value.name for value in node.written}
            for value in node.inputs:
                style = {"color": _RED, "label": "writes"} if value.name in written else {}
                self._connect([value], name, **style)
            if node.links:
                self._note("A dotted arrow is a link: it orders, but passes no data.")
                self._connect([link.value for link in node.links], name, style="dotted")
            self._add_blocks(node, name, scope)
            self._sources |= {value.name: name for value in node.outputs}

    def _add_blocks(self, node: Node, name: str, scope: graphviz.Digraph) -> None:
        titles = ("then", "else") if len(node.blocks) == 2 else ("body",)
        for title, block in zip(titles, node.blocks, strict=False):
            self._sources |= {value.name: name for value in block.parameters}
            with scope.subgraph(name=f"cluster_{name}_{title}") as cluster:
                cluster.attr(label=_label(f"{node.name}: {title}"), color="#8c959f")
                self._add(block.nodes, cluster)
            self._note("A dashed arrow is a block's result.")
            self._connect(block.results, name, style="dashed")

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _connect(self, values: Sequence[Value], target: str, **style: str) -> None:
        for value in values:
            if value.name in self._sources:
                self._dot.edge(self._sources[value.name], target, **style)


@_draw.register
def _graph(graph: Graph, dot: graphviz.Digraph, limit: int | None) -> int:
    drawing = _GraphDrawing(graph, dot, limit, lambda node: _PLAIN if node.needs() else _SOURCE)
    _legend(dot, {"reads no other node": _SOURCE, "computed from others": _PLAIN}, drawing.notes)
    return sum(1 for _ in graph.walk())


@_draw.register
def _parts(parts: MultiPart, dot: graphviz.Digraph, limit: int | None) -> int:
    def fill(node: Node) -> str:
        part = parts.assignment.part_of.get(node.name)
        return _SOURCE if part is None else _PART_COLOURS[part % len(_PART_COLOURS)]

    drawing = _GraphDrawing(parts.graph, dot, limit, fill)
    fills = {"in no part": _SOURCE}
    for index, colour in enumerate(_PART_COLOURS[: len(parts)]):
        numbers = ", ".join(map(str, range(index, len(parts), len(_PART_COLOURS))))
        fills[clip(f"part {numbers}", _LABEL_WIDTH)] = colour
    _legend(dot, fills, drawing.notes)
    return sum(1 for _ in parts.graph.walk())


@_draw.register
def _points_to(dag: MemoryDAG, dot: graphviz.Digraph, limit: int | None) -> int:
    data = dag.as_data()
    # Elements with an edge go first: the others alias nothing, so a cut loses least there.
    linked = sorted(set(chain(*data.points_to, *data.contains, *data.escapes)))
    drawn = dict.fromkeys(list(dict.fromkeys([*linked, *range(len(data.names))]))[:limit])
    pointers = {pointer for pointer, _ in data.points_to}
    dot.attr(rankdir="LR", nodesep="0.1")
    for index in drawn:
        fill = _WARNING if index in data.wildcards else _SOURCE if index in pointers else _PLAIN
        dot.node(f"e{index}", _label(data.names[index] or f"#{index}"), fillcolor=fill)
    for edges, style in (
        (data.points_to, {}),
        (data.contains, {"style": "dashed", "label": "contains"}),
        (data.escapes, {"style": "dotted", "label": "escapes"}),
    ):
        for tail, head in edges:
            if tail in drawn and head in drawn:
                dot.edge(f"e{tail}", f"e{head}", **style)
    fills = {"a storage of its own": _PLAIN, "points to other storages": _SOURCE}
    if data.wildcards:
        fills["a wildcard: every escaped value of its kind"] = _WARNING
    _legend(dot, fills, ["A solid arrow means: may point to."])
    return len(data.names)


@_draw.register
def _aliases(aliases: AliasDb, dot: graphviz.Digraph, limit: int | None) -> int:
    return _points_to(aliases.dag, dot, limit)


def _nearest_enodes(egraph: EGraphSnapshot) -> list[tuple[int, int]]:
    """Return (class, position) pairs: the cheapest term's, then the rest by distance from it."""
    order: dict[tuple[int, int], None] = {}
    alternatives = [(root, 0) for root in (egraph.root, *egraph.other_roots)]
    for start in alternatives:
        pending = [start]
        for owner, position in pending:
            if (owner, position) not in order:
                order[owner, position] = None
                pending += ((each, 0) for each in egraph.classes[owner][position].operands)
                if position + 1 < len(egraph.classes[owner]):
                    alternatives.append((owner, position + 1))
    return list(order)


@_draw.register
def _egraph(egraph: EGraphSnapshot, dot: graphviz.Digraph, limit: int | None) -> int:
    reachable = _nearest_enodes(egraph)
    members: dict[int, list[int]] = {}
    for owner, position in reachable[:limit]:
        members.setdefault(owner, []).append(position)
    dot.attr(compound="true", nodesep="0.3", ranksep="0.7")
    dot.attr("edge", labeldistance="1.6", labelangle="20")
    for owner, positions in members.items():
        with dot.subgraph(name=f"cluster_{owner}") as cluster:
            is_root = owner == egraph.root or owner in egraph.other_roots
            cluster.attr(label="root" * is_root, style="dashed,rounded")
            for position in positions:
                label = _label(egraph.classes[owner][position].label)
                fill = _SOURCE if position else _CHOSEN
                cluster.node(f"c{owner}_{position}", label, fillcolor=fill, width="0.4")
        for position in positions:
            operands = egraph.classes[owner][position].operands
            for place, operand in enumerate(operands, 1):
                if operand in members:
                    head = {} if operand == owner else {"lhead": f"cluster_{operand}"}
                    number = str(place) if len(operands) > 1 else None
                    dot.edge(f"c{owner}_{position}", f"c{operand}_0", taillabel=number, **head)
    _legend(
        dot,
        {"cheapest of its e-class": _CHOSEN, "an equal e-node": _SOURCE},
        ["A dashed box is an e-class.", "Numbers order the operands."],
    )
    return len(reachable)


@_draw.register
def _live_egraph(egraph: EGraph, dot: graphviz.Digraph, limit: int | None) -> int:
    return _egraph(egraph.snapshot(), dot, limit)


@_draw.register
def _explanation(explanation: Explanation, dot: graphviz.Digraph, limit: int | None) -> int:
    if explanation.egraph is None:
        raise UsageError(f"no e-graph was built: the search stopped at {explanation.stop_reason!r}")
    return _egraph(explanation.egraph, dot, limit)
