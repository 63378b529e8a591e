"""The bottom-up pass: constants are folded, rules that lower the cost applied, sums arranged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress

from factfold.ir import (
    COMPARISONS,
    INDEX_SORTS,
    RING_OPS,
    EvaluationError,
    Op,
    Term,
    add,
    apply,
    postorder,
    rebuild,
    substitute,
)

from ..egraph.costs import Costs
from ..rules.matching import fold_constants
from .arrangement import Arranger, positive_divisor
from .prover_budget import ProverBudget
from .rulebook import Rulebook
from .steps import Journal, Replacement
from .sums import Sum, shift

_ARRANGED = (*RING_OPS, Op.MIN, Op.MAX, Op.SELECT)
_AS_FLOOR = {Op.DIV: Op.FLOOR_DIV, Op.MOD: Op.FLOOR_MOD}
_NEGATED = {Op.EQ: Op.NE, Op.NE: Op.EQ}
_DEFERRED_COST = 48  # A sum inside a sum waits for the outer one, unless it costs more than this.
_DECIDED_COST = 128  # Asking about each node of a deep term would take quadratic time.
_MAX_RULES_A_NODE = 16


class Rewriter:
    """Rewrites terms in time linear in their distinct nodes, and never raises their cost.

    With ``floor``, divisions by positive constants are written as floor divisions.
    """

    def __init__(
        self, rules: Rulebook, costs: Costs, prover: ProverBudget, depth: int, floor: bool
    ) -> None:
        self._rules = rules
        self._costs = costs
        self._prover = prover
        self._constrained = set(postorder(*prover.conditions))
        self._depth = depth
        self._floor = floor
        self._arrangers = {sort: Arranger(sort, costs, floor=floor) for sort in INDEX_SORTS}
        self._changes: dict[Hashable, list[Replacement]] = {}

    def rewrite(self, term: Term, journal: Journal | None = None) -> Term:
        """Return a term that equals ``term``."""
        nodes = postorder(term)
        uses = Counter(arg for node in nodes for arg in node.args)
        in_sums = {arg for node in nodes if node.op in RING_OPS for arg in node.args}
        done: dict[Term, Term] = {}
        for node in nodes:
            if self._prover.expired():
                return substitute(term, done)
            done[node] = new = rebuild(node, [done[arg] for arg in node.args])
            if new is not node and is_undefined(new):
                done[node] = node  # Its operands stay as they were, rather than overflow.
                if journal:
                    undone = Replacement(new, node, reason="undone: the constants overflow")
                    journal.record("normalize", undone, lambda: substitute(term, done))
            elif node.args or (node in self._constrained and node.op is not Op.CONST):
                waits = node in in_sums and uses[node] == 1 and node.op in RING_OPS
                key = (new, waits and self._costs(new) <= _DEFERRED_COST)
                if key not in self._changes:
                    self._changes[key] = list(self._improvements(*key))
                for change in self._changes[key]:
                    done[node] = change.new
                    if journal:
                        journal.record("normalize", change, lambda: substitute(term, done))
            if node.sort in INDEX_SORTS:
                self._arrangers[node.sort].sums.read(done[node])  # So that it never recurses far.
        return done[term]

    def _improvements(self, term: Term, waits: bool) -> Iterator[Replacement]:
        for _ in range(_MAX_RULES_A_NODE):
            with suppress(EvaluationError):
                if (value := fold_constants(term)) is not term:
                    yield Replacement(term, value)
                    return
            if (change := self._by_rule(term)) is None:
                break
            yield change
            term = change.new
        if not waits and term.args and (change := self._by_arranging(term)):
            yield change
            term = change.new
        if not waits and term.op is not Op.CONST and self._costs(term) <= _DECIDED_COST:
            arranger = self._arrangers.get(term.sort)
            change = self._prover.decider.decide(term, arranger.sums if arranger else None)
            if change and self._costs(change.new) <= self._costs(term):
                if self._prover.admits(term, change.new):
                    yield change

    def _by_arranging(self, term: Term) -> Replacement | None:
        try:
            new = self._arranged(term)
        except OverflowError:
            return None
        price = self._costs(term)
        gain = price - self._costs(new)
        # A tie is worth its proof only in a small term, where one spelling helps later matches.
        if new is term or gain < 0 or (gain == 0 and price > _DEFERRED_COST):
            return None
        proof = self._prover.identical(term, new, with_z3=gain > 0)
        return (
            Replacement(term, new, proof=proof)
            if proof and self._prover.admits(term, new)
            else None
        )

    def _by_rule(self, term: Term) -> Replacement | None:
        for instance in self._rules.reducing.candidates(term):
            for binding in instance.matches(term, self._prover.holds):
                new = instance.folded_result(binding)
                if new is not None and self._costs(new) < self._costs(term):
                    if instance.allows(binding, self._prover.holds) and self._prover.admits(
                        term, new
                    ):
                        return Replacement(term, new, instance.rule)
        return None

    def _arranged(self, term: Term) -> Term:
        if term.sort in INDEX_SORTS and (term.op in _ARRANGED or positive_divisor(term)):
            if self._floor and term.op in _AS_FLOOR:
                term = apply(_AS_FLOOR[term.op], *term.args)
            arranger = self._arrangers[term.sort]
            return arranger.arrange(arranger.sums.read(term), self._depth)
        if term.op in (Op.AND, Op.OR):
            return self._merged(term) if self._depth else term
        if (test := self._test(term)) is None:
            return term
        arranger, op, gap = test
        return arranger.arrange(gap, self._depth, op)

    def _test(self, term: Term) -> tuple[Arranger, Op, Sum] | None:
        """Read a comparison of indices, or its negation, as a sum compared with 0."""
        negated = term.op is Op.NOT
        term = term.args[0] if negated else term
        if term.op not in COMPARISONS or term.args[0].sort not in INDEX_SORTS:
            return None
        arranger = self._arrangers[term.args[0].sort]
        left, right = map(arranger.sums.read, term.args)
        gap = add(right, left, -1) if term.op in (Op.GT, Op.GE) else add(left, right, -1)
        if term.op in _NEGATED:
            return arranger, _NEGATED[term.op] if negated else term.op, gap
        gap = shift(gap, -1) if term.op in (Op.LE, Op.GE) else gap
        return arranger, Op.LT, add({None: -1}, gap, -1) if negated else gap

    def _merged(self, term: Term) -> Term:
        """Try ``a < 0 && b < 0`` as ``max(a, b) < 0``, which may write what they share once."""
        first, second = map(self._test, term.args)
        if not first or not second or first[:2] != second[:2] or first[1] is not Op.LT:
            return term
        arranger = first[0]
        arms = (arranger.arrange(test[2], 0) for test in (first, second))
        extreme = apply(Op.MAX if term.op is Op.AND else Op.MIN, *arms)
        merged = arranger.arrange({extreme: 1}, self._depth, Op.LT)
        return merged if self._costs(merged) < self._costs(term) else term


def is_undefined(term: Term) -> bool:
    """Tell whether ``term`` is an operator on constants that overflows or has no value."""
    try:
        fold_constants(term)
    except EvaluationError:
        return True
    return False
