"""Seeded random terms over every operator and type, for comparison with independent oracles."""

import itertools
from random import Random

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    ROUNDINGS,
    EvaluationError,
    Op,
    Sort,
    apply,
    cast,
    const,
    evaluate,
    free_variables,
    reinterpret,
    select,
    var,
)

INTEGERS = [sort for sort in Sort if sort.is_int]
ORDERED_COMPARISONS = [op for op in Op if op in COMPARISONS]
ORDERED_DIVISIONS = [op for op in Op if op in DIVISIONS]
LINEAR = [Op.ADD, Op.SUB, Op.MIN, Op.MAX]
BITWISE = [Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.SHL, Op.SHR]
ON_FLOATS = [*LINEAR, Op.MUL, Op.DIV, Op.MOD, Op.ABSD]


class RandomTerms(Random):
    def integer(self, sort):
        if self.random() < 0.1:
            return self.choice([sort.min, sort.min + 1, sort.max - 1, sort.max])
        return sort.wrap(self.choice([0, 1, 1, 2, 2, 3, 4, 4, 5, 7, 8, 16, -1, -2, -3, -4]))

    def number(self, sort, depth, names="xy"):
        if depth <= 0 or self.random() < 0.1:
            if self.random() < 0.25:
                return const(self.integer(sort), sort)
            return var(self.choice(names), sort)
        a, b = self.number(sort, depth - 1, names), self.number(sort, depth - 2, names)
        literal = const(self.integer(sort), sort)
        kind = self.random()
        if kind < 0.42:
            return apply(self.choice(LINEAR), *self.sample([a, b], 2))
        if kind < 0.54:
            return a * self.choice([literal, literal, b])
        if kind < 0.80:
            return apply(self.choice(ORDERED_DIVISIONS), a, self.choice([literal, literal, b]))
        if kind < 0.86:
            return select(self.condition(sort, depth - 2, names), a, b)
        if kind < 0.92:
            return apply(self.choice(BITWISE), a, self.choice([literal, literal, b]))
        other = cast(self.choice([*INTEGERS, Sort.BOOL]), a)
        changes = [other, ~other, abs(a), apply(Op.ABSD, a, b)]
        return reinterpret(sort, abs(a)) if kind > 0.99 else cast(sort, self.choice(changes))

    def condition(self, sort, depth, names="xy"):
        if depth > 1 and self.random() < 0.25:
            a, b = (self.condition(sort, depth - 1, names) for _ in range(2))
            return self.choice([a & b, a | b, ~a | b, ~(a & b), a == b])
        a, b = self.number(sort, depth, names), self.number(sort, depth - self.randrange(3), names)
        return apply(self.choice(ORDERED_COMPARISONS), a, b)

    def float_operation(self, sort):
        x, y = var("x", sort), var("y", sort)
        bits = Sort.UINT32 if sort.bits == 32 else Sort.INT64
        choices = [apply(op, x, y) for op in (*ON_FLOATS, *ORDERED_COMPARISONS)]
        choices += [apply(op, x) for op in Op if op in ROUNDINGS or op is Op.ABS]
        choices += [cast(target, x) for target in Sort] + [reinterpret(bits, x)]
        choices += [cast(sort, var("x", source)) for source in Sort]
        return self.choice([*choices, reinterpret(sort, var("x", bits))])


def box(names, sort, low, high):
    """Facts that keep each name in a range."""
    return [fact for name in names for fact in (var(name, sort) >= low, var(name, sort) <= high)]


def points(terms, low, high):
    names = list(free_variables(*terms))
    for values in itertools.product(range(low, high + 1), repeat=len(names)):
        yield dict(zip(names, values, strict=True))


def value_at(term, point, wrapping=False):
    """The value over unbounded integers, or None where it is undefined."""
    try:
        return evaluate(term, point, overflow="wrap" if wrapping else "exact")
    except EvaluationError:
        return None
