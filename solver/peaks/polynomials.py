"""Sizes expanded to polynomials, as rows of coefficients over shared monomials."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy

from factfold.ir import MEANINGS, Op, Sort, Term, as_size, inline_lets

from .intervals import Array, Evaluator

_RING_OPERATIONS = (Op.ADD, Op.SUB, Op.MUL)


class Polynomials:
    """Expands sizes with SymPy. Whatever is not a sum or product, such as ``n // 2``, is an atom.

    Atoms enter SymPy as plain generators, so that it can simplify nothing inside them.
    """

    def __init__(self, sizes: Sequence[Term]) -> None:
        plain = {size: inline_lets(size) for size in sizes}
        order = _arithmetic(list(plain.values()))
        atoms = sorted(
            (term for term in order if _is_atom(term)), key=lambda t: (len(t.args), str(t))
        )
        ring, *generators = sympy.ring([f"a{i}" for i in range(len(atoms) or 1)], sympy.ZZ)
        expanded: dict[Term, Any] = dict(zip(atoms, generators, strict=False))
        for term in order:
            if term.op is Op.CONST:
                expanded[term] = ring(term.payload)
            elif not _is_atom(term):
                expanded[term] = MEANINGS[term.op](*(expanded[arg] for arg in term.args))
        used = {powers for size in plain.values() for powers in expanded[size]} | {ring.zero_monom}
        exponents = sorted(used, key=lambda powers: (sum(powers), powers), reverse=True)
        self.monomials = [_product(atoms, powers) for powers in exponents]
        """Highest degree first; the last is the constant 1."""
        self.rows = {
            size: np.array([int(expanded[term].get(powers, 0)) for powers in exponents], object)
            for size, term in plain.items()
        }

    def term(self, row: Sequence[int]) -> Term:
        """Return the polynomial with these coefficients."""
        *varying, constant = row
        pairs = zip(self.monomials, varying, strict=False)
        parts = [monomial if c == 1 else monomial * c for monomial, c in pairs if c]
        return reduce(operator.add, parts + [as_size(constant)] * (constant != 0 or not parts))

    def undominated(self, rows: Array, box: Mapping[str, tuple[int, int]]) -> list[int]:
        """Return the numbers of some rows such that, within the box, each row is below one."""
        spans = Evaluator(self.monomials, box).overall
        low, high = (np.array([span[end][0] for span in spans], object) for end in (0, 1))
        if 4 * (abs(rows).max(axis=0) + 1) @ (abs(low) + abs(high) + 1) < Sort.INT64.max:
            rows, low, high = (array.astype(np.int64) for array in (rows, low, high))
        remaining = np.argsort(-(rows @ (low + high)), kind="stable")
        kept = []
        while len(remaining):
            kept.append(int(remaining[0]))
            lead = rows[remaining[0]] - rows[remaining]
            least_lead = np.where(lead > 0, lead * low, lead * high).sum(axis=1)
            remaining = remaining[least_lead < 0]
        return kept


def _is_atom(term: Term) -> bool:
    return term.op is not Op.CONST and term.op not in _RING_OPERATIONS


def _arithmetic(roots: list[Term]) -> list[Term]:
    """Return the subterms down to the atoms, each after its operands."""
    order: dict[Term, None] = {}
    pending = roots[::-1]
    while pending:
        term = pending[-1]
        waiting = [] if _is_atom(term) else [arg for arg in term.args if arg not in order]
        if waiting:
            pending += waiting
        else:
            order[pending.pop()] = None
    return list(order)


def _product(atoms: Sequence[Term], powers: Sequence[int]) -> Term:
    factors = [atom for atom, power in zip(atoms, powers, strict=False) for _ in range(power)]
    return reduce(operator.mul, factors) if factors else as_size(1)
