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
from .coerce import (
    Given,
    TermLike,
    as_facts,
    as_query,
    as_size,
    as_term,
    is_sympy,
    sorts_of,
    warn_if_python_bool,
)
from .comments import strip_comments
from .deferred import evaluate_array, from_sympy, to_sympy
from .evaluate import evaluate
from .intrinsics import IS_PRIME, is_intrinsic
from .names import NON_FINITE, call_key, unquote_name
from .ops import COMPARISONS, DIVISIONS, ROUNDINGS, Op
from .parser import parse
from .printer import abbreviate, format_term
from .scopes import free_variables, inline_lets, substitute
from .semantics import MEANINGS, Overflow, apply_op
from .sorts import Sort
from .term import has_intrinsic, is_mistyped
from .tokens import Origin, check_length, tokenize
from .walk import fold, postorder, rebuild, tree_size
