"""Reduction orders: if every rule makes its term smaller in one, rewriting ends."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from factfold.ir import Op, Term, UsageError, fold

from ..egraph.costs import Costs, OperatorCosts
from ..rules.matching import commutes, constant_parts, is_constant_variable

Measure: TypeAlias = "str | Op | OperatorCosts | Iterable[str | Op]"
Order: TypeAlias = "Measure | list[Measure] | tuple[Measure, ...]"

_Comparison: TypeAlias = Callable[[Term, Term], int]
"""Gives 1 if every instance of a rule goes down, 0 if none goes up, and else -1."""

_NOTHING: dict[Op | str, float] = dict.fromkeys(Op, 0)


def as_order(order: Order, functions: set[str]) -> Callable[[Term, Term], bool]:
    """Return a test of whether a pattern is above its result, by the first measure that differs."""
    measures = list(order) if isinstance(order, list | tuple) else [order]
    if not measures:
        raise UsageError("order needs at least one measure, such as 'size'")
    if any(map(_precedence, measures[:-1])):
        raise UsageError("order: a precedence must be the last measure")
    try:
        comparisons = [_comparison(measure, functions) for measure in measures]
    except UsageError as error:
        raise UsageError(str(error).replace("costs", "order", 1)) from None

    def is_above(pattern: Term, result: Term) -> bool:
        return next(filter(None, (compare(pattern, result) for compare in comparisons)), 0) > 0

    return is_above


def _precedence(measure: Measure) -> list[str]:
    words = measure.split() if isinstance(measure, str) else []
    return words[::2] if len(words) > 2 and len(words) % 2 and set(words[1::2]) == {">"} else []


def _comparison(measure: Measure, functions: set[str]) -> _Comparison:
    if names := _precedence(measure):
        ranks = {name: len(names) - place for place, name in enumerate(names)}
        return partial(_by_paths, Costs(_NOTHING | ranks, functions, allows_zero=True))
    if measure == "size" or isinstance(measure, Mapping):
        weights = measure if isinstance(measure, Mapping) else None
        return partial(_by_weight, Costs(weights, functions, allows_zero=True))
    counted = (
        [measure] if isinstance(measure, str) or not isinstance(measure, Iterable) else measure
    )
    return partial(
        _by_weight, Costs(_NOTHING | dict.fromkeys(counted, 1), functions, allows_zero=True)
    )


def _by_weight(costs: Costs, pattern: Term, result: Term) -> int:
    """As in a Knuth-Bendix order, no variable may become more frequent."""

    def tally(part: Term, computed: list[Term]) -> Counter[Term | None]:
        def visit(node: Term, operands: list[Counter[Term | None]]) -> Counter[Term | None]:
            if is_constant_variable(node) or node in set(computed):
                return Counter({None: costs.weights[Op.CONST]})
            if node.op is Op.VAR:
                return Counter({node: 1, None: lightest})
            return sum(operands, Counter({None: costs.weight(node)}))

        return fold(part, visit)

    lightest = min(
        *(costs.weights[op] for op in (Op.CONST, Op.VAR, Op.CALL)), *costs.functions.values()
    )
    saved = tally(pattern, [])
    saved.subtract(tally(result, constant_parts(result)))
    return -1 if min(saved.values(), default=0) < 0 else int(saved[None] > 0)


class _Tree(NamedTuple):
    """A term in which all constants are one symbol, and commutative operands are sorted."""

    head: str
    rank: float = 0
    operands: tuple["_Tree", ...] = ()
    commutes: bool = False


_CONSTANT = _Tree("constant", -1)


def _by_paths(ranks: Costs, pattern: Term, result: Term) -> int:
    """The recursive path order: operands that commute are compared as multisets, others in turn."""

    def tree(part: Term, computed: list[Term]) -> _Tree:
        def visit(node: Term, operands: list[_Tree]) -> _Tree:
            if node.op is Op.CONST or is_constant_variable(node) or node in set(computed):
                return _CONSTANT
            listed = sorted(operands) if commutes(node) else operands
            head = f"{node.op.name} {node.payload}/{len(listed)}"
            return _Tree(head, ranks.weight(node), tuple(listed), commutes(node))

        return fold(part, visit)

    @cache
    def is_above(left: _Tree, right: _Tree) -> bool:
        if any(each == right or is_above(each, right) for each in left.operands):
            return True
        if left.head.startswith("VAR") or right.head.startswith("VAR"):
            return False
        if not all(is_above(left, each) for each in right.operands):
            return False
        if left.head != right.head:
            return left.rank > right.rank
        if left.commutes:
            ours, theirs = Counter(left.operands), Counter(right.operands)
            gone, new = ours - theirs, theirs - ours
            return bool(gone) and all(any(is_above(a, b) for a in gone) for b in new)
        pairs = zip(left.operands, right.operands, strict=True)
        return next((is_above(a, b) for a, b in pairs if a != b), False)

    return 1 if is_above(tree(pattern, []), tree(result, constant_parts(result))) else -1
