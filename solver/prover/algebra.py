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
_SIDE_STEPS = 40


class Algebra:
    """Builds forms under what is known. Truth values are the numbers 1 and 0."""

    known: Knowledge

    def shows(self, form: Form, steps: int = _SIDE_STEPS) -> bool:
        """Whether a short search shows that the form is non-negative."""
        return Eliminator(steps).nonnegative(self.known, form)

    def named(self, form: Form) -> Form:
        return self.known.intern(SUM, (form,), self.known.span(form))

    # Comparisons and choices

    def nonnegative(self, form: Form) -> Form:
        low, high = self.known.span(form)
        if low >= 0 or high < 0:
            return ONE if low >= 0 else ZERO
        return self.known.intern(NONNEGATIVE, (primitive(form),), (0, 1))

    def is_zero(self, form: Form) -> Form:
        if is_constant(form):
            return ZERO if form else ONE
        divisor = content(form)
        low, high = self.known.span(form)
        if form.get(UNIT, 0) % divisor or not low <= 0 <= high:
            return ZERO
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

    def minimum(self, left: Form, right: Form) -> Form:
        known = self.known
        gap = add(left, right, -1)
        low, high = known.span(gap)
        if high <= 0 or low >= 0:
            return left if high <= 0 else right
        if gap[max(gap)] < 0:
            left, right = right, left
        common, factor, arms = _factor_out(left, right)
        (low, high), (least, most) = map(known.close_span, arms)
        span = min(low, least), min(high, most)
        return add(common, known.intern(MINIMUM, arms, span), factor)

    def maximum(self, left: Form, right: Form) -> Form:
        return scale(self.minimum(scale(left, -1), scale(right, -1)), -1)

    def absolute(self, form: Form) -> Form:
        return self.maximum(form, scale(form, -1))

    # Division

    def quotient(self, dividend: Form, divisor: Form) -> Form:
        """Euclidean, and 0 for a divisor of 0."""
        if is_constant(divisor):
            return self.quotient_by(dividend, divisor.get(UNIT, 0))
        if self.shows(shift(divisor, -1)):
            return self._quotient_by_positive(dividend, divisor)
        if self.shows(violated(divisor)):
            return scale(self._quotient_by_positive(dividend, scale(divisor, -1)), -1)
        low, high = self.known.close_span(dividend)
        reach = max(-low, high)
        span = (0, high) if low >= 0 and self.known.span(divisor)[0] >= 0 else (-reach, reach)
        return self.known.intern(QUOTIENT, (dividend, divisor), span) if dividend else ZERO

    def floor_quotient(self, dividend: Form, divisor: Form) -> Form:
        if self.shows(divisor):
            return self.quotient(dividend, divisor)
        flipped = self.quotient(scale(dividend, -1), scale(divisor, -1))
        return self.select(self.nonnegative(divisor), self.quotient(dividend, divisor), flipped)

    def truncated_quotient(self, dividend: Form, divisor: Form) -> Form:
        if self.shows(dividend):
            return self.quotient(dividend, divisor)
        flipped = scale(self.quotient(scale(dividend, -1), divisor), -1)
        return self.select(self.nonnegative(dividend), self.quotient(dividend, divisor), flipped)

    def remainder(self, dividend: Form, divisor: Form, quotient: Form) -> Form:
        """What is left by any of the three quotients, and 0 for a divisor of 0."""
        left = add(dividend, self.known.multiply(divisor, quotient), -1)
        if is_constant(divisor):
            return left if divisor else ZERO
        if self.shows(shift(divisor, -1)) or self.shows(violated(divisor)):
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
        whole, rest = {}, {}
        for atom, coefficient in dividend.items():
            if coefficient % divisor == 0:
                whole[atom] = coefficient // divisor
            elif atom:
                rest[atom] = coefficient
        offset = dividend.get(UNIT, 0)
        whole.pop(UNIT, None)
        if not rest:
            return shift(whole, offset // divisor)
        if (shared := gcd(divisor, *rest.values())) > 1:
            rest, offset, divisor = shrink(rest, shared), offset // shared, divisor // shared
        sign = 1
        if rest[max(rest)] < 0:  # -x/c is -((x + c - 1)/c).
            sign, rest, offset = -1, scale(rest, -1), divisor - 1 - offset
        carry, offset = divmod(offset, divisor)
        return add(shift(whole, sign * carry), self._reduced(shift(rest, offset), divisor), sign)

    def _reduced(self, dividend: Form, divisor: int) -> Form:
        """Divide a form from which nothing more can be taken out."""
        known = self.known
        low, high = known.close_span(dividend)
        span = divide_end(low, divisor), divide_end(high, divisor)
        if span[0] == span[1]:
            return constant(int(span[0]))
        newest = max(dividend)
        kind, operands = known.atoms[newest]
        if kind is QUOTIENT and dividend[newest] == 1 and is_constant(operands[1]):
            inner = operands[1][UNIT]
            if len(dividend) == 1 + (UNIT in dividend) and inner * divisor < _MAX_MERGED_DIVISOR:
                merged = shift(operands[0], inner * dividend.get(UNIT, 0))
                return self.quotient_by(merged, inner * divisor)
        return known.intern(QUOTIENT, (dividend, {UNIT: divisor}), span)

    def _quotient_by_positive(self, dividend: Form, divisor: Form) -> Form:
        known = self.known
        whole, rest = known.divide(dividend, divisor)
        if self.shows(rest) and self.shows(add(violated(rest), divisor)):
            return whole
        rest, divisor = self._cancelled(rest, divisor)
        if is_constant(divisor):
            return add(whole, self.quotient_by(rest, divisor[UNIT]))
        newest = max(rest)
        if rest == {newest: 1} and known.is_rounded_down(newest):
            rest, inner = known.atoms[newest].operands
            divisor = known.multiply(divisor, inner)
        low, high = known.close_span(rest)
        least, most = known.close_span(divisor)
        least, most = max(least, 1), max(most, 1)
        ends = [_end_quotient(end, by) for end in (low, high) for by in (least, most)]
        lowest = max(min(ends), 0) if self.shows(rest) else min(ends)
        atom = known.intern(QUOTIENT, (rest, divisor), (lowest, max(ends)))
        known.positive_divisors.update(atom)
        return add(whole, atom)

    def _cancelled(self, dividend: Form, divisor: Form) -> tuple[Form, Form]:
        """Cancel the positive factors that every term of both has."""
        known = self.known
        shared = gcd(*dividend.values(), *divisor.values())
        dividend, divisor = shrink(dividend, shared), shrink(divisor, shared)
        for factor in known.factors(known.greatest(divisor)):
            above, above_left = known.divide(dividend, {factor: 1})
            below, below_left = known.divide(divisor, {factor: 1})
            if not above_left and not below_left and self.shows({factor: 1}):
                dividend, divisor = above, below
        return dividend, divisor


def _end_quotient(end: float, by: float) -> float:
    if by == inf and abs(end) != inf:
        return -1 if end < 0 else 0
    return end if by == inf else divide_end(end, int(by))


def _factor_out(left: Form, right: Form) -> tuple[Form, int, tuple[Form, Form]]:
    """Write two forms as ``common + factor*arm``, with as little as possible in the arms."""
    common = {
        atom: coefficient
        for atom, coefficient in left.items()
        if not atom or right.get(atom) == coefficient
    }
    if common:
        left, right = add(left, common, -1), add(right, common, -1)
    factor = gcd(*left.values(), *right.values())
    if factor > 1:
        left, right = shrink(left, factor), shrink(right, factor)
    return common, factor, (left, right)
