"""Linear sums of numbered atoms, the currency of the cheap tiers.

A form maps atoms to non-zero coefficients. Atom 0 is the number 1, so its coefficient is the
constant, and ``max(form)`` is the newest atom. Forms are shared freely and never changed.
"""

from math import gcd
from typing import TypeAlias

Form: TypeAlias = dict[int, int]

UNIT = 0
ZERO: Form = {}
ONE: Form = {UNIT: 1}


def constant(value: int) -> Form:
    return {UNIT: value} if value else ZERO


def is_constant(form: Form) -> bool:
    return len(form) == (UNIT in form)


def add(left: Form, right: Form, factor: int = 1) -> Form:
    """``left + factor*right``, for a factor that is not zero."""
    total = left.copy()
    for atom, coefficient in right.items():
        if atom not in total:
            total[atom] = factor * coefficient
        elif merged := total[atom] + factor * coefficient:
            total[atom] = merged
        else:
            del total[atom]
    return total


def scale(form: Form, factor: int) -> Form:
    if factor == 1:
        return form
    return {atom: factor * coefficient for atom, coefficient in form.items()} if factor else ZERO


def shift(form: Form, amount: int) -> Form:
    return add(form, ONE, amount) if amount else form


def violated(form: Form) -> Form:
    """The form that is non-negative exactly where ``form`` is negative."""
    return add({UNIT: -1}, form, -1)


def content(form: Form) -> int:
    """The greatest common divisor of the atoms' coefficients; 0 for a constant."""
    if UNIT in form:
        form = form.copy()
        del form[UNIT]
    return gcd(*form.values())


def shrink(form: Form, divisor: int) -> Form:
    """``floor(form / divisor)``, for a positive divisor of the content."""
    return {atom: part for atom, coefficient in form.items() if (part := coefficient // divisor)}


def primitive(form: Form) -> Form:
    """The form of content 1 that is non-negative exactly where ``form`` is."""
    divisor = content(form)
    return shrink(form, divisor) if divisor > 1 else form
