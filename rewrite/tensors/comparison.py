"""Deciding that two normal forms are equal: by matching their atoms, and then by the prover."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import permutations
from typing import Any

from factfold.ir import Sort, SortError, Term, call, cast, const, select, var
from factfold.solver import Facts

from ..rules.verification import same_value
from .indices import Context
from .normal_form import Atom, Form, Monomial

_COMMUTATIVE = ("add", "mul", "and", "or", "eq", "ne")
_ROUNDED = {name: getattr(operator, name) for name in ("add", "sub", "mul")}
_ROUNDED["div"] = operator.truediv
_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_LOGIC: dict[str, Callable[..., Term]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}
_INTERPRETED = {*_ROUNDED, *_COMPARISONS, *_LOGIC}
_INTERPRETED |= {"neg", "abs", "maximum", "minimum", "where", "reciprocal"}
_SORTS = {sort.value: sort for sort in Sort}


class Comparison:
    """``doubts`` collects conditions under which a comparison failed, to look there for a fault."""

    def __init__(self, real_algebra: bool) -> None:
        self.real_algebra = real_algebra
        self.doubts: list[tuple[Term, ...]] = []

    def equal(self, left: Form, right: Form, context: Context) -> bool:
        context.spend()
        rest: list[Monomial] = []
        for coefficient, atoms in (left + -right).monomials:
            twins = (n for n, other in enumerate(rest) if self._same_bag(atoms, other[1], context))
            if (place := next(twins, None)) is None:
                rest.append((coefficient, atoms))
            elif total := rest[place][0] + coefficient:
                rest[place] = total, atoms
            else:
                del rest[place]
        if not rest:
            return True
        if not any(atom.function in _INTERPRETED for _, atoms in rest for atom in atoms):
            return False
        return _Scalars(self, context).prove_equal(left, right)

    def _same_bag(self, left: Sequence[Atom], right: Sequence[Atom], context: Context) -> bool:
        if len(left) != len(right):
            return False
        unmatched = list(right)
        for atom in left:
            twin = next((b for b in unmatched if self.same_atom(atom, b, context)), None)
            if twin is None:
                return False
            unmatched.remove(twin)
        return True

    def same_atom(self, a: Atom, b: Atom, context: Context) -> bool:
        if a is b or _outline(a) != _outline(b):
            return a is b
        if not all(self._same_term(*pair, context) for pair in zip(a.terms, b.terms, strict=True)):
            return False
        if a.binders:
            return self._same_reduction(a, b, context)
        # A complex product fuses a multiplication with an addition, so its operands' order shows.
        is_fused = a.function == "mul" and "complex" in a.dtype and not self.real_algebra
        commutes = a.function in _COMMUTATIVE and not is_fused
        orders = [b.operands, b.operands[::-1]] if commutes else [b.operands]
        return any(
            all(
                x.dtype == y.dtype and self.equal(x, y, context)
                for x, y in zip(a.operands, order, strict=True)
            )
            for order in orders
        )

    def _same_term(self, left: Term, right: Term, context: Context) -> bool:
        is_same = context.same(left, right)
        if not is_same and left.sort is right.sort:
            self.doubts.append((*context.conditions, left != right))
        return is_same

    def _same_reduction(self, a: Atom, b: Atom, context: Context) -> bool:
        ranges, body = a.opened()
        inner = context.within(ranges)
        for order in permutations(b.binders):
            context.spend()
            pairs = list(zip(order, ranges, strict=True))
            if all(self._same_term(theirs[1], mine[1], context) for theirs, mine in pairs):
                renamed = b.operands[0].renamed({theirs[0]: mine[0] for theirs, mine in pairs})
                if self.equal(body, renamed, inner):
                    return True
        return False


def _outline(atom: Atom) -> tuple[object, ...]:
    counts = len(atom.terms), len(atom.operands), len(atom.binders)
    return atom.function, atom.dtype, atom.label, counts


class _Scalars:
    """Forms as terms, with one variable for each class of atoms that the prover cannot read."""

    def __init__(self, comparison: Comparison, context: Context) -> None:
        self._comparison, self._context = comparison, context
        self._real = comparison.real_algebra
        self._variables: list[tuple[Atom, Term]] = []
        self._facts: list[Term] = []

    def prove_equal(self, left: Form, right: Form) -> bool:
        try:
            a, b = self._term(left), self._term(right)
        except SortError:  # A type or a constant that terms cannot hold.
            return False
        facts = Facts(self._facts, wrapping=True, real_algebra=self._real)
        return bool(self._context.prove(a == b if self._real else same_value(a, b), facts))

    def _sort(self, dtype: str) -> Sort:
        if "float" in dtype and (self._real or dtype not in _SORTS):
            return Sort.FLOAT64  # It holds every narrower float; those are never rounded here.
        if dtype not in _SORTS:
            raise SortError(dtype)
        return _SORTS[dtype]

    def _term(self, form: Form) -> Term:
        if form.atom is not None:
            return self._atom(form.atom)
        sort = self._sort(form.dtype)
        products = (
            reduce(operator.mul, map(self._atom, atoms), _constant(k, sort))
            for k, atoms in form.monomials
        )
        return reduce(operator.add, products, const(0, sort))

    def _atom(self, atom: Atom) -> Term:
        function, sort = atom.function, self._sort(atom.dtype)
        is_native = atom.dtype in _SORTS
        if function == "number" and atom.label.lstrip("-")[:1].isdigit() and sort.is_float:
            value = ast.literal_eval(atom.label)
            if is_native or value in (0, 1):
                return const(float(value), sort)
        if function not in _INTERPRETED or len({form.dtype for form in atom.operands[-2:]}) > 1:
            return self._variable(atom, sort)
        operands = [self._term(form) for form in atom.operands]
        a, b = operands[0], operands[-1]
        if function == "where":
            return select(*operands)
        if function in _LOGIC:
            return _LOGIC[function](*operands)
        if a.sort is Sort.BOOL:
            return self._variable(atom, sort)
        if function in _COMPARISONS:
            compared: Term = _COMPARISONS[function](a, b)
            return compared
        if function in _ROUNDED and is_native and not self._real:
            rounded: Term = _ROUNDED[function](a, b)
            return rounded
        if function == "neg":
            return -a
        if function == "abs":
            return cast(sort, abs(a))
        if function in ("maximum", "minimum"):
            return self._extreme(function, a, b)
        unknown = self._variable(atom, sort)
        if function == "reciprocal":
            self._facts.append((a == 0) | (a * unknown == 1))
        return unknown

    def _extreme(self, function: str, a: Term, b: Term) -> Term:
        beats: Any = operator.gt if function == "maximum" else operator.lt
        if self._real or not a.sort.is_float:
            return select(beats(a, b), a, b)
        # A NaN wins. Which of two zeros does differs among machines.
        tie = call(f"first {function} of {a.sort}", a, b, sort=Sort.BOOL)
        return select((a != a) | beats(a, b) | ((a == b) & tie), a, b)

    def _variable(self, atom: Atom, sort: Sort) -> Term:
        for other, variable in self._variables:
            if self._comparison.same_atom(atom, other, self._context):
                return variable
        variable = var(f"element {len(self._variables)}", sort)
        self._variables.append((atom, variable))
        if self._real and sort.is_float:
            is_size = atom.function == "number" and atom.terms and atom.terms[0].sort.is_int
            if atom.function == "exp" or (is_size and self._context.holds(atom.terms[0] > 0)):
                self._facts.append(variable > 0)
            elif is_size and self._context.holds(atom.terms[0] >= 0):
                self._facts.append(variable >= 0)
        return variable


def _constant(value: Fraction, sort: Sort) -> Term:
    if not sort.is_float:
        return const(sort.wrap(int(value)), sort)
    top, bottom = (const(part, sort) for part in (value.numerator, value.denominator))
    if Fraction(top.payload) / Fraction(bottom.payload) != value:
        raise SortError("the coefficient has no exact form")
    return top if value.denominator == 1 else top / bottom
