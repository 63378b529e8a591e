"""Funcs as operators. A node holds their text, so later changes to a Func do not reach it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..funcs import Func, as_pipeline, parse_printed_funcs
from ..terms import Sort, Term, cast, const, free_variables, substitute, var
from .errors import GraphError
from .nodes import Attributes, Node, Value
from .sizes import Size, size


def func_attributes(
    func: Func,
    shape: Sequence[Size],
    arguments: Mapping[str, Any],
    funcs: Mapping[str, Func] | Iterable[Func],
) -> dict[str, Any]:
    """Return the attributes of a node whose inputs are the tensors among ``arguments``."""
    if not isinstance(func, Func):
        raise GraphError(f"expected a Func, not {func!r}")
    others = (other for other in as_pipeline(funcs).values() if other.name != func.name)
    return {
        "func": func.name,
        "source": _text(as_pipeline([*others, func])),
        "shape": [size(extent) for extent in shape],
        "arrays": [name for name, given in arguments.items() if isinstance(given, Value)],
        "parameters": [pair for pair in arguments.items() if not isinstance(pair[1], Value)],
    }


def change_funcs(
    node: Node,
    facts: Sequence[Term],
    change: Callable[[dict[str, Func], tuple[Term, ...]], Mapping[str, Func]],
) -> Node:
    """Return a ``func`` node whose Funcs are ``change(funcs, given)``, which must mean the same.

    ``facts`` hold of the graph's symbols; ``given`` is what they say of the Funcs' parameters.
    """
    funcs = parse_printed_funcs(node.attributes["source"])
    parameters = {name: p for func in funcs.values() for name, p in func.parameters.items()}
    given = [_apart(fact) for fact in facts]
    for name, argument in node.attributes["parameters"]:
        parameter = parameters.get(name)
        # Equality does not pin a float: 0.0 equals -0.0, and NaN equals nothing.
        if parameter is None or parameter.sort.is_float:
            continue
        if not isinstance(argument, Term):
            given.append(parameter == const(argument, parameter.sort))
        elif parameter.sort is argument.sort:
            given.append(parameter == _apart(argument))
        elif Sort.UINT64 not in (parameter.sort, argument.sort):
            given.append(cast(Sort.INT64, parameter) == cast(Sort.INT64, _apart(argument)))
    source = _text(change(funcs, tuple(given)))
    return replace(node, attributes=Attributes({**node.attributes, "source": source}))


def _text(funcs: Mapping[str, Func]) -> str:
    return "\n".join(map(str, funcs.values()))


def _apart(term: Term) -> Term:
    """Rename the graph's symbols, since a Func may use their names for something else."""
    symbols = free_variables(term).items()
    return substitute(term, {name: var(f"graph${name}", s.sort) for name, s in symbols})
