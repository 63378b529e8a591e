"""From a normal form back to a term, which joins the digits that the normal form has merged."""

from collections.abc import Callable, Iterator, Sequence
from math import gcd
from typing import NamedTuple, TypeAlias

from factfold.ir import Op, Sort, Term, add, apply, cast

from .forms import LEAF, UNIT, Form, is_constant
from .knowledge import Knowledge

_Sum: TypeAlias = dict[Term | None, int]

_BRANCHING_STEPS, _MAX_STEPS = 24, 64


class Writer(NamedTuple):
    """How a caller writes a sum of terms, what a term costs, and how division is spelled."""

    sort: Sort
    write: Callable[[_Sum], Term]
    cost: Callable[[Term], float]
    quotient: Op
    remainder: Op


class Readback:
    """Cancels a form's newest atom against a term that has it, until nothing is left.

    ``sources`` are terms that may be reused. Raises OverflowError if some atom has no term.
    """

    def __init__(
        self,
        known: Knowledge,
        form_of: Callable[[Term], Form],
        sources: Sequence[Term],
        writer: Writer,
    ) -> None:
        self._known, self._form_of, self._writer = known, form_of, writer
        self._steps = 0
        self._found: dict[frozenset[tuple[int, int]], _Sum] = {}
        self._sources: dict[int, list[Term]] = {}
        for term in sources:
            if not is_constant(form := form_of(term)):
                self._sources.setdefault(known.leading(form)[0], []).append(term)

    def term(self, form: Form) -> Term:
        return self._writer.write(self._sum(form))

    def _sum(self, form: Form) -> _Sum:
        if is_constant(form):
            return {None: form[UNIT]} if form else {}
        key = frozenset(form.items())
        if key not in self._found:
            self._steps += 1
            if self._steps > _MAX_STEPS:
                raise OverflowError
            options = list(self._options(form))
            if not options:
                raise OverflowError
            if options[1:]:
                options.sort(key=lambda total: self._writer.cost(self._writer.write(total)))
            self._found[key] = options[0]
        return self._found[key]

    def _options(self, form: Form) -> Iterator[_Sum]:
        known = self._known
        atom, slope = known.leading(form)
        for term in dict.fromkeys(self._terms_with(atom, slope)):
            own = self._form_of(term)
            if is_constant(own) or (lead := known.leading(own))[0] != atom:
                continue
            times, excess = known.divide(slope, lead[1])
            if excess:
                continue
            rest = self._sum(add(form, known.multiply(times, own), -1))
            if is_constant(times):
                yield add(rest, {term: times[UNIT]})
            else:
                factor = gcd(*times.values()) * (1 if max(times.values()) > 0 else -1)
                cofactor = self.term({part: k // factor for part, k in times.items()})
                yield add(rest, {apply(Op.MUL, term, cofactor): factor})
            if self._steps > _BRANCHING_STEPS:
                return

    def _terms_with(self, atom: int, slope: Form) -> Iterator[Term]:
        known, writer = self._known, self._writer
        kind, operands = known.atoms[atom]
        if kind is LEAF and known.leaves[atom].sort.is_int:
            yield cast(writer.sort, known.leaves[atom])
            return
        if known.is_rounded_down(atom):
            dividend, divisor = map(self.term, operands)
            yield apply(writer.remainder, dividend, divisor)
            digit = self._shared_factor(slope, operands[1])
            if digit != {UNIT: 1} and digit != operands[1]:
                below = self.term(known.divide(operands[1], digit)[0])
                quotient = apply(writer.quotient, dividend, below)
                yield apply(writer.remainder, quotient, self.term(digit))
            yield apply(writer.quotient, dividend, divisor)
        yield from self._sources.get(atom, ())

    def _shared_factor(self, left: Form, right: Form) -> Form:
        known = self._known
        shared = {UNIT: gcd(*left.values(), *right.values())}
        for factor in known.factors(known.greatest(right)):
            wider = known.multiply(shared, {factor: 1})
            if not known.divide(left, wider)[1] and not known.divide(right, wider)[1]:
                shared = wider
        return shared
