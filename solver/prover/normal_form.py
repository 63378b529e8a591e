"""The first tier: a term as a linear sum of atoms.

The form has exactly the term's value. A truth value is 1 or 0, and a type that wraps subtracts the
multiple of its period that brings the result into range. What the form cannot express (floats,
calls, most bit operations) becomes a leaf, of which only the range is known.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from math import inf

from factfold.ir import COMPARISONS, DIVISIONS, HUGE, Op, Sort, Term, add, postorder, scale

from .algebra import Algebra
from .elimination import Eliminator
from .forms import ONE, UNIT, ZERO, Form, is_constant, shift, violated
from .knowledge import Knowledge

_MAX_WIDTH = 48
_SMALL_TERM = 200  # Sums in such a term cannot grow wide or large enough to be slow.
_WINNER_STEPS = 600
# Looking up a member of an enum is slow.
_CONST, _VAR, _ADD, _SUB, _MUL, _DIV = Op.CONST, Op.VAR, Op.ADD, Op.SUB, Op.MUL, Op.DIV
_MIN, _MAX, _INT32, _INT64 = Op.MIN, Op.MAX, Sort.INT32, Sort.INT64
_NEGATED = {Op.LT: Op.GE, Op.LE: Op.GT, Op.GT: Op.LE, Op.GE: Op.LT, Op.EQ: Op.NE, Op.NE: Op.EQ}
_AND = Op.AND
REFLEXIVE = frozenset({Op.EQ, Op.LE, Op.GE})
TRUNCATING = (Op.TRUNC_DIV, Op.TRUNC_MOD)
SLACK = {Op.LT: (1, -1), Op.LE: (1, 0), Op.GT: (-1, -1), Op.GE: (-1, 0), Op.EQ: (1, 0)}
"""``a op b`` holds where ``sign*(b - a) + offset`` is non-negative."""


class Normalizer(Algebra):
    """Holds the forms of the terms that it has read.

    ``winners`` names, for some min and max nodes, an arm that is worth trying to prove the result.
    """

    def __init__(self, known: Knowledge, wrapping: bool, winners: Mapping[Term, int]) -> None:
        super().__init__(known)
        self.wrapping = wrapping
        self.winners = winners
        self.forms: dict[Term, Form] = {}

    def learn(self, fact: Term) -> list[Form]:
        """Record a fact, and return forms that are all non-negative exactly where it holds."""
        self.forms, known = {}, self.known  # Earlier forms lack what has been learned since.
        self._shown.clear()
        test = fact.args[0] if fact.op is Op.NOT else fact
        op = test.op if test is fact else _NEGATED.get(test.op)
        if op not in SLACK or test.args[0].sort.is_float:
            known.learn(truth := shift(self.read(postorder(fact)), -1))
            return [truth]
        sign, offset = SLACK[op]
        left, right = test.args[::sign]
        self.read(postorder(*test.args) if left.args or right.args else test.args, test.args)
        slack = shift(add(self.forms[right], self.forms[left], -1), offset)
        if op is Op.EQ:
            known.learn_zero(slack)
            return [slack, scale(slack, -1)]
        known.learn(slack)
        return [slack]

    def unsigned_divisors(self) -> list[Term]:
        """The exact divisors that have been read and are not shown to have one sign."""
        return [
            divisor
            for node in self.forms
            if node.op in DIVISIONS and node.sort.is_signed and not node.sort.wraps
            for divisor in node.args[1:]
            if not is_constant(self.forms[divisor]) and not self.sign(self.forms[divisor])
        ]

    def unsigned_dividends(self) -> list[Term]:
        """The same for the dividends of truncating divisions, where 0 may go with either sign."""
        return [
            dividend
            for node in self.forms
            if node.op in TRUNCATING and node.sort.is_signed and not node.sort.wraps
            for dividend in node.args[:1]
            if not any(self.shows(scale(self.forms[dividend], sign)) for sign in (1, -1))
        ]

    def read(self, nodes: Sequence[Term], kept: Sequence[Term] = ()) -> Form:
        """Read terms that come after their arguments, and return the form of the last.

        The form of a sum inside a long sum may be dropped, unless that sum is ``kept``.
        """
        forms, known, wrapping = self.forms, self.known, self.wrapping
        is_plain = len(nodes) < _SMALL_TERM and not wrapping
        form = ZERO
        open_sums = _open_sums(nodes, kept) if len(nodes) >= _SMALL_TERM and not wrapping else ()
        for node in nodes:
            op, sort = node.op, node.sort
            if op is _CONST and not sort.is_float:
                forms[node] = form = {UNIT: int(node.payload)} if node.payload else ZERO
                continue
            if is_plain and (sort is _INT32 or sort is _INT64):
                # Most nodes are of these few kinds, to which nothing below applies.
                if op is _ADD or op is _SUB:
                    left, right = node.args
                    if right.op is _CONST:
                        form = shift(forms[left], right.payload if op is _ADD else -right.payload)
                    else:
                        form = add(forms[left], forms[right], 1 if op is _ADD else -1)
                    forms[node] = form
                    continue
                if (op is _MIN or op is _MAX) and node not in self.winners:
                    left, right = node.args
                    form = self.extreme(forms[left], forms[right], 1 if op is _MIN else -1)
                    forms[node] = form = known.substitute(form) if known.solved else form
                    continue
                if op is _VAR:
                    form = known.leaf(node, (sort.min, sort.max))
                    forms[node] = form = known.substitute(form) if known.solved else form
                    continue
                if (op is _MUL or op is _DIV) and (right := node.args[1]).op is _CONST:
                    if op is _MUL:
                        form = scale(forms[node.args[0]], right.payload)
                    else:
                        form = self.quotient_by(forms[node.args[0]], right.payload)
                        form = known.substitute(form) if known.solved else form
                    if op is _DIV or sum(map(abs, form.values())) < HUGE:
                        forms[node] = form
                        continue
            elif op is _AND and forms[node.args[0]] == ONE:
                forms[node] = form = forms[node.args[1]]
                continue
            elif op in REFLEXIVE and node.args[0] is node.args[1] and node.args[0].sort.is_int:
                forms[node] = form = ONE
                continue
            if node in open_sums:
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
            if Eliminator(_WINNER_STEPS).nonnegative(self.known, lead):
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


def _open_sums(nodes: Sequence[Term], kept: Sequence[Term]) -> set[Term]:
    """Return the exact sums whose one use is in a sum or comparison, where they may cancel."""
    uses = Counter(arg for node in nodes for arg in node.args)
    sums = {
        arg
        for node in nodes
        if node.op is _ADD or node.op is _SUB or node.op in COMPARISONS
        for arg in node.args
        if (arg.op is _ADD or arg.op is _SUB) and arg.sort in (_INT32, _INT64) and uses[arg] == 1
    }
    # A form from an earlier reading may be shared, so nothing may be added into it.
    return sums.intersection(nodes).difference(kept)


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
    Op.MIN: lambda on, a, b: on.extreme(a, b, 1),
    Op.MAX: lambda on, a, b: on.extreme(a, b, -1),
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
