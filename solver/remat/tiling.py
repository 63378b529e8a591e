"""What a plan records of the tiling behind its graph. The rewrite layer makes and applies it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from factfold.ir import UsageError, format_bytes, json_field

_REGIONS_SHOWN = 6


@dataclass(frozen=True)
class TiledRegion:
    """Nodes that run on ``count`` tiles of dimension ``axis`` of ``value``.

    Its largest tensor had ``nbytes``, and a tile of that has about ``nbytes / count``. ``joins``
    lists each node with the value from which it takes its axis, which is enough to tile again.
    """

    value: str
    axis: int
    count: int
    nbytes: int
    label: str
    joins: tuple[tuple[str, str], ...] = field(repr=False)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of its nodes in the untiled graph."""
        return tuple(node for node, _ in self.joins)

    def __str__(self) -> str:
        sizes = f"{format_bytes(self.nbytes)} to {format_bytes(self.nbytes // self.count)}"
        tiles = f"{self.count} tiles along axis {self.axis}"
        return f"{self.label}: {tiles} ({sizes}), {len(self.joins)} nodes"


@dataclass(frozen=True)
class Tiling:
    """The regions that the planner tiled, perhaps none, and the ``reason`` for its choice.

    ``rewritten`` says that the plan's graph is not the untiled one, whose fingerprint is ``source``
    and whose cost and peak at ``shape`` follow. A plan's bounds hold for its own tiling alone.
    """

    regions: tuple[TiledRegion, ...]
    reason: str
    rewritten: bool
    source: str = field(repr=False)
    shape: Mapping[str, int] = field(repr=False)
    source_cost: float = field(repr=False)
    source_peak: int = field(repr=False)

    def __str__(self) -> str:
        other = "sums are made in place" if self.rewritten else "not tiled"
        lines = [f"{'tiled' if self.regions else other}, because {self.reason}"]
        lines += [f"  {region}" for region in self.regions[:_REGIONS_SHOWN]]
        if (more := len(self.regions) - _REGIONS_SHOWN) > 0:
            lines.append(f"  and {more} more regions")
        return "\n".join(lines)

    def encode(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def decode(document: object) -> Tiling | None:
        """Read the field ``tiling`` of a file's contents, if it has one."""
        if (fields := json_field(document, "tiling", dict, None)) is None:
            return None
        shape = json_field(fields, "shape", dict)
        return Tiling(
            tuple(map(_region, json_field(fields, "regions", list))),
            json_field(fields, "reason", str),
            json_field(fields, "rewritten", bool),
            json_field(fields, "source", str),
            {name: json_field(shape, name, int) for name in shape},
            json_field(fields, "source_cost", float),
            json_field(fields, "source_peak", int),
        )


def _region(fields: object) -> TiledRegion:
    joins, count = json_field(fields, "joins", list), json_field(fields, "count", int)
    if not all(isinstance(row, list) and list(map(type, row)) == [str, str] for row in joins):
        raise UsageError("each of a region's 'joins' must be [node, value]")
    if count < 2:
        raise UsageError("a region's 'count' must be at least 2")
    return TiledRegion(
        json_field(fields, "value", str),
        json_field(fields, "axis", int),
        count,
        json_field(fields, "nbytes", int),
        json_field(fields, "label", str),
        tuple(map(tuple, joins)),
    )
