"""The first tier: a term as a linear sum of atoms.

The form has exactly the term's value. A truth value is 1 or 0, and a type that wraps subtracts the
multiple of its period that brings the result into range. What the form cannot express (floats,
calls, most bit operations) becomes a leaf, of which only the range is known.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from math import inf

from factfold.ir import COMPARISONS, HUGE, Op, Sort, Term, add, scale

from .algebra import Algebra
from .forms import ONE, UNIT, ZERO, Form, is_constant, violated
from .knowledge import Knowledge

_MAX_WIDTH = 48
_SMALL_TERM = 200  # Sums in such a term cannot grow wide or large enough to be slow.
_WINNER_STEPS = 600
# Looking up a member of an enum is slow.
_CONST, _VAR, _ADD, _SUB, _INT32, _INT64 = Op.CONST, Op.VAR, Op.ADD, Op.SUB, Sort.INT32, Sort.INT64


class Normalizer(Algebra):
    """Holds the forms of the terms that it has read.

    ``winners`` names, for some min and max nodes, an arm that is worth trying to prove the result.
    """

    def __init__(self, known: Knowledge, wrapping: bool, winners: Mapping[Term, int]) -> None:
        self.known = known
        self.wrapping = wrapping
        self.winners = winners
        self.forms: dict[Term, Form] = {}

    def read(self, nodes: Sequence[Term]) -> Form:
        """Read terms that come after their arguments, and return the form of the last."""
        forms, known, wrapping = self.forms, self.known, self.wrapping
        is_plain = len(nodes) < _SMALL_TERM and not wrapping and not known.solved
        form = ZERO
        open_sums = _open_sums(nodes) if len(nodes) >= _SMALL_TERM and not wrapping else ()
        for node in nodes:
            op, sort = node.op, node.sort
            if op is _CONST and not sort.is_float:
                form = {UNIT: int(node.payload)} if node.payload else ZERO
            elif is_plain and (op is _ADD or op is _SUB) and (sort is _INT32 or sort is _INT64):
                left, right = node.args  # Most nodes: nothing below applies to them.
                form = add(forms[left], forms[right], 1 if op is _ADD else -1)
            elif node in open_sums:
                form = self._accumulate(node, open_sums)
            else:
                found = None if op is _VAR else self.interpret(node)
                if found is None:
                    form = self.leaf(node)
                elif sort.wraps or (wrapping and sort.is_int):
                    form = self.wrapped(found, sort.min, sort.max)
                else:
                    form = found
                if known.solved:
                    form = known.substitute(form)
                if len(form) > _MAX_WIDTH and len(nodes) >= _SMALL_TERM:
                    # A sum may grow wider, so that t + 1 is not named while t is left open.
                    if len(form) > 2 * _MAX_WIDTH or (op is not _ADD and op is not _SUB):
                        form = self.named(form)
            forms[node] = form
        return form

    def _accumulate(self, node: Term, open_sums: Container[Term]) -> Form:
        """Add into an operand's form where nothing else reads it, so that long sums stay linear."""
        (left, right), forms = node.args, self.forms
        if node.op is _ADD and len(forms[right]) > len(forms[left]):
            left, right = right, left
        total = forms.pop(left) if left in open_sums else forms[left].copy()
        for atom, coefficient in forms[right].items():
            total[atom] = total.get(atom, 0) + (coefficient if node.op is _ADD else -coefficient)
            if not total[atom]:
                del total[atom]
        return total

    def interpret(self, node: Term) -> Form | None:
        """The form of a node before it wraps, if it has one."""
        op, args, forms = node.op, node.args, self.forms
        if not args or node.sort.is_float or args[-1].sort.is_float:
            return None
        if node in self.winners:
            winner, loser = forms[args[self.winners[node]]], forms[args[1 - self.winners[node]]]
            lead = add(winner, loser, -1) if op is Op.MAX else add(loser, winner, -1)
            if self.shows(lead, _WINNER_STEPS):
                return winner
        try:
            if rule := _BINARY.get(op):
                form = rule(self, forms[args[0]], forms[args[1]])
            else:
                form = self._other(node, *[forms[arg] for arg in args])
        except OverflowError:
            return None
        for coefficient in (form or ZERO).values():
            if not -HUGE < coefficient < HUGE:
                return None
        return form

    def leaf(self, node: Term) -> Form:
        sort = node.sort
        may_overflow = (
            sort.is_int and not (sort.wraps or self.wrapping) and node.op not in _IN_RANGE
        )
        return self.known.leaf(node, (-inf, inf) if may_overflow else (sort.min, sort.max))

    def _other(self, node: Term, first: Form, *others: Form) -> Form | None:
        op, sort, source = node.op, node.sort, node.args[0].sort
        if op is Op.NOT:
            return add(ONE, first, -1)
        if op is Op.SELECT:
            return self.select(first, *others)
        if op is Op.ABS:
            return self.absolute(first)
        if op is Op.BIT_NOT:
            return violated(first)
        if op is Op.CAST or op is Op.REINTERPRET:
            widens = source is Sort.INT32 and sort is Sort.INT64
            return first if widens or sort.wraps else self.wrapped(first, sort.min, sort.max)
        if op is Op.SHL or op is Op.SHR:
            amount = others[0].get(UNIT, 0)
            if not is_constant(others[0]) or abs(amount) >= sort.bits:
                return None
            if (amount >= 0) == (op is Op.SHL):
                return scale(first, 1 << abs(amount))
            return self.quotient_by(first, 1 << abs(amount))
        if op is Op.BIT_AND:
            for value, mask in ((first, others[0]), (others[0], first)):
                if (
                    is_constant(mask)
                    and (period := mask.get(UNIT, 0) + 1) > 0
                    and period.bit_count() == 1
                ):
                    return add(value, self.quotient_by(value, period), -period)
        return None


def _open_sums(nodes: Sequence[Term]) -> set[Term]:
    """Return the exact sums whose one use is in a sum or comparison, where they may cancel."""
    uses = Counter(arg for node in nodes for arg in node.args)
    return {
        arg
        for node in nodes
        if node.op is _ADD or node.op is _SUB or node.op in COMPARISONS
        for arg in node.args
        if (arg.op is _ADD or arg.op is _SUB) and arg.sort in (_INT32, _INT64) and uses[arg] == 1
    }


_IN_RANGE = frozenset({Op.VAR, Op.CALL, Op.REINTERPRET})
_Rule = Callable[[Algebra, Form, Form], Form | None]


def _remainder_of(quotient: Callable[[Algebra, Form, Form], Form]) -> _Rule:
    return lambda on, a, b: on.remainder(a, b, quotient(on, a, b))


_BINARY: dict[Op, _Rule] = {
    Op.ADD: lambda on, a, b: add(a, b),
    Op.SUB: lambda on, a, b: add(a, b, -1),
    Op.MUL: lambda on, a, b: on.known.multiply(a, b),
    Op.DIV: Algebra.quotient,
    Op.FLOOR_DIV: Algebra.floor_quotient,
    Op.TRUNC_DIV: Algebra.truncated_quotient,
    Op.MOD: _remainder_of(Algebra.quotient),
    Op.FLOOR_MOD: _remainder_of(Algebra.floor_quotient),
    Op.TRUNC_MOD: _remainder_of(Algebra.truncated_quotient),
    Op.MIN: Algebra.minimum,
    Op.MAX: Algebra.maximum,
    Op.ABSD: lambda on, a, b: on.absolute(add(a, b, -1)),
    Op.EQ: lambda on, a, b: on.is_zero(add(a, b, -1)),
    Op.NE: lambda on, a, b: add(ONE, on.is_zero(add(a, b, -1)), -1),
    Op.LT: lambda on, a, b: on.nonnegative(add(violated(a), b)),
    Op.LE: lambda on, a, b: on.nonnegative(add(b, a, -1)),
    Op.GT: lambda on, a, b: on.nonnegative(add(violated(b), a)),
    Op.GE: lambda on, a, b: on.nonnegative(add(a, b, -1)),
    Op.AND: lambda on, a, b: on.select(a, b, ZERO),
    Op.OR: lambda on, a, b: on.select(a, ONE, b),
}
