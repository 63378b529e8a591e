"""Writing results over operands that are no longer needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from factfold.ir import (
    Given,
    Graph,
    GraphEditor,
    Node,
    TensorType,
    Trait,
    Value,
    is_available,
    same_shape,
)
from factfold.solver import AliasDb

from .operands import commutes, laid_out_alike, read_as_whole_storages
from .rewritten import Change, Rewritten


def reuse_in_place(graph: Graph, given: Given = ()) -> Rewritten:
    """Let elementwise operators overwrite a dead operand, and so allocate nothing.

    The operand must stay in scope, have no later reader through any alias, match the result's shape
    and type, be contiguous, and not partly overlap the other operand.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> print(reuse_in_place(b.build(b.input("x", [4]).exp() + 1)))
    add made in-place: nothing reads exp afterwards
    """
    reuse = _Reuse(AliasDb(graph, given))
    editor, changes = GraphEditor(graph), []
    for node in graph.walk():
        twin = node.operator.in_place
        if twin is not None and is_available(twin) and (operands := reuse.choose(node)):
            writer = editor.make(twin, operands, node.attributes, name=node.name, like=node)
            editor.replace_node(node, replace(writer, stream=node.stream))
            reason = f"nothing reads {operands[0].name} afterwards"
            changes.append(Change("made in-place", node.name, reason))
    return Rewritten(editor.finish() if changes else graph, tuple(changes))


class _Reuse:
    """Chooses operands to overwrite.

    One analysis serves all choices: once dead bytes hold a result, only that result refers to them.
    """

    def __init__(self, aliases: AliasDb) -> None:
        self._aliases, self._graph = aliases, aliases.graph
        self._steps: dict[str, int] = {}
        self._loops: dict[str, Node | None] = {}
        self._uses: dict[str, list[tuple[int, Value]]] = {}
        self._displaced: set[str] = set()
        """Results that no longer fill a storage of their own."""
        self._roots: dict[str, Value] = {}
        self._read_whole = read_as_whole_storages(aliases)
        for step, value in self._number(self._graph.nodes, None):
            for location in aliases.locations(value):
                self._uses.setdefault(location, []).append((step, value))

    def choose(self, node: Node) -> Sequence[Value]:
        """Return a node's operands with the one to overwrite first; none if there is no such."""
        orders = [node.inputs, node.inputs[::-1]] if commutes(node) else [node.inputs]
        for operands in orders:
            target, result = operands[0], node.outputs[0]
            moves = not laid_out_alike(node, target, result) or target.name in self._displaced
            if moves and not (_is_like(target, result) and self._ignores_layout(result)):
                continue
            others = operands[1:]
            if self._is_dead(target, node) and all(self._is_safe(node, target, v) for v in others):
                self._displaced.update([result.name] if moves else ())
                return operands
        return ()

    def _number(self, nodes: Sequence[Node], loop: Node | None) -> Iterator[tuple[int, Value]]:
        """Number the nodes in order, and yield each use of a value with its step."""
        for node in nodes:
            step = self._steps[node.name] = len(self._steps)
            self._loops[node.name] = loop
            self._find_roots(node)
            yield from ((step, value) for value in node.inputs)
            for block in node.blocks:
                yield from self._number(block.nodes, node if node.has(Trait.LOOP) else loop)
                yield from ((len(self._steps), value) for value in block.results)

    def _find_roots(self, node: Node) -> None:
        """Note the one allocation of which each result is certain to be a writable part."""
        if node.operator.external or node.blocks or node.has(Trait.BROADCAST):
            return
        for position, value in enumerate(node.outputs):
            sources = node.annotation.sources(position, len(node.inputs))
            if node.annotation.is_fresh(position):
                self._roots[value.name] = value
            elif (node.operator.declares_layout or node.operator.functional) and len(sources) == 1:
                root = self._roots.get(node.inputs[sources[0]].name)
                if root is not None:
                    self._roots[value.name] = root

    def _is_dead(self, target: Value, node: Node) -> bool:
        root = self._roots.get(target.name)
        if root is None or self._aliases.leaves_scope(root) or root.name in self._read_whole:
            return False
        if self._loops[self._graph.producer(root).name] is not self._loops[node.name]:
            return False  # The next iteration reads it again.
        step = self._steps[node.name]
        later = takewhile(lambda use: use[0] > step, reversed(self._uses[root.name]))
        return not any(self._aliases.may_contain_alias(target, value) for _, value in later)

    def _is_safe(self, node: Node, target: Value, other: Value) -> bool:
        """Whether another operand is none of the elements, or pointwise the very same ones."""
        same_root = self._roots.get(other.name) is self._roots[target.name]
        is_same = node.has(Trait.POINTWISE) and same_root and other.type is target.type
        return is_same or not self._aliases.may_alias(target, other)

    def _ignores_layout(self, result: Value) -> bool:
        """Whether no user takes a view of a result, and so cares where in a storage it lies."""
        users = self._graph.users(result)
        # A library's layouts pass on to fresh results, and decide whether a reshape copies.
        if any(node.has(Trait.LIBRARY) for node in (self._graph.producer(result), *users)):
            return False
        return all(
            not user.blocks and all(map(user.annotation.is_fresh, range(len(user.outputs))))
            for user in users
        )


def _is_like(target: Value, result: Value) -> bool:
    kind, wanted = target.type, result.type
    if not (isinstance(kind, TensorType) and isinstance(wanted, TensorType)):
        return False
    return kind.is_contiguous and kind.device == wanted.device and same_shape(kind, wanted)
