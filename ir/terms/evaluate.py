"""The value of a term at one point."""

from collections.abc import Callable, Mapping
from typing import Any

from ..errors import EvaluationError, SortError, UsageError
from .build import const
from .coerce import TermLike, as_term
from .ops import Op
from .scopes import inline_lets
from .semantics import Overflow, apply_op
from .sorts import Sort
from .term import Scalar, Term
from .walk import postorder


def evaluate(
    expr: TermLike,
    values: Mapping[str, Any] | None = None,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    overflow: Overflow = "error",
) -> Scalar:
    """Return the value of ``expr``, given ``values`` for its variables and its ``functions``.

    An int32 or int64 overflow is an error, unless ``overflow`` is ``"exact"`` or ``"wrap"``.

    >>> evaluate("x / -2", {"x": 7}), evaluate("floor_div(x, -2)", {"x": 7}), evaluate("7 / 0")
    (-3, -4, 0)
    """
    if overflow not in ("error", "exact", "wrap"):
        raise UsageError(f"overflow must be 'error', 'exact' or 'wrap', not {overflow!r}")
    if not hasattr(values, "keys") and values is not None:
        raise UsageError(f"values maps names to numbers, as in {{'x': 3}}; {values!r} does not")
    root = inline_lets(as_term(expr))
    results: dict[Term, Scalar] = {}
    for term in postorder(root):
        op = term.op
        if op is Op.CONST:
            results[term] = term.payload
        elif op is Op.VAR:
            results[term] = checked_value(term, look_up(term, values))
        elif op is Op.CALL:
            function = look_up(term, functions)
            results[term] = checked_value(term, function(*(results[arg] for arg in term.args)))
        else:
            results[term] = apply_op(term, [results[arg] for arg in term.args], overflow)
    return results[root]


def look_up(term: Term, supplied: Mapping[str, Any] | None) -> Any:
    """Return what the caller supplied for a variable or a called function."""
    if supplied is None or term.payload not in supplied:
        kind = "value for the variable" if term.op is Op.VAR else "definition of the function"
        known = ", ".join(map(str, list(supplied or ())[:10])) or "none"
        raise EvaluationError(f"no {kind} {term.payload!r} was given (given: {known})")
    return supplied[term.payload]


def checked_value(term: Term, value: Any) -> Scalar:
    """Return ``value`` as a Python number of ``term``'s type, which it must fit."""
    sort = term.sort
    if (
        type(value) is int
        and sort is not Sort.BOOL
        and sort.is_int
        and sort.min <= value <= sort.max
    ):
        return value
    try:
        checked: Scalar = const(value, sort).payload
    except SortError:
        raise EvaluationError(f"{term.payload!r} is {sort}, which cannot hold {value!r}") from None
    return checked
