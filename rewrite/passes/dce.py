"""Dead code elimination: removing what no output and no visible effect depends on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from factfold.ir import (
    Block,
    Given,
    Graph,
    GraphEditor,
    Need,
    Node,
    Trait,
    Value,
    free_variables,
    is_ordered,
)
from factfold.solver import AliasDb

from .rewritten import Change, Rewritten


def remove_dead_code(graph: Graph, given: Given = ()) -> Rewritten:
    """Drop the nodes, branch results and loop variables that nothing needs.

    It keeps the outputs, inputs and persistent tensors, side effects, writes to escaped or live
    memory, extra dependencies of live values, and whatever those need.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> t = b.full([1], 3)
    >>> unused, also_unused = t.mul_(5), t.exp()
    >>> print(remove_dead_code(b.build(t + 1)))
    exp removed: nothing needs it
    """
    live = _Liveness(AliasDb(graph, given))
    editor, changes = GraphEditor(graph), []
    for node in graph.walk():
        if node.name not in live.nodes:
            editor.remove(node)
            changes.append(Change("removed", node.name, "nothing needs it"))
        elif node.blocks and not all(kept := [v.name in live.values for v in node.outputs]):
            editor.replace_node(node, _trimmed(node, kept))
            dropped = ", ".join(v.name for v in node.outputs if v.name not in live.values)
            changes.append(Change("trimmed", node.name, f"nothing needs {dropped}"))
    return Rewritten(editor.finish() if changes else graph, tuple(changes))


class _Liveness:
    """The least sets of nodes and values that must stay. One worklist settles loops too."""

    def __init__(self, aliases: AliasDb) -> None:
        self._graph = graph = aliases.graph
        self.nodes: set[str] = set()
        self.values: set[str] = set()
        self._read: set[str] = set()
        self._parents: dict[str, Node] = {}
        self._slots: dict[str, Sequence[Value]] = {}
        self._extras: dict[str, list[Value]] = {}
        self._writers: dict[str, list[Node]] = {}
        for trigger, extra in graph.extra_dependencies:
            self._extras.setdefault(trigger.name, []).append(extra)
        roots = [node for node in graph.walk() if self._index(node, aliases)]
        read = self._mark(roots, [*graph.outputs, *self._externals()])
        while read and self._writers:
            writers = [w for name in aliases.locations(*read) for w in self._writers.pop(name, ())]
            read = self._mark(writers, [])

    def _index(self, node: Node, aliases: AliasDb) -> bool:
        """Record how liveness spreads through a node, and tell whether it stays in any case."""
        for block in node.blocks:
            self._parents.update((inner.name, node) for inner in block.nodes)
        self._slots.update(_slots(node))
        written = aliases.writes(node) if node.written else ()
        for location in written:
            self._writers.setdefault(location, []).append(node)
        return is_ordered(node) or (bool(written) and any(map(aliases.escapes, node.written)))

    def _externals(self) -> Iterator[Value]:
        """The graph's interface: inputs, persistent tensors, and host scalars that facts name."""
        in_facts = free_variables(*self._graph.facts)
        for node in self._graph.nodes:
            is_kept = node.has(Trait.INPUT) or node.has(Trait.PERSISTENT)
            yield from (value for value in node.outputs if is_kept or value.name in in_facts)

    def _mark(self, nodes: list[Node], values: list[Value]) -> list[Value]:
        """Keep these and all that they need; return the values whose contents now matter."""
        needs, read = [(value, Need.DATA) for value in values], []
        while nodes or needs:
            if nodes:
                needs += self._keep(nodes.pop(), nodes)
                continue
            value, need = needs.pop()
            if need >= Need.DATA and value.name not in self._read:
                self._read.add(value.name)
                read.append(value)
            if value.name not in self.values:
                self.values.add(value.name)
                nodes.append(self._graph.producer(value))
                needs += ((other, Need.SHAPE) for other in self._slots.get(value.name, ()))
                needs += ((extra, Need.DATA) for extra in self._extras.get(value.name, ()))
        return read

    def _keep(self, node: Node, pending: list[Node]) -> Iterable[tuple[Value, Need]]:
        if node.name in self.nodes:
            return ()
        self.nodes.add(node.name)
        if node.name in self._parents:
            pending.append(self._parents[node.name])
        # A loop needs an initial value only if that variable is live.
        inputs = () if node.has(Trait.LOOP) else node.inputs
        made = () if node.blocks else node.outputs
        return [*((v, Need.DATA) for v in inputs), *((v, Need.SHAPE) for v in made), *node.links]


def _slots(node: Node) -> Iterator[tuple[str, tuple[Value, ...]]]:
    """Yield each result or variable of a branch or a loop, with the values that stay if it does."""
    if node.has(Trait.LOOP):
        body = node.blocks[0]
        for slot in zip(node.outputs, body.parameters, node.inputs, body.results, strict=True):
            yield from ((value.name, slot) for value in slot[:2])
    elif node.blocks:
        for slot in zip(node.outputs, *(block.results for block in node.blocks), strict=True):
            yield slot[0].name, slot


def _trimmed(node: Node, kept: Sequence[bool]) -> Node:
    def trim(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(compress(values, kept))

    outputs = trim(node.outputs)
    return replace(
        node,
        name=outputs[0].name if len(outputs) == 1 else node.name,
        inputs=trim(node.inputs) if node.has(Trait.LOOP) else node.inputs,
        outputs=outputs,
        blocks=tuple(Block(trim(b.parameters), b.nodes, trim(b.results)) for b in node.blocks),
    )
