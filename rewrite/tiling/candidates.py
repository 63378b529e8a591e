"""The tilings that are worth trying for a graph, coarse to fine.

There are two families. One tiles each large tensor where it is used, down to a common tile size.
The other splits nearly the whole graph along one axis, which for a batch is gradient accumulation.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

from factfold.ir import Trait, Value, product

from .order import stretches
from .regions import TileIndex, TileRegion, flood

Candidate = list[tuple[TileRegion, int]]
"""Regions that share no node, each with its number of tiles."""

MOST_TILES = 256
_FINEST_START = 64
# A kernel holds some three tiles at once, so larger ones than this share of a budget cannot fit.
_TILE_SHARE = 1 / 4
_WORTH_TILING = 1.5  # Tile sizes.
_KINDRED = 8  # A tensor that is so many times smaller than another is of another kind.
_MOST_FLOODS = 10
_MOST_STRETCHES = 3


class Candidates:
    """The nodes in ``fixed`` stay whole, and the values in ``needed`` are no reason to tile.

    With ``may_need_none``, preparing the graph has itself saved memory, which may be enough.
    """

    def __init__(
        self,
        index: TileIndex,
        fixed: Collection[str] = (),
        needed: Collection[str] = (),
        may_need_none: bool = False,
    ) -> None:
        self.index, self._may_need_none = index, may_need_none
        self._allowed = index.positions.keys() - fixed
        self._needed = {*needed, *(index.owners[name].name for name in index.kept)}
        made = (v for node in index.graph.nodes if not node.has(Trait.VIEW) for v in node.outputs)
        seeds = (v for v in made if index.nbytes(v) and v.name not in self._needed)
        self._seeds = sorted(seeds, key=lambda value: -index.nbytes(value))

    def local(self, budget: int | None) -> Iterator[Candidate]:
        """Yield tilings of the large tensors, halving the size of a tile each time."""
        if self._may_need_none:
            yield []
        largest = self._largest_tileable
        counts = [2**power for power in range(1, MOST_TILES.bit_length())]
        for count in counts if largest else ():
            size = -(-largest // count)
            if budget is None or size <= _TILE_SHARE * budget or count >= _FINEST_START:
                yield self._with_tiles_of(size)

    def overall(self, budget: int | None, unplanned_peak: int) -> Iterator[Candidate]:
        """Yield tilings of most of the graph, from the coarsest that may need no discards."""
        if (region := self._throughout) is None:
            return
        most = min(region.most_tiles, MOST_TILES)
        shared = sum(self.index.nbytes(self.index.graph.value(name)) for name in region.summed)
        for count in sorted({min(2**power, most) for power in range(1, most.bit_length() + 1)}):
            if budget is None or (
                shared + 2 * region.largest // count <= budget
                and (count == most or (unplanned_peak - shared) // count + shared <= 1.5 * budget)
            ):
                yield [(region, count)]

    @cached_property
    def _largest_tileable(self) -> int:
        for seed in self._seeds:
            nbytes = self.index.nbytes(seed)
            if self._best_region(seed, nbytes // 2, self._allowed) is not None:
                return nbytes
        return 0

    @cached_property
    def _throughout(self) -> TileRegion | None:
        """The region with the fewest barriers among those that hold most of the graph's bytes."""
        index, ranked = self.index, []
        total = sum(map(index.nbytes, self._seeds))
        for seed in self._seeds[:1]:
            for region in self._floods(seed, index.nbytes(seed) // 16, self._allowed, True):
                if 2 * sum(map(index.nbytes, region.tiled)) > total and region.most_tiles > 1:
                    count = sum(each.region is region for each in stretches(index, [region]))
                    ranked += [(count, -region.most_tiles, region)] * (count <= _MOST_STRETCHES)
        return min(ranked, key=lambda row: row[:2])[2] if ranked else None

    def _with_tiles_of(self, size: int) -> Candidate:
        allowed, chosen = set(self._allowed), []
        for seed in self._seeds:
            if self.index.nbytes(seed) < _WORTH_TILING * size:
                break
            is_free = self.index.producers[seed.name].name in allowed
            if is_free and (region := self._best_region(seed, size, allowed)):
                chosen.append((region, _count(region, size)))
                allowed -= region.members.keys()
        return chosen

    def _best_region(self, seed: Value, size: int, allowed: Collection[str]) -> TileRegion | None:
        """Choose the axis that leaves the smallest tensors, then saves most, then costs least.

        Far smaller tensors than the seed need fewer tiles, so they are left to a region of their
        own, unless they would then have to exist whole.
        """
        index = self.index

        def rank(region: TileRegion) -> tuple[int, int, int]:
            count = _count(region, size)
            saved = sum(n - n // count for n in map(index.nbytes, region.tiled) if n > size)
            left = max(size, region.largest // count, self._largest_at_edge(region))
            return left, -saved, count * _traffic(region)

        if not index.axes(index.producers[seed.name]):
            return None
        for floor in sorted({max(size, index.nbytes(seed) // _KINDRED), size}, reverse=True):
            regions = self._floods(seed, floor, allowed, False)
            useful = [r for r in regions if seed in r.tiled and r.most_tiles > 1]
            best = min(useful, key=rank, default=None)
            if best is not None and self._largest_at_edge(best) <= size:
                break
        return best

    def _largest_at_edge(self, region: TileRegion) -> int:
        """The bytes of the largest whole tensor that a region slices or makes, results aside."""
        index, edge = self.index, [region.index.graph.value(name) for name in region.assembled]
        for node in region.nodes():
            pairs = zip(node.inputs, region.members[node.name].inputs, strict=True)
            edge += (value for value, how in pairs if how and region.made_as(value) != how)
        spared = (v for v in edge if index.owners[v.name].name not in self._needed)
        return max(map(index.nbytes, spared), default=0)

    def _floods(
        self, seed: Value, floor: int, allowed: Collection[str], downstream: bool
    ) -> Iterator[TileRegion]:
        """Yield a region for each dimension of a tensor, and for the factors of merged ones."""
        starts = [(seed, dim) for dim, n in enumerate(seed.shape) if self.index.number(n) > 1]
        regions: list[TileRegion] = []
        for value, dim in starts:
            splits = (region.splits.get(value.name) for region in regions)
            if any(s and s.dim == dim and s.extent is value.shape[dim] for s in splits):
                continue
            regions.append(flood(self.index, value, dim, floor, allowed, downstream=downstream))
            yield regions[-1]
            if len(regions) == _MOST_FLOODS:
                return
            starts += regions[-1].alternatives[:4]


def added_nodes(candidate: Candidate) -> int:
    return sum((count - 1) * len(region.members) for region, count in candidate)


def _count(region: TileRegion, size: int) -> int:
    return max(2, min(-(-region.largest // max(size, 1)), region.most_tiles, MOST_TILES))


def _traffic(region: TileRegion) -> int:
    """The elements that every tile reads or adds to again."""
    shared = 0
    for node in region.nodes():
        member = region.members[node.name]
        pairs = zip((*node.inputs, *node.outputs), (*member.inputs, *member.outputs), strict=True)
        whole = (value for value, how in pairs if how is None or isinstance(how, str))
        shared += sum(region.index.number(product(value.shape)) for value in whole)
    return shared
