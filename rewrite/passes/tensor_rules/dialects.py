"""How a library's operators, such as PyTorch's, relate to the built-in ones."""

from collections.abc import Callable
from typing import NamedTuple

from factfold.ir import Graph, Node, Trait


class Dialect(NamedTuple):
    define: Callable[[Node], Graph | None]
    """Gives a graph of built-in operators that computes a node's outputs from its inputs."""
    lower: Callable[[Graph], Graph]
    """Replaces the built-in operators of a graph by the library's."""


_dialects: dict[str, Dialect] = {}


def register_dialect(prefix: str, dialect: Dialect) -> None:
    """Make it the dialect of graphs that have a library's operator named ``prefix.…``."""
    _dialects[prefix] = dialect


def dialect_of(graph: Graph) -> Dialect | None:
    prefixes = (n.operator.name.partition(".")[0] for n in graph.walk() if n.has(Trait.LIBRARY))
    return next(filter(None, map(_dialects.get, prefixes)), None)
