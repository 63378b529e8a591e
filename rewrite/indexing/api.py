"""Simplifying SymPy expressions, in and out."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from factfold import ir
from factfold.ir import (
    DIVISIONS,
    RING_OPS,
    Given,
    Op,
    Term,
    UsageError,
    conjuncts,
    is_sympy,
    postorder,
    sorts_of,
)
from factfold.solver import Facts, with_facts

from ..rules.verification import require_consistent
from ..simplifier.api import simplify
from ..simplifier.effort import Effort
from .divisions import count_divisions, fewest_divisions, index_cost
from .quotients import Quotients

_DIVISION_COSTS = dict.fromkeys(DIVISIONS, 8)
_INDEXING = {Op.CONST, Op.VAR, *RING_OPS, *DIVISIONS}


def simplify_sympy(expr: Any, given: Given = (), *, effort: Effort | str | None = None) -> Any:
    """Simplify a SymPy expression, and return one in the same symbols and classes.

    The result has the fewest distinct divisions and remainders that were found, and then the fewest
    operations. It is ``expr`` itself if nothing is gained. If ``expr`` or a fact uses PyTorch's size
    classes, so does the result; ``ModularIndexing`` and ``Mod`` only for operands that are proved
    not negative. ``effort`` is ``simplify``'s. By default plain index arithmetic needs little of it.

    >>> import sympy
    >>> i, j = sympy.symbols("i j", integer=True, nonnegative=True)
    >>> simplify_sympy(sympy.floor((8*i + j)/16), given=[j < 8])
    floor(i/2)
    """
    if not is_sympy(expr):
        raise UsageError(f"simplify_sympy takes SymPy, not {type(expr).__name__}: call simplify")
    given = list(given) if hasattr(given, "__next__") else given  # type: ignore[arg-type]
    term, facts = with_facts(expr, given)
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    sources = [expr, *filter(is_sympy, listed)]
    dialect = ir.SympyDialect(sources, sorts_of(term, *facts.terms))
    if not dialect.divides_by_zero:  # SymPy and PyTorch give such a quotient no value.
        divisors = (node.args[1] for node in postorder(term) if node.op in DIVISIONS)
        facts = facts.assume([d != 0 for d in divisors if d.sort.is_int and d.op is not Op.CONST])
    require_consistent(facts)
    quotients = Quotients(term, facts)
    for result in _improvements(term, facts, quotients, effort):
        if (written := dialect.write(result, partial(quotients.holds, insist=True))) is not None:
            return written
    return expr


def _improvements(
    term: Term, facts: Facts, quotients: Quotients, effort: Effort | str | None
) -> list[Term]:
    """Return equal terms that cost less, the cheapest first."""
    found = [fewest_divisions(term, quotients)]
    is_plain = all(node.op in _INDEXING for node in postorder(term))
    is_plain &= all(fact.op is not Op.EQ for fact in conjuncts(facts.terms))
    if effort is not None or not is_plain or not count_divisions(found[0]):
        effort = effort or ("fast" if is_plain else "normal")
        general = simplify(found[0], facts, effort=effort, costs=_DIVISION_COSTS)
        found += [] if general is found[0] else [fewest_divisions(general, quotients)]
    return sorted((t for t in found if index_cost(t) < index_cost(term)), key=index_cost)
