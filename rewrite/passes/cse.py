"""Common subexpression elimination, which also removes identities and equal constants."""

import hashlib
from collections import ChainMap, Counter
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import Any

from factfold.ir import (
    Given,
    Graph,
    GraphEditor,
    Node,
    TensorType,
    Term,
    Trait,
    Value,
    walk,
)
from factfold.solver import AliasDb

from .operands import commutes, laid_out_alike
from .rewritten import Change, Rewritten

# These attributes of a library's node describe it, and do not change what it computes.
LIBRARY_NOTES = ("call", "module", "flops")


def merge_equal(graph: Graph, given: Given = ()) -> Rewritten:
    """Replace each node by an earlier one that gives the same, or by its argument (``x * 1``).

    Merging makes two values share memory, so neither may have writers and at most one may leave
    scope. An opaque node is merged only if its attribute ``call`` spells out all that it does.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> x = b.input("x", [4])
    >>> print(merge_equal(b.build(x.exp() + x.exp())))
    exp_1 merged: it equals exp
    """
    merger = _Merger(AliasDb(graph, given))
    merger.visit(graph.nodes, ChainMap(), in_loop=False)
    if not merger.changes:
        return Rewritten(graph)
    replacements = {old: new.name for old, new in merger.stand_ins.items()}
    return Rewritten(merger.editor.finish(), tuple(merger.changes), replacements)


class _Merger:
    def __init__(self, aliases: AliasDb) -> None:
        self._aliases = aliases
        self.editor = GraphEditor(aliases.graph)
        self.changes: list[Change] = []
        self.stand_ins: dict[str, Value] = {}
        self._writes_so_far: Counter[str] = Counter()
        self._sharing = _Sharing(aliases)
        self._restrided = {
            name
            for node in aliases.graph.walk()
            if _restrides(node)
            for name in aliases.writes(node)
        }

    def visit(
        self, nodes: Sequence[Node], earlier: ChainMap[Hashable, Node], in_loop: bool
    ) -> None:
        for node in nodes:
            is_loop = node.has(Trait.LOOP)
            # A write late in a loop's body comes before the next iteration's reads.
            for writer in walk([node]) if is_loop else [node]:
                if writer.written or writer.operator.side_effects:
                    self._writes_so_far.update(self._aliases.writes(writer))
            for block in node.blocks:
                self.visit(block.nodes, earlier.new_child(), in_loop or is_loop)
            if self._is_pure(node):
                self._merge(node, earlier, in_loop)

    def _is_pure(self, node: Node) -> bool:
        operator = node.operator
        if operator.external:
            return node.has(Trait.CONSTANT)
        return (
            operator.repeatable
            and not (operator.random or operator.side_effects or node.blocks or node.written)
            and (not operator.opaque or "call" in node.attributes)
            and bool(node.outputs)
            and all(isinstance(value.type, TensorType) for value in (*node.inputs, *node.outputs))
        )

    def _merge(self, node: Node, earlier: ChainMap[Hashable, Node], in_loop: bool) -> None:
        if _is_identity(node) and not node.links:
            source = self._current(node.inputs[0])
            if self._may_share(node.outputs, [source], in_loop):
                self._replace(node, [source], f"it copies {source.name}")
                return
        # Equal views share their memory already, and read none of it.
        is_view = node.has(Trait.VIEW) and not self._may_be_restrided(node)
        key = self._key(node), 0 if is_view else self._version(node)
        twin = earlier.get(key)
        if twin and (is_view or self._may_share(node.outputs, twin.outputs, in_loop)):
            self._replace(node, twin.outputs, f"it equals {twin.name}")
        elif not twin or any(map(self._aliases.has_writers, twin.outputs)):
            earlier[key] = node

    def _may_be_restrided(self, view: Node) -> bool:
        return bool(self._restrided and self._restrided & self._aliases.locations(*view.outputs))

    def _may_share(self, old: Sequence[Value], new: Sequence[Value], in_loop: bool) -> bool:
        if any(map(self._aliases.has_writers, (*old, *new))):
            return False
        if not any(map(self._sharing.leaves_scope, old)):
            return True
        # In a loop one value stands for many, all of which could leave.
        return not in_loop and not any(
            self._sharing.leaves_scope(gone)
            and (self._sharing.leaves_scope(kept) or self._loses_writability(gone, kept))
            for gone, kept in zip(old, new, strict=True)
        )

    def _loses_writability(self, old: Value, new: Value) -> bool:
        """Whether the caller would get read-only memory in place of a new tensor."""
        producer = self._aliases.graph.producer
        view = producer(new)
        while view.has(Trait.VIEW) and not view.has(Trait.BROADCAST):
            view = producer(self._current(view.inputs[0]))
        if view.has(Trait.BROADCAST):
            return True
        is_constant = any(producer(name).operator.external for name in self._sharing.storages(new))
        return is_constant and not producer(old).operator.external

    def _replace(self, node: Node, values: Sequence[Value], reason: str) -> None:
        self.editor.remove(node)
        for old, new in zip(node.outputs, values, strict=True):
            self.editor.replace_value(old, new)
            self.stand_ins[old.name] = new
            self._sharing.join(old, new)
        self.changes.append(Change("merged", node.name, reason))

    def _current(self, value: Value) -> Value:
        return self.stand_ins.get(value.name, value)

    def _version(self, node: Node) -> int:
        """A count that grows with every write to what a node reads."""
        counts = self._writes_so_far
        return sum(counts[name] for name in self._aliases.reads(node)) if counts else 0

    def _key(self, node: Node) -> Hashable:
        inputs = [self._current(value).name for value in node.inputs]
        stated = sorted(node.attributes)
        if node.operator.opaque:
            stated = (
                [key for key in stated if key not in LIBRARY_NOTES]
                if node.has(Trait.LIBRARY)
                else ["call"]
            )
        return (
            node.operator,
            node.device,
            tuple(sorted(inputs) if commutes(node) else inputs),
            tuple((key, exact_key(node.attributes[key])) for key in stated),
            tuple((self._current(value).name, need) for value, need in node.links),
            tuple(value.type for value in node.outputs),
        )


class _Sharing:
    """The storages that merges have joined, so that a chain of merges obeys the rule for one."""

    def __init__(self, aliases: AliasDb) -> None:
        self._aliases = aliases
        self._groups: dict[str, set[str]] = {}
        self._leaving: set[str] = set()

    def storages(self, value: Value) -> set[str]:
        own = self._aliases.storages(value)
        return set(own).union(*(self._groups.get(name, ()) for name in own))

    def leaves_scope(self, value: Value) -> bool:
        joined = not self._leaving.isdisjoint(self._aliases.storages(value))
        return joined or self._aliases.leaves_scope(value)

    def join(self, a: Value, b: Value) -> None:
        names = self._aliases.storages(a) | self._aliases.storages(b)
        if not names:
            return
        leaves = self.leaves_scope(a) or self.leaves_scope(b)
        groups = {id(g): g for g in (self._groups.setdefault(name, {name}) for name in names)}
        *smaller, largest = sorted(groups.values(), key=len)
        for group in (largest, *smaller):
            if leaves and self._leaving.isdisjoint(islice(group, 1)):
                self._leaving |= group
        for group in smaller:
            largest |= group
            self._groups.update(dict.fromkeys(group, largest))


def _restrides(node: Node) -> bool:
    """Whether a node changes a tensor's layout or storage, as PyTorch's ``t_`` and ``set_`` do."""
    if not (node.has(Trait.LIBRARY) and node.written):
        return False
    return any(
        not node.annotation.argument(source).writes or node.inputs[source].type != result.type
        for position, result in enumerate(node.outputs)
        for source in node.annotation.sources(position, len(node.inputs))
    )


def _is_identity(node: Node) -> bool:
    """Whether a node returns a copy of its one argument, in the same layout."""
    if len(node.inputs) != 1 or len(node.outputs) != 1:
        return False
    (source,), (result,), copies_when = node.inputs, node.outputs, node.operator.copies_when
    is_copy = node.has(Trait.COPY) or (copies_when and copies_when(source.dtype, node.attributes))
    return bool(is_copy) and laid_out_alike(node, source, result)


def exact_key(entry: Any) -> Hashable:
    """A key that keeps apart all that is not the same, such as 1 and 1.0, or 0.0 and -0.0."""
    if isinstance(entry, tuple):
        return tuple(map(exact_key, entry))
    if isinstance(entry, int | float | str | None):
        return repr(entry)
    if not isinstance(entry, Term) and hasattr(entry, "tobytes"):
        return str(entry.dtype), entry.shape, hashlib.sha256(entry.tobytes()).digest()
    return id(entry)
