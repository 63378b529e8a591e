"""The terms inside a graph, and the symbols inside those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..errors import SortError
from ..terms import Sort, Term, free_variables
from .nodes import Node
from .types import TensorType, ValueType, map_tensors, terms_of_type

if TYPE_CHECKING:
    from .graph import Graph


@lru_cache(maxsize=1 << 14)
def symbols_in(term: Term) -> tuple[tuple[str, Sort], ...]:
    """Return the name and sort of each free symbol of a term."""
    return tuple((name, symbol.sort) for name, symbol in free_variables(term).items())


def terms_in(entries: Iterable[Any]) -> Iterator[Term]:
    """Yield the terms among attribute values, looking inside tuples."""
    for entry in entries:
        if isinstance(entry, Term):
            yield entry
        elif isinstance(entry, tuple):
            yield from terms_in(entry)


def change_terms(entry: Any, change: Callable[[Term], Any]) -> Any:
    """Return an attribute value with ``change`` applied to each term in it."""
    if isinstance(entry, tuple):
        return tuple(change_terms(item, change) for item in entry)
    return change(entry) if isinstance(entry, Term) else entry


def change_type(kind: ValueType, change: Callable[[Term], Term]) -> ValueType:
    def changed(tensor: TensorType) -> TensorType:
        fields = (tensor.shape, tensor.strides, tensor.offset, tensor.storage_bytes)
        shape, strides, offset, storage = change_terms(fields, change)
        return TensorType(tensor.dtype, shape, strides, offset, storage, tensor.device)

    return map_tensors(kind, changed)


def terms_of_node(node: Node) -> Iterator[Term]:
    """Yield the terms that a node states, leaving its blocks aside."""
    yield from (node.cost, node.workspace)
    yield from terms_in(node.attributes.values())
    for value in node.outputs:
        yield from terms_of_type(value.type)


def declare(sorts: dict[str, Sort], name: str, sort: Sort) -> None:
    if sorts.setdefault(name, sort) is not sort:
        both = f"{sorts[name]} and {sort}"
        raise SortError(f"the symbol {name!r} is used as both {both}; a name has one type")


def symbols_of_graph(graph: Graph) -> dict[str, Sort]:
    terms = dict.fromkeys((*graph.declared, *graph.facts))
    for node in graph.walk():
        terms.update(dict.fromkeys(terms_of_node(node)))
        terms.update(dict.fromkeys(value.symbol for value in node.outputs if value.is_scalar))
    sorts: dict[str, Sort] = {}
    for term in terms:
        for name, sort in symbols_in(term):
            declare(sorts, name, sort)
    return sorts
