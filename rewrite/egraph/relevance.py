"""What rules need of an e-graph, so that among thousands only those that may match are loaded."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache

from factfold.ir import Op, postorder

from ..rules.matching import Instance, is_constant_variable
from .eclasses import Row
from .egglog_text import AnyRule, head, patterns_of


@lru_cache(maxsize=32)
def matched_functions(rules: tuple[AnyRule, ...]) -> frozenset[Hashable]:
    sides = [pattern for rule in rules for pattern in patterns_of(rule)]
    sides += [rule.result for rule in rules if isinstance(rule, Instance)]
    return frozenset(head(node) for node in postorder(*sides) if node.op is Op.CALL and node.args)


def may_match(rules: tuple[AnyRule, ...], rows: Sequence[Row]) -> tuple[AnyRule, ...]:
    """Return the rules of which each operator, with each operand's top, occurs in the rows."""
    heads = {term: head(term) for term in {row.prototype for row in rows}}
    tops: dict[Hashable, set[Hashable]] = defaultdict(set)
    for owner, prototype, _ in rows:
        tops[owner].add(heads[prototype])
        if prototype.op is Op.CONST:
            tops[owner].add(Op.CONST)
    uses = {(row.prototype, *operand) for row in rows for operand in enumerate(row.operands)}
    edges = {hash((heads[term], place, top)) for term, place, used in uses for top in tops[used]}
    edges.update(map(hash, heads.values()))
    return tuple([rule for rule, needs in _needs(rules) if needs <= edges])


@lru_cache(maxsize=32)
def _needs(rules: tuple[AnyRule, ...]) -> list[tuple[AnyRule, frozenset[int]]]:
    return [(rule, _needs_of(rule)) for rule in rules]


@lru_cache(maxsize=1 << 14)
def _needs_of(rule: AnyRule) -> frozenset[int]:
    """Hashes will do, since a collision only loads a rule too many."""

    def edges() -> Iterator[Hashable]:
        yield from map(head, patterns_of(rule))
        for node in postorder(*patterns_of(rule)):
            for place, arg in enumerate(node.args):
                if arg.op is not Op.VAR or is_constant_variable(arg):
                    yield head(node), place, Op.CONST if arg.op is Op.VAR else head(arg)

    return frozenset(map(hash, edges()))
