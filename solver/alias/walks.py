"""Iterative walks over edges between numbered vertices."""

from collections.abc import Iterable, Mapping, Sequence

Edges = Mapping[int, Sequence[int]]


def spread(starts: Iterable[int], seen: set[int], *edges: Edges) -> list[int]:
    """Add to ``seen`` all that ``starts`` lead to, and return what was added.

    The walk stops at what was seen before, so all calls on one set take linear time together.
    """
    added = []
    pending = list(starts)
    while pending:
        vertex = pending.pop()
        if vertex not in seen:
            seen.add(vertex)
            added.append(vertex)
            for successors in edges:
                pending += successors.get(vertex, ())
    return added


def closed_cycles(forward: Edges, backward: Edges) -> list[list[int]]:
    """The strongly connected components that have edges, none of which leads out."""
    settled: set[int] = set()
    spread((vertex for vertex in backward if vertex not in forward), settled, backward)
    seen = set(settled)
    roots = [
        vertex for vertex in forward if vertex not in seen and spread([vertex], seen, backward)
    ]
    # Whatever a root leads to outside its own component was found from a later root.
    return [
        sorted(spread([root], set(), forward))
        for root in reversed(roots)
        if spread([root], settled, backward)
    ]
