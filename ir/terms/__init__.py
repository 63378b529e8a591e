"""Typed, interned expressions: building, text, walking, evaluation and SymPy."""

from .term import Operand, Scalar, Term  # isort: skip  (It imports build, printer and walk.)

from .build import (
    all_of,
    any_of,
    apply,
    as_sort,
    call,
    cast,
    const,
    let,
    maximum,
    minimum,
    reinterpret,
    select,
    var,
)
from .coerce import Given, TermLike, as_facts, as_query, as_size, as_term, is_sympy, sorts_of
from .deferred import evaluate_array, from_sympy, to_sympy
from .evaluate import evaluate
from .names import call_key
from .ops import COMPARISONS, DIVISIONS, ROUNDINGS, Op
from .parser import parse
from .printer import abbreviate, format_term
from .scopes import free_variables, inline_lets, substitute
from .semantics import MEANINGS, Overflow, apply_op
from .sorts import Sort
from .tokens import Origin
from .walk import fold, postorder, rebuild, tree_size

__all__ = [
    "COMPARISONS",
    "DIVISIONS",
    "MEANINGS",
    "ROUNDINGS",
    "Given",
    "Op",
    "Operand",
    "Origin",
    "Overflow",
    "Scalar",
    "Sort",
    "Term",
    "TermLike",
    "abbreviate",
    "all_of",
    "any_of",
    "apply",
    "apply_op",
    "as_facts",
    "as_query",
    "as_size",
    "as_sort",
    "as_term",
    "call",
    "call_key",
    "cast",
    "const",
    "evaluate",
    "evaluate_array",
    "fold",
    "format_term",
    "free_variables",
    "from_sympy",
    "inline_lets",
    "is_sympy",
    "let",
    "maximum",
    "minimum",
    "parse",
    "postorder",
    "rebuild",
    "reinterpret",
    "select",
    "sorts_of",
    "substitute",
    "to_sympy",
    "tree_size",
    "var",
]
