"""How one tensor is divided into tiles, and how that carries through a node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from factfold.ir import (
    BY_POSITION,
    Node,
    Reduction,
    Term,
    TileAxis,
    as_size,
    exact_quotient,
    known,
    minus,
    plus,
    product,
    quotient,
    times,
    with_extent,
)

_ONE = as_size(1)
# A slice may trim this share of an axis, as a shift of labels does, and still be tiled along it.
_MOST_TRIMMED = 1 / 8


class Split(NamedTuple):
    """Dimension ``dim``, seen as ``[outer, extent, inner]``, is divided along ``extent``.

    So the sequence can be split inside a merged ``batch * sequence``. The boundaries between
    tiles lie ``shift`` beyond those of the region's seed.
    """

    dim: int
    extent: Term
    outer: Term = _ONE
    inner: Term = _ONE
    shift: int = 0

    def span(self, boundaries: Sequence[Term], index: int) -> tuple[Term, Term]:
        """Return a tile's start and length along ``extent``, given the seed's inner boundaries."""
        start = minus(boundaries[index - 1], -self.shift) if index else as_size(0)
        end = minus(boundaries[index], -self.shift) if index < len(boundaries) else self.extent
        if known(self.extent) is None and index == len(boundaries):
            # As a sum it is plainly not negative, which a difference is not.
            return start, plus(boundaries[0], self.extent % (index + 1))
        return start, minus(end, start)

    def tile_shape(self, shape: Sequence[Term], length: Term) -> tuple[Term, ...]:
        return with_extent(shape, self.dim, product([self.outer, length, self.inner]))


class Member(NamedTuple):
    """How a node runs on tiles: what it needs of each input, and gives for each result."""

    axis: TileAxis
    inputs: tuple[Split | None, ...]
    outputs: tuple[Split | Reduction, ...]


def tile_boundaries(extent: Term, count: int) -> list[Term]:
    """Return where each tile but the first begins. Tiles have at most two lengths."""
    if (number := known(extent)) is None:
        return [times(quotient(extent, count), index) for index in range(1, count)]
    length, longer = divmod(number, count)
    return [as_size(index * length + min(index, longer)) for index in range(1, count)]


def member_for(node: Node, axes: Sequence[TileAxis], value: str, split: Split) -> Member | None:
    """Return the way to run a node on the tiles of one of its inputs or results, if it has one."""
    for axis in axes:
        if axis is BY_POSITION:
            return _reshaping(node, value, split)
        for values, dims in ((node.inputs, axis.inputs), (node.outputs, axis.outputs)):
            if any(
                v.name == value and dim == split.dim for v, dim in zip(values, dims, strict=True)
            ):
                if axis.offset is not None:
                    return _trimming(node, axis, values is node.inputs, split)
                return Member(
                    axis,
                    tuple(None if dim is None else split._replace(dim=dim) for dim in axis.inputs),
                    tuple(d if isinstance(d, str) else split._replace(dim=d) for d in axis.outputs),
                )
    return None


def _reshaping(node: Node, value: str, split: Split) -> Member | None:
    source, result = node.inputs[0], node.outputs[0]
    if value == source.name:
        other = reshaped(split, source.shape, result.shape)
        return other and Member(BY_POSITION, (split,), (other,))
    other = reshaped(split, result.shape, source.shape)
    return other and Member(BY_POSITION, (other,), (split,))


@lru_cache(maxsize=4096)
def reshaped(split: Split, old: tuple[Term, ...], new: tuple[Term, ...]) -> Split | None:
    """Return the split that picks the same elements after a reshape, if one dimension has them."""
    before = product([*old[: split.dim], split.outer])
    for dim, extent in enumerate(new):
        if (outer := exact_quotient(before, product(new[:dim]))) is None:
            break
        if (inner := exact_quotient(extent, times(outer, split.extent))) is not None:
            return split._replace(dim=dim, outer=outer, inner=inner)
    return None


def _trimming(node: Node, axis: TileAxis, is_input: bool, split: Split) -> Member | None:
    """The first and the last tile take what is trimmed or padded; the others only move."""
    (source,), (result,) = axis.inputs, axis.outputs
    assert source is not None and isinstance(result, int) and axis.offset is not None
    read, made = node.inputs[0].shape[source], node.outputs[0].shape[result]
    lengths = known(read) or 0, known(made) or 0
    is_plain = split.outer is _ONE and split.inner is _ONE
    if not is_plain or min(lengths) <= (1 - _MOST_TRIMMED) * max(lengths):
        return None
    shift = split.shift if is_input else split.shift + axis.offset
    return Member(
        axis, (Split(source, read, shift=shift),), (Split(result, made, shift=shift - axis.offset),)
    )
