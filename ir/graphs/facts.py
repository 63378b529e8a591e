"""Facts about a graph's symbols, and the scope in which they may speak."""

from dataclasses import replace

from ..terms import Given, Sort, Term, as_facts, free_variables
from .errors import outside_block
from .graph import Graph, is_built_in, require_graph
from .nodes import walk
from .symbols import symbols_in


def block_symbols(graph: Graph) -> set[str]:
    """Return the loop counters, and the host scalars made inside blocks."""
    owners = [node for node in graph.nodes if node.blocks]
    inner = list(walk(inner for node in owners for block in node.blocks for inner in block.nodes))
    counters = (n.attributes["counter"] for n in (*owners, *inner) if is_built_in(n, "loop"))
    scalars = (value.name for node in inner for value in node.outputs if value.is_scalar)
    return {*scalars, *(counter.payload for counter in counters)}


def read_facts(graph: Graph, given: Given) -> tuple[Term, ...]:
    """Return ``given`` as terms. As in the builder, none may use a symbol that a block binds."""
    facts = as_facts(given, sorts=graph.symbols, default=Sort.INT64)
    if facts and (bound := block_symbols(graph) & free_variables(*facts).keys()):
        raise outside_block(min(bound))
    return facts


def global_facts(graph: Graph) -> tuple[Term, ...]:
    """Return the graph's facts that hold at every node. A file may also state some about blocks."""
    bound = block_symbols(graph) if graph.facts else set()
    return tuple(fact for fact in graph.facts if bound.isdisjoint(dict(symbols_in(fact))))


def with_facts(graph: Graph, given: Given) -> Graph:
    """Return the graph with more facts about its symbols."""
    require_graph(graph)
    facts = read_facts(graph, given)
    return replace(graph, facts=tuple(dict.fromkeys((*graph.facts, *facts)))) if facts else graph
