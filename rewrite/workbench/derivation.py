"""Rewriting the sides of a rule, whose constants are symbols, by other rules."""

from collections.abc import Container, Hashable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from factfold.ir import Op, Sort, Term, const, postorder, substitute, var
from factfold.solver import Facts

from ..egraph.costs import Costs
from ..rules.index import RuleIndex
from ..rules.matching import (
    Binding,
    Instance,
    claimed_sorts,
    commutes,
    instance_of,
    is_constant_variable,
)
from ..rules.rule import Rule

_MIRRORED = {Op.GT: Op.LT, Op.GE: Op.LE}
_SPARE_NODES = 6


class Rewrite(NamedTuple):
    """One use of a rule: ``old`` became ``new`` wherever it stood, which gave ``term``."""

    instance: Instance
    binding: Binding
    old: Term
    new: Term
    term: Term


class SymbolicRules:
    """Rules in which ``c0`` matches any arithmetic on constants and on ``c0``, ``c1``, ..."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.index = RuleIndex(())
        self.constants: dict[Instance, list[Term]] = {}
        for rule in rules:
            self.add(rule)

    def add(self, rule: Rule) -> None:
        for instance in (instance_of(rule, sort) for sort in claimed_sorts(rule)):
            # Under other names they match anything, and what they match is checked afterwards.
            free = {c: var(f"any {c.payload}", c.sort) for c in instance.constants}
            parts = (
                substitute(t, free) for t in (instance.pattern, instance.result, instance.when)
            )
            names = tuple(free.get(name, name) for name in instance.variables)
            pattern, result, when = parts
            loose = Instance(rule, pattern, result, when, names, instance.sorts)
            self.constants[loose] = list(free.values())
            self.index.add(loose)

    def derivation(
        self, rule: Rule, without: Container[Rule], steps: int, *, backward: bool = False
    ) -> tuple[Rule, ...] | None:
        """Return rules that take both sides of ``rule`` to one term, at each of its types.

        Only if ``backward`` is it enough that they take its result to its pattern.
        """
        used: dict[Rule, None] = {}
        for sort in claimed_sorts(rule):
            pattern, result, when = rule.parts_for(sort)
            found = Derivation(self, when, without).join(pattern, result, steps, backward)
            if found is None:
                return None
            used |= dict.fromkeys(found)
        return tuple(used)

    def subsuming(self, rule: Rule, without: Container[Rule]) -> Rule | None:
        """Return a rule that does in one step all that ``rule`` does."""
        shared: list[Rule] | None = None
        for sort in claimed_sorts(rule):
            pattern, result, when = rule.parts_for(sort)
            derivation = Derivation(self, when, without)
            found = [
                step.instance.rule
                for step in derivation.at_top(pattern)
                if derivation.key(step.new) == derivation.key(result) != derivation.key(pattern)
            ]
            if not (shared := found if shared is None else [r for r in shared if r in found]):
                return None
        return shared[0] if shared else None


class Derivation:
    """Rewriting under one guard, which must imply the guard of each rule that is used."""

    def __init__(self, rules: SymbolicRules, given: Term, without: Container[Rule]) -> None:
        self._rules, self._without = rules, without
        self._facts = Facts(() if given is const(True) else given)
        self._sizes = Costs()
        self._keys: dict[Term, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._constants: dict[Term, bool] = {}
        self._values: dict[Sort, list[Term]] = {}
        self._proved: dict[Term, bool] = {}
        self._at_top: dict[Term, list[Rewrite]] = {}

    def join(self, left: Term, right: Term, steps: int, backward: bool) -> list[Rule] | None:
        """Rewrite both terms, the smallest first, and return the rules by which they meet."""
        if self.key(left) == self.key(right):
            return []
        largest = max(self._sizes(left), self._sizes(right)) + _SPARE_NODES
        reached: list[dict[int, list[Rule]]] = [{self.key(left): []}, {self.key(right): []}]
        order = count()
        queues = [[(0.0, next(order), term)] for term in (left, right)]
        for step in range(steps):
            side = int(step % 3 == 2)  # A result is usually near the end of its road already.
            if not queues[side] and not queues[side := 1 - side]:
                break
            term = heappop(queues[side])[2]
            for rewrite in self.anywhere(term):
                key, size = self.key(rewrite.term), self._sizes(rewrite.term)
                if key not in reached[side] and size <= largest:
                    reached[side][key] = [*reached[side][self.key(term)], rewrite.instance.rule]
                    if key in reached[1 - side] and (backward or reached[0][key]):
                        return reached[0][key] + reached[1][key]
                    heappush(queues[side], (size, next(order), rewrite.term))
        return None

    def anywhere(self, term: Term) -> Iterator[Rewrite]:
        for node in reversed(postorder(term)):
            for step in self.at_top(node) if node.args and not self._is_constant(node) else ():
                yield (
                    step if node is term else step._replace(term=substitute(term, {node: step.new}))
                )

    def at_top(self, term: Term) -> list[Rewrite]:
        if term not in self._at_top:
            self._at_top[term] = [
                Rewrite(instance, binding, term, new, new)
                for instance in self._rules.index.candidates(term)
                if instance.rule not in self._without
                for binding in instance.matches(term, self._holds)
                if all(self._is_constant(binding[c]) for c in self._rules.constants[instance])
                and instance.allows(binding, self._holds)
                and (new := instance.folded_result(binding)) is not None
            ]
        return self._at_top[term]

    def key(self, term: Term) -> int:
        """Return a number that terms share if they differ only in order and in equal constants."""
        if term not in self._keys:
            operands = list(map(self.key, term.args))
            operands = sorted(operands) if commutes(term) else operands
            operands = operands[::-1] if term.op in _MIRRORED else operands
            head = (
                (_MIRRORED.get(term.op, term.op), term.sort, term.payload) if operands else id(term)
            )
            if (shape := (head, *operands)) not in self._numbers:
                twin = self._equal_constant(term)
                self._numbers[shape] = len(self._numbers) if twin is None else self._keys[twin]
            self._keys[term] = self._numbers[shape]
        return self._keys[term]

    def _equal_constant(self, term: Term) -> Term | None:
        if term.sort.is_float or not self._is_constant(term):
            return None
        known = self._values.setdefault(term.sort, [])
        for other in known:
            if not term.op is other.op is Op.CONST and self._holds(term == other):
                return other
        known.append(term)
        return None

    def _is_constant(self, term: Term) -> bool:
        if term not in self._constants:
            is_computed = term.op not in (Op.VAR, Op.CALL) and all(
                map(self._is_constant, term.args)
            )
            self._constants[term] = is_computed or is_constant_variable(term)
        return self._constants[term]

    def _holds(self, claim: Term) -> bool:
        if claim not in self._proved:
            self._proved[claim] = self._facts.can_prove(claim, work_limit=0)
        return self._proved[claim]
