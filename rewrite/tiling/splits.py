"""How one tensor is divided into tiles, and how that carries through a node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from factfold.ir import (
    BY_POSITION,
    Node,
    Reduction,
    Term,
    TileAxis,
    Trait,
    as_size,
    exact_quotient,
    known,
    minus,
    plus,
    product,
    quotient,
    times,
    total,
    with_extent,
)

_ONE = as_size(1)
# A slice may trim this share of an axis, as a shift of labels does, and still be tiled along it.
_MOST_TRIMMED = 1 / 8
_MOST_TRIMMED_OF_SYMBOLIC = 2


class Cuts(NamedTuple):
    """The tiles of a region's seed. They have at most two lengths."""

    extent: Term
    starts: Sequence[Term]
    lengths: Sequence[Term]

    @staticmethod
    def of(extent: Term, count: int) -> Cuts:
        length = quotient(extent, count)
        if (number := known(extent)) is None:
            lengths = [*[length] * (count - 1), plus(length, extent % count)]
        else:
            lengths = [plus(length, int(index < number % count)) for index in range(count)]
        return Cuts(extent, list(accumulate(lengths[:-1], plus, initial=as_size(0))), lengths)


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

    def span(self, cuts: Cuts, index: int) -> tuple[Term, Term]:
        """Return a tile's start and length along ``extent``."""
        start, length = cuts.starts[index], cuts.lengths[index]
        if index == len(cuts.starts) - 1:
            return plus(start, self.shift), total(
                [length, minus(self.extent, cuts.extent), -self.shift]
            )
        return (plus(start, self.shift), length) if index else (start, plus(length, self.shift))

    def tile_shape(self, shape: Sequence[Term], length: Term) -> tuple[Term, ...]:
        return with_extent(shape, self.dim, product([self.outer, length, self.inner]))


class Member(NamedTuple):
    """How a node runs on tiles: what it needs of each input, and gives for each result."""

    axis: TileAxis
    inputs: tuple[Split | None, ...]
    outputs: tuple[Split | Reduction, ...]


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
    trimmed, lengths = known(minus(read, made)), (known(read) or 0, known(made) or 0)
    # Every tile must be longer than that. Of a symbolic axis, only a library's planner sees to it.
    most = _MOST_TRIMMED * max(lengths) or _MOST_TRIMMED_OF_SYMBOLIC * node.has(Trait.LIBRARY)
    is_plain = split.outer is _ONE and split.inner is _ONE
    if not is_plain or trimmed is None or abs(trimmed) > most:
        return None
    shift = split.shift if is_input else split.shift + axis.offset
    return Member(
        axis, (Split(source, read, shift=shift),), (Split(result, made, shift=shift - axis.offset),)
    )
