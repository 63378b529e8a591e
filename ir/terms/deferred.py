"""Entry points whose implementations import NumPy or SymPy, which load on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .coerce import TermLike, as_term
from .intrinsics import lower_intrinsics
from .scopes import inline_lets
from .sorts import Sort
from .term import Term, as_sort

if TYPE_CHECKING:
    import sympy
    from numpy.typing import NDArray


def evaluate_array(
    expr: TermLike,
    values: Mapping[str, Any] | None = None,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> NDArray[Any]:
    """Evaluate at many points at once: ``values`` are broadcast, and ``functions`` get arrays.

    The result equals ``evaluate``'s at each point, and any undefined point raises an error.

    >>> evaluate_array("x % -3", {"x": [-4, 4]}).tolist()
    [2, 1]
    """
    from .arrays import evaluate_on_arrays

    term = lower_intrinsics(inline_lets(as_term(expr)), functions or ())
    return evaluate_on_arrays(term, values or {}, functions or {})


def to_sympy(expr: TermLike, *, real_algebra: bool = False) -> sympy.Basic:
    """Return a SymPy expression with the same value at every point.

    Operators that SymPy lacks or folds wrongly become functions that evaluate only on numbers.
    SymPy treats floats as reals, so a term with floats needs ``real_algebra=True``.

    >>> to_sympy("(x + 1)*(x - 1) + x/2").expand()
    x**2 + EuclideanDiv(x, 2) - 1
    """
    from .sympy_export import export_sympy

    return export_sympy(inline_lets(as_term(expr)), real_algebra=real_algebra)


def from_sympy(expr: sympy.Basic, *, sorts: Mapping[str, Sort | str] | None = None) -> Term:
    """Return the term for a SymPy expression, which may use PyTorch's shape classes.

    Integer symbols are int64 unless ``sorts`` says otherwise. Their assumptions are no part of
    the term; ``prove`` and ``simplify`` add them to the facts when given SymPy directly.

    >>> import sympy
    >>> print(from_sympy(sympy.floor(sympy.Symbol("n", integer=True) / 2), sorts={"n": "int32"}))
    floor_div(n, 2)
    """
    from .sympy_import import import_sympy

    known = {name: as_sort(sort) for name, sort in (sorts or {}).items()}
    return import_sympy(expr, known, integers_are_int64=False)[0]
