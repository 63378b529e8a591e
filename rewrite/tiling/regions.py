"""Regions: the nodes that run on the tiles of one axis, found by flooding from a tensor."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from factfold.ir import (
    BY_POSITION,
    Access,
    Graph,
    HazardScan,
    Need,
    Node,
    TensorType,
    Term,
    TileAxis,
    Trait,
    Value,
    axes_of,
    evaluate,
    is_ordered,
    known,
    product,
    symbols_in,
    walk,
)
from factfold.solver import AliasDb, run_time_symbols

from .splits import Member, Split, member_for

_TYPICAL_SIZE = 1024

Join = tuple[str, str]
"""A node, and the input or result from whose split it takes its axis."""


class TileIndex:
    """What tiling asks of a graph, worked out once. ``shape`` only serves to compare sizes.

    ``kept`` are values that must exist whole besides the outputs.
    """

    def __init__(
        self, graph: Graph, shape: Mapping[str, int] | None = None, kept: Iterable[str] = ()
    ) -> None:
        self.graph, self.shape = graph, dict(shape or {})
        self.positions = {node.name: position for position, node in enumerate(graph.nodes)}
        self.producers = {value.name: node for node in graph.nodes for value in node.outputs}
        self.readers: dict[str, list[Node]] = {name: [] for name in self.producers}
        self.owners: dict[str, Value] = {}
        """For each value, the one beneath its views."""
        extra = (value.name for pair in graph.extra_dependencies for value in pair)
        self.kept = {*kept, *extra, *(value.name for value in graph.outputs)}
        for node in graph.nodes:
            for value, _ in node.needs():
                self.readers[value.name].append(node)
            for value in node.outputs:
                is_view = node.has(Trait.VIEW)
                self.owners[value.name] = self.owners[node.inputs[0].name] if is_view else value
        self.hazards, self._changed = self._scan_writes()
        self._run_time = run_time_symbols(graph)
        self._axes: dict[str, Sequence[TileAxis]] = {}
        self._numbers: dict[Term, int] = {}

    def axes(self, node: Node) -> Sequence[TileAxis]:
        """The axes of a node. It has none if a write could tell its tiles from its results."""
        if node.name not in self._axes:
            axes = () if node.name in self._changed else axes_of(node)
            if axes and self._run_time:
                extents = (e for value in (*node.inputs, *node.outputs) for e in value.shape)
                if any(name in self._run_time for e in extents for name, _ in symbols_in(e)):
                    axes = ()
            self._axes[node.name] = axes
        return self._axes[node.name]

    def number(self, size: Term) -> int:
        if (found := known(size)) is not None:
            return found
        if size not in self._numbers:
            values = {name: self.shape.get(name, _TYPICAL_SIZE) for name, _ in symbols_in(size)}
            self._numbers[size] = int(evaluate(size, values, overflow="exact"))
        return self._numbers[size]

    def nbytes(self, value: Value) -> int:
        """The bytes that the graph allocates for a value, or for the one that it views."""
        return self._bytes[self.owners[value.name].name]

    @cached_property
    def _bytes(self) -> dict[str, int]:
        return {
            value.name: self.number(value.type.nbytes)
            if isinstance(value.type, TensorType) and not node.operator.external
            else 0
            for node in self.graph.nodes
            for value in node.outputs
        }

    def _scan_writes(self) -> tuple[list[set[int]], set[str]]:
        """Return the earlier nodes that each must follow, and those whose results are written."""
        nodes = self.graph.nodes
        writers = [node for node in self.graph.walk() if node.written or node.operator.side_effects]
        aliases = AliasDb(self.graph) if writers else None
        written = frozenset[str]().union(*map(aliases.writes, writers)) if aliases else frozenset()
        scan, hazards, changed = HazardScan(), [], set()
        for position, node in enumerate(nodes):
            # The inputs keep their order too, since callers pass them by position.
            access = Access(ordered=node.has(Trait.INPUT) or any(map(is_ordered, walk([node]))))
            if aliases and written:
                access = Access(aliases.reads(node) & written, aliases.writes(node), access.ordered)
                if node.outputs and not written.isdisjoint(aliases.locations(*node.outputs)):
                    changed.add(node.name)
            hazards.append(set[int]().union(*scan.add(position, access)))
        return hazards, changed


@dataclass
class TileRegion:
    """Nodes that run on the tiles of dimension ``dim`` of the value ``seed``."""

    index: TileIndex = field(repr=False)
    seed: Value
    dim: int
    joins: list[Join] = field(default_factory=list)
    members: dict[str, Member] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    """The split that each value was first given."""
    alternatives: list[tuple[Value, int]] = field(default_factory=list)
    """Seeds that would pass a reshape which stopped this one."""

    def __post_init__(self) -> None:
        self.splits[self.seed.name] = Split(self.dim, self.seed.shape[self.dim])

    @staticmethod
    def of(index: TileIndex, seed: Value, dim: int, joins: Iterable[Join]) -> TileRegion:
        """Return the region of those of ``joins`` that are possible, taken in order."""
        region = TileRegion(index, seed, dim)
        for name, value in joins:
            if name in index.positions and name not in region.members and value in region.splits:
                region.join(index.graph.node(name), value)
        region._drop_unread_views()
        return region

    def join(self, node: Node, value: str) -> list[Value] | None:
        """Add a node through one of its values. Return the values that it splits, or None."""
        member = member_for(node, self.index.axes(node), value, self.splits[value])
        if member is None:
            return None
        self.members[node.name] = member
        self.joins.append((node.name, value))
        pairs = zip((*node.inputs, *node.outputs), (*member.inputs, *member.outputs), strict=True)
        split = [(each, how) for each, how in pairs if isinstance(how, Split)]
        for each, how in split:
            self.splits.setdefault(each.name, how)
        return [each for each, _ in split]

    def made_as(self, value: Value) -> Split | None:
        """The split of a value, if the region makes it as tiles."""
        node = self.index.producers[value.name]
        member = self.members.get(node.name)
        how = member and member.outputs[node.outputs.index(value)]
        return how if isinstance(how, Split) else None

    def reads_tiles(self, node: Node, value: Value) -> bool:
        """Whether all that a node needs of a value are the tiles that the region makes."""
        member, split = self.members.get(node.name), self.made_as(value)
        if member is None or split is None or any(link.value is value for link in node.links):
            return False
        pairs = zip(node.inputs, member.inputs, strict=True)
        return all(how == split for each, how in pairs if each.name == value.name)

    def nodes(self) -> list[Node]:
        """Its nodes, in the graph's order."""
        names = sorted(self.members, key=self.index.positions.__getitem__)
        return [self.index.graph.node(name) for name in names]

    @cached_property
    def assembled(self) -> set[str]:
        """The results of its nodes that must also exist whole."""
        index, whole = self.index, set[str]()
        for node in reversed(self.nodes()):
            for value in node.outputs:
                readers = index.readers[value.name]
                if value.name in index.kept or not all(self.reads_tiles(r, value) for r in readers):
                    whole.add(value.name)
            if node.has(Trait.VIEW) and any(value.name in whole for value in node.outputs):
                whole.add(node.inputs[0].name)  # The view is taken again, of the whole.
        return whole

    @cached_property
    def tiled(self) -> list[Value]:
        """The tensors that it allocates only as tiles."""
        made = (v for node in self.nodes() if not node.has(Trait.VIEW) for v in node.outputs)
        return [v for v in made if v.name not in self.assembled and self.made_as(v)]

    @cached_property
    def summed(self) -> set[str]:
        """The results that it adds up over its tiles."""
        made = (value for node in self.nodes() for value in node.outputs)
        return {value.name for value in made if not self.made_as(value)} & self.assembled

    @cached_property
    def largest(self) -> int:
        return max(map(self.index.nbytes, self.tiled), default=0)

    @cached_property
    def most_tiles(self) -> int:
        """The most tiles such that none is empty."""
        return self.index.number(self.seed.shape[self.dim]) // self.least_length

    @cached_property
    def least_length(self) -> int:
        """The length of the seed's tiles at which slices leave something of each."""
        extent = self.index.number(self.seed.shape[self.dim])
        splits = {s for m in self.members.values() for s in (*m.inputs, *m.outputs)}
        trimmed = max(
            max(-s.shift, extent + s.shift - self.index.number(s.extent))
            for s in (*splits, self.splits[self.seed.name])
            if isinstance(s, Split)
        )
        return trimmed + 1

    def _drop_unread_views(self) -> None:
        for node in reversed(self.nodes()):
            if node.has(Trait.VIEW) and not self.feeds_tiles(node):
                del self.members[node.name]

    def feeds_tiles(self, node: Node) -> bool:
        readers = self.index.readers
        return any(self.reads_tiles(r, v) for v in node.outputs for r in readers[v.name])


def flood(
    index: TileIndex,
    seed: Value,
    dim: int,
    floor: int,
    allowed: Container[str],
    *,
    downstream: bool = False,
) -> TileRegion:
    """Grow a region from a seed through tensors of ``floor`` bytes or more, largest first.

    Smaller tensors are taken in where they only link two of its nodes, as the mean of a
    normalization does. With ``downstream``, so is everything that can read its tiles.
    """
    region, order, seen = TileRegion(index, seed, dim), itertools.count(), set[tuple[str, bool]]()
    queue = [(0, next(order), seed)]

    def is_large(value: Value) -> bool:
        return value is seed or index.nbytes(value) >= max(floor, 1)

    while queue:
        value = heapq.heappop(queue)[2]
        for node in _neighbours(region, value, is_large(value), downstream):
            if node.name in region.members or node.name not in allowed:
                continue
            if (split := region.join(node, value.name)) is None:
                region.alternatives += _finer_seeds(index, node, value, region.splits[value.name])
            for other in split or ():
                key = other.name, index.producers[other.name] is node
                if key not in seen and (is_large(other) or key[1]):
                    seen.add(key)
                    heapq.heappush(queue, (-index.nbytes(other), next(order), other))
    for node in () if downstream else reversed(region.nodes()):
        member = region.members[node.name]
        pairs = zip((*node.inputs, *node.outputs), (*member.inputs, *member.outputs), strict=True)
        if not any(isinstance(how, Split) and is_large(value) for value, how in pairs):
            if not region.feeds_tiles(node):
                del region.members[node.name]
    found = TileRegion.of(index, seed, dim, (j for j in region.joins if j[0] in region.members))
    found.alternatives = region.alternatives
    return found


def _neighbours(
    region: TileRegion, value: Value, is_large: bool, downstream: bool
) -> Iterator[Node]:
    index = region.index
    if is_large:
        yield index.producers[value.name]
    for node in index.readers[value.name]:
        if is_large or downstream or not _applies_weights(region, node, value):
            yield node


def _applies_weights(region: TileRegion, node: Node, value: Value) -> bool:
    """Whether every tile would read a whole matrix, which is too dear for a mere link."""
    member = member_for(node, region.index.axes(node), value.name, region.splits[value.name])
    pairs = zip(node.inputs, member.inputs if member else (), strict=False)
    whole = (each for each, how in pairs if how is None)
    has_matrix = any(sum(known(extent) != 1 for extent in each.shape) > 1 for each in whole)
    return has_matrix or any(link.need is Need.DATA for link in node.links)


def _finer_seeds(
    index: TileIndex, node: Node, value: Value, split: Split
) -> list[tuple[Value, int]]:
    """Where a reshape spreads a split over several dimensions, return each as a seed."""
    if BY_POSITION not in index.axes(node):
        return []
    other = node.outputs[0] if value is node.inputs[0] else node.inputs[0]
    first = index.number(product([split.outer, *value.shape[: split.dim]]))
    last, seeds, before = first * index.number(split.extent), [], 1
    for dim, extent in enumerate(map(index.number, other.shape)):
        if extent > 1 and before < last and before * extent > first:
            seeds.append((other, dim))
        before *= extent
    return seeds
