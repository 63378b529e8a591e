"""Rules at one type, and matching them against terms."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from factfold.ir import (
    EvaluationError,
    Op,
    Sort,
    Term,
    apply,
    apply_op,
    const,
    free_variables,
    postorder,
    rebuild,
    substitute,
)

from .rule import Rule

_CONSTANT_NAME = re.compile(r"c\d+")
_COMMUTATIVE = {Op.ADD, Op.MUL, Op.EQ, Op.NE, Op.AND, Op.OR, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR}
_COMMUTATIVE_ON_INTEGERS = {Op.MIN, Op.MAX}  # With a NaN or two zeros, the second float wins.

_CONST, _VAR, _CALL, _ADD, _SUB = Op.CONST, Op.VAR, Op.CALL, Op.ADD, Op.SUB  # Look-ups are slow.

FAMILIES = {op: op for op in Op} | {Op.GT: Op.LT, Op.GE: Op.LE}
"""Operators that can be spellings of one another have the same entry here."""
FAMILIES |= dict.fromkeys([Op.FLOOR_DIV, Op.TRUNC_DIV], Op.DIV)
FAMILIES |= dict.fromkeys([Op.FLOOR_MOD, Op.TRUNC_MOD], Op.MOD)

Binding = Mapping[Term, Term]
Oracle = Callable[[Term], bool]
"""Tells whether a condition is proved."""


def is_constant_variable(term: Term) -> bool:
    """Tell whether a pattern's node is a variable that matches only constants."""
    return term.op is _VAR and _CONSTANT_NAME.fullmatch(term.payload) is not None


def commutes(term: Term) -> bool:
    """Tell whether swapping the operands of ``term`` leaves its value as it is."""
    return term.op in _COMMUTATIVE or (term.op in _COMMUTATIVE_ON_INTEGERS and term.sort.is_int)


def fold_constants(term: Term) -> Term:
    """Return the value of an operator on constants, or else ``term``.

    Raises EvaluationError if that overflows or is undefined.
    """
    for arg in term.args:
        if arg.op is not _CONST:
            return term
    if not term.args or term.op is _CALL:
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

    @cached_property
    def constants(self) -> frozenset[Term]:
        """The variables that match only constants."""
        return frozenset(filter(is_constant_variable, self.variables))

    @cached_property
    def _result_nodes(self) -> list[Term]:
        return postorder(self.result)

    @cached_property
    def _guard_nodes(self) -> list[Term]:
        return postorder(self.when)

    def matches(self, term: Term, holds: Oracle | None = None) -> Iterator[Binding]:
        """Yield each way in which the pattern matches ``term``, however that is spelled.

        ``holds`` proves the signs under which two kinds of division by a variable agree.
        """
        constants = self.constants
        attempts: list[tuple[list[tuple[Term, Term]], dict[Term, Term]]]
        attempts = [([(self.pattern, term)], {})]
        while attempts:
            pairs, binding = attempts.pop()
            while pairs:
                pattern, found = pairs.pop()
                if pattern.sort is not found.sort:
                    break
                if pattern.op is _VAR:
                    if binding.setdefault(pattern, found) is not found:
                        break
                    if found.op is not _CONST and pattern in constants:
                        break
                elif not pattern.args:
                    if pattern is not found:
                        break
                elif (operands := operands_as(pattern, found, holds)) is None:
                    break
                elif len(operands) != 2:
                    pairs += zip(pattern.args, operands, strict=True)
                else:
                    (first, second), (left, right) = pattern.args, operands
                    if commutes(pattern):
                        attempts.append(([*pairs, (first, right), (second, left)], binding.copy()))
                    pairs += (first, left), (second, right)
            else:
                yield binding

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
            return _computed(self._result_nodes, binding)
        except EvaluationError:
            return None

    def allows(self, binding: Binding, holds: Oracle) -> bool:
        """Tell whether the guard is true, or is proved by ``holds``."""
        try:
            guard = _computed(self._guard_nodes, binding)
        except EvaluationError:
            return False
        return bool(guard.payload) if guard.op is _CONST else holds(guard)


def _evaluated(part: Term, binding: Binding) -> Term:
    return _computed(postorder(part), binding)


def _computed(nodes: Sequence[Term], binding: Binding) -> Term:
    """Return the last of some nodes in postorder, with the binding applied and constants folded."""
    if len(nodes) == 1:
        return binding.get(nodes[0], nodes[0])
    done = dict(binding)
    for node in nodes:
        if node.args:
            done[node] = fold_constants(rebuild(node, [done[arg] for arg in node.args]))
        elif node not in done:
            done[node] = node
    return done[node]


def operands_as(pattern: Term, term: Term, holds: Oracle | None = None) -> Sequence[Term] | None:
    """Return operands on which the pattern's operator gives the value of ``term``, if any do.

    ``a > b`` is ``b < a``, ``a - 3`` is ``a + -3``, and the kinds of division agree on some signs.
    """
    wanted, op, args = pattern.op, term.op, term.args
    if wanted is op:
        return args if pattern.payload == term.payload and len(pattern.args) == len(args) else None
    if wanted is _ADD and op is _SUB and args[1].op is _CONST and term.sort.is_signed:
        amount = args[1].payload
        return (args[0], const(-amount, term.sort)) if amount > 0 else None
    if FAMILIES[wanted] is not FAMILIES[op]:
        return None
    if FAMILIES[op] in (Op.LT, Op.LE):
        return args[::-1]
    needed = [args[1]] if {wanted, op} & {Op.FLOOR_DIV, Op.FLOOR_MOD} else []
    needed += [args[0]] if {wanted, op} & {Op.TRUNC_DIV, Op.TRUNC_MOD} else []
    for operand in needed if term.sort.is_signed else ():
        if operand.op is _CONST:
            if operand.payload < 0:
                return None
        elif holds is None or not holds(apply(Op.GE, operand, 0)):
            return None
    return args


def instance_of(rule: Rule, sort: Sort) -> Instance:
    """Return the rule with ``sort`` in the place of int32: always the same object."""
    made: dict[Sort, Instance] = vars(rule).setdefault("_instances", {})
    if sort not in made:
        pattern, result, when = rule.parts_for(sort)
        variables = tuple(free_variables(pattern).values())
        sorts = frozenset(node.sort for node in postorder(pattern))
        made.setdefault(sort, Instance(rule, pattern, result, when, variables, sorts))
    return made[sort]


def claimed_sorts(rule: Rule) -> tuple[Sort, ...]:
    """Return the types that stand for int32 in the rule's instances."""
    return rule.sorts or (Sort.INT32,)
