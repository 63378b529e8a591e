"""Accepting text, numbers, terms and SymPy wherever an expression is expected."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ..errors import SortError, UsageError, warn
from .names import call_key, is_typed_per_call
from .ops import Op
from .parser import parse
from .printer import abbreviate
from .scopes import inline_lets
from .sorts import Sort
from .term import Scalar, Term, cast, const, is_operand
from .tokens import declared_sorts
from .walk import postorder

if TYPE_CHECKING:
    import sympy

TermLike: TypeAlias = "Term | str | Scalar | sympy.Basic"
Given: TypeAlias = "TermLike | Iterable[TermLike] | None"


def is_sympy(value: object) -> bool:
    """Tell whether ``value`` is a SymPy expression, without importing SymPy."""
    return hasattr(type(value), "is_Symbol") and hasattr(value, "free_symbols")


def as_term(
    value: TermLike, *, sorts: Mapping[str, Sort] | None = None, default: Sort = Sort.INT32
) -> Term:
    """Return ``value`` as a term. Bare names have their type in ``sorts``, else ``default``."""
    if isinstance(value, Term):
        return value
    if isinstance(value, str):
        return parse(value, sorts=sorts, default=default)
    if is_sympy(value):
        from .sympy_import import import_sympy

        return import_sympy(value, sorts or {}, integers_are_int64=True)[0]
    if not is_operand(value):
        raise UsageError(f"expected text, a number, a Term or SymPy, not {type(value).__name__}")
    term = const(value)
    return const(term.payload, default) if term.sort is Sort.INT32 and default.is_int else term


def as_size(value: TermLike, *, sorts: Mapping[str, Sort] | None = None) -> Term:
    """Return ``value`` as an int64 term, in which bare names and numbers are int64."""
    if type(value) is int:
        return const(value, Sort.INT64)
    term = as_term(value, sorts=sorts, default=Sort.INT64)
    if not term.sort.is_int:
        raise SortError(f"a size must be an integer, but {abbreviate(term)} is {term.sort}")
    return const(term.payload, Sort.INT64) if term.op is Op.CONST else cast(Sort.INT64, term)


def sorts_of(*terms: Term, known: Mapping[str, Sort] | None = None) -> dict[str, Sort]:
    """Return ``known`` with the types of the terms' names, in the form that ``parse`` takes."""
    sorts = dict(known or {})
    _record_sorts(sorts, terms)
    return sorts


def as_facts(
    given: Given, *, sorts: Mapping[str, Sort] | None = None, default: Sort = Sort.INT32
) -> tuple[Term, ...]:
    """Return one fact, or several, as boolean terms in which each name has one type."""
    return as_query(True, given, sorts=sorts, default=default)[1]


def as_query(
    expr: TermLike,
    given: Given = (),
    *,
    sorts: Mapping[str, Sort] | None = None,
    default: Sort = Sort.INT32,
) -> tuple[Term, tuple[Term, ...]]:
    """Return an expression and its facts as terms in which each name has one type.

    A bare name in text takes the type that it has elsewhere in the query or in ``sorts``. The
    assumptions of SymPy symbols are added to the facts.
    """
    items = [expr, *_listed(given)]
    for fact in items[1:]:
        warn_if_python_bool(fact, "fact")
    if len(items) == 1 and not sorts and not is_sympy(expr):
        term = as_term(expr, default=default)
        if term.variable_sort_count > 1:
            sorts_of(term)
        return term, ()
    known = dict(sorts or {})
    given_as_terms = [item for item in items if isinstance(item, Term)]
    _record_sorts(known, given_as_terms)
    for item in items:
        if isinstance(item, str):
            for name, sort in declared_sorts(item).items():
                known.setdefault(name, sort)
    assumptions: list[Term] = []
    symbols: dict[str, Any] = {}
    for index, item in enumerate(items):
        if is_sympy(item):
            from .sympy_import import import_sympy

            imported, assumed = import_sympy(item, known, integers_are_int64=True, symbols=symbols)
            items[index] = imported
            _record_sorts(known, [imported, *assumed])
            assumptions += assumed
    term, *facts = (as_term(item, sorts=known, default=default) for item in items)
    if len(given_as_terms) < len(items):
        _record_sorts(known, [term, *facts])
    for fact in facts:
        if fact.sort is not Sort.BOOL:
            raise SortError(
                f"a fact must be boolean, but {abbreviate(fact)} is {fact.sort}: "
                "compare it, as in x != 0"
            )
    return term, tuple(dict.fromkeys([*facts, *assumptions]))


def warn_if_python_bool(value: object, role: str) -> None:
    """Warn of a claim or fact that Python has already decided, which is rarely what was meant."""
    if type(value).__name__ == "bool":  # NumPy's has the same name.
        warn(
            f"this {role} is the Python value {value}, not a condition. The likely cause is 'not', "
            "'and' or 'or' on a term, or == on SymPy: write ~, & and |, or sympy.Eq. For a "
            f"constant, write const({value})"
        )


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        raise UsageError("given takes conditions, not a mapping: write them like ['x == 3']")
    is_one = isinstance(given, str | Term) or is_sympy(given) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)


def _record_sorts(sorts: dict[str, Sort], terms: Iterable[Term]) -> None:
    variable, call = Op.VAR, Op.CALL  # Reading an enum's attribute is slow.
    for term in postorder(*map(inline_lets, terms)):
        if term.op is variable or (term.op is call and not is_typed_per_call(term.payload)):
            key = term.payload if term.op is variable else call_key(term.payload)
            if sorts.setdefault(key, term.sort) is not term.sort:
                raise SortError(
                    f"{key!r} is both {sorts[key]} and {term.sort}: a name has one type "
                    "(tensor sizes and SymPy's integers are int64); rename one or change its type"
                )
