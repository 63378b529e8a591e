"""Tiling one region of a graph by hand. ``plan`` can choose regions itself."""

import operator
from collections.abc import Iterable

from factfold.ir import (
    Graph,
    Node,
    TensorType,
    UsageError,
    Value,
    ValueRef,
    known,
    require_graph,
    size_label,
)

from ..tiling.regions import TileIndex, flood
from ..tiling.unrolling import unroll
from ..tiling.writer import TileWriter
from .rewritten import Change, Rewritten

_DEFAULT_FLOOR = 1 / 8  # Of the value's bytes.


def tile(
    graph: Graph,
    value: ValueRef,
    axis: int,
    count: int,
    *,
    nodes: Iterable[Node | ValueRef] | None = None,
) -> Rewritten:
    """Split dimension ``axis`` of ``value`` into ``count`` tiles, and run a region tile by tile.

    The region spreads from the value through producers and readers that have that axis: over
    ``nodes`` if they are given, and otherwise until tensors are under an eighth of its size. What
    enters is sliced, and what leaves is gathered or summed in place, under its old name. Results
    are equal as real numbers, and exactly on integers.

    >>> from factfold.ir import GraphBuilder
    >>> from factfold.solver import check_plan
    >>> b = GraphBuilder()
    >>> scores = (b.input("x", [100, 4]) @ b.input("w", [4, 50])).named("scores")
    >>> graph = b.build(scores.exp().sum())
    >>> check_plan(graph).peak, check_plan(tile(graph, "scores", 0, 10).graph).peak
    (40000, 4004)
    """
    require_graph(graph)
    name = graph.value(value).name
    index = TileIndex(TileWriter.library.decompose(graph))
    if name not in index.producers or not isinstance(graph.value(name).type, TensorType):
        raise UsageError(f"cannot tile {name!r}: it must be a tensor that is outside any block")
    seed = index.graph.value(name)
    rank = len(seed.shape)
    if not hasattr(axis, "__index__") or not -rank <= axis < rank:
        raise UsageError(f"cannot tile ({seed}): it has no axis {axis!r}")
    if not hasattr(count, "__index__") or count < 1:
        raise UsageError(f"count must be a whole number from 1 up, not {count!r}")
    dim, count = operator.index(axis) % rank, operator.index(count)

    if nodes is None:
        floor = int(_DEFAULT_FLOOR * index.number(seed.type.nbytes))  # type: ignore[union-attr]
        region = flood(index, seed, dim, floor, index.positions)
    else:
        allowed = {_node_name(graph, each) for each in nodes}
        allowed.update(index.positions.keys() - {node.name for node in graph.nodes})
        region = flood(index, seed, dim, 0, allowed, downstream=True)
    if not region.members:
        raise UsageError(
            f"cannot tile ({seed}) along axis {axis}: its producer and its readers all need that "
            "dimension whole, or write, draw at random or state no axes"
        )
    if known(seed.shape[dim]) is not None and count > region.most_tiles:
        raise UsageError(f"axis {axis} of ({seed}) has room for {region.most_tiles} tiles at most")
    if count == 1:
        return Rewritten(graph)
    reason = f"{count} tiles along the {size_label(seed.shape[dim])} of {name}'s axis {dim}"
    changes = tuple(Change("tiled", node.name, reason) for node in region.nodes())
    return Rewritten(unroll(index, [(region, count)]).graph, changes)


def _node_name(graph: Graph, entry: Node | ValueRef) -> str:
    if isinstance(entry, Value):
        return graph.producer(graph.value(entry)).name
    return graph.node(entry.name if isinstance(entry, Node) else entry).name
