"""Exact fractions of integer terms, for SymPy's true division."""

from __future__ import annotations

from dataclasses import dataclass

from .build import apply, const, power, select
from .ops import Op
from .sorts import Sort
from .term import Term


def combine(op: Op, a: Term | int, b: Term | int) -> Term:
    """Apply a binary operator; two plain integers are int64, as SymPy's are."""
    return apply(op, a if isinstance(a, Term) or isinstance(b, Term) else const(a, Sort.INT64), b)


def _times(a: Term | int, b: Term | int) -> Term | int:
    if isinstance(a, int):
        return b if a == 1 else b * a
    return a if isinstance(b, int) and b == 1 else a * b


@dataclass(frozen=True, eq=False)
class Ratio:
    """``top / bottom``. A plain integer ``bottom`` is positive; a term may have either sign."""

    top: Term | int
    bottom: Term | int = 1

    @property
    def is_whole(self) -> bool:
        return isinstance(self.bottom, int) and self.bottom == 1

    def __add__(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(a + b, bottom)

    def __sub__(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(a - b, bottom)

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(_times(self.top, other.top), _times(self.bottom, other.bottom))

    def __pow__(self, exponent: int) -> Ratio:
        def raised(base: Term | int) -> Term | int:
            if isinstance(base, Term) or base != 1:
                return power(
                    base if isinstance(base, Term) else const(base, Sort.INT64), abs(exponent)
                )
            return 1

        top, bottom = raised(self.top), raised(self.bottom)
        return Ratio(top, bottom) if exponent >= 0 else Ratio(bottom, top)

    def floor_divide(self, other: Ratio) -> Ratio:
        a, b, _ = self._over_one_bottom(other)
        return Ratio(a if isinstance(b, int) and b == 1 else combine(Op.FLOOR_DIV, a, b))

    def floor_modulo(self, other: Ratio) -> Ratio:
        a, b, bottom = self._over_one_bottom(other)
        return Ratio(combine(Op.FLOOR_MOD, a, b), bottom)

    def compare(self, op: Op, other: Ratio) -> Term:
        a, b, bottom = self._over_one_bottom(other)
        if isinstance(bottom, int) or op in (Op.EQ, Op.NE):
            return combine(op, a, b)
        return select(bottom > 0, combine(op, a, b), combine(op, b, a))

    def extreme(self, op: Op, other: Ratio) -> Ratio:
        """Return the ``Op.MIN`` or ``Op.MAX`` of the two."""
        a, b, bottom = self._over_one_bottom(other)
        if isinstance(bottom, int):
            return Ratio(combine(op, a, b), bottom)
        return self.where(self.compare(Op.LT if op is Op.MIN else Op.GT, other), other)

    def where(self, condition: Term, otherwise: Ratio) -> Ratio:
        def choose(a: Term | int, b: Term | int) -> Term:
            both_plain = isinstance(a, int) and isinstance(b, int)
            return select(condition, const(a, Sort.INT64) if both_plain else a, b)  # type: ignore[arg-type]

        if isinstance(self.bottom, int) and isinstance(otherwise.bottom, int):
            a, b, bottom = self._over_one_bottom(otherwise)
            return Ratio(choose(a, b), bottom)
        # Each arm keeps its own bottom, as the one not taken may be zero.
        return Ratio(choose(self.top, otherwise.top), choose(self.bottom, otherwise.bottom))

    def _over_one_bottom(self, other: Ratio) -> tuple[Term | int, Term | int, Term | int]:
        mine, theirs = self.bottom, other.bottom
        if mine is theirs or (isinstance(mine, int) and isinstance(theirs, int) and mine == theirs):
            return self.top, other.top, mine
        return _times(self.top, theirs), _times(other.top, mine), _times(mine, theirs)
