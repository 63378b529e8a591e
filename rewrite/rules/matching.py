"""Rules at one type, and matching them against terms."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from factfold.ir import (
    EvaluationError,
    Op,
    Sort,
    Term,
    apply_op,
    const,
    fold,
    free_variables,
    postorder,
    rebuild,
    substitute,
)

from .rule import Rule

_CONSTANT_NAME = re.compile(r"c\d+")
_COMMUTATIVE = {Op.ADD, Op.MUL, Op.EQ, Op.NE, Op.AND, Op.OR, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR}
_COMMUTATIVE_ON_INTEGERS = {Op.MIN, Op.MAX}  # With a NaN or two zeros, the second float wins.

Binding = Mapping[Term, Term]


def is_constant_variable(term: Term) -> bool:
    """Tell whether a pattern's node is a variable that matches only constants."""
    return term.op is Op.VAR and _CONSTANT_NAME.fullmatch(term.payload) is not None


def commutes(term: Term) -> bool:
    """Tell whether swapping the operands of ``term`` leaves its value as it is."""
    return term.op in _COMMUTATIVE or (term.op in _COMMUTATIVE_ON_INTEGERS and term.sort.is_int)


def fold_constants(term: Term) -> Term:
    """Return the value of an operator on constants, or else ``term``.

    Raises EvaluationError if that overflows or is undefined.
    """
    if not term.args or term.op is Op.CALL or any(arg.op is not Op.CONST for arg in term.args):
        return term
    return const(apply_op(term, [arg.payload for arg in term.args]), term.sort)


def constant_parts(result: Term) -> list[Term]:
    """Return the largest operations in a rule's result that are computed when it matches."""
    known: dict[Term, bool] = {}
    for node in postorder(result):
        computed = node.op not in (Op.VAR, Op.CALL) and all(known[arg] for arg in node.args)
        known[node] = computed or is_constant_variable(node)
    outermost = [result, *(arg for node in known if not known[node] for arg in node.args)]
    return [node for node in dict.fromkeys(outermost) if known[node] and node.args]


@dataclass(frozen=True, eq=False)
class Instance:
    """A rule with one type in the place of int32."""

    rule: Rule
    pattern: Term
    result: Term
    when: Term
    variables: tuple[Term, ...]
    sorts: frozenset[Sort]

    def matches(self, term: Term) -> Iterator[Binding]:
        """Yield each way in which the pattern matches ``term``, commuting operands as needed."""
        attempts: list[tuple[list[tuple[Term, Term]], dict[Term, Term]]]
        attempts = [([(self.pattern, term)], {})]
        while attempts:
            pairs, binding = attempts.pop()
            while pairs:
                pattern, found = pairs.pop()
                if not _fits(pattern, found) or binding.setdefault(pattern, found) is not found:
                    break
                if commutes(pattern):
                    swapped = zip(pattern.args, found.args[::-1], strict=True)
                    attempts.append(([*pairs, *swapped], dict(binding)))
                pairs += zip(pattern.args, found.args, strict=False)
            else:
                yield {variable: binding[variable] for variable in self.variables}

    def matched(self, binding: Binding) -> Term:
        """Return the pattern with its variables replaced."""
        return substitute(self.pattern, binding)

    def result_for(self, binding: Binding) -> Term | None:
        """Return the result, or None if a constant is missing or its arithmetic overflows."""
        if any(is_constant_variable(v) and binding[v].op is not Op.CONST for v in self.variables):
            return None
        try:
            computed = {part: _evaluated(part, binding) for part in constant_parts(self.result)}
        except EvaluationError:
            return None
        return substitute(self.result, {**binding, **computed})

    def folded_result(self, binding: Binding) -> Term | None:
        """Return the result with every operator on constants computed, or None if one overflows."""
        try:
            return _evaluated(self.result, binding)
        except EvaluationError:
            return None

    def allows(self, binding: Binding, holds: Callable[[Term], bool]) -> bool:
        """Tell whether the guard is true, or is proved by ``holds``."""
        try:
            guard = _evaluated(self.when, binding)
        except EvaluationError:
            return False
        return bool(guard.payload) if guard.op is Op.CONST else holds(guard)


def _evaluated(part: Term, binding: Binding) -> Term:
    return fold(
        part,
        lambda node, args: fold_constants(rebuild(node, args)) if args else binding.get(node, node),
    )


def _fits(pattern: Term, term: Term) -> bool:
    """Tell whether the top node of a pattern fits that of a term."""
    if pattern.sort is not term.sort:
        return False
    if pattern.op is Op.VAR:
        return term.op is Op.CONST or not is_constant_variable(pattern)
    if not pattern.args:
        return pattern is term
    same_operator = pattern.op is term.op and pattern.payload == term.payload
    return same_operator and len(pattern.args) == len(term.args)


@lru_cache(maxsize=4096)
def instance_of(rule: Rule, sort: Sort) -> Instance:
    """Return the rule with ``sort`` in the place of int32."""
    pattern, result, when = rule.parts_for(sort)
    variables = tuple(free_variables(pattern).values())
    sorts = frozenset(node.sort for node in postorder(pattern))
    return Instance(rule, pattern, result, when, variables, sorts)


def claimed_sorts(rule: Rule) -> tuple[Sort, ...]:
    """Return the types that stand for int32 in the rule's instances."""
    return rule.sorts or (Sort.INT32,)
