"""Moving a node within its block."""

from factfold.ir import FactfoldError, Given, Graph, GraphEditor, Node
from factfold.solver import AliasDb

from .rewritten import Change, Rewritten


class MoveError(FactfoldError, ValueError):
    """A move that could change what the graph does."""


def move_node(
    graph: Graph,
    node: Node | str,
    *,
    before: Node | str | None = None,
    after: Node | str | None = None,
    given: Given = (),
) -> Rewritten:
    """Put a node directly before or after another, carrying along those that it cannot cross.

    Raises ``MoveError`` where the dry run, ``AliasDb.check_move``, says no.

    >>> from factfold.ir import GraphBuilder
    >>> b = GraphBuilder()
    >>> t = b.input("t", [4])
    >>> graph = b.build(t + 1, t * 2)
    >>> [node.name for node in move_node(graph, "mul", before="add").graph.nodes]
    ['t', 'mul', 'add']
    """
    move = AliasDb(graph, given).check_move(node, before=before, after=after)
    mover, anchor = (x.name if isinstance(x, Node) else str(x) for x in (node, before or after))
    where = f"{'before' if before else 'after'} {anchor!r}"
    if not move:
        raise MoveError(f"cannot move {mover!r} {where}: {move.reason}")
    members = set(move.order)
    block = [each for each in graph.walk() if each.name in members]
    if tuple(each.name for each in block) == move.order:
        return Rewritten(graph)
    editor = GraphEditor(graph)
    editor.insert_before(block[0], *map(graph.node, move.order))
    for each in block:
        editor.remove(each)
    carried = (Change("carried", name, f"{mover!r} cannot cross it") for name in move.carried)
    return Rewritten(editor.finish(), (Change("moved", mover, where), *carried))
