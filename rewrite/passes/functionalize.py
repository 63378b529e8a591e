"""Functionalization: turning in-place writes into operators that return fresh tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from factfold.ir import (
    Given,
    Graph,
    GraphEditor,
    Node,
    TensorType,
    Trait,
    Value,
    is_available,
    walk,
)
from factfold.solver import AliasDb

from .operands import laid_out_alike
from .rewritten import Change, Rewritten


def remove_mutation(graph: Graph, given: Given = ()) -> Rewritten:
    """Replace each write to a fresh, unaliased tensor of its block by a new version of it.

    Later uses of the tensor become uses of that version, which has the write's name.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> t = b.input("x", [4]).exp()
    >>> _ = t.add_(1)
    >>> remove_mutation(b.build(t)).graph.nodes[-1]
    add_: float32[4] = add(exp, right=1)
    """
    aliases = AliasDb(graph, given)
    editor, changes = GraphEditor(graph), []
    replacements: dict[str, str] = {}
    for nodes in (graph.nodes, *(block.nodes for node in graph.walk() for block in node.blocks)):
        for versions in _private_writes(nodes, aliases, editor):
            for old, (write, pure) in zip(versions.values, versions.steps, strict=False):
                editor.replace_node(write, pure)
                editor.replace_value(old, pure.outputs[0])
                replacements[old.name] = versions.values[-1].name
                changes.append(
                    Change("made pure", write.name, f"nothing else refers to {old.name}")
                )
    return Rewritten(editor.finish() if changes else graph, tuple(changes), replacements)


class _Versions:
    """A fresh tensor, the results of the writes to it, and each write with its replacement."""

    def __init__(self, value: Value) -> None:
        self.values = [value]
        self.steps: list[tuple[Node, Node]] = []
        self.is_private = True


def _private_writes(
    nodes: Sequence[Node], aliases: AliasDb, editor: GraphEditor
) -> list[_Versions]:
    """Find the writes in a block that come before anything else can refer to their target."""
    tensors: dict[str, _Versions] = {}
    for node in nodes:
        versions = tensors.get(node.inputs[0].name) if node.written else None
        if versions and versions.is_private and (pure := _pure_twin(node, editor)):
            versions.values += node.outputs
            versions.steps.append((node, pure))
            tensors[node.outputs[0].name] = versions
            continue
        for value in _exposed(node):
            if value.name in tensors:
                tensors[value.name].is_private = False
        for position, value in enumerate(node.outputs):
            is_own = node.annotation.is_fresh(position) and not node.operator.external
            if is_own and isinstance(value.type, TensorType) and aliases.has_writers(value):
                tensors[value.name] = _Versions(value)
    return list(dict.fromkeys(tensors.values()))


def _exposed(node: Node) -> Iterator[Value]:
    """Yield the values that a node or its blocks write, or give another name."""
    for inner in walk([node]):
        for position, value in enumerate(inner.inputs):
            alias = inner.annotation.argument(position)
            if alias.labels or alias.writes or alias.escapes:
                yield value
        for block in inner.blocks:
            yield from block.results


def _pure_twin(write: Node, editor: GraphEditor) -> Node | None:
    """A node that returns what ``write`` leaves in its target, with the very same type."""
    target, *operands = write.inputs
    if write.operator.functional is not None and is_available(write.operator.functional):
        operator, inputs, options = write.operator.functional, [*write.inputs], write.attributes
    elif not write.has(Trait.ASSIGN):
        return None
    elif operands:
        operator, inputs, options = "cast", operands, {"dtype": target.dtype}
    else:
        filling = write.attributes["right"]
        options = {"shape": target.shape, "value": filling, "dtype": target.dtype}
        operator, inputs = "full", []
    pure = editor.make(operator, inputs, options, name=write.name, like=write)
    is_alike = laid_out_alike(write, target, pure.outputs[0])
    return replace(pure, stream=write.stream) if is_alike else None
