"""The bottom-up pass: constants are folded, rules that lower the cost applied, sums arranged."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import islice

from factfold.ir import (
    COMPARISONS,
    EvaluationError,
    Op,
    Term,
    apply,
    postorder,
    rebuild,
    var,
)
from factfold.solver import Proof, prove

from ..rules.matching import fold_constants
from .arrangement import Arranger, positive_divisor
from .costs import Costs
from .judge import Judge
from .rulebook import Rulebook
from .steps import Change
from .sums import INDEX_SORTS, RING_OPS, Sum, add, shift

_ARRANGED = (*RING_OPS, Op.MIN, Op.MAX, Op.SELECT)
_AS_FLOOR = {Op.DIV: Op.FLOOR_DIV, Op.MOD: Op.FLOOR_MOD}
_NEGATED = {Op.EQ: Op.NE, Op.NE: Op.EQ}
_DEFERRED_COST = 48  # A sum inside a sum waits for the outer one, unless it costs more than this.
_DECIDED_COST = 128  # Asking about each node of a deep term would take quadratic time.
_MAX_RULES_A_NODE = 16
_PROOF_WINDOWS = (16, 256)

Log = Callable[[Term, Change], None]
"""Told each change, with the input's subterm that it belongs to."""


class Rewriter:
    """Rewrites terms in time linear in their distinct nodes, and never raises their cost.

    With ``floor``, divisions by
    positive constants are written as floor divisions, as the input wrote them.
    """

    def __init__(
        self, rules: Rulebook, costs: Costs, judge: Judge, depth: int, floor: bool
    ) -> None:
        self._rules = rules
        self._costs = costs
        self._judge = judge
        self._constrained = set(postorder(*judge.conditions))
        self._depth = depth
        self._floor = floor
        self._arrangers = {sort: Arranger(sort, costs, floor=floor) for sort in INDEX_SORTS}
        self._changes: dict[Hashable, list[Change]] = {}

    def rewrite(self, term: Term, log: Log | None = None) -> Term:
        """Return a term that equals ``term``."""
        nodes = postorder(term)
        uses = Counter(arg for node in nodes for arg in node.args)
        in_sums = {arg for node in nodes if node.op in RING_OPS for arg in node.args}
        done: dict[Term, Term] = {}
        for node in nodes:
            new = rebuild(node, [done[arg] for arg in node.args])
            if (node.args or node in self._constrained) and node.op is not Op.CONST:
                waits = node in in_sums and uses[node] == 1 and node.op in RING_OPS
                key = (new, waits and self._costs(new) <= _DEFERRED_COST)
                if key not in self._changes:
                    self._changes[key] = list(self._improvements(*key))
                for change in self._changes[key]:
                    new = change.new
                    if log:
                        log(node, change)
                if is_undefined(new):
                    new = node
            if new.sort in INDEX_SORTS:
                self._arrangers[new.sort].sums.read(new)  # From the leaves up, it never recurses.
            done[node] = new
        return done[term]

    def _improvements(self, term: Term, waits: bool) -> Iterator[Change]:
        for _ in range(_MAX_RULES_A_NODE):
            with suppress(EvaluationError):
                if (value := fold_constants(term)) is not term:
                    yield Change(term, value)
                    return
            change = self._by_rule(term)
            if change is None:
                break
            yield change
            term = change.new
        if waits:
            return
        with suppress(OverflowError):
            new = self._arranged(term)
            if new is not term and self._is_better(new, term) and (proof := _prove(term, new)):
                yield Change(term, new, proof=proof)
                term = new
        if term.op is not Op.CONST and self._costs(term) <= _DECIDED_COST:
            arranger = self._arrangers.get(term.sort)
            change = self._judge.decider.decide(term, arranger and arranger.sums)
            if change and self._costs.at_most(change.new, term):
                yield change

    def _is_better(self, new: Term, old: Term) -> bool:
        # A tie is worth its proof only in a small term, where one spelling helps later matches.
        gain = self._costs(old) - self._costs(new)
        return gain > 0 or (gain == 0 and self._costs(old) <= _DEFERRED_COST)

    def _by_rule(self, term: Term) -> Change | None:
        for instance, always_cheaper in self._rules.candidates(term):
            for binding in instance.matches(term):
                new = instance.result_for(binding)
                if new is not None and (always_cheaper or self._costs(new) < self._costs(term)):
                    if instance.allows(binding, self._judge.holds):
                        return Change(term, new, instance.rule)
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


def _prove(old: Term, new: Term) -> Proof | None:
    """Prove two terms equal without Z3 or facts, looking only at the nodes nearest their roots."""
    claim = apply(Op.EQ, old, new)
    for window in _PROOF_WINDOWS:
        general = _generalized(claim, window)
        proof = prove(general, work_limit=0)
        if proof.status == "proved":
            return proof
        if general is claim:
            break
    return None


def _generalized(claim: Term, window: int) -> Term:
    """Keep the ``window`` operators nearest the root, and put variables for what lies below."""
    kept = dict.fromkeys(islice(_breadth_first(claim), window))
    below = dict.fromkeys(arg for node in kept for arg in node.args if arg.args and arg not in kept)
    done = {node: var(f"subterm {place}", node.sort) for place, node in enumerate(below)}
    stack = [claim] if below else []
    while stack:
        if pending := [arg for arg in stack[-1].args if arg.args and arg not in done]:
            stack += pending
        else:
            node = stack.pop()
            done[node] = rebuild(node, [done.get(arg, arg) for arg in node.args])
    return done.get(claim, claim)


def _breadth_first(root: Term) -> Iterator[Term]:
    seen, queue = {root}, deque([root])
    while queue:
        yield (node := queue.popleft())
        fresh = [arg for arg in dict.fromkeys(node.args) if arg.args and arg not in seen]
        seen.update(fresh)
        queue += fresh
