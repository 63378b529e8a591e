"""Sizes expanded to polynomials, as rows of coefficients over shared monomials."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from factfold.ir import Array, BoxBounds, Sort, Term, expand, inline_lets, to_term


class SizeMatrix:
    """Sizes as rows of coefficients over shared monomials, so that NumPy can add them up."""

    def __init__(self, sizes: Sequence[Term]) -> None:
        plain = {size: inline_lets(size) for size in sizes}
        place = cache(lambda atom: (len(atom.args), str(atom)))
        expanded = expand(list(plain.values()), place)
        used = {monomial for term in plain.values() for monomial in expanded[term]} | {()}
        self._monomials = sorted(used, key=lambda atoms: (-len(atoms), list(map(place, atoms))))
        self.monomials = [to_term([(atoms, 1)]) for atoms in self._monomials]
        """Highest degree first; the last is the constant 1."""
        self.rows = {
            size: np.array([expanded[term].get(atoms, 0) for atoms in self._monomials], object)
            for size, term in plain.items()
        }

    def term(self, row: Sequence[int]) -> Term:
        """Return the polynomial with these coefficients."""
        return to_term((atoms, int(k)) for atoms, k in zip(self._monomials, row, strict=True) if k)

    def undominated(self, rows: Array, box: Mapping[str, tuple[int, int]]) -> list[int]:
        """Return the numbers of some rows such that, within the box, each row is below one."""
        spans = BoxBounds(self.monomials, box).overall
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
