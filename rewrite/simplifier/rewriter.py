"""The bottom-up pass: constants are folded, rules that lower the cost applied, sums arranged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from contextlib import suppress

from factfold.ir import (
    COMPARISONS,
    DIVISIONS,
    INDEX_SORTS,
    RING_OPS,
    EvaluationError,
    Op,
    Sort,
    Term,
    add,
    apply,
    postorder,
    rebuild,
    substitute,
)
from factfold.solver import Writer

from ..egraph.costs import Costs
from ..rules.matching import fold_constants
from .arrangement import Arranger, positive_divisor
from .census import CAST, DIGIT, DIVISION, SELECT, SYMBOLIC_DIVISION, Census, twice
from .deciding import DECIDABLE, decide
from .prover_budget import ProverBudget
from .rulebook import Rulebook
from .steps import Journal, Replacement
from .sums import Sum, Sums, fewest_nodes, shift

_RING = frozenset(RING_OPS)
_ARRANGED = frozenset({*RING_OPS, Op.MIN, Op.MAX, Op.SELECT, *DIVISIONS})
_AS_FLOOR = {Op.DIV: Op.FLOOR_DIV, Op.MOD: Op.FLOOR_MOD}
_NEGATED = {Op.EQ: Op.NE, Op.NE: Op.EQ, Op.LT: Op.GE, Op.GE: Op.LT, Op.LE: Op.GT, Op.GT: Op.LE}
_CONST, _SELECT, _NOT, _BOOL = Op.CONST, Op.SELECT, Op.NOT, Sort.BOOL  # Enum look-ups are slow.
_VAR = Op.VAR
_JUNCTIONS = (Op.AND, Op.OR)
_DIGITS = twice(DIVISION) | DIGIT
_DEFERRED_COST = 48  # A sum inside a sum waits for the outer one, unless it costs more than this.
_DECIDED_COST = 128  # Asking about each node of a deep term would take quadratic time.
_SMALLEST_DIGITS = 5
_MAX_RULES_A_NODE = 16


class Rewriter:
    """Rewrites terms in time linear in their distinct nodes, and never raises their cost.

    ``used`` are the input's operators on integers. If its divisions are floor divisions, so are
    those that are written.
    """

    def __init__(
        self, rules: Rulebook, costs: Costs, prover: ProverBudget, depth: int, used: Set[Op]
    ) -> None:
        self.census = Census()
        self._rules = rules.reducing
        self._costs = costs
        self._prover = prover
        self._depth = depth
        self._floor = used.isdisjoint(_AS_FLOOR) and not used.isdisjoint(_AS_FLOOR.values())
        self._may_have_digits = Op.CAST in used or not used.isdisjoint(DIVISIONS)
        self._arrangers: dict[Sort, Arranger] = {}
        self._changes: tuple[dict[Term, list[Replacement]], ...] = ({}, {})  # By whether it waits.
        self._ages: dict[Term, int] = {}
        self._is_splitting = False

    def rewrite(
        self, term: Term, journal: Journal | None = None, nodes: list[Term] | None = None
    ) -> Term:
        """Return a term that equals ``term``, whose ``nodes`` the caller may have at hand."""
        nodes, costs, prover = nodes or postorder(term), self._costs, self._prover
        waiting, solved = _inner_sums(nodes), prover.quick.solved
        is_deep = len(nodes) > _DECIDED_COST
        is_timed = prover.limits.time_limit is not None
        ages = self._ages
        done: dict[Term, Term] = {}
        for node in nodes:
            new = node
            for arg in node.args:
                if done[arg] is not arg:
                    new = rebuild(node, [done[arg] for arg in node.args])
                    break
            done[node] = new
            if not node.args and node not in solved:
                ages.setdefault(node, len(ages))
                continue
            if is_timed and prover.expired():
                return substitute(term, done)
            if new is not node and new.args[0].op is _CONST and is_undefined(new):
                done[node] = node  # Its operands stay as they were, rather than overflow.
                if journal:
                    undone = Replacement(new, node, reason="undone: the constants overflow")
                    journal.record("normalize", undone, lambda: substitute(term, done))
            else:
                waits = node in waiting and costs(new) <= _DEFERRED_COST
                known = self._changes[waits]
                if new not in known:
                    known[new] = self._improvements(new, waits)
                for change in known[new]:
                    done[node] = change.new
                    if journal:
                        journal.record("normalize", change, lambda: substitute(term, done))
            ages.setdefault(done[node], len(ages))
            if is_deep and node.sort.is_int:
                self._arranger(node.sort).sums.read(done[node])  # So that it never recurses far.
        return done[term]

    def _arranger(self, sort: Sort) -> Arranger:
        if sort not in self._arrangers:
            self._arrangers[sort] = Arranger(Sums(sort, self._ages), self._costs, floor=self._floor)
        return self._arrangers[sort]

    def _improvements(self, term: Term, waits: bool) -> list[Replacement]:
        changes: list[Replacement] = []
        for _ in range(_MAX_RULES_A_NODE):
            if not term.args:
                break
            if term.args[0].op is _CONST and (value := _folded(term)) is not term:
                return [*changes, Replacement(term, value)]
            if (change := self._by_rule(term)) is None:
                break
            changes.append(change)
            term = change.new
        if waits:
            return changes
        methods = [self._by_deciding, self._by_arranging]
        if self._may_have_digits:
            methods.insert(1, self._by_digits)
        if self._depth:
            methods.append(self._by_cases)
        for method in methods:
            if term.op is not _CONST and (change := method(term)) is not None:
                changes.append(change)
                term = change.new
        return changes

    def _by_rule(self, term: Term) -> Replacement | None:
        prover = self._prover
        for instance in self._rules.candidates(term):
            for binding in instance.matches(term, prover.holds_at_once):
                new = instance.folded_result(binding)
                if new is not None and self._costs(new) < self._costs(term):
                    if instance.allows(binding, prover.holds) and prover.admits(term, new):
                        return Replacement(term, new, instance.rule)
        return None

    def _by_deciding(self, term: Term) -> Replacement | None:
        if term.sort is not _BOOL and term.op not in DECIDABLE:
            return None
        if (price := self._costs(term)) > _DECIDED_COST:
            return None
        sums = self._arranger(term.sort).sums if term.sort in INDEX_SORTS else None
        change = decide(term, self._prover.quick, sums)
        if not change or self._costs(change.new) > price:
            return None
        has_floats = any(arg.sort.is_float for arg in term.args)
        return change if self._prover.admits(term, change.new, afresh=has_floats) else None

    def _by_digits(self, term: Term) -> Replacement | None:
        """Write the term afresh from its normal form, which joins the digits of an index."""
        if term.sort not in INDEX_SORTS or not (term.op in _RING or term.op in DIVISIONS):
            return None
        if not _SMALLEST_DIGITS <= self._costs(term) <= _DECIDED_COST:
            return None
        kinds = self.census(term)
        if not kinds & (SYMBOLIC_DIVISION | twice(CAST)) and kinds & _DIGITS != _DIGITS:
            return None
        arranger = self._arranger(term.sort)
        writer = Writer(term.sort, arranger.sums.write, self._costs, *arranger.divisions)
        new = self._prover.quick.rewritten(term, writer)
        if new is None or new is term:
            return None
        with suppress(OverflowError):
            new = self._arranged(new)
        return self._if_cheaper(term, new)

    def _by_cases(self, term: Term) -> Replacement | None:
        """Pull out a condition that several selects share, or that an operand of a test has."""
        if self._is_splitting or self._costs(term) > _DEFERRED_COST:
            return None
        is_test = term.op in COMPARISONS and any(arg.op is _SELECT for arg in term.args)
        if not is_test and not self.census(term) & twice(SELECT):
            return None
        selects = [node for node in postorder(term) if node.op is _SELECT]
        condition, count = Counter(node.args[0] for node in selects[::-1]).most_common(1)[0]
        if count == 1 and not is_test:
            return None
        arms = (_where(term, condition, place) for place in (1, 2))
        self._is_splitting = True
        try:
            new = self.rewrite(apply(_SELECT, condition, *arms))
        finally:
            self._is_splitting = False
        if new.op is _SELECT and new.sort is _BOOL and new.args[0] is condition:
            turned = apply(_SELECT, self._negated(condition), new.args[2], new.args[1])
            new = change.new if (change := self._by_rule(turned)) else new
        return self._if_cheaper(term, new)

    def _if_cheaper(self, term: Term, new: Term) -> Replacement | None:
        if self._costs(new) >= self._costs(term) or any(map(is_undefined, postorder(new))):
            return None
        proof = self._prover.equal(term, new)
        is_safe = proof and self._prover.admits(term, new, afresh=True)
        return Replacement(term, new, proof=proof) if is_safe else None

    def _by_arranging(self, term: Term) -> Replacement | None:
        try:
            new = self._arranged(term) if term.args else term
        except OverflowError:
            return None
        if new is term:
            return None
        price = self._costs(term)
        gain = price - self._costs(new)
        # A tie is worth its proof only in a small term, where one spelling helps later matches.
        if gain < 0 or (gain == 0 and (price > _DEFERRED_COST or not self._depth)):
            return None
        prover = self._prover
        proof = prover.identical(term, new, is_small=price <= _DECIDED_COST, with_z3=gain > 0)
        return Replacement(term, new, proof=proof) if proof and prover.admits(term, new) else None

    def _arranged(self, term: Term) -> Term:
        if term.sort in INDEX_SORTS and term.op in _ARRANGED:
            if self._floor and term.op in _AS_FLOOR and positive_divisor(term):
                term = apply(_AS_FLOOR[term.op], *term.args)
            if _is_plain(term) or (not self._depth and term.op not in _RING):
                return term
            arranger, costs = self._arranger(term.sort), self._costs
            total = arranger.sums.read(term)
            if not self._depth and costs.is_uniform and fewest_nodes(total, costs) >= costs(term):
                return term
            return arranger.arrange(total, self._depth)
        if term.op in _RING and term.sort.wraps:  # Only the laws of a ring hold here.
            sums = self._arranger(term.sort).sums
            return min(term, sums.write(sums.read(term)), key=self._costs)
        if term.op in _JUNCTIONS:
            return self._merged(term) if self._depth else term
        if term.op is _NOT and term.args[0].op in _JUNCTIONS:
            return self._negated(term.args[0]) if self._costs(term) <= _DECIDED_COST else term
        if (test := self._test(term)) is None:
            return term
        arranger, op, gap = test
        return arranger.arrange(gap, self._depth, op)

    def _test(self, term: Term) -> tuple[Arranger, Op, Sum] | None:
        """Read a comparison of indices, or its negation, as a sum compared with 0."""
        negated = term.op is _NOT
        term = term.args[0] if negated else term
        if term.op not in COMPARISONS or term.args[0].sort not in INDEX_SORTS:
            return None
        arranger = self._arranger(term.args[0].sort)
        left, right = map(arranger.sums.read, term.args)
        gap = add(right, left, -1) if term.op in (Op.GT, Op.GE) else add(left, right, -1)
        if term.op in (Op.EQ, Op.NE):
            return arranger, _NEGATED[term.op] if negated else term.op, gap
        gap = shift(gap, -1) if term.op in (Op.LE, Op.GE) else gap
        return arranger, Op.LT, add({None: -1}, gap, -1) if negated else gap

    def _negated(self, term: Term) -> Term:
        """Return the cheaper of ``!term`` and what De Morgan's laws make of it."""
        if term.op is _NOT:
            return term.args[0]
        plain = apply(_NOT, term)
        if term.op in _JUNCTIONS:
            pushed = apply(_JUNCTIONS[term.op is Op.AND], *map(self._negated, term.args))
        elif term.op in _NEGATED and not term.args[0].sort.is_float:
            pushed = apply(_NEGATED[term.op], *term.args)
        else:
            return plain
        return min(plain, pushed, key=self._costs)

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


def _is_plain(term: Term) -> bool:
    """Tell whether an operator has just a name and a number above 1, as arranging leaves it."""
    left, right = term.args[-2:]
    return left.op is _VAR and right.op is _CONST and right.payload > 1 and len(term.args) == 2


def _inner_sums(nodes: list[Term]) -> set[Term]:
    """Return the sums and products whose one use is in another."""
    inner: set[Term] = set()
    elsewhere: set[Term] = set()
    for node in nodes:
        for arg in node.args:
            if arg.op in _RING:
                (inner if node.op in _RING and arg not in inner else elsewhere).add(arg)
    return inner - elsewhere


def _where(term: Term, condition: Term, place: int) -> Term:
    """Return ``term`` with one arm in the place of each select on the condition."""
    done: dict[Term, Term] = {}
    for node in postorder(term):
        if node.op is _SELECT and node.args[0] is condition:
            done[node] = done[node.args[place]]
        else:
            done[node] = rebuild(node, [done[arg] for arg in node.args])
    return done[term]


def _folded(term: Term) -> Term:
    try:
        return fold_constants(term)
    except EvaluationError:
        return term


def is_undefined(term: Term) -> bool:
    """Tell whether ``term`` is an operator on constants that overflows or has no value."""
    try:
        fold_constants(term)
    except EvaluationError:
        return True
    return False
