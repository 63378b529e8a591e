"""Typed, interned expressions: building, text, walking, evaluation and SymPy."""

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
from .deferred import evaluate_array, from_sympy, to_sympy
from .evaluate import (
    apply_to_columns,
    checked_value,
    compile_terms,
    evaluate,
    evaluate_each,
    evaluate_nodes,
    look_up,
)
from .halide_text import HalideType, bits_of, parse_halide, read_type, variable_for
from .intervals import HUGE, MAX_MAGNITUDE, Span, capped, divide_end, magnitudes, multiply_spans
from .intrinsics import define_intrinsic, lower_intrinsics
from .names import (
    IS_PRIME,
    LOAD_SUFFIX,
    NAME_PATTERN,
    NON_FINITE,
    UNTYPED,
    call_key,
    is_intrinsic,
    quote_name,
    unquote_name,
)
from .ops import COMPARISONS, DIVISIONS, ROUNDINGS, Op
from .parser import parse
from .polynomials import (
    INDEX_SORTS,
    RING_OPS,
    Monomial,
    Polynomial,
    add,
    cofactor,
    expand,
    multiply,
    ring_region,
    scale,
    to_term,
)
from .printer import abbreviate, compact, format_term
from .scopes import conjuncts, free_variables, inline_lets, substitute
from .semantics import MEANINGS, Overflow, apply_op
from .sorts import Sort
from .term import (
    Operand,
    Scalar,
    Term,
    all_of,
    any_of,
    apply,
    as_sort,
    call,
    cast,
    const,
    has_intrinsic,
    is_mistyped,
    let,
    maximum,
    minimum,
    rebuild,
    reinterpret,
    select,
    var,
)
from .tokens import Origin, check_length, declared_sorts, strip_comments, tokenize
from .vectors import Lanes, split_lanes
from .walk import Path, fold, postorder, tree_size, unseen
