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
    ring_region,
    sorts_of,
)
from factfold.solver import Facts, with_facts

from ..rules.verification import require_consistent
from ..simplifier.api import simplify
from ..simplifier.effort import Effort
from .divisions import count_divisions, index_cost, with_fewer_divisions
from .overflow import OverflowLimit
from .quotients import Quotients

_DIVISION_COSTS = dict.fromkeys(DIVISIONS, 8)
_KERNEL_DIVISION, _SIGN_CORRECTION = 20, 12  # Any other operation costs 1.
_INDEXING = {Op.CONST, Op.VAR, *RING_OPS, *DIVISIONS}


def simplify_sympy(expr: Any, given: Given = (), *, effort: Effort | str | None = None) -> Any:
    """Simplify a SymPy expression, and return one in the same symbols and classes.

    The result has the fewest distinct divisions and remainders that were found, and then the fewest
    operations. It is ``expr`` itself if nothing is gained. If ``expr`` or a fact uses PyTorch's
    size classes, so does the result; ``ModularIndexing`` and ``Mod`` only for operands that are
    proved not negative.

    ``effort`` is that of ``simplify``, which runs afterwards. By default an integer with divisions
    gets little or none of it.

    >>> import sympy
    >>> i, j = sympy.symbols("i j", integer=True, nonnegative=True)
    >>> simplify_sympy(sympy.floor((8*i + j)/16), given=[j < 8])
    floor(i/2)
    """
    term, facts, dialect = _read(expr, given)
    quotients = Quotients(term, facts)
    found = _improvements(term, facts, quotients, effort)
    defined = (t for t in found if dialect.divides_by_zero or _keeps_guards(t, term, quotients))
    return _first_written(defined, dialect, quotients, expr)


def simplify_for_kernel(index: Any, given: Given) -> Any:
    """Like ``simplify_sympy``, for an index from which code is generated.

    A result is proved to add no overflow, and its divisions outweigh the operations that it adds.
    """
    term, facts, dialect = _read(index, given)
    quotients = Quotients(term, facts)
    # C's remainder was read as Python's, which it is only for such a dividend.
    if not all(quotients.holds(top >= 0, insist=True) for top in dialect.dividends_of_c()):
        return index
    limit = OverflowLimit(term, quotients)
    found = with_fewer_divisions(term, quotients, limit.seems_kept)
    cheaper = sorted((t for t in found if _kernel_cost(t) < _kernel_cost(term)), key=_kernel_cost)
    safe = (t for t in cheaper if limit.is_kept(t) and _has_plain_signs(t, term, quotients))
    defined = (t for t in safe if _keeps_guards(t, term, quotients))
    return _first_written(defined, dialect, quotients, index)


def _read(expr: Any, given: Any) -> tuple[Term, Facts, ir.SympyDialect]:
    if not is_sympy(expr):
        raise UsageError(f"simplify_sympy takes SymPy, not {type(expr).__name__}: call simplify")
    given = list(given) if hasattr(given, "__next__") else given
    term, facts = with_facts(expr, given)
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    dialect = ir.SympyDialect([expr, *filter(is_sympy, listed)], sorts_of(term, *facts.terms))
    if not dialect.divides_by_zero:  # SymPy and PyTorch give such a quotient no value.
        always = _always_evaluated(term)
        divisors = (n.args[1] for n in postorder(term) if n.op in DIVISIONS and n in always)
        facts = facts.assume([d != 0 for d in divisors if d.sort.is_int and d.op is not Op.CONST])
    return term, require_consistent(facts), dialect


def _always_evaluated(root: Term) -> set[Term]:
    """Return the subterms that no condition guards."""
    reached = {root}
    for node in reversed(postorder(root)):
        if node in reached and node.op not in (Op.AND, Op.OR):
            reached.update(node.args[:1] if node.op is Op.SELECT else node.args)
    return reached


def _keeps_guards(new: Term, old: Term, quotients: Quotients) -> bool:
    """A term's quotient by 0 is 0, so a guard may have gone that the caller's quotient needs."""
    unchanged, reached = _always_evaluated(old), {new}
    for node in reversed(postorder(new)):
        if node in reached and node not in unchanged:
            reached.update(node.args)
            if (
                node.op in DIVISIONS
                and node.sort.is_int
                and not _is_nonzero(node.args[1], quotients)
            ):
                return False
    return True


def _is_nonzero(divisor: Term, quotients: Quotients) -> bool:
    if divisor.op is Op.CONST:
        return bool(divisor.payload)
    return quotients.holds(divisor > 0, insist=True) or quotients.holds(divisor != 0, insist=True)


def _first_written(
    terms: Iterable[Term], dialect: ir.SympyDialect, quotients: Quotients, otherwise: Any
) -> Any:
    written = (dialect.write(term, partial(quotients.holds, insist=True)) for term in terms)
    return next((each for each in written if each is not None), otherwise)


def _kernel_cost(term: Term) -> int:
    """A dividend that subtracts costs more: a compiler cannot see its sign, and corrects for it."""
    nodes = postorder(term)
    tops = [node.args[0] for node in nodes if node.op in DIVISIONS]
    signed = sum(any(part.op is Op.SUB for part in ring_region(top)) for top in tops)
    return (
        _KERNEL_DIVISION * len(tops) + _SIGN_CORRECTION * signed + sum(bool(n.args) for n in nodes)
    )


def _has_plain_signs(new: Term, old: Term, quotients: Quotients) -> bool:
    """``ModularIndexing`` drops addends when it is rebuilt, trusting their coefficients' signs."""
    fresh = set(postorder(new)) - set(postorder(old))
    tops = (node.args[0] for node in fresh if node.op is Op.FLOOR_MOD)
    sums = (top.args[0] if top.op is Op.FLOOR_DIV else top for top in tops)
    atoms = {atom for top in sums for monomial in quotients.read(top, {}) for atom in monomial}
    return all(quotients.holds(atom >= 0, insist=True) for atom in atoms)


def _improvements(
    term: Term, facts: Facts, quotients: Quotients, effort: Effort | str | None
) -> list[Term]:
    """Return equal terms that cost less, the cheapest first."""
    found = with_fewer_divisions(term, quotients)
    is_plain = all(node.op in _INDEXING for node in postorder(term))
    has_equation = any(fact.op is Op.EQ for fact in conjuncts(facts.terms))
    is_index = term.sort.is_int and count_divisions(term) > 0 and not has_equation
    is_index &= not any(node.sort.is_float for node in postorder(term))
    if effort is not None or not (is_index and is_plain):
        effort = effort or ("fast" if is_index else "normal")
        general = simplify(found[0], facts, effort=effort, costs=_DIVISION_COSTS)
        found += [] if general is found[0] else with_fewer_divisions(general, quotients)
    return sorted(
        (t for t in dict.fromkeys(found) if index_cost(t) < index_cost(term)), key=index_cost
    )
