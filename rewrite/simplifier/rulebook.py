"""The rules of one simplification, and those among them that can lower a cost at once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from factfold.ir import Op, Sort, Term, fold, postorder

from ..rules.index import RuleIndex
from ..rules.matching import (
    Instance,
    claimed_sorts,
    constant_parts,
    instance_of,
    is_constant_variable,
)
from ..rules.rule import Rule
from ..rules.shipped import holds_when_wrapping, shipped_rules


class Rulebook:
    """``reducing`` holds the instances that may gain; the e-graph uses all of them."""

    def __init__(self, instances: tuple[Instance, ...], weights: Mapping[Op, float]) -> None:
        self.instances = instances
        self.reducing = RuleIndex(each for each in instances if _may_gain(each, weights))


@lru_cache(maxsize=64)
def rulebook_for(
    extra: tuple[Rule, ...],
    sorts: frozenset[Sort],
    weights: tuple[tuple[Op, float], ...],
    wrapping: bool,
    foreign: frozenset[Op],
) -> Rulebook:
    """Return the shipped and the extra rules that can match a term made of ``sorts``.

    An operator that has no weight weighs 1. Shipped rules about the ``foreign`` kinds of division
    are left out: they could match another kind, and would bring in a spelling that the term lacks.
    """
    shipped = (
        rule
        for rule in shipped_rules()
        if (not wrapping or holds_when_wrapping(rule))
        and foreign.isdisjoint(node.op for node in postorder(rule.pattern))
    )
    instances = (
        instance_of(rule, sort)
        for rule in (*extra, *shipped)
        for sort in claimed_sorts(rule)
        if sort in sorts or sort is claimed_sorts(rule)[0]
    )
    return Rulebook(tuple(each for each in instances if each.sorts <= sorts), dict(weights))


def _may_gain(instance: Instance, weights: Mapping[Op, float]) -> bool:
    saved = _savings(instance)
    gain = sum(weights.get(item, 1) * count for item, count in saved if isinstance(item, Op))
    return gain > 0 or any(count > 0 for item, count in saved if isinstance(item, Term))


@lru_cache(maxsize=1 << 14)
def _savings(instance: Instance) -> list[tuple[Op | Term, int]]:
    saved = _tally(instance.pattern, ())
    saved.subtract(_tally(instance.result, constant_parts(instance.result)))
    return list(saved.items())


def _tally(part: Term, computed: Sequence[Term]) -> Counter[Op | Term]:
    """Count a pattern's operators and constants by kind, and its other variables one by one."""
    constants = set(computed)

    def visit(node: Term, operands: list[Counter[Op | Term]]) -> Counter[Op | Term]:
        if node in constants or is_constant_variable(node):
            return Counter([Op.CONST])
        total = Counter[Op | Term]([node if node.op is Op.VAR else node.op])
        for operand in operands:
            total.update(operand)
        return total

    return fold(part, visit)
