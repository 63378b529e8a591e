"""The axes of an operator: along which it can run a piece at a time, as an einsum would say it.

Along a parallel axis, each piece of a result depends only on the same piece of the operands. Along
a summed one, the result is the sum of the pieces' results. A dimension on no axis is needed whole.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from ..terms import Term
from .errors import GraphError
from .sizes import ONE, same_size

Reduction: TypeAlias = Literal["sum", "mean"]
Shape: TypeAlias = Sequence[Term]
Labels: TypeAlias = Sequence[Hashable | None]
"""A label for each dimension of a tensor. Equal labels are one axis, and None is on no axis."""

_OPERAND = re.compile(r"([A-Za-z_]*)(\.\.\.)?([A-Za-z_]*)")


class Window(NamedTuple):
    """One piece of an axis: its extent in the results and in the operands, and their offset."""

    extent: Term
    source: Term
    offset: int = 0


class TileAxis(NamedTuple):
    """One axis of a node: the dimension of each input and of each result that lies along it.

    An input with None is read whole by every piece. A result with "sum" or "mean" is that of the
    pieces' results. The input ``addend`` is added to such a sum once. ``resize`` gives the
    attributes that a piece needs in place of the node's. An ``offset`` marks an operator that
    trims or pads the axis: index ``i`` of its result is index ``i + offset`` of its input.
    """

    inputs: tuple[int | None, ...]
    outputs: tuple[int | Reduction, ...]
    addend: int | None = None
    resize: Callable[[Window], Mapping[str, Any]] | None = None
    offset: int | None = None


BY_POSITION = TileAxis((), ())
"""Stands for every axis of a reshape, which keeps each element's place in row-major order."""

AxesRule: TypeAlias = str | Callable[..., str | Sequence[TileAxis]]


def labelled_axes(
    inputs: Sequence[tuple[Shape, Labels]],
    outputs: Sequence[tuple[Shape, Labels]],
    reduction: Reduction = "sum",
    addend: int | None = None,
) -> list[TileAxis]:
    """Return an axis for each label. A result that lacks the label is reduced along it.

    An extent of 1 is broadcast. A label whose extents may differ gives no axis.
    """
    places: dict[Hashable, list[tuple[int, int, Term]]] = {}
    for operand, (shape, labels) in enumerate((*inputs, *outputs)):
        for dim, (extent, label) in enumerate(zip(shape, labels, strict=True)):
            if label is not None and (extent is not ONE or operand >= len(inputs)):
                places.setdefault(label, []).append((operand, dim, extent))
    axes = []
    for found in places.values():
        dims, extent = {operand: dim for operand, dim, _ in found}, found[0][2]
        if extent is ONE or len(dims) < len(found):
            continue
        if all(same_size(extent, other) for _, _, other in found):
            results = tuple(dims.get(len(inputs) + n, reduction) for n in range(len(outputs)))
            is_added = reduction in results and addend not in dims
            reads = tuple(map(dims.get, range(len(inputs))))
            axes.append(TileAxis(reads, results, addend if is_added else None))
    return axes


def signature_axes(
    signature: str, inputs: Sequence[Shape], outputs: Sequence[Shape], addend: int | None = None
) -> list[TileAxis]:
    """Return the axes that a signature such as ``...ik,kj->...ij`` states for these shapes."""
    sides = parse_signature(signature)
    for side, shapes, what in zip(sides, (inputs, outputs), ("inputs", "results"), strict=True):
        if len(side) != len(shapes):
            raise GraphError(f"the axes {signature!r} list {len(side)} {what}, not {len(shapes)}")
    given, returned = (
        [(shape, _labels(signature, entry, shape)) for entry, shape in zip(*pair, strict=True)]
        for pair in zip(sides, (inputs, outputs), strict=True)
    )
    return labelled_axes(given, returned, addend=addend)


@lru_cache(maxsize=1024)
def parse_signature(signature: str) -> tuple[list[re.Match[str]], ...]:
    """Return the entries of a signature's inputs and of its results."""
    sides = [side.split(",") for side in "".join(signature.split()).split("->")]
    entries = [[m for m in map(_OPERAND.fullmatch, side) if m] for side in sides]
    if len(sides) != 2 or list(map(len, entries)) != list(map(len, sides)):
        raise GraphError(
            f"cannot read the axes {signature!r}: write them as in an einsum, such as "
            "'...ik,kj->...ij', with '_' for a dimension that is needed whole"
        )
    return tuple(entries)


def _labels(signature: str, entry: re.Match[str], shape: Shape) -> Labels:
    head, dots, tail = entry.groups()
    unnamed = len(shape) - len(head) - len(tail)
    if unnamed < 0 or (unnamed and not dots):
        raise GraphError(f"in the axes {signature!r}, {entry[0]!r} is not {len(shape)} dimensions")
    return [None if label == "_" else label for label in (*head, *range(-unnamed, 0), *tail)]


def aligned(shape: Shape) -> tuple[Shape, Labels]:
    """Label dimensions by their distance from the end, as broadcasting pairs them."""
    return shape, range(-len(shape), 0)


def pointwise_axes(inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[TileAxis]:
    axes = labelled_axes([*map(aligned, inputs)], [*map(aligned, outputs)])
    return [axis for axis in axes if "sum" not in axis.outputs]


def axes_except(
    whole: Sequence[int], inputs: Sequence[Shape], outputs: Sequence[Shape]
) -> list[TileAxis]:
    """Return the axes of tensors of one rank that are parallel in all but some dimensions."""
    rank = len(outputs[0])
    if not rank or any(len(shape) != rank for shape in (*inputs, *outputs)):
        return []
    skipped = {dim % rank for dim in whole}
    labels = [None if dim in skipped else dim for dim in range(rank)]
    return labelled_axes([(s, labels) for s in inputs], [(s, labels) for s in outputs])


def reduction_axes(
    shape: Shape, results: Sequence[Shape], dims: Sequence[int], reduction: Reduction | None
) -> list[TileAxis]:
    """Return the axes of a reduction of ``dims``, which are needed whole unless it adds up."""
    reduced, keeps = {dim % max(len(shape), 1) for dim in dims}, len(results[0]) == len(shape)
    every = range(len(shape))
    read = [None if dim in reduced and reduction is None else dim for dim in every]
    kept = [None if dim in reduced else dim for dim in every if keeps or dim not in reduced]
    return labelled_axes([(shape, read)], [(each, kept) for each in results], reduction or "sum")


def permutation_axes(shape: Shape, order: Sequence[int]) -> list[TileAxis]:
    pairs = ((dim % len(shape), place) for place, dim in enumerate(order))
    return [TileAxis((dim,), (place,)) for dim, place in pairs if shape[dim] is not ONE]


def stating_shape(attribute: str, shape: Shape, axes: Sequence[TileAxis]) -> list[TileAxis]:
    """Return the axes of an operator that has its result's ``shape`` as an attribute."""

    def resized(axis: TileAxis) -> TileAxis:
        if not isinstance(dim := axis.outputs[0], int):
            return axis
        return axis._replace(resize=lambda w: {attribute: with_extent(shape, dim, w.extent)})

    return list(map(resized, axes))


def with_extent(shape: Shape, dim: int, extent: Term) -> tuple[Term, ...]:
    return (*shape[:dim], extent, *shape[dim + 1 :])
