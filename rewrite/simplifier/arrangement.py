"""Finding a cheap way to write a sum or a comparison, by hill climbing over equal sums.

A move trades summands between a sum and one of its operands: ``min(x + 1, y + 1)`` and
``min(x, y) + 1`` are one move apart. An e-graph would need many rounds of associativity for each.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from math import gcd
from typing import TypeAlias

from factfold.ir import Op, Term, add, apply, scale

from ..egraph.costs import Costs
from .sums import Sum, Sums, common_factor, divide, is_number, shift, without

_Move: TypeAlias = Callable[[], Sum]
"""Builds an equal sum, or raises OverflowError."""

_QUOTIENTS = (Op.DIV, Op.FLOOR_DIV)
_REMAINDERS = (Op.MOD, Op.FLOOR_MOD)
_OPPOSITE = {Op.MIN: Op.MAX, Op.MAX: Op.MIN, Op.SELECT: Op.SELECT}
_REMAINDER_OF = {Op.DIV: Op.MOD, Op.FLOOR_DIV: Op.FLOOR_MOD, Op.TRUNC_DIV: Op.TRUNC_MOD}
_EXTREMES = (Op.MIN, Op.MAX)
_MOVABLE = frozenset({*_OPPOSITE, *_REMAINDER_OF, *_REMAINDERS, Op.MUL})
_MAX_CLIMBS = 8
_MAX_MOVABLE_WIDTH = 12


def positive_divisor(term: Term, among: Container[Op] = _QUOTIENTS + _REMAINDERS) -> int:
    """Return the constant of a division on which Euclid and floor agree, or else 0."""
    if term.op in among and term.args[1].op is Op.CONST and term.sort.is_int:
        return max(int(term.args[1].payload), 0)
    return 0


class Arranger:
    """Arranges terms of one type that does not wrap.

    ``depth`` says how far down moves may reach; at 0, like terms are only collected. Every method
    raises OverflowError if even that needs a constant that does not fit.
    """

    def __init__(self, sums: Sums, costs: Costs, *, floor: bool) -> None:
        self.sums = sums
        self._costs = costs
        self.divisions = (Op.FLOOR_DIV, Op.FLOOR_MOD) if floor else (Op.DIV, Op.MOD)
        self._div, self._mod = self.divisions
        self._known: dict[Hashable, Term] = {}

    def arrange(self, total: Sum, depth: int, comparison: Op | None = None) -> Term:
        """Return a term for ``total``, or for its comparison (``<``, ``==`` or ``!=``) with 0."""
        key = (frozenset(total.items()), depth, comparison)
        if key not in self._known:
            self._known[key] = self._climb(total, depth, comparison)
        return self._known[key]

    def _climb(self, total: Sum, depth: int, comparison: Op | None) -> Term:
        write = partial(self.sums.write_comparison, comparison) if comparison else self.sums.write
        best = write(total)
        for _ in range(_MAX_CLIMBS if depth and len(total) <= _MAX_MOVABLE_WIDTH else 0):
            start = best
            if comparison is Op.LT and not is_number(total):
                total = divide(total, common_factor(total))
            for move in list(self._moves(total, depth - 1, comparison)):
                with suppress(OverflowError):
                    moved = move()
                    if self._costs(term := write(moved)) < self._costs(best):
                        best, total = term, moved
            if best is start:
                break
        return best

    def _moves(self, total: Sum, depth: int, comparison: Op | None) -> Iterator[_Move]:
        for term, k in total.items():
            if term is None or term.op not in _MOVABLE:
                continue
            rest = without(total, term)
            if term.op in _OPPOSITE:
                yield from self._choice_moves(term, k, rest, depth, bool(comparison) or k < 0)
                yield from self._clamp_moves(term, k, rest, depth)
            elif term.op is Op.MUL:
                yield from (partial(self._gather, total, factor, depth) for factor in term.args)
            elif positive_divisor(term) and term.op in _REMAINDERS:
                yield from self._remainder_moves(term, k, rest, depth)
            elif divisor := positive_divisor(term):
                yield from self._quotient_moves(term, k, rest, depth)
                if comparison is Op.LT and abs(k) == 1:
                    yield partial(self._multiply_out, term.args[0], divisor, k, rest)
            elif term.op in _REMAINDER_OF and term.args[1].op is Op.CONST:
                if (c := term.args[1].payload) and k % c == 0:
                    yield partial(self._left_over, term, k // c, rest)
        if comparison is Op.LT:
            for size in {abs(k) for term, k in total.items() if term is not None} - {1}:
                yield from (partial(self._divide_out, total, size, sign, depth) for sign in (1, -1))

    # k*min(a, b) + rest, and the same for max and select.

    def _choice_moves(
        self, term: Term, k: int, rest: Sum, depth: int, may_be_free: bool
    ) -> Iterator[_Move]:
        """``may_be_free`` says that a constant outside the choice may cost nothing."""
        left, right = map(self.sums.read, term.args[-2:])
        for pushed in dict.fromkeys((1, k)):
            a, b, times = scale(left, pushed), scale(right, pushed), k // pushed
            op = term.op if pushed > 0 else _OPPOSITE[term.op]
            inward: Sum = {}
            for summand in without(a | b, None):
                shifts = _shifts(a.get(summand, 0), b.get(summand, 0), rest.get(summand, 0), times)
                inward[summand] = max(shifts, key=shifts.count)
            shifts = _shifts(a.get(None, 0), b.get(None, 0), rest.get(None, 0), times)
            for amount in dict.fromkeys(shifts):
                moved = add({}, inward | {None: amount})
                arms = add(a, moved), add(b, moved)
                outside = add(rest, moved, -times)
                is_shift = len(moved) == (None in moved) and pushed == 1
                if not is_shift or _saves_constant((a, b, rest), (*arms, outside), may_be_free):
                    yield partial(self._choice, op, term, arms, times, outside, depth)
                factor = gcd(*arms[0].values(), *arms[1].values())
                if not any(_adds_a_term(arm) for arm in arms):
                    factor = -factor
                if factor not in (0, 1) and pushed == 1:
                    arms = divide(arms[0], factor), divide(arms[1], factor)
                    turned = op if factor > 0 else _OPPOSITE[op]
                    yield partial(self._choice, turned, term, arms, times * factor, outside, depth)

    def _clamp_moves(self, term: Term, k: int, rest: Sum, depth: int) -> Iterator[_Move]:
        """Two extremes that turn a constant apart, in opposite directions, make one clamp."""
        for other, times in rest.items() if term.op in _EXTREMES else ():
            if other is not None and other.op in _EXTREMES:
                for (base, sign, gap), (more, turn, later) in product(
                    self._hinges(term), self._hinges(other)
                ):
                    width = add(later, gap, -1)
                    if k * sign == -times * turn and is_number(width) and width.get(None, 0) > 0:
                        outside = add(add(without(rest, other), base, k), more, times)
                        yield partial(self._clamp, gap, width, times * turn, outside, depth)

    def _hinges(self, term: Term) -> list[tuple[Sum, int, Sum]]:
        """Return both ways of writing a min or max as ``base + sign*min(gap, 0)``."""
        left, right = map(self.sums.read, term.args)
        return [
            (b, 1, add(a, b, -1)) if term.op is Op.MIN else (a, -1, add(a, b, -1))
            for a, b in ((left, right), (right, left))
        ]

    def _clamp(self, gap: Sum, width: Sum, k: int, rest: Sum, depth: int) -> Sum:
        capped = apply(Op.MIN, self.arrange(scale(gap, -1), 0), self.sums.write(width))
        clamp = add(rest, self.sums.read(apply(Op.MAX, capped, 0)), k)
        return self.sums.read(self.arrange(clamp, depth + 1)) if is_number(rest) else clamp

    def _choice(
        self, op: Op, like: Term, arms: tuple[Sum, Sum], k: int, rest: Sum, depth: int
    ) -> Sum:
        gap = add(*arms, -1)
        if not gap or (is_number(gap) and op is not Op.SELECT):
            return add(rest, arms[(gap.get(None, 0) > 0) == (op is Op.MIN)], k)
        operands = [self.arrange(arm, depth) for arm in arms]
        if op is not Op.SELECT and is_number(arms[0]):
            operands.reverse()
        return add(rest, {apply(op, *like.args[:-2], *operands): k})

    # k*(n/c) + rest and k*(n % c) + rest, for a positive constant c.

    def _quotient_moves(self, term: Term, k: int, rest: Sum, depth: int) -> Iterator[_Move]:
        n, c = self.sums.read(term.args[0]), positive_divisor(term)
        whole = {part: -times // c for part, times in without(n, None).items() if times % c == 0}
        free = {part: times for part, times in whole.items() if part in rest or abs(times) == 1}
        choices = (part for part in n if part is not None and part.op in _OPPOSITE)
        inside = {
            part for each in choices for arm in each.args[-2:] for part in self.sums.read(arm)
        }
        joined = {
            part: m // k
            for part, m in without(rest, None).items()
            if (part in n or part in inside) and m % k == 0
        }
        amounts = [0, -(n.get(None, 0) // c)]
        if rest.get(None, 0) % k == 0 and self._is_modest(rest.get(None, 0) * c):
            amounts.append(rest.get(None, 0) // k)
        for inward in {frozenset(s.items()): s for s in ({}, whole, free, joined)}.values():
            for amount in dict.fromkeys(amounts):
                if (moved := shift(inward, amount)) or gcd(c, common_factor(n)) > 1:
                    outside = add(rest, moved, -k)
                    yield partial(self._quotient, add(n, moved, c), c, k, outside, depth)
        if k < 0:
            flipped = shift(scale(n, -1), c - 1)
            yield partial(self._quotient, flipped, c, -k, rest, depth)
            if (amount := amounts[-1]) and amounts[2:]:
                outside = shift(rest, -amount * k)
                yield partial(self._quotient, shift(flipped, -amount * c), c, -k, outside, depth)
        if k % c == 0:
            yield partial(self._remainder, n, c, -k // c, add(rest, n, k // c), depth)
        for other, times in rest.items():
            if other is not None and other.op in _QUOTIENTS and times == -k:
                if positive_divisor(other) == c:
                    yield partial(self._difference, n, other, k, without(rest, other), depth)
        yield from self._nested_moves(n, c, k, rest, depth)

    def _difference(self, n: Sum, other: Term, k: int, rest: Sum, depth: int) -> Sum:
        """Write ``n/c - m/c`` as ``(n - m + m % c)/c``, in which much may cancel."""
        m, c = self.sums.read(other.args[0]), positive_divisor(other)
        gap = self._remainder(m, c, 1, add(n, m, -1), depth)
        if k < 0 and not rest:
            gap, k = add({None: c - 1}, gap, -1), -k
        return self._quotient(gap, c, k, rest, depth)

    def _left_over(self, quotient: Term, k: int, rest: Sum) -> Sum:
        """Write ``k*c*(n/c)`` as ``k*(n - n % c)``, for any kind of division and any ``c``."""
        remainder = apply(_REMAINDER_OF[quotient.op], *quotient.args)
        return add(rest, add(self.sums.read(quotient.args[0]), {remainder: -1}), k)

    def _nested_moves(self, n: Sum, c: int, k: int, rest: Sum, depth: int) -> Iterator[_Move]:
        """Merge the division with one in its dividend, or carry it into the arms of a choice."""
        for inner, times in n.items():
            if inner is not None and times == 1 and inner.op in _QUOTIENTS:
                if divisor := positive_divisor(inner):
                    merged = add(self.sums.read(inner.args[0]), without(n, inner), divisor)
                    yield partial(self._quotient, merged, c * divisor, k, rest, depth)
            elif inner is not None and inner.op in _OPPOSITE:
                arms = [add(without(n, inner), self.sums.read(a), times) for a in inner.args[-2:]]
                if all(common_factor(arm) % c == 0 for arm in arms):
                    op = inner.op if times > 0 else _OPPOSITE[inner.op]
                    quotients = divide(arms[0], c), divide(arms[1], c)
                    yield partial(self._choice, op, inner, quotients, k, rest, depth)

    def _remainder_moves(self, term: Term, k: int, rest: Sum, depth: int) -> Iterator[_Move]:
        n, c = self.sums.read(term.args[0]), positive_divisor(term)
        yield partial(self._remainder, n, c, k, rest, depth)
        if (factor := gcd(c, common_factor(n))) > 1:
            outside = shift(rest, k * (n.get(None, 0) % factor))
            yield partial(
                self._remainder, divide(n, factor), c // factor, k * factor, outside, depth
            )
        if k < 0 or rest.get(None):
            flipped = shift(scale(n, -1), c - 1)
            yield partial(self._remainder, flipped, c, -k, shift(rest, k * (c - 1)), depth)
        if rest:
            yield partial(self._quotient, n, c, -k * c, add(rest, n, k), depth)

    def _quotient(self, n: Sum, c: int, k: int, rest: Sum, depth: int) -> Sum:
        factor = gcd(c, common_factor(n))
        n, c = divide(n, factor), c // factor
        if c == 1:
            return add(rest, n, k)
        return add(rest, {apply(self._div, self.arrange(n, depth), self.sums.number(c)): k})

    def _remainder(self, n: Sum, c: int, k: int, rest: Sum, depth: int) -> Sum:
        for inner, times in list(n.items()):
            if inner is not None and inner.op in _REMAINDERS:
                if (period := positive_divisor(inner)) and period * times % c == 0:
                    n = add(n, add(self.sums.read(inner.args[0]), {inner: -1}), times)
        n = {part: _residue(times, c) for part, times in n.items() if times % c}
        if is_number(n):
            return shift(rest, k * (n.get(None, 0) % c))
        return add(rest, {apply(self._mod, self.arrange(n, depth), self.sums.number(c)): k})

    def _is_modest(self, value: int) -> bool:
        """Tell whether a new constant leaves the values around it room below the type's limit."""
        return abs(value) <= self.sums.sort.max >> 8

    # Products, and moves that keep only the sign of a sum.

    def _gather(self, total: Sum, factor: Term, depth: int) -> Sum:
        """Write every multiple of ``factor`` as one product."""
        cofactor: Sum = {}
        rest: Sum = {}
        for term, k in total.items():
            if term is factor:
                cofactor = shift(cofactor, k)
            elif term is not None and term.op is Op.MUL and any(a is factor for a in term.args):
                cofactor = add(cofactor, self.sums.read(term.args[term.args[0] is factor]), k)
            else:
                rest[term] = k
        return add(rest, self.sums.read(apply(Op.MUL, self.arrange(cofactor, depth), factor)))

    def _multiply_out(self, dividend: Term, c: int, sign: int, rest: Sum) -> Sum:
        """Return a sum without the division that is negative where ``sign*(n/c) + rest`` is."""
        product = add(scale(rest, c), self.sums.read(dividend), sign)
        return product if sign > 0 else shift(product, c - 1)

    def _divide_out(self, total: Sum, c: int, sign: int, depth: int) -> Sum:
        """Return ``total/c``, which is negative where ``total`` is; ``sign`` is its dividend's."""
        whole = {term: k // c for term, k in without(total, None).items() if k % c == 0}
        n = add(total, whole, -c)
        if sign < 0:
            n = add({None: c - 1}, n, -1)
        times = n.get(None, 0) // c
        return self._quotient(shift(n, -times * c), c, sign, shift(whole, sign * times), depth)


def _shifts(left: int, right: int, outside: int, times: int) -> list[int]:
    """Return the amounts that, moved into both arms, clear a summand from one of three places."""
    shifts = [-left, -right, *([outside // times] if outside % times == 0 else [])]
    return [0, *shifts] if 0 not in shifts else sorted(shifts, key=bool)


def _adds_a_term(total: Sum) -> bool:
    return any(k > 0 and term is not None for term, k in total.items())


def _saves_constant(before: Sequence[Sum], after: Sequence[Sum], may_be_free: bool) -> bool:
    """Tell whether moving a constant among two arms and their outside may need fewer nodes."""
    saved = 0
    for place, (old, new) in enumerate(zip(before, after, strict=True)):
        if place == 2 or not is_number(old):
            is_free = may_be_free if place == 2 else not _adds_a_term(old) or _may_absorb(old)
            saved += (None in old) - (None in new and (None in old or not is_free))
    return saved > 0


def _may_absorb(total: Sum) -> bool:
    return any(term is not None and term.op in _MOVABLE for term in total)


def _residue(value: int, modulus: int) -> int:
    """Return a small number that is congruent to ``value``, keeping one that is small already."""
    if value % modulus == modulus - 1 and modulus > 2 and value != modulus - 1:
        return -1
    return value if abs(value) < modulus and modulus > 2 else value % modulus
