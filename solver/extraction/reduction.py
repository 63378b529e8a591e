"""Dropping the nodes that some cheapest program does without."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..limits import Limits
from .and_or import AndOrGraph, Choices

_MOST_CLASSES = 40_000  # Each has a set of the others, as the bits of an integer.
_MOST_RIVALS = 64


class Reduced(NamedTuple):
    """``free`` e-classes cost nothing and are no longer children. All programs use ``forced``."""

    graph: AndOrGraph
    free: Choices
    forced: list[int]


def reduce(graph: AndOrGraph, limits: Limits) -> Reduced:
    free: Choices = {}
    if not graph.has_negative_costs:
        free = graph.keeping(n for n in graph.nodes if not graph.costs[n]).cheapest_trees()
        children = [tuple(c for c in each if c not in free) for each in graph.children]
        roots = [root for root in graph.roots if root not in free]
        graph = AndOrGraph(graph.owners, children, graph.costs, roots, graph.nodes)
    graph, forced = useful(graph), list(graph.roots)
    while len(graph.members) <= _MOST_CLASSES and (landmarks := _landmarks(graph, limits)):
        bits, needs = landmarks
        always = _union(needs[root] for root in graph.roots)
        forced = [eclass for eclass, bit in bits.items() if always & bit]
        kept = (n for eclass in graph.members for n in _best(graph, eclass, bits, needs))
        count, graph = len(graph.nodes), useful(graph.keeping(kept))
        if len(graph.nodes) >= 0.99 * count:
            break
    return Reduced(graph, free, forced)


def useful(graph: AndOrGraph) -> AndOrGraph:
    """Keep the nodes that have a finite term and that the roots can reach."""
    finite = graph.cheapest_trees()
    reached, kept = dict.fromkeys(graph.roots), []
    pending = list(reached)
    for eclass in pending:
        for node in graph.members[eclass]:
            children = graph.children[node]
            if eclass not in children and all(child in finite for child in children):
                kept.append(node)
                pending += (child for child in children if child not in reached)
                reached.update(dict.fromkeys(children))
    return graph.keeping(sorted(kept))


def _landmarks(graph: AndOrGraph, limits: Limits) -> tuple[dict[int, int], dict[int, int]] | None:
    """Return each e-class's bit, and the bits of the e-classes that all of its terms contain."""
    order = list(graph.cheapest_trees())
    bits = {eclass: 1 << place for place, eclass in enumerate(order)}
    needs = dict.fromkeys(order, -1)
    pending, queued = deque(order), set(order)
    while pending:
        if limits.stopped():
            return None
        queued.remove(eclass := pending.popleft())
        common = -1
        for node in graph.members[eclass]:
            common &= _union(needs[child] for child in graph.children[node])
        if (common := common | bits[eclass]) != needs[eclass]:
            needs[eclass] = common
            for user in graph.users.get(eclass, ()):
                if (parent := graph.owners[user]) not in queued:
                    queued.add(parent)
                    pending.append(parent)
    return bits, needs


def _best(graph: AndOrGraph, eclass: int, bits: dict[int, int], needs: dict[int, int]) -> list[int]:
    """Leave out a node that needs its own e-class, or all that a node no dearer than it needs."""
    below = {n: _union(needs[c] for c in graph.children[n]) for n in graph.members[eclass]}
    acyclic = [node for node in below if not below[node] & bits[eclass]]
    if graph.has_negative_costs:
        return acyclic
    kept: list[int] = []
    for node in sorted(acyclic, key=lambda n: (graph.costs[n], below[n].bit_count())):
        if all(below[rival] | below[node] != below[node] for rival in kept[:_MOST_RIVALS]):
            kept.append(node)
    return kept


def _union(sets: Iterable[int]) -> int:
    union = 0
    for bits in sets:
        union |= bits
    return union
