"""Writing regions out tile by tile: slicing what enters, and gathering or summing what leaves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from factfold.ir import (
    BY_POSITION,
    Graph,
    GraphError,
    Node,
    Term,
    Trait,
    Value,
    Window,
    check_graph,
    differ,
    exact_quotient,
    known,
    minus,
    product,
    same_strides,
    times,
)

from .order import stretches
from .regions import TileIndex, TileRegion
from .splits import Cuts, Member, Split
from .writer import NodeList, TileWriter, summing_dtype, tensor_of


class Unrolled(NamedTuple):
    """A tiled graph, and the names of the nodes and values that stand for each original one."""

    graph: Graph
    pieces: dict[str, list[str]]


def unroll(
    index: TileIndex,
    regions: Sequence[tuple[TileRegion, int]],
    described: dict[object, Node] | None = None,
) -> Unrolled:
    """Return the graph with each region, none of which share a node, run in so many tiles.

    A value that is still needed whole keeps its name, type and layout.
    """
    if not regions:
        return Unrolled(index.graph, {})
    written, pieces = NodeList(index.graph, described), dict[str, list[str]]()
    unrollers = {id(r): _Unroller(r, count, written, pieces) for r, count in regions}
    for stretch in stretches(index, [region for region, _ in regions]):
        if stretch.region is None:
            written.add(stretch.nodes[0])
        else:
            unrollers[id(stretch.region)].run(stretch.nodes)
    graph = replace(index.graph, nodes=tuple(written.nodes))
    check_graph(graph)
    return Unrolled(graph, pieces)


class _Unroller:
    """Writes the stretches of one region. Tiles pass from one stretch to a later as they are."""

    def __init__(
        self, region: TileRegion, count: int, written: NodeList, pieces: dict[str, list[str]]
    ) -> None:
        self.region, self.count, self.written, self.pieces = region, count, written, pieces
        self.cuts = Cuts.of(region.seed.shape[region.dim], count)
        self.tiles: dict[str, list[Value]] = {}
        self.totals: dict[str, Value] = {}
        self.buffers: dict[str, tuple[Value, list[Value]]] = {}
        self.slices: dict[tuple[str, Split], Value] = {}

    def run(self, nodes: Sequence[Node]) -> None:
        for tile in range(self.count):
            self.slices.clear()
            for node in nodes:
                writer = self.written.writer_for(node, f"{node.name}[{tile}]")
                self._run_tile(writer, node, self.region.members[node.name], tile)
        for node in nodes:
            whole = [value for value in node.outputs if value.name in self.region.assembled]
            if whole and node.has(Trait.VIEW):
                self.written.add(node)
                continue
            for value in whole:
                self._finish(self.written.writer_for(node, value.name), node, value)

    def _run_tile(self, writer: TileWriter, node: Node, member: Member, tile: int) -> None:
        pairs = zip(node.inputs, member.inputs, strict=True)
        inputs = [self._operand(writer, value, how, tile) for value, how in pairs]
        first, total = member.outputs[0], self.totals.get(node.outputs[0].name)
        if (
            total is not None
            and member.outputs == ("sum",)
            and total.dtype == node.outputs[0].dtype
        ):
            if (fused := writer.accumulate(node, inputs, total)) is not None:
                self.totals[node.outputs[0].name] = fused
                return
        if tile and (addend := member.axis.addend) is not None:
            inputs[addend] = writer.zeros(inputs[addend].shape, inputs[addend])
        if member.axis is BY_POSITION:
            assert isinstance(first, Split)
            results: Sequence[Value] = [
                writer.reshape(inputs[0], self._shape(node.outputs[0], first, tile))
            ]
        elif first == "mean":
            results = [writer.tile_sum(node, inputs[0], summing_dtype(node.outputs[0].dtype))]
        else:
            results = writer.tile(node, inputs, self._resized(member, tile))
        if len(node.outputs) > 1:
            self.pieces.setdefault(node.name, []).append(self.written.nodes[-1].name)
        for value, how, result in zip(node.outputs, member.outputs, results, strict=True):
            self.pieces.setdefault(value.name, []).append(result.name)
            split = how if isinstance(how, Split) else None
            _check_shape(node, result, self._shape(value, split, tile) if split else value.shape)
            if split:
                self.tiles.setdefault(value.name, []).append(result)
            if value.name not in self.region.assembled or node.has(Trait.VIEW):
                continue
            if split is None:
                self._add(writer, value, result)
            elif self._is_gathered_in_place(value):
                self._store(writer, value, split, result, tile)

    def _shape(self, value: Value, split: Split, tile: int) -> tuple[Term, ...]:
        return split.tile_shape(value.shape, split.span(self.cuts, tile)[1])

    def _resized(self, member: Member, tile: int) -> dict[str, Any]:
        if member.axis.resize is None:
            return {}
        splits = [how for how in (*member.inputs, *member.outputs) if isinstance(how, Split)]
        read, made = splits[0], splits[-1]
        (source, taken), (start, length) = (s.span(self.cuts, tile) for s in (read, made))
        offset = (member.axis.offset or 0) + (known(minus(start, source)) or 0)
        scale = times(made.outer, made.inner)
        return dict(member.axis.resize(Window(times(length, scale), times(taken, scale), offset)))

    def _operand(self, writer: TileWriter, value: Value, split: Split | None, tile: int) -> Value:
        if split is None:
            return value
        if self.region.made_as(value) == split:
            return self.tiles[value.name][tile]
        if (value.name, split) not in self.slices:
            piece = self._window(writer, value, split, tile)
            if len(piece.shape) != len(value.shape):
                piece = writer.reshape(piece, self._shape(value, split, tile))
            self.slices[value.name, split] = piece
        return self.slices[value.name, split]

    def _window(self, writer: TileWriter, whole: Value, split: Split, tile: int) -> Value:
        """Return a view of one tile's elements, with a dimension of its own for ``outer``."""
        start, length = (times(n, split.inner) for n in split.span(self.cuts, tile))
        unmerged = _unmerged(writer, whole, split)
        return writer.narrow(unmerged, split.dim + (unmerged is not whole), start, length)

    def _add(self, writer: TileWriter, value: Value, part: Value) -> None:
        total = self.totals.get(value.name)
        self.totals[value.name] = (
            writer.cast(part, summing_dtype(value.dtype))
            if total is None
            else writer.add_to(total, part)
        )

    def _is_gathered_in_place(self, value: Value) -> bool:
        """Concatenation needs twice the room, but unlike writes it can be rematerialized."""
        return 2 * self.region.index.nbytes(value) > self.region.largest

    def _store(
        self, writer: TileWriter, value: Value, split: Split, part: Value, tile: int
    ) -> None:
        order = list(writer.memory_order(value))
        if not tile:
            shape = [value.shape[dim] for dim in order]
            self.buffers[value.name] = writer.zeros(shape, value), []
        buffer, writes = self.buffers[value.name]
        split, part = split._replace(dim=order.index(split.dim)), _permuted(writer, part, order)
        target = self._window(writer, buffer, split, tile)
        writes.append(writer.assign(target, _unmerged(writer, part, split)))

    def _finish(self, writer: TileWriter, node: Node, value: Value) -> None:
        """Define the whole value, laid out as it was."""
        order, writes = list(writer.memory_order(value)), list[Value]()
        shape, split = [value.shape[dim] for dim in order], self.region.made_as(value)
        if value.name in self.buffers:
            buffer, writes = self.buffers.pop(value.name)
            packed = writer.reshape(buffer, shape)
        elif split is not None:
            split = split._replace(dim=order.index(split.dim))
            tiles = [_permuted(writer, tile, order) for tile in self.tiles[value.name]]
            tiles = [_unmerged(writer, tile, split) for tile in tiles]
            is_merged = len(tiles[0].shape) != len(shape)
            packed = writer.contiguous(writer.concat(tiles, split.dim + is_merged))
            packed = writer.reshape(packed, shape) if is_merged else packed
        else:
            total = self.totals.pop(value.name)
            if self.region.members[node.name].outputs[0] == "mean":
                total = writer.divide(total, _averaged(node))
            total = writer.cast(total, value.dtype)
            if same_strides(tensor_of(total), tensor_of(value)):
                self.written.define(value, total)
                return
            packed = writer.contiguous(_permuted(writer, total, order))
        inverse = sorted(range(len(order)), key=order.__getitem__)
        self.written.define(value, _permuted(writer, packed, inverse), writes)


def _permuted(writer: TileWriter, x: Value, order: list[int]) -> Value:
    return x if order == sorted(order) else writer.permute(x, order)


def _unmerged(writer: TileWriter, x: Value, split: Split) -> Value:
    if known(split.outer) == 1:
        return x
    rest = exact_quotient(x.shape[split.dim], split.outer)
    assert rest is not None
    return writer.reshape(x, (*x.shape[: split.dim], split.outer, rest, *x.shape[split.dim + 1 :]))


def _averaged(node: Node) -> Term:
    """The number of elements behind each element of a mean."""
    extents = list(node.inputs[0].shape)
    for extent in node.outputs[0].shape:
        if extent in extents:
            extents.remove(extent)
    return product(extents)


def _check_shape(node: Node, result: Value, shape: Sequence[Term]) -> None:
    if len(result.shape) != len(shape) or any(map(differ, result.shape, shape)):
        raise GraphError(
            f"node {node.name!r}: on a tile, {node.operator.name} gives ({result}), which does not "
            "match the axes stated for it; correct or remove them"
        )
