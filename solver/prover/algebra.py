"""Integer operations on forms, each returning a canonical form of its result."""

from math import gcd, inf

from factfold.ir import add, divide_end, scale

from .elimination import Eliminator
from .forms import (
    IS_ZERO,
    MINIMUM,
    NONNEGATIVE,
    ONE,
    QUOTIENT,
    SELECT,
    SUM,
    UNIT,
    ZERO,
    Form,
    constant,
    content,
    is_constant,
    primitive,
    shift,
    shrink,
    violated,
)
from .knowledge import Knowledge

_MAX_MERGED_DIVISOR = 1 << 64
_MAX_MERGED_TERMS = 4
_SIDE_STEPS = 40


class Algebra:
    """Builds forms under what is known. Truth values are the numbers 1 and 0."""

    def __init__(self, known: Knowledge) -> None:
        self.known = known
        self._shown: dict[frozenset[tuple[int, int]], bool] = {}

    def shows(self, form: Form) -> bool:
        """Whether a short search shows that the form is non-negative."""
        low, high = self.known.span(form)
        if low >= 0 or high < 0:
            return low >= 0
        key = frozenset(form.items())
        if key not in self._shown:
            self._shown[key] = Eliminator(_SIDE_STEPS).nonnegative(self.known, form)
        return self._shown[key]

    def sign(self, form: Form) -> int:
        """1 or -1 if the form is shown to be positive or negative, and else 0."""
        return 1 if self.shows(shift(form, -1)) else -1 if self.shows(violated(form)) else 0

    def named(self, form: Form) -> Form:
        return self.known.intern(SUM, (form,), self.known.span(form))

    # Comparisons and choices

    def nonnegative(self, form: Form) -> Form:
        low, high = self.known.stated_span(form)
        if low >= 0 or high < 0:
            return ONE if low >= 0 else ZERO
        return self.known.intern(NONNEGATIVE, (primitive(form),), (0, 1))

    def is_zero(self, form: Form) -> Form:
        if is_constant(form):
            return ZERO if form else ONE
        divisor = content(form)
        low, high = self.known.stated_span(form)
        if form.get(UNIT, 0) % divisor or not low <= 0 <= high:
            return ZERO
        if low == high:
            return ONE
        oriented = scale(shrink(form, divisor), 1 if form[max(form)] > 0 else -1)
        return self.known.intern(IS_ZERO, (oriented,), (0, 1))

    def select(self, condition: Form, if_true: Form, if_false: Form) -> Form:
        if is_constant(condition):
            return if_true if condition else if_false
        gap = add(if_true, if_false, -1)
        if is_constant(gap):
            return add(if_false, condition, gap[UNIT]) if gap else if_false
        common, factor, arms = _factor_out(if_true, if_false)
        (low, high), (least, most) = map(self.known.close_span, arms)
        span = min(low, least), max(high, most)
        return add(common, self.known.intern(SELECT, (condition, *arms), span), factor)

    def extreme(self, left: Form, right: Form, sign: int) -> Form:
        """The minimum if ``sign`` is 1, and if it is -1 the maximum, which is ``-min(-a, -b)``."""
        known = self.known
        gap = add(left, right, -1)
        low, high = known.stated_span(gap) if known.floors else known.span(gap)
        if high <= 0 or low >= 0:
            return left if (high <= 0) == (sign > 0) else right
        if gap[max(gap)] * sign < 0:
            left, right = right, left
        common, factor, arms = _factor_out(left, right, sign)
        (low, high), (least, most) = known.close_span(arms[0]), known.close_span(arms[1])
        span = low if low < least else least, high if high < most else most
        return add(common, known.intern(MINIMUM, arms, span), factor)

    def absolute(self, form: Form) -> Form:
        return self.extreme(form, scale(form, -1), -1)

    # Division

    def quotient(self, dividend: Form, divisor: Form) -> Form:
        """Euclidean, and 0 for a divisor of 0."""
        if is_constant(divisor):
            return self.quotient_by(dividend, divisor.get(UNIT, 0))
        if sign := self.sign(divisor):
            return scale(self._quotient_by_positive(dividend, scale(divisor, sign)), sign)
        low, high = self.known.close_span(dividend)
        reach = max(-low, high)
        span = (0, high) if low >= 0 and self.known.span(divisor)[0] >= 0 else (-reach, reach)
        return self.known.intern(QUOTIENT, (dividend, divisor), span) if dividend else ZERO

    def floor_quotient(self, dividend: Form, divisor: Form) -> Form:
        if self.shows(divisor):
            return self.quotient(dividend, divisor)
        flipped = self.quotient(scale(dividend, -1), scale(divisor, -1))
        if self.shows(scale(divisor, -1)):
            return flipped
        return self.select(self.nonnegative(divisor), self.quotient(dividend, divisor), flipped)

    def truncated_quotient(self, dividend: Form, divisor: Form) -> Form:
        if self.shows(dividend):
            return self.quotient(dividend, divisor)
        if dividend and not is_constant(divisor) and self.sign(divisor):
            dividend, divisor = self._cancelled(dividend, divisor, exact=True)
        flipped = scale(self.quotient(scale(dividend, -1), divisor), -1)
        if self.shows(scale(dividend, -1)):
            return flipped
        return self.select(self.nonnegative(dividend), self.quotient(dividend, divisor), flipped)

    def remainder(self, dividend: Form, divisor: Form, quotient: Form) -> Form:
        """What is left by any of the three quotients, and 0 for a divisor of 0."""
        left = add(dividend, self.known.multiply(divisor, quotient), -1)
        if is_constant(divisor):
            return left if divisor else ZERO
        if self.sign(divisor):
            return left
        return self.select(self.is_zero(divisor), ZERO, left)

    def wrapped(self, form: Form, least: int, most: int) -> Form:
        """The value that is congruent to the form within a type's range."""
        low, high = self.known.close_span(form)
        if least <= low and high <= most:
            return form
        period = most - least + 1
        return add(form, self.quotient_by(shift(form, -least), period), -period)

    def quotient_by(self, dividend: Form, divisor: int) -> Form:
        if divisor < 2:
            if divisor < 0:
                return scale(self.quotient_by(dividend, -divisor), -1)
            return dividend if divisor else ZERO
        whole, rest, offset = {}, {}, 0
        for atom, coefficient in dividend.items():
            if not atom:
                offset = coefficient
            elif coefficient % divisor:
                rest[atom] = coefficient
            else:
                whole[atom] = coefficient // divisor
        if not rest:
            return shift(whole, offset // divisor)
        if (shared := gcd(divisor, *rest.values())) > 1:
            rest, offset, divisor = shrink(rest, shared), offset // shared, divisor // shared
        sign = 1
        if rest[max(rest)] < 0:  # -x/c is -((x + c - 1)/c).
            sign, rest, offset = -1, scale(rest, -1), divisor - 1 - offset
        if len(rest) == 1 and not self.known.is_linear(rest):  # No bound can relate 16*p/3 to p/3.
            ((atom, coefficient),) = rest.items()
            whole, rest = (
                add(whole, {atom: sign * (coefficient // divisor)}),
                {atom: coefficient % divisor},
            )
        carry, offset = divmod(offset, divisor)
        if offset:
            rest[UNIT] = offset
        if carry:
            whole[UNIT] = sign * carry
        reduced = self._reduced(rest, divisor)
        return add(whole, reduced, sign) if whole or sign < 0 else reduced

    def _reduced(self, dividend: Form, divisor: int) -> Form:
        """Divide a form from which nothing more can be taken out."""
        known = self.known
        low, high = known.close_span(dividend)
        span = divide_end(low, divisor), divide_end(high, divisor)
        if span[0] == span[1]:
            return constant(int(span[0]))
        newest = max(dividend)
        kind, operands = known.atoms[newest]
        if len(dividend) > 1 + (UNIT in dividend):
            for coefficient in dividend.values():
                if (base := gcd(coefficient, divisor)) > 1:
                    if (high_digits := self._without_low_digit(dividend, base)) is not None:
                        return self.quotient_by(high_digits, divisor // base)
        elif kind is QUOTIENT and dividend[newest] == 1 and known.is_rounded_down(newest):
            merged = add(operands[0], operands[1], dividend.get(UNIT, 0))
            if not is_constant(operands[1]):
                return self._quotient_by_positive(merged, scale(operands[1], divisor))
            if operands[1][UNIT] * divisor < _MAX_MERGED_DIVISOR:
                return self.quotient_by(merged, operands[1][UNIT] * divisor)
        return known.intern(QUOTIENT, (dividend, {UNIT: divisor}), span)

    def _without_low_digit(self, dividend: Form, base: int) -> Form | None:
        """``dividend / base``, if the terms that ``base`` does not divide carry a known amount."""
        low_digit = {atom: k for atom, k in dividend.items() if k % base}
        low, high = self.known.close_span(low_digit)
        if high - low >= base or (carry := divide_end(low, base)) != divide_end(high, base):
            return None
        return shift({a: k // base for a, k in dividend.items() if k % base == 0}, int(carry))

    def _quotient_by_positive(self, dividend: Form, divisor: Form) -> Form:
        known = self.known
        whole, rest = known.divide(dividend, divisor)
        if not rest:
            return whole
        if self.shows(rest) and self.shows(add(violated(rest), divisor)):
            return whole
        if self.shows(violated(rest)) and self.shows(add(rest, divisor)):
            return shift(whole, -1)
        smaller, by = self._cancelled(rest, divisor)
        if is_constant(by):
            return add(whole, self.quotient_by(smaller, by[UNIT]))
        if by != divisor:
            return add(whole, self._quotient_by_positive(smaller, by))
        inner = max((atom for atom in rest if known.is_rounded_down(atom)), default=UNIT)
        if inner and rest[inner] == 1 and len(rest) <= _MAX_MERGED_TERMS and known.is_linear(rest):
            above, below = known.atoms[inner][1]  # (n/a + r)/b is (n + r*a)/(a*b).
            merged = add(above, known.multiply(add(rest, {inner: -1}), below))
            return add(whole, self._quotient_by_positive(merged, known.multiply(divisor, below)))
        low, high = known.close_span(rest)
        least, most = known.close_span(divisor)
        least, most = max(least, 1), max(most, 1)
        ends = [_end_quotient(end, by) for end in (low, high) for by in (least, most)]
        lowest = max(min(ends), 0) if self.shows(rest) else min(ends)
        atom = known.intern(QUOTIENT, (rest, divisor), (lowest, max(ends)))
        known.positive_divisors.update(atom)
        return add(whole, atom)

    def _cancelled(
        self, dividend: Form, divisor: Form, *, exact: bool = False
    ) -> tuple[Form, Form]:
        """Divide both by each positive factor of the divisor, which is not 0.

        Unless ``exact``, the dividend may have a low digit below that factor, which is dropped.
        """
        known = self.known
        shared = gcd(*dividend.values(), *divisor.values())
        dividend, divisor = shrink(dividend, shared), shrink(divisor, shared)
        if not exact and (base := gcd(*divisor.values())) > 1:
            if (high_digits := self._without_low_digit(dividend, base)) is not None:
                dividend, divisor = high_digits, shrink(divisor, base)
        for atom in known.factors(known.greatest(divisor)):
            factor = {atom: 1 if self.shows({atom: 1}) else -1}
            below, left = known.divide(divisor, factor)
            if left or not self.shows(factor):
                continue
            above, left = known.divide(dividend, factor)
            if not left or (
                not exact and self.shows(left) and self.shows(add(violated(left), factor))
            ):
                dividend, divisor = above, below
        return dividend, divisor


def _end_quotient(end: float, by: float) -> float:
    if by == inf and abs(end) != inf:
        return -1 if end < 0 else 0
    return end if by == inf else divide_end(end, int(by))


def _factor_out(left: Form, right: Form, sign: int = 1) -> tuple[Form, int, tuple[Form, Form]]:
    """Write two forms as ``common + factor*arm``, with as little as possible in the arms."""
    common = {}
    for atom, coefficient in left.items():
        if not atom or right.get(atom) == coefficient:
            common[atom] = coefficient
    if common:
        left, right = add(left, common, -1), add(right, common, -1)
    factor = sign * gcd(*left.values(), *right.values())
    if factor != 1:
        left, right = shrink(left, factor), shrink(right, factor)
    return common, factor, (left, right)
