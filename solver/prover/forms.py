"""Linear forms over interned atoms, used by the tiers that run before Z3.

A form maps atoms to non-zero coefficients. Atom 0 is the number 1, so its coefficient is the
constant, and ``max(form)`` is the newest atom. Forms are shared freely and never changed.
"""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto
from math import gcd
from typing import Final, Self, TypeAlias

from factfold.ir import HUGE, Span, Term, add, capped, multiply_spans, scale

Form: TypeAlias = dict[int, int]

UNIT = 0
ZERO: Form = {}
ONE: Form = {UNIT: 1}

Model: TypeAlias = list[int]
"""The value of each atom at one point."""

Case: TypeAlias = tuple[Form, tuple[Form, ...]]
"""A value that an atom takes, and the forms that are non-negative when it does."""


_MAX_DEGREE = 16
_MAX_PRODUCT_TERMS = 256


def constant(value: int) -> Form:
    return {UNIT: value} if value else ZERO


def is_constant(form: Form) -> bool:
    return len(form) == (UNIT in form)


def shift(form: Form, amount: int) -> Form:
    if not amount:
        return form
    form = form.copy()
    if total := form.get(UNIT, 0) + amount:
        form[UNIT] = total
    else:
        del form[UNIT]
    return form


def violated(form: Form) -> Form:
    """The form that is non-negative exactly where ``form`` is negative."""
    negated = {atom: -coefficient for atom, coefficient in form.items()}
    if total := negated.get(UNIT, 0) - 1:
        negated[UNIT] = total
    else:
        del negated[UNIT]
    return negated


def content(form: Form) -> int:
    """The greatest common divisor of the atoms' coefficients; 0 for a constant."""
    if UNIT in form:
        form = form.copy()
        del form[UNIT]
    return gcd(*form.values())


def shrink(form: Form, divisor: int) -> Form:
    """``floor(form / divisor)``, for a positive divisor of the content."""
    shrunk = {}
    for atom in form:
        if part := form[atom] // divisor:
            shrunk[atom] = part
    return shrunk


def primitive(form: Form) -> Form:
    """The form of content 1 that is non-negative exactly where ``form`` is."""
    divisor = 0
    for atom, coefficient in form.items():
        if atom and (divisor := gcd(divisor, coefficient)) == 1:
            return form
    return shrink(form, divisor) if divisor else form


class Kind(Enum):
    LEAF = auto()  # A term that is not looked into.
    SUM = auto()  # (form,): a form too wide to copy at every step.
    PRODUCT = auto()  # The product of other atoms, which are not products.
    QUOTIENT = auto()  # (dividend, divisor), Euclidean.
    MINIMUM = auto()  # (left, right)
    SELECT = auto()  # (condition of 0 or 1, if true, if false)
    NONNEGATIVE = auto()  # (form,): 1 or 0.
    IS_ZERO = auto()  # (form,): 1 or 0.

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and this one is hot.


LEAF: Final = Kind.LEAF
SUM: Final = Kind.SUM
PRODUCT: Final = Kind.PRODUCT
QUOTIENT: Final = Kind.QUOTIENT
MINIMUM: Final = Kind.MINIMUM
SELECT: Final = Kind.SELECT
NONNEGATIVE: Final = Kind.NONNEGATIVE
IS_ZERO: Final = Kind.IS_ZERO


Atom: TypeAlias = tuple[Kind, tuple[Form, ...]]
"""A kind and its operands."""

_LEAF: Atom = (LEAF, ())
_PRODUCT: Atom = (PRODUCT, ())


class Atoms:
    """Interned atoms, each with an interval. An atom's operands hold only older atoms.

    Atoms are numbered as they are met, from a table that starts the same for every query, so no
    answer depends on earlier queries or on hash order.
    """

    def __init__(self) -> None:
        self.atoms = [_LEAF]
        self.spans: list[Span] = [(1, 1)]
        self.numbers: dict[object, int] = {}
        self.leaves: dict[int, Term] = {}
        self.products: dict[int, tuple[int, ...]] = {}

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.atoms, twin.spans = self.atoms.copy(), self.spans.copy()
        twin.numbers, twin.leaves = self.numbers.copy(), self.leaves.copy()
        twin.products = self.products.copy()
        return twin

    def leaf(self, term: Term, span: Span) -> Form:
        number = self.numbers.get(term) or self._append(term, _LEAF, span)
        self.leaves[number] = term
        return {number: 1}

    def intern(self, kind: Kind, operands: tuple[Form, ...], span: Span) -> Form:
        key: tuple[object, ...] = (kind,)
        for operand in operands:
            key += (frozenset(operand.items()),)
        return {self.numbers.get(key) or self._append(key, (kind, operands), span): 1}

    def _append(self, key: object, atom: Atom, span: Span) -> int:
        number = self.numbers[key] = len(self.atoms)
        self.atoms.append(atom)
        self.spans.append(span if span[0] > -HUGE and span[1] < HUGE else capped(*span))
        return number

    def span(self, form: Form) -> Span:
        """Bound a form by its atoms' intervals."""
        low: float = 0
        high: float = 0
        spans = self.spans
        for atom, coefficient in form.items():
            if coefficient < 0:
                most, least = spans[atom]
            else:
                least, most = spans[atom]
            low += coefficient * least
            high += coefficient * most
        return low, high

    def close_span(self, form: Form) -> Span:
        """Like ``span``, but sees a remainder in ``x - c*(x/c)``."""
        low, high = self.span(form)
        if len(form) < 2:
            return low, high
        newest = max(form)
        kind, operands = self.atoms[newest]
        if kind is QUOTIENT and form[newest] not in (1, -1) and is_constant(operands[1]):
            dividend, divisor = operands[0], operands[1][UNIT]
            times, excess = divmod(-form[newest], divisor)
            if not excess and max(dividend) in form:
                rest = add(form, dividend, -times)
                del rest[newest]
                least, most = self.span(rest)
                reach = times * (divisor - 1)
                return max(low, least + min(reach, 0)), min(high, most + max(reach, 0))
        return low, high

    def cases(self, atom: int) -> tuple[Case, ...]:
        """Cases that cover every point; none if the atom is not defined by cases."""
        kind, operands = self.atoms[atom]
        if kind is NONNEGATIVE:
            return (ONE, operands), (ZERO, (violated(operands[0]),))
        if kind is IS_ZERO:
            up, down = operands[0], scale(operands[0], -1)
            return (ONE, (up, down)), (ZERO, (shift(up, -1),)), (ZERO, (shift(down, -1),))
        if kind is MINIMUM:
            left, right = operands
            gap = add(right, left, -1)
            return (left, (gap,)), (right, (violated(gap),))
        if kind is SELECT:
            condition, if_true, if_false = operands
            return (if_true, (shift(condition, -1),)), (if_false, (scale(condition, -1),))
        return ((operands[0], ()),) if kind is SUM else ()

    # Polynomials. A product of atoms is an atom too; one that is too large raises OverflowError.

    def factors(self, atom: int) -> tuple[int, ...]:
        return self.products.get(atom, (atom,)) if atom else ()

    def monomial(self, factors: tuple[int, ...]) -> int:
        """The atom that is the product of ``factors``, which are sorted."""
        if len(factors) < 2:
            return factors[0] if factors else UNIT
        if number := self.numbers.get(factors):
            return number
        if len(factors) > _MAX_DEGREE:
            raise OverflowError
        span: Span = (1, 1)
        for factor, power in Counter(factors).items():
            low, high = self.spans[factor]
            if power % 2 == 0 and low < 0:
                low, high = max(0, -high), max(-low, high)
            for _ in range(power):
                span = multiply_spans(span, (low, high))
        number = self._append(factors, _PRODUCT, span)
        self.products[number] = factors
        return number

    def multiply(self, left: Form, right: Form) -> Form:
        if is_constant(right):
            return scale(left, right.get(UNIT, 0))
        if is_constant(left):
            return scale(right, left.get(UNIT, 0))
        if len(left) * len(right) > _MAX_PRODUCT_TERMS:
            raise OverflowError
        total: Form = {}
        for first, coefficient in left.items():
            factors = self.factors(first)
            for second, other in right.items():
                atom = self.monomial(tuple(sorted(factors + self.factors(second))))
                total[atom] = total.get(atom, 0) + coefficient * other
        return {atom: coefficient for atom, coefficient in total.items() if coefficient}

    def cofactor(self, atom: int, divisor: int) -> int | None:
        """The monomial ``atom / divisor``, if there is one."""
        factors = list(self.factors(atom))
        for factor in self.factors(divisor):
            if factor not in factors:
                return None
            factors.remove(factor)
        return self.monomial(tuple(factors))

    def greatest(self, form: Form) -> int:
        """The leading monomial, in an order that multiplication preserves."""
        return max(form, key=lambda atom: self.factors(atom)[::-1])

    def divide(self, dividend: Form, divisor: Form) -> tuple[Form, Form]:
        """Polynomials ``whole`` and ``rest`` with ``dividend == whole*divisor + rest``."""
        lead = self.greatest(divisor)
        whole, left = ZERO, dividend.copy()
        rest: Form = {}
        for _ in range(_MAX_PRODUCT_TERMS):
            if not left:
                return whole, rest
            atom = self.greatest(left)
            times, excess = divmod(left[atom], divisor[lead])
            if excess or (cofactor := self.cofactor(atom, lead)) is None:
                rest[atom] = left.pop(atom)
            else:
                whole = add(whole, {cofactor: times})
                left = add(left, self.multiply({cofactor: times}, divisor), -1)
        raise OverflowError

    def is_linear(self, form: Form) -> bool:
        return not self.products or self.products.keys().isdisjoint(form)

    def leading(self, form: Form) -> tuple[int, Form]:
        """The newest atom that is not a product, and the polynomial that multiplies it."""
        if self.is_linear(form):
            newest = max(form)
            return newest, {UNIT: form[newest]}
        newest = max(self.factors(atom)[-1] for atom in form if atom)
        return newest, self.slope(form, newest)

    def slope(self, form: Form, factor: int) -> Form:
        """The polynomial that multiplies an atom that is not a product."""
        return {
            cofactor: coefficient
            for atom, coefficient in form.items()
            if (atom == factor or factor in self.products.get(atom, ()))
            and (cofactor := self.cofactor(atom, factor)) is not None
        }

    def replace(self, form: Form, atom: int, slope: Form, value: Form) -> Form:
        """Put ``value`` for ``atom``, which ``slope`` multiplies in ``form``."""
        if not is_constant(slope):
            return add(form, self.multiply(slope, add(value, {atom: -1})))
        replaced = add(form, value, slope[UNIT])
        del replaced[atom]
        return replaced
