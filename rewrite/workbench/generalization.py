"""From one example of a rewrite to the most general rule that is found to explain it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, count, islice, permutations, product
from typing import NamedTuple

import numpy as np

from factfold.ir import (
    EvaluationError,
    Op,
    Sort,
    Term,
    all_of,
    apply,
    conjuncts,
    const,
    evaluate,
    fold,
    free_variables,
    postorder,
    rebuild,
    select,
    substitute,
    tree_size,
    var,
)
from factfold.solver import Facts, Limits

from ..rules.matching import is_constant_variable
from ..rules.rule import Rule
from ..rules.verification import same_value
from .examples import Arithmetic, Equation, Values, joined, length, row_at
from .guard_search import WORK
from .guards import guard_for

_MAX_CONSTANTS = 5
_FORMULAS_EACH, _MAX_READINGS, _READINGS_TRIED = 6, 48, 3
_ROWS = 400


class Example(NamedTuple):
    """``left`` should become ``right`` where all of ``given`` holds."""

    left: Term
    right: Term
    given: tuple[Term, ...]

    def replaced(self, changes: Mapping[Term, Term]) -> "Example":
        left, right, *given = (substitute(t, changes) for t in (self.left, self.right, *self.given))
        return Example(left, right, tuple(given))

    def is_proved(self) -> bool:
        """Tell whether it is a correct rule, as it stands."""
        bound = free_variables(self.left).keys()
        if not self.left.args or not bound >= free_variables(self.right, *self.given).keys():
            return False
        return Facts(self.given).can_prove(same_value(self.left, self.right), work_limit=10 * WORK)

    def as_rule(self, name: str = "example") -> Rule:
        return Rule(name, self.left, self.right, when=all_of(self.given))


def generalize(example: Example, limits: Limits) -> Example:
    """Return a proved rule that rewrites the example, which must be proved itself."""
    example = _without_context(example)
    fresh = (f"part {number}" for number in count())
    for part in sorted(postorder(*example.left.args), key=tree_size, reverse=True):
        if part.args and part in set(postorder(example.left)) and not limits.stopped():
            wider = _with_bound_facts(example.replaced({part: var(next(fresh), part.sort)}))
            example = wider if wider.is_proved() else example
    for fact in example.given:
        wider = example._replace(given=tuple(each for each in example.given if each is not fact))
        example = wider if wider.is_proved() else example
    example = renamed(example, keep_constants=False)
    added = Example(
        _with_offsets_added(example.left), _with_offsets_added(example.right), example.given
    )
    literals = [n for n in postorder(added.left) if n.op is Op.CONST and n.sort.is_int]
    return _with_symbolic_constants(added, literals[:_MAX_CONSTANTS], limits) or example


def usable(example: Example) -> Example:
    """Return the example without the facts about names that its left side does not have."""
    return _with_bound_facts(example._replace(given=conjuncts(example.given)))


def renamed(example: Example, *, keep_constants: bool) -> Example:
    """Give the variables the usual names, in their order."""
    numbers = chain("xyzwuv", (f"x{n}" for n in count()))
    booleans, constants = chain("pqr", (f"p{n}" for n in count())), (f"c{n}" for n in count())
    names = {}
    for old in free_variables(example.left).values():
        source: Iterator[str] = booleans if old.sort is Sort.BOOL else numbers
        source = constants if keep_constants and is_constant_variable(old) else source
        names[old] = var(next(source), old.sort)
    return example.replaced(names)


def _with_bound_facts(example: Example) -> Example:
    bound = free_variables(example.left).keys()
    return example._replace(
        given=tuple(f for f in example.given if bound >= free_variables(f).keys())
    )


def _without_context(example: Example) -> Example:
    """Go down for as long as the sides differ in one operand, and those are equal by themselves."""
    left, right = example.left, example.right
    while (left.op, left.payload, len(left.args)) == (right.op, right.payload, len(right.args)):
        pairs = [(a, b) for a, b in zip(left.args, right.args, strict=True) if a is not b]
        if len(pairs) != 1 or pairs[0][0].sort is not pairs[0][1].sort:
            break
        left, right = pairs[0]
        inner = _with_bound_facts(Example(left, right, example.given))
        example = inner if inner.is_proved() else example
    return example


def _with_symbolic_constants(
    example: Example, literals: Sequence[Term], limits: Limits
) -> Example | None:
    """Put ``c0``, ``c1``, ... for the literals, and find the guard that they need."""
    symbols = {literal: var(f"c{place}", literal.sort) for place, literal in enumerate(literals)}
    point = {symbol.payload: literal.payload for literal, symbol in symbols.items()}
    if not symbols or limits.stopped():
        return None
    left = substitute(example.left, symbols)
    given = tuple(next(_readings(fact, symbols, point)) for fact in example.given)

    def assuming(right: Term) -> Term:
        return select(all_of(given), left, right) if given else left

    values = Values(Arithmetic())
    here = row_at(list(symbols.values()), point)
    near = values.neighbours(values.neighbours(here, _ROWS), _ROWS)
    rows = values.distinct(joined(near, values.rows(list(here), length(near))))

    for truth in (False, True) if left.sort is Sort.BOOL and example.right.args else ():
        # Where a test is constant, many a wrong reading agrees with it.
        rows = Equation(left, const(truth), list(here), Arithmetic()).split(rows)[1]

    def support(right: Term) -> int:
        """Count the rows, half of them near the example, at which a reading seems to hold."""
        return length(Equation(assuming(right), right, list(here), Arithmetic()).split(rows)[0])

    def reach(found: tuple[Term, Term]) -> float:
        admitted = np.count_nonzero(Arithmetic().table(rows)[found[0]])
        return float(admitted / sum(map(tree_size, found)))

    readings = list(islice(_readings(example.right, symbols, point), _MAX_READINGS))
    with np.errstate(all="ignore"):
        readings.sort(key=support, reverse=True)
        guarded = [
            (
                guard_for(
                    Rule("example", assuming(right), right), True, False, False, limits, point
                ).guard,
                right,
            )
            for right in readings[:_READINGS_TRIED]
        ]
        guarded.sort(key=reach, reverse=True)
    fallbacks = []
    for guard, right in guarded:
        if evaluate(guard, point, overflow="exact"):
            free = [old for old, new in symbols.items() if not _is_pinned(new, old, guard)]
            if len(free) < len(symbols):
                fallbacks.append(free)
            elif (general := Example(left, right, conjuncts([guard, *given]))).is_proved():
                return general
    small = [literal for literal in literals if abs(literal.payload) <= 1]
    fewer = [literal for literal in literals if literal is not (small or literals)[-1]]
    return _with_symbolic_constants(example, [*fallbacks, fewer][0], limits)


def _is_pinned(symbol: Term, literal: Term, guard: Term) -> bool:
    """A constant that can hardly have another value than 0, 1 or -1 reads better as a literal."""
    is_near = apply(Op.ABSD, abs(symbol), abs(literal)) <= 1
    return Facts(guard).can_prove(is_near | (abs(symbol) <= 1), work_limit=WORK)


def _with_offsets_added(term: Term) -> Term:
    """Write ``x - 3`` as ``x + -3``, which matches either."""

    def visit(node: Term, args: list[Term]) -> Term:
        if node.op is Op.SUB and node.sort.is_signed and args[1].op is Op.CONST:
            return args[0] + -args[1].payload if args[1].payload > 0 else rebuild(node, args)
        return rebuild(node, args)

    return fold(term, visit)


def _readings(term: Term, symbols: Mapping[Term, Term], point: Mapping[str, int]) -> Iterator[Term]:
    """Yield the term with formulas in the symbols for its literals, the simplest first."""
    literals = [n for n in postorder(term) if n.op is Op.CONST and n.sort.is_int]
    choices = []
    for literal in literals:
        names = [name for name in symbols.values() if name.sort is literal.sort]
        fitting = (each for each in _formulas(names) if _value(each, point) == literal.payload)
        found = list(islice(fitting, _FORMULAS_EACH))
        found.insert(int(literal in symbols) if abs(literal.payload) <= 1 else len(found), literal)
        choices.append(list(enumerate(found)))
    mixes = islice(product(*choices), 64 * _MAX_READINGS)
    for mix in sorted(mixes, key=lambda mix: sum(rank for rank, _ in mix)):
        yield substitute(term, {old: new for old, (_, new) in zip(literals, mix, strict=True)})


def _formulas(names: Sequence[Term]) -> Iterator[Term]:
    def pairs(a: Term, b: Term) -> list[Term]:
        ordered = [a - b, a / b, apply(Op.MOD, a, b)]
        either_way = [apply(op, a, b) for op in (Op.ADD, Op.MUL, Op.MIN, Op.MAX)]
        return either_way * (str(a) < str(b)) + ordered

    twos = [each for a, b in permutations(names, 2) for each in pairs(a, b)]
    yield from (*names, *twos)
    yield from (each for a in names for each in (0 - a, a + 1, a - 1, a + a, a * a))
    for a, b, c in permutations(names, 3):
        yield from (apply(Op.MOD, a - b, c), a * b + c, a + b - c, (a - b) / c, (a + b) / c)
    yield from (each for two in twos for each in (two + 1, two - 1, 0 - two))


def _value(formula: Term, point: Mapping[str, int]) -> object:
    with suppress(EvaluationError):
        return evaluate(formula, point)
    return None
