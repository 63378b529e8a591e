"""The error for graphs that are not well formed."""

import difflib
from collections.abc import Iterable
from itertools import islice

from ..errors import FactfoldError


class GraphError(FactfoldError, ValueError):
    """A graph with an unknown or repeated name, a cycle, or operands that do not fit."""


def unknown_name(where: str, kind: str, name: object, known: Iterable[str]) -> GraphError:
    close = difflib.get_close_matches(str(name)[:200], list(islice(known, 5000)), n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    return GraphError(f"{where} has no {kind} named {name!r}{hint}")


def outside_block(symbol: str) -> GraphError:
    return GraphError(f"the symbol {symbol!r} is used outside the block that binds it")
