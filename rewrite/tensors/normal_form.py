"""Formulas as polynomials over atoms, with sums distributed, exchanged and split into ranges.

Only integers, and floats under real algebra, form rings. Any other operation stays an atom.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from itertools import permutations
from typing import TypeAlias

from factfold.ir import (
    Op,
    Sort,
    Term,
    as_size,
    call,
    exact_quotient,
    index_variable,
    known,
    minus,
    plus,
    postorder,
    quotient,
    select,
    substitute,
    times,
)
from factfold.ir import elements as formulas

from .indices import Context, GiveUp, canonical, linear_in, polynomial, variables_in

Values: TypeAlias = Mapping[Term, Term]
Cuts: TypeAlias = Mapping[tuple[str, int], Iterable[Term]]

_MOST_MONOMIALS = 256
_MOST_POWER = 8
_NOT_FINITE = ("inf", "-inf", "nan")
_SCALAR_FUNCTIONS = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "div"}


@dataclass(frozen=True, eq=False)
class Atom:
    """A ``load`` or ``number`` of ``terms``, or a function or reduction of ``operands``."""

    function: str
    dtype: str
    label: str = ""
    terms: tuple[Term, ...] = ()
    operands: tuple[Form, ...] = ()
    binders: tuple[tuple[Term, Term], ...] = ()

    @cached_property
    def variables(self) -> frozenset[Term]:
        own = map(variables_in, (*self.terms, *(extent for _, extent in self.binders)))
        inner = (atom.variables for form in self.operands for atom in form.atoms())
        return frozenset().union(*own, *inner) - {variable for variable, _ in self.binders}

    def renamed(self, values: Values) -> Atom:
        if self.variables.isdisjoint(values):
            return self
        return replace(
            self,
            terms=tuple(canonical(substitute(term, values)) for term in self.terms),
            operands=tuple(form.renamed(values) for form in self.operands),
            binders=tuple((v, canonical(substitute(n, values))) for v, n in self.binders),
        )

    def opened(self) -> tuple[tuple[tuple[Term, Term], ...], Form]:
        """Return a reduction's ranges and body, over new variables."""
        fresh = {variable: index_variable() for variable, _ in self.binders}
        return tuple((fresh[v], n) for v, n in self.binders), self.operands[0].renamed(fresh)


Monomial: TypeAlias = tuple[Fraction, tuple[Atom, ...]]


@dataclass(frozen=True, eq=False)
class Form:
    """A sum of monomials. Equal ones are gathered only when two forms are compared."""

    dtype: str
    monomials: tuple[Monomial, ...]

    @staticmethod
    def of(*atoms: Atom) -> Form:
        return Form(atoms[0].dtype, ((Fraction(1), atoms),))

    @staticmethod
    def constant(dtype: str, value: Fraction | float) -> Form:
        return Form(dtype, ((Fraction(value), ()),) if value else ())

    @property
    def atom(self) -> Atom | None:
        """The one atom that it is, if it is one."""
        (coefficient, atoms), *others = self.monomials or [(0, ())]
        return atoms[0] if coefficient == 1 and len(atoms) == 1 and not others else None

    def atoms(self) -> Iterator[Atom]:
        return (atom for _, atoms in self.monomials for atom in atoms)

    def walk(self) -> Iterator[Atom]:
        for atom in self.atoms():
            yield atom
            yield from (inner for operand in atom.operands for inner in operand.walk())

    def renamed(self, values: Values) -> Form:
        rows = ((k, tuple(atom.renamed(values) for atom in atoms)) for k, atoms in self.monomials)
        return Form(self.dtype, tuple(rows))

    def __add__(self, other: Form) -> Form:
        return Form(self.dtype, self.monomials + other.monomials)

    def __neg__(self) -> Form:
        return Form(self.dtype, tuple((-k, atoms) for k, atoms in self.monomials))

    def __mul__(self, other: Form) -> Form:
        if len(self.monomials) * len(other.monomials) > _MOST_MONOMIALS:
            raise GiveUp("a product has too many terms")
        pairs = ((j * k, a + b) for j, a in self.monomials for k, b in other.monomials)
        return Form(self.dtype, tuple(pairs))


class Undecided(Exception):
    """The form depends on a condition: split the range of a variable in it, or else the proof."""

    def __init__(self, condition: Term) -> None:
        self.condition = condition


class HasDigits(Exception):
    """An index variable is divided by a factor of its extent: write it as two digits."""

    def __init__(self, variable: Term, high: Term, low: Term) -> None:
        self.variable, self.digits = variable, ((index_variable(), high), (index_variable(), low))
        self.value = plus(times(self.digits[0][0], low), self.digits[1][0])


class Normalizer:
    """``cuts`` has positions along axes of inputs at which ranges are split, as at a concat."""

    def __init__(self, real_algebra: bool, cuts: Cuts) -> None:
        self._real_algebra, self._cuts = real_algebra, cuts
        self._reduced: set[Term] = set()

    def is_ring(self, dtype: str) -> bool:
        return "int" in dtype or (self._real_algebra and "float" in dtype)

    def form(self, formula: formulas.Formula, context: Context, values: Values) -> Form:
        context.spend()
        match formula:
            case formulas.Load(dtype, source, index):
                terms = tuple(self._index(i, context, values) for i in index)
                for axis, i in enumerate(terms):
                    for cut in self._cuts.get((source, axis), ()):
                        if not self._reduced.isdisjoint(variables_in(i)):
                            self._decide(i < cut, context)
                return Form.of(Atom("load", dtype, source, terms))
            case formulas.Number(dtype, Term() as term):
                return self._number(dtype, self._index(term, context, values))
            case formulas.Number(dtype, value):
                return self._number(dtype, value)
            case formulas.Apply(dtype, function, operands):
                forms = [self.form(operand, context, values) for operand in operands]
                return self._apply(dtype, function, forms)
            case formulas.Choice():
                return self._choose(formula, context, values)
            case formulas.Lookup(_, variable, position, body):
                found = _as_index(self.form(position, context, values))
                return self.form(body, context, {**values, variable: found})
            case formulas.Reduce():
                extent = context.simplified(formula.extent, values)
                return self._reduce(formula, as_size(0), [extent], context, values)

    def _index(self, term: Term, context: Context, values: Values) -> Term:
        term = context.simplified(term, values)
        for node in postorder(term) if term.args and context.divides else ():
            if node.op is Op.FLOOR_DIV:
                top, low = node.args
                for variable in (v for v in context.extents if (v,) in polynomial(top)):
                    high = exact_quotient(context.extents[variable], low)
                    is_proper = high is not None and known(high) != 1 and known(low) != 1
                    if high is not None and is_proper and context.holds(low > 0):
                        raise HasDigits(variable, high, low)
        return term

    def _decide(self, condition: Term, context: Context) -> bool | None:
        """Return the condition's value, ask for a split that decides it, or else return None."""
        for truth, claim in ((True, condition), (False, ~condition)):
            if context.holds(claim):
                return truth
        reduced = self._reduced & variables_in(condition)
        if not reduced or (len(reduced) == 1 and _boundary(condition, *reduced) is not None):
            raise Undecided(condition)
        return None

    def _choose(self, choice: formulas.Choice, context: Context, values: Values) -> Form:
        condition = self._index(choice.condition, context, values)
        truth = self._decide(condition, context)
        if truth is not None:
            return self.form(choice.if_true if truth else choice.if_false, context, values)
        sides = (self.form(side, context, values) for side in (choice.if_true, choice.if_false))
        test = Form.of(Atom("number", "bool", terms=(condition,)))
        return Form.of(Atom("where", choice.dtype, operands=(test, *sides)))

    def _number(self, dtype: str, value: bool | int | float | Term) -> Form:
        if isinstance(value, Term) and value.op is Op.CONST:
            value = value.payload
        is_exact = "float" in dtype or not isinstance(value, float)
        if not isinstance(value, Term):
            if self.is_ring(dtype) and is_exact and math.isfinite(value):
                return Form.constant(dtype, value)
            return Form.of(Atom("number", dtype, str(value)))
        if self.is_ring(dtype) and value.sort is Sort.INT64:
            rows = (
                (Fraction(k), tuple(Atom("number", dtype, terms=(t,)) for t in factors))
                for factors, k in polynomial(value).items()
            )
            return Form(dtype, tuple(rows))
        if self.is_ring(dtype) and "float" in dtype and value.sort.is_float:
            if value.op in _SCALAR_FUNCTIONS:
                forms = [self._number(dtype, arg) for arg in value.args]
                return self._apply(dtype, _SCALAR_FUNCTIONS[value.op], forms)
            if value.op is Op.CAST and value.args[0].sort is Sort.INT64:
                return self._number(dtype, value.args[0])
        return Form.of(Atom("number", dtype, terms=(value,)))

    def _apply(self, dtype: str, function: str, forms: list[Form]) -> Form:
        if self.is_ring(dtype) and ("int" in dtype or all(map(_is_finite, forms))):
            match function, forms:
                case "add", [a, b]:
                    return a + b
                case "sub", [a, b]:
                    return a + -b
                case "mul", [a, b]:
                    return a * b
                case "neg", [a]:
                    return -a
                case "div", [a, b]:
                    return a * _reciprocal(b)
                case "exp", [a]:
                    return _exponential(a)
                case "pow", [a, Form(monomials=[(k, ())])] if k in range(_MOST_POWER):
                    return reduce(Form.__mul__, [a] * int(k), Form.constant(dtype, 1))
                case "cast", [a] if dtype == "float64" and "float" in a.dtype:
                    return Form(dtype, a.monomials)
        if "float" in dtype and function in ("sub", "neg", "mul", "div"):
            return _with_sign_outside(dtype, function, forms)
        if function == "relu":
            function, forms = "maximum", [*forms, self._number(dtype, 0)]
        return Form.of(Atom(function, dtype, operands=tuple(forms)))

    def _reduce(
        self,
        formula: formulas.Reduce,
        start: Term,
        extents: list[Term],
        context: Context,
        values: Values,
    ) -> Form:
        """Reduce from ``start`` over as many positions as the digits of these extents count."""
        function, dtype = formula.function, formula.dtype
        is_free = function == "max" or (function == "sum" and self.is_ring(dtype))
        if is_free and function == "sum" and any(context.same(n, as_size(0)) for n in extents):
            return Form.constant(dtype, 0)
        is_single = [is_free and context.same(extent, as_size(1)) for extent in extents]
        digits = [as_size(0) if single else index_variable() for single in is_single]
        position = reduce(
            lambda high, row: plus(times(high, row[1]), row[0]),
            zip(digits, extents, strict=True),
            as_size(0),
        )
        binders = [(v, n) for v, n in zip(digits, extents, strict=True) if v.op is Op.VAR]
        self._reduced.update(variable for variable, _ in binders)
        inner = {**values, formula.variable: plus(start, position)}
        try:
            body = self.form(formula.body, context.within(binders), inner)
        except HasDigits as request:
            if (place := _place(request.variable, digits)) is None:
                raise
            if not is_free:
                raise GiveUp("an operator without a definition reads a reshaped tensor") from None
            finer = [*extents[:place], *(n for _, n in request.digits), *extents[place + 1 :]]
            return self._reduce(formula, start, finer, context, values)
        except Undecided as request:
            if variables_in(request.condition).isdisjoint(digits):
                raise
            middle = _boundary(request.condition, digits[0])
            if middle is None:
                raise GiveUp("a range cannot be split inside a merged axis") from None
            return self._split(formula, start, extents, middle, context, values)
        if not is_free:
            return Form.of(Atom(function, dtype, operands=(body,), binders=tuple(binders)))
        for variable, extent in binders:
            body = _ascending(body, variable, extent)
            if function == "sum":
                body = _summed(body, variable, extent, self._number(dtype, extent))
            else:
                body = _maximized(body, variable, extent, "float" in dtype)
        return body

    def _split(
        self,
        formula: formulas.Reduce,
        start: Term,
        extents: list[Term],
        middle: Term,
        context: Context,
        values: Values,
    ) -> Form:
        whole, *rest = extents
        # An empty sum is 0, but an empty maximum is nothing.
        is_sum = formula.function == "sum"
        for inside in (middle >= 0, middle <= whole) if is_sum else (middle > 0, middle < whole):
            if not self._decide(inside, context):
                raise GiveUp(f"cannot split a range at {middle}")
        later = plus(start, reduce(times, rest, middle))
        parts = [
            self._reduce(formula, start, [middle, *rest], context, values),
            self._reduce(formula, later, [minus(whole, middle), *rest], context, values),
        ]
        is_ring_sum = is_sum and self.is_ring(formula.dtype)
        joint = "add" if is_ring_sum else "maximum" if formula.function == "max" else "then"
        return self._apply(formula.dtype, joint, parts)


def _is_finite(form: Form) -> bool:
    """Whether it holds no infinity or NaN, which obey no law of the real numbers."""
    return not any(a.function == "number" and a.label in _NOT_FINITE for a in form.walk())


def _place(variable: Term, digits: list[Term]) -> int | None:
    return next((place for place, digit in enumerate(digits) if digit is variable), None)


def _boundary(condition: Term, variable: Term) -> Term | None:
    """Return the least value of the variable from which an inequality has its final truth."""
    if condition.op not in (Op.LT, Op.LE, Op.GT, Op.GE) or condition.args[0].sort is not Sort.INT64:
        return None
    low, high = condition.args if condition.op in (Op.LT, Op.LE) else condition.args[::-1]
    excess = minus(minus(low, high), int(condition.op in (Op.LE, Op.GE)))  # It holds if below 0.
    if (line := linear_in(excess, variable)) is None:
        return None
    slope, rest = line
    if slope > 0:
        return quotient(minus(slope - 1, rest), slope)
    return plus(quotient(rest, -slope), 1)


def _as_index(form: Form) -> Term:
    """Return an integer element as a term, in which each input is an unknown function."""
    match form.atom:
        case Atom(function="load", label=source, terms=index):
            return call(f"{source} at", *index, sort=Sort.INT64)
        case Atom(function="where", operands=[test, *sides]) if test.atom and test.atom.terms:
            if test.atom.function == "number" and test.atom.terms[0].sort is Sort.BOOL:
                return select(test.atom.terms[0], *map(_as_index, sides))
    raise GiveUp("an index is computed from the data")


def _with_sign_outside(dtype: str, function: str, forms: list[Form]) -> Form:
    """Rounding is symmetric, so a negation moves through products and undoes itself exactly."""

    def negated(form: Form) -> Form:
        if form.atom and form.atom.function == "neg":
            return form.atom.operands[0]
        return Form.of(Atom("neg", dtype, operands=(form,)))

    if function == "neg":
        return negated(*forms)
    if function == "sub":
        return Form.of(Atom("add", dtype, operands=(forms[0], negated(forms[1]))))
    signs = [form.atom is not None and form.atom.function == "neg" for form in forms]
    plain = tuple(negated(form) if sign else form for form, sign in zip(forms, signs, strict=True))
    result = Form.of(Atom(function, dtype, operands=plain))
    return negated(result) if sum(signs) % 2 else result


def _reciprocal(form: Form) -> Form:
    if len(form.monomials) != 1:
        return Form.of(Atom("reciprocal", form.dtype, operands=(form,)))
    ((coefficient, atoms),) = form.monomials
    inverses = (
        atom.operands[0]
        if atom.function == "reciprocal"
        else Form.of(Atom("reciprocal", form.dtype, operands=(Form.of(atom),)))
        for atom in atoms
    )
    return reduce(Form.__mul__, inverses, Form.constant(form.dtype, 1 / coefficient))


def _exponential(form: Form) -> Form:
    """Write the exponential of a sum as a product, so that a sum can shed a factor."""
    result = Form.constant(form.dtype, 1)
    for k, atoms in form.monomials:
        copies = int(abs(k)) if abs(k) in range(_MOST_POWER) else 1
        exponent = Form(form.dtype, ((abs(k) / copies, atoms),))
        power = Form.of(*[Atom("exp", form.dtype, operands=(exponent,))] * copies)
        result *= power if k > 0 else _reciprocal(power)
    return result


def _ascending(body: Form, variable: Term, extent: Term) -> Form:
    """Reverse a range if the first input that it indexes is read backwards."""
    loads = sorted((a for a in body.walk() if a.function == "load"), key=lambda atom: atom.label)
    lines = (linear_in(term, variable) for atom in loads for term in atom.terms)
    slope, _ = next(filter(None, lines), (1, None))
    return body if slope > 0 else body.renamed({variable: minus(minus(extent, 1), variable)})


def _summed(body: Form, variable: Term, extent: Term, count: Form) -> Form:
    """Sum each monomial: other factors go outside, and inner sums join this one."""
    result = Form.constant(body.dtype, 0)
    for coefficient, atoms in body.monomials:
        outside = tuple(atom for atom in atoms if variable not in atom.variables)
        binders, inside = [(variable, extent)], list[Atom]()
        for atom in (atom for atom in atoms if variable in atom.variables):
            if atom.function == "sum" and _has_fixed_range(atom, variable):
                ranges, factors = atom.opened()
                binders += ranges
                inside += factors.atoms()
            else:
                inside.append(atom)
        summed = count
        if inside:
            summed = Form.of(_fused(Form(body.dtype, ((Fraction(1), tuple(inside)),)), binders))
        result += Form(body.dtype, ((coefficient, outside),)) * summed
    return result


def _fused(body: Form, binders: list[tuple[Term, Term]]) -> Atom:
    """Return the sum, with one variable for any two that occur only as its digits."""
    for (high, count), (low, base) in permutations(binders, 2):
        whole = index_variable()
        merged = body.renamed({low: minus(whole, times(high, base))})
        if not any(high in atom.variables for atom in merged.atoms()):
            others = [pair for pair in binders if pair[0] is not high and pair[0] is not low]
            return _fused(merged, [*others, (whole, times(count, base))])
    return Atom("sum", body.dtype, operands=(body,), binders=tuple(binders))


def _maximized(body: Form, variable: Term, extent: Term, is_ordered: bool) -> Form:
    """Take the maximum over a range that is not empty. Real summands without it go outside."""
    moving = [m for m in body.monomials if any(variable in atom.variables for atom in m[1])]
    if not moving:
        return body
    fixed = tuple(m for m in body.monomials if is_ordered and all(m is not o for o in moving))
    body = Form(body.dtype, tuple(moving)) if fixed else body
    binders: tuple[tuple[Term, Term], ...] = ()
    if (atom := body.atom) and atom.function == "max" and _has_fixed_range(atom, variable):
        binders, body = atom.opened()
    largest = Atom("max", body.dtype, operands=(body,), binders=((variable, extent), *binders))
    return Form.of(largest) + Form(body.dtype, fixed)


def _has_fixed_range(atom: Atom, variable: Term) -> bool:
    return not any(variable in variables_in(extent) for _, extent in atom.binders)
