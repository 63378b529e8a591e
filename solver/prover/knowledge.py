"""What facts say about atoms: tighter intervals, bounds by older atoms, and equalities."""

from contextlib import suppress
from typing import Self, TypeAlias

from factfold.ir import HUGE, Span, add, scale

from .forms import (
    IS_ZERO,
    LEAF,
    MINIMUM,
    ONE,
    QUOTIENT,
    UNIT,
    Atoms,
    Case,
    Form,
    content,
    is_constant,
    primitive,
    shift,
    shrink,
)

Bound: TypeAlias = tuple[Form, Form]
"""A non-negative form, and the polynomial that multiplies its newest atom."""

_TYPE_LIMIT = 2**31 - 1
_DERIVED_LIMIT = 2**16
_MAX_CONSEQUENCES = 48
_MAX_BOUNDS = 24


class Knowledge(Atoms):
    """Atoms and the inequalities known about them. Everything here follows from the facts."""

    def __init__(self) -> None:
        super().__init__()
        self.bounds: dict[int, tuple[Bound, ...]] = {}  # Lower under atom, upper under -atom.
        self.solved: dict[int, Form] = {}
        self.positive_divisors: set[int] = set()  # Quotients whose divisor is known to be positive.

        self.floors: dict[frozenset[tuple[int, int]], int] = {}  # Least values of sums of atoms.

    def copy(self) -> Self:
        twin = super().copy()
        twin.bounds, twin.solved = self.bounds.copy(), self.solved.copy()
        twin.positive_divisors, twin.floors = self.positive_divisors.copy(), self.floors.copy()
        return twin

    @property
    def contradictory(self) -> bool:
        return UNIT in self.bounds  # No atom's key is 0, so it marks a contradiction.

    def assuming(self, *forms: Form) -> Self:
        twin = self.copy()
        twin.learn(*forms)
        return twin

    def stated_span(self, form: Form) -> Span:
        """Like ``span``, but uses the facts that bound this very sum."""
        low, high = self.span(form)
        if self.floors and low < high and len(form) > 1 + (UNIT in form):
            offset, step = form.get(UNIT, 0), content(form)
            parts = [(atom, k // step) for atom, k in form.items() if atom]
            if (least := self.floors.get(frozenset(parts))) is not None:
                low = max(low, least * step + offset)
            if (least := self.floors.get(frozenset([(a, -k) for a, k in parts]))) is not None:
                high = min(high, offset - least * step)
        return low, high

    def is_rounded_down(self, atom: int) -> bool:
        """Whether the atom is a quotient by something positive."""
        kind, operands = self.atoms[atom]
        return kind is QUOTIENT and (is_constant(operands[1]) or atom in self.positive_divisors)

    def bounds_on(self, atom: int, sign: int) -> list[Bound]:
        """Lower bounds if ``sign`` is 1, upper bounds if it is -1; the most telling first."""
        found = list(self.bounds.get(sign * atom, ()))
        kind, operands = self.atoms[atom]
        if kind is QUOTIENT and self.is_rounded_down(atom):
            dividend, divisor = operands
            remainder = add(dividend, self.multiply(divisor, {atom: 1}), -1)
            if sign < 0:
                found.append((remainder, scale(divisor, -1)))
            else:
                found.append((add(shift(divisor, -1), remainder, -1), divisor))
        elif kind is MINIMUM and sign < 0:
            found += [(add(arm, {atom: -1}), {UNIT: -1}) for arm in operands]
        end = self.spans[atom][sign < 0]
        # An end that stems from a wide type's range hardly ever proves what intervals could not.
        if sign * end > -(_TYPE_LIMIT if kind is LEAF else _DERIVED_LIMIT):
            found.append((shift({atom: sign}, -sign * int(end)), {UNIT: sign}))
        return found

    def substitute(self, form: Form) -> Form:
        """Replace the atoms that equalities were solved for."""
        result = form
        for atom, coefficient in form.items():
            if atom in self.solved:
                result = add(result, add(self.solved[atom], {atom: -1}), coefficient)
        return result

    def learn(self, *forms: Form) -> None:
        """Record that each form is non-negative, and a limited number of consequences."""
        pending = list(forms)
        with suppress(OverflowError):
            for count, form in enumerate(pending):
                if count > _MAX_CONSEQUENCES + len(forms) or self.contradictory:
                    return
                pending += self._learn_one(primitive(form))

    def learn_zero(self, form: Form) -> None:
        """Record that the form is 0."""
        step = content(form)
        if step and form.get(UNIT, 0) % step == 0:
            self._solve(shrink(form, step))
        self.learn(form, scale(form, -1))

    def _learn_one(self, form: Form) -> list[Form]:
        low, high = self.span(form)
        if low >= 0:
            return []
        if high < 0:
            self.bounds[UNIT] = ()
            return []
        atom, slope = self.leading(form)
        is_single = len(form) == 1 + (UNIT in form) and atom in form
        if is_single and self.atoms[atom][0] is LEAF:
            if atom not in self.bounds and -atom not in self.bounds:  # Most facts: nothing follows.
                self._tighten(form)
                return []
        consequences = self._sole_case(form, atom, slope)
        self._tighten(form)
        if len(form) > 1 + (UNIT in form):
            parts, floor = frozenset([p for p in form.items() if p[0]]), -form.get(UNIT, 0)
            self.floors[parts] = max(floor, self.floors.get(parts, floor))
        least, most = self.span(slope)
        sign = 1 if least >= 0 else -1 if most <= 0 else 0
        if not sign:
            return consequences
        if not is_single:
            known = self.bounds.get(sign * atom, ())
            if (form, slope) in known:
                return []
            self.bounds[sign * atom] = ((form, slope), *known[:_MAX_BOUNDS])
        # Fourier-Motzkin: with each opposite bound, the fact says something about older atoms.
        size = scale(slope, sign)
        for other, other_slope in self.bounds_on(atom, -sign):
            weighted = self.multiply(form, scale(other_slope, -sign))
            consequences.append(add(weighted, self.multiply(other, size)))
        return consequences

    def _tighten(self, form: Form) -> None:
        """Narrow the interval of the newest atom by those of the others."""
        atom = max(form)
        rest = form.copy()
        coefficient = rest.pop(atom)
        most = self.span(rest)[1]
        if most >= HUGE:
            return
        low, high = self.spans[atom]
        if coefficient > 0:
            low = max(low, -(most // coefficient))
        else:
            high = min(high, most // -coefficient)
        self.spans[atom] = low, high
        if low == high:
            self._solve(shift({atom: 1}, -int(low)))

    def _sole_case(self, form: Form, atom: int, slope: Form) -> list[Form]:
        """If the fact leaves only one case of the atom's definition, what that case says."""
        possible: list[Case] = []
        for value, conditions in self.cases(atom):
            there = self.replace(form, atom, slope, value)
            if all(self.span(needed)[1] >= 0 for needed in (there, *conditions)):
                possible.append((value, (*conditions, there)))
        if len(possible) != 1:
            return []
        value, consequences = possible[0]
        if self.atoms[atom][0] is IS_ZERO and value is ONE:
            self._solve(consequences[0])
        return list(consequences)

    def _solve(self, zero: Form) -> None:
        """Solve ``zero == 0`` for its newest atom that has a coefficient of 1 or -1.

        Products are kept where they can be: ``n == k*c`` must show that ``c`` divides ``n``.
        """
        zero = self.substitute(zero)
        units = [atom for atom in zero if atom and abs(zero[atom]) == 1]
        if not self.is_linear(zero):
            multiplied = {f for atom in zero if atom in self.products for f in self.products[atom]}
            units = [a for a in units if a not in self.products and a not in multiplied] or units
        atom = max(units, default=UNIT)
        if atom != UNIT:
            step = scale(zero, -zero[atom])
            for other, value in self.solved.items():
                if atom in value:
                    self.solved[other] = add(value, step, value[atom])
            self.solved[atom] = add(step, {atom: 1})
