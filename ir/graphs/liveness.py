"""Liveness analysis: after which step each value of a straight-line program is dead."""

from collections.abc import Iterable, Sequence

from .nodes import Need, Node


def data_read_by(node: Node) -> tuple[str, ...]:
    """Return the names of the values whose contents a node or its blocks need, each once."""
    return tuple(dict.fromkeys(link.value.name for link in node.needs() if link.need >= Need.DATA))


def last_uses(
    steps: Sequence[tuple[Sequence[str], Sequence[str]]], live_out: Iterable[str] = ()
) -> list[tuple[str, ...]]:
    """Return what may be freed after each step, given what each reads and defines.

    A name may be defined again, as rematerialization does. ``live_out`` is needed at the end.
    """
    live, dead = set(live_out), []
    for reads, defines in reversed(steps):
        dead.append(tuple(name for name in dict.fromkeys((*reads, *defines)) if name not in live))
        live.difference_update(defines)
        live.update(reads)
    return dead[::-1]
