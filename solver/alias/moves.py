"""Whether a node can move within its block, and what must move with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from factfold.ir import Access, Displayable, Node, walk

if TYPE_CHECKING:
    from .db import AliasDb


@dataclass(frozen=True, repr=False)
class Move(Displayable):
    """The verdict on a move, which is true if it is safe. Otherwise ``reason`` says why not.

    ``order`` is the block afterwards, and ``carried`` the other nodes that had to move, by name.
    """

    order: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason

    def __repr__(self) -> str:
        verdict = f"refused: {self.reason}" if self.reason else f"carries {len(self.carried)} nodes"
        return f"<Move {verdict}>"


class _Group:
    """Nodes that travel together, with a summary that rules most conflicts out at once."""

    def __init__(self, aliases: AliasDb, nodes: Sequence[Node]) -> None:
        self._aliases = aliases
        self.nodes: list[Node] = []
        self._makers: dict[str, Node] = {}
        self._users: dict[str, Node] = {}
        self._access = Access()
        self._drawer: Node | None = None
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self._makers.update((value.name, node) for value in node.outputs)
        self._users.update((link.value.name, node) for link in node.needs())
        own = self._access_of(node)
        self._access = Access(self._access.reads | own.reads, self._access.writes | own.writes)
        if _draws(node):
            self._drawer = node

    def _access_of(self, node: Node) -> Access:
        return Access(self._aliases.reads(node), self._aliases.writes(node))

    def conflict(self, node: Node) -> str:
        """Why the group cannot cross a node; empty if it can."""
        for link in node.needs():
            if maker := self._makers.get(link.value.name):
                return f"{node.name!r} uses the result of {maker.name!r}"
        for value in node.outputs:
            if user := self._users.get(value.name):
                return f"{user.name!r} uses the result of {node.name!r}"
        if self._drawer is not None and _draws(node):
            return f"{self._drawer.name!r} and {node.name!r} draw random numbers"
        if (other := self._access_of(node)).overwrites(self._access) or self._access.overwrites(
            other
        ):
            for member in reversed(self.nodes):
                if self._aliases.conflict(member, node):
                    return f"one of {member.name!r} and {node.name!r} writes what the other uses"
        return ""


def find_move(
    aliases: AliasDb, block: Sequence[Node], mover: Node, anchor: Node, *, is_after: bool
) -> Move:
    """Work out how ``mover`` gets directly before or after ``anchor``."""
    names = [node.name for node in block]
    start, end = names.index(mover.name), names.index(anchor.name)
    if start in (end, end + 1 if is_after else end - 1):
        return Move(tuple(names))
    # Everything below lists nodes in the direction of travel.
    step = 1 if start < end else -1
    overtakes = is_after == (step == 1)
    group, passed = _Group(aliases, [mover]), []
    for node in block[start + step : end : step]:
        if group.conflict(node):
            group.add(node)
        else:
            passed.append(node)
    carried = group.nodes[1:]
    # What is carried stays ahead of the mover, so it crosses the anchor even if the mover does not.
    crossing = group if overtakes else _Group(aliases, carried)
    for node in (*group.nodes, *passed, *([anchor] if crossing.nodes else [])):
        if any(inner.operator.side_effects for inner in walk([node])):
            return Move(reason=f"{node.name!r} has side effects, and would be moved or crossed")
    if reason := crossing.conflict(anchor):
        return Move(reason=reason)
    moved = [*passed, *((anchor, mover) if overtakes else (mover, anchor)), *carried]
    names[min(start, end) : max(start, end) + 1] = [node.name for node in moved[::step]]
    return Move(tuple(names), tuple(node.name for node in carried[::step]))


def _draws(node: Node) -> bool:
    return any(inner.operator.random for inner in walk([node]))
