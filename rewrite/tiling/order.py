"""The order of a tiled graph: which nodes run together, tile by tile.

A stretch is a set of a region's nodes between which only tiles pass. It runs to its end on one
tile before it begins the next. The planner would not find that order from the graph's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from factfold.ir import Node

from .regions import TileIndex, TileRegion


@dataclass(eq=False)
class Stretch:
    """Nodes of one region, or one whole node. ``place`` is where the graph's order has it."""

    nodes: list[Node]
    place: int
    region: TileRegion | None = None
    earlier: list["Stretch"] = field(default_factory=list)
    merged_into: "Stretch | None" = None


def stretches(index: TileIndex, regions: Sequence[TileRegion]) -> list[Stretch]:
    """Return the graph's nodes in an order that keeps its dependences, and its own where it can."""
    nodes = index.graph.nodes
    units = [Stretch([node], place) for place, node in enumerate(nodes)]
    for unit, node, hazards in zip(units, nodes, index.hazards, strict=True):
        makers = (index.positions[index.producers[link.value.name].name] for link in node.needs())
        unit.earlier = [units[place] for place in sorted(hazards.union(makers))]
    for region in regions:
        units = _sorted(_merge(region, units))
    return units


def _merge(region: TileRegion, units: list[Stretch]) -> list[Stretch]:
    """Put in place of a region's nodes as few stretches as its barriers allow."""
    inside = {
        unit for unit in units if unit.region is None and unit.nodes[0].name in region.members
    }
    levels: dict[Stretch, int] = {}
    later: dict[Stretch, list[tuple[Stretch, bool]]] = {unit: [] for unit in inside}
    for unit in units:
        level = 0
        for other in unit.earlier:
            is_barrier = other in inside and not (unit in inside and _passes(region, other, unit))
            level = max(level, levels[other] + is_barrier)
            if other in inside:
                later[other].append((unit, is_barrier))
        levels[unit] = level

    # A node that stands nearer to its readers than to the tiles that it reads runs with those.
    sunk = set()
    for unit in reversed(units):
        if unit in inside and later[unit] and not any(is_barrier for _, is_barrier in later[unit]):
            gap = min(reader.place for reader, _ in later[unit]) - unit.place
            level = min(levels[reader] for reader, _ in later[unit])
            if level > levels[unit] and all(
                unit.place - other.place > gap for other in unit.earlier if other in inside
            ):
                levels[unit] = level
                sunk.add(unit)

    merged: dict[int, Stretch] = {}
    for unit in sorted(inside, key=lambda unit: (unit in sunk, unit.place)):
        unit.merged_into = merged.setdefault(levels[unit], Stretch([], unit.place, region))
        unit.merged_into.nodes += unit.nodes
        unit.merged_into.earlier += unit.earlier
    for stretch in merged.values():
        stretch.nodes.sort(key=lambda node: region.index.positions[node.name])
    kept = [*(unit for unit in units if unit not in inside), *merged.values()]
    for unit in kept:
        if any(other.merged_into for other in unit.earlier):
            earlier = {other.merged_into or other for other in unit.earlier} - {unit}
            unit.earlier = sorted(earlier, key=lambda other: other.place)
    return kept


def _passes(region: TileRegion, source: Stretch, reader: Stretch) -> bool:
    """Whether one node of a region needs only tiles of another."""
    (maker,), (node,) = source.nodes, reader.nodes
    read = [link.value for link in node.needs() if link.value in maker.outputs]
    return bool(read) and all(region.reads_tiles(node, value) for value in read)


def _sorted(units: list[Stretch]) -> list[Stretch]:
    """Take each at its place, after whatever it needs that has not come yet."""
    done: dict[Stretch, None] = {}
    for root in sorted(units, key=lambda unit: unit.place):
        stack = [(root, iter(root.earlier))]
        while stack:
            needed = stack[-1][1]
            if (other := next((each for each in needed if each not in done), None)) is not None:
                stack.append((other, iter(other.earlier)))
            else:
                done[stack.pop()[0]] = None
    return list(done)
