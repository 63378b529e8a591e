"""Searching for a term that some rules rewrite for ever."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from factfold.ir import Op, Term, const, fold, free_variables, postorder, substitute, tree_size
from factfold.solver import Facts

from ..egraph.explanations import Step
from ..rules.matching import Binding, Instance, claimed_sorts, instance_of
from ..rules.rule import Rule
from .derivation import Derivation, Rewrite, SymbolicRules

_STARTS = 3
_TERMS = 48
_GROWTH = 4
_USUAL_CONSTANTS = (4, 8, 3, 2, 6)


def find_loop(rule: Rule, rules: SymbolicRules) -> tuple[Step, ...]:
    """Return steps from a case of the rule's pattern to a term that holds it again, or none."""
    for sort in claimed_sorts(rule):
        instance = instance_of(rule, sort)
        for values in islice(_constants(instance), _STARTS):
            start, given = (substitute(part, values) for part in (instance.pattern, instance.when))
            given = given if free_variables(given) else const(True)
            if Facts(given).contradictory:  # It would imply the guard of every rule.
                continue
            if path := _search(rule, start, given, Derivation(rules, given, ())):
                return tuple(
                    Step("rule", step.instance.rule.name, *step[2:], step.instance.rule)
                    for step in path
                )
    return ()


def _constants(instance: Instance) -> Iterator[dict[Term, Term]]:
    """Yield values for the constants that the guard admits, ordinary ones first."""
    names = [name for name in instance.variables if name in instance.constants]
    if not names:
        yield {}
        return
    facts = Facts(instance.when)
    usual = [
        name == value
        for name, value in zip(names, _USUAL_CONSTANTS, strict=False)
        if name.sort.is_int
    ]
    for wishes in (usual, [abs(name) > 1 for name in names if name.sort.is_int], []):
        for point in facts.assume(wishes).samples(*names, count=1):
            yield {name: const(point[name.payload], name.sort) for name in names}


def _search(rule: Rule, start: Term, given: Term, derivation: Derivation) -> list[Rewrite]:
    variables = tuple(free_variables(start).values())
    itself = Instance(rule, start, start, given, variables, frozenset())

    def recurs(node: Term) -> bool:
        # What was proved about the variables need not hold for other terms in their place.
        return any(
            _is_verbatim(itself, binding, node)
            and (given is const(True) or all(old is new for old, new in binding.items()))
            for binding in itself.matches(node)
        )

    paths: dict[Term, list[Rewrite]] = {start: []}
    queue = deque([start])
    while queue and len(paths) < _TERMS:
        term = queue.popleft()
        for step in derivation.anywhere(term):
            if _is_verbatim(step.instance, step.binding, step.old):
                if any(map(recurs, postorder(step.term))):
                    return [*paths[term], step]
                if step.term not in paths and tree_size(step.term) <= _GROWTH * tree_size(start):
                    paths[step.term] = [*paths[term], step]
                    queue.append(step.term)
    return []


def _is_verbatim(instance: Instance, binding: Binding, term: Term) -> bool:
    """Tell whether a match needs no other spelling of an operator."""
    return _operators(instance.matched(binding)) == _operators(term)


def _operators(term: Term) -> Counter[Op]:
    return fold(term, lambda node, below: sum(below, Counter([node.op])))
