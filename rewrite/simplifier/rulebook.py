"""The rules that apply to one set of types, indexed for the bottom-up pass."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from factfold.ir import Op, Sort, Term, fold

from ..rules.matching import (
    Instance,
    claimed_sorts,
    commutes,
    constant_parts,
    instance_of,
    is_constant_variable,
)
from ..rules.rule import Rule
from ..rules.shipped import holds_when_wrapping, shipped_rules


class Rulebook:
    """The instances of some rules, and those among them that are worth trying at a node."""

    def __init__(self, instances: tuple[Instance, ...], weights: Mapping[Op, float]) -> None:
        self.instances = instances
        self._reducing: dict[Op, list[tuple[Instance, bool]]] = {}
        self._by_shape: dict[Hashable, list[tuple[Instance, bool]]] = {}
        for instance in instances:
            saved = _tally(instance.pattern, ())
            saved.subtract(_tally(instance.result, constant_parts(instance.result)))
            dropped = [count for item, count in saved.items() if isinstance(item, Term)]
            gain = sum(
                weights[op] * saved[op] for op in saved if isinstance(op, Op) and op in weights
            )
            if gain > 0 or max(dropped, default=0) > 0:
                always_cheaper = gain > 0 and min(dropped, default=0) >= 0
                entries = self._reducing.setdefault(instance.pattern.op, [])
                entries.append((instance, always_cheaper))

    def candidates(self, term: Term) -> list[tuple[Instance, bool]]:
        """Return the rules that may match ``term`` and lower its cost, and whether each must."""
        shape = (term.op, term.sort, *[arg.op for arg in term.args])
        if shape not in self._by_shape:
            entries = self._reducing.get(term.op, ())
            self._by_shape[shape] = [entry for entry in entries if _fits(entry[0].pattern, term)]
        return self._by_shape[shape]


@lru_cache(maxsize=64)
def rulebook_for(
    extra: tuple[Rule, ...],
    sorts: frozenset[Sort],
    weights: tuple[tuple[Op, float], ...],
    wrapping: bool,
) -> Rulebook:
    """Return the shipped and the extra rules that can match a term made of ``sorts``."""
    shipped = (rule for rule in shipped_rules() if not wrapping or holds_when_wrapping(rule))
    instances = (
        instance_of(rule, sort) for rule in (*extra, *shipped) for sort in claimed_sorts(rule)
    )
    return Rulebook(tuple(each for each in instances if each.sorts <= sorts), dict(weights))


def _tally(part: Term, computed: Sequence[Term]) -> Counter[Op | Term]:
    """Count a pattern's operators and constants by kind, and its other variables one by one."""
    constants = set(computed)

    def visit(node: Term, operands: list[Counter[Op | Term]]) -> Counter[Op | Term]:
        if node in constants or is_constant_variable(node):
            return Counter([Op.CONST])
        return sum(operands, Counter([node if node.op is Op.VAR else node.op]))

    return fold(part, visit)


def _fits(pattern: Term, term: Term) -> bool:
    """Tell whether a pattern may match the terms with this one's type and operands' operators."""
    if pattern.sort is not term.sort or len(pattern.args) != len(term.args):
        return False
    needed = [Op.CONST if is_constant_variable(arg) else arg.op for arg in pattern.args]
    orders = (term.args, term.args[::-1]) if commutes(pattern) else (term.args,)
    return any(
        all(op in (Op.VAR, arg.op) for op, arg in zip(needed, order, strict=True))
        for order in orders
    )
