"""Proving that a new form of an index overflows no integer type in which the old one fits."""

from collections.abc import Callable, Iterator

from factfold.ir import RING_OPS, Op, Polynomial, Sort, Term, maximum, postorder

from .quotients import Quotients


class OverflowLimit:
    """Each value that a new form meets must fit int32, or be at most one that the old form meets.

    SymPy's sums have no order, so a sum may meet all its added terms together, or its subtracted.
    """

    def __init__(self, old: Term, quotients: Quotients) -> None:
        self._algebra = quotients
        self._own = set(self._peaks(old))
        sums = [total for total in _sums(old) if total.op is not Op.CONST]
        certain = [p for t in sums if not self._signed_parts(t)[2] for p in self._peaks_of(t)]
        self._reached = list(dict.fromkeys([*sums, *certain, *quotients.limits.values()]))

    def seems_kept(self, new: Term) -> bool:
        return self._is_within(new, self._algebra.seems_true)

    def is_kept(self, new: Term) -> bool:
        return self.seems_kept(new) and self._is_within(new, self._algebra.holds_quickly)

    def _is_within(self, new: Term, holds: Callable[[Term], bool]) -> bool:
        return all(
            peak in self._own
            or peak is new  # It has the old form's value.
            or holds(peak <= Sort.INT32.max)
            or any(holds(peak <= old) for old in self._reached)
            for peak in self._peaks(new)
        )

    def _peaks(self, term: Term) -> Iterator[Term]:
        for total in _sums(term):
            yield from self._peaks_of(total)

    def _peaks_of(self, total: Term) -> Iterator[Term]:
        *parts, unsigned = self._signed_parts(total)
        for part in parts:
            if part or unsigned:
                sizes = (maximum(each, -each) for each in unsigned)
                yield sum(sizes, self._algebra.term(part))

    def _signed_parts(self, total: Term) -> tuple[Polynomial, Polynomial, list[Term]]:
        """Return what a sum adds, what it subtracts, and the terms whose sign is not known."""
        added: Polynomial = {}
        subtracted: Polynomial = {}
        algebra, unsigned = self._algebra, []
        for monomial, k in algebra.read(total, {}).items():
            if all(algebra.holds_quickly(atom >= 0) for atom in monomial):
                (added if k > 0 else subtracted)[monomial] = abs(k)
            else:
                unsigned.append(algebra.term({monomial: k}))
        return added, subtracted, unsigned


def _sums(term: Term) -> list[Term]:
    """Return the whole, and each operand of what is not a sum or a product."""
    operands = (arg for node in postorder(term) if node.op not in RING_OPS for arg in node.args)
    return [each for each in dict.fromkeys([term, *operands]) if each.sort is Sort.INT64]
