"""Everything that is worked out once for a set of facts, and the tiers that answer under it.

Proving and sampling alternate, with growing effort, because each is slow where the other succeeds.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from factfold.ir import (
    DIVISIONS,
    IS_PRIME,
    EvaluationError,
    Op,
    Overflow,
    Sort,
    Term,
    conjuncts,
    const,
    evaluate,
    fold,
    has_intrinsic,
    inline_lets,
    is_intrinsic,
    is_mistyped,
    lower_intrinsics,
    postorder,
    rebuild,
    scale,
    sorts_of,
    var,
)

from ..limits import Limits
from ..sampling.values import Point
from ..verdicts import Status
from .counterexamples import Sampler
from .elimination import shows
from .floats import without_floats
from .forms import Form, shift
from .knowledge import Knowledge
from .normal_form import REFLEXIVE, TRUNCATING, Normalizer
from .results import Proof, Query, SoundnessError, Tier
from .walk import Walk

if TYPE_CHECKING:
    from .scatter import Scatter

_FALSE = const(False)
_DEEP = 16  # With more facts than this, an inner scope builds on its parent's work.
REASONS = {"normal form": "its normal form is true", "bounds": "it follows from symbolic bounds"}

_MAX_SPLITS = 3
_MAX_ALTERNATIVES = 6
_MAX_SPLIT_NODES = 120
_SHORT_WALK = 5
_LONG_WALK = 32
_RESTARTS = 5
_MAX_WALK_WORK = 100_000

DEFAULT_WORK_LIMIT = 10_000_000
DEFAULT_LIMITS = Limits(DEFAULT_WORK_LIMIT)


class Scope:
    """What is cached here depends on the facts alone, never on the questions asked."""

    def __init__(
        self,
        terms: tuple[Term, ...],
        wrapping: bool,
        real_algebra: bool,
        parent: Scope | None = None,
    ) -> None:
        """The terms of a ``parent`` are the first of ``terms``."""
        self.terms = terms
        self.wrapping = wrapping
        self.real_algebra = real_algebra
        self.parent = parent
        self._added = tuple(map(_provable, terms[len(parent.terms) if parent else 0 :]))
        self.facts: tuple[Term, ...] = (parent.facts if parent else ()) + self._added
        self.notes: dict[object, Any] = {}
        self._consistency: dict[float, tuple[bool, Point | None]] = {}

    def extended(self, more: Sequence[Term]) -> Scope:
        """Return the scope with more facts, whose names have the types that they have here."""
        terms = tuple(dict.fromkeys([*self.terms, *more]))
        if len(self.terms) < _DEEP:
            return scope_of(terms, self.wrapping, self.real_algebra)
        inner = Scope(terms, self.wrapping, self.real_algebra, self)
        inner.sorts = self.sorts | sorts_of(*more)
        return inner

    @cached_property
    def sorts(self) -> dict[str, Sort]:
        return sorts_of(*self.terms)

    def _prepare_ancestors(self, name: str) -> None:
        """Compute a cached property from the outermost scope inward, so that it never recurses."""
        missing, scope = [], self.parent
        while scope is not None and name not in vars(scope):
            missing.append(scope)
            scope = scope.parent
        for scope in reversed(missing):
            getattr(scope, name)

    @cached_property
    def _learned(self) -> tuple[Knowledge, list[Form]]:
        self._prepare_ancestors("_learned")
        known = self.parent.known.copy() if self.parent else Knowledge()
        forms = list(self.parent.fact_forms) if self.parent else []
        normalizer = Normalizer(known, self.wrapping, {})
        for fact in sorted(conjuncts(self._added), key=_learning_order):
            forms += normalizer.learn(fact)
        return known, forms

    @cached_property
    def known(self) -> Knowledge:
        return self._learned[0]

    @property
    def fact_forms(self) -> list[Form]:
        """Forms that are all non-negative exactly where the facts hold."""
        return self._learned[1]

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.facts, self.nodes, self.known, self.wrapping, self.fact_forms)

    @cached_property
    def _witness(self) -> Point | None:
        """A point that satisfies the facts: the parent's, extended, if that will do."""
        self._prepare_ancestors("_witness")
        if self.parent and self.parent._witness is not None:
            added = Sampler(self._added, postorder(*self._added), self.known, self.wrapping)
            if (point := added.extend(self.parent._witness)) is not None:
                return point
        return self.sampler.first

    @cached_property
    def nodes(self) -> list[Term]:
        return postorder(*self.facts)

    def normalizer(self, winners: Mapping[Term, int] | None = None) -> Normalizer:
        return Normalizer(self.known.copy(), self.wrapping, winners or {})

    def query(self, claim: Term) -> Query:
        return Query(_provable(claim), self.facts, self.wrapping, self.real_algebra)

    def shows(self, claim: Term) -> bool:
        """Whether the normal form and the bounds tier show a claim without ``let``."""
        normalizer = self.normalizer()
        return shows(normalizer.known, shift(normalizer.read(postorder(claim)), -1))

    def can_sample(self, nodes: list[Term]) -> bool:
        """The evaluator's floats are IEEE, so its results say nothing about real algebra."""
        return not self.real_algebra or not any(n.sort.is_float for n in (*nodes, *self.nodes))

    def consistency(self, limits: Limits) -> tuple[bool, Point | None]:
        """Whether the facts are shown to be contradictory, and a point that satisfies them."""
        if self.known.contradictory:
            return True, None
        if self.can_sample([]) and self._witness is not None:
            return False, self._witness
        answer = self._consistency.get(limits.allowed)
        if answer is None:
            proof = self._ask_z3(_FALSE, self.query(_FALSE), limits)
            answer = bool(proof), proof.counterexample
            if not limits.stopped():
                self._consistency = {limits.allowed: answer}
        return answer

    def prove(self, claim: Term, limits: Limits, check: bool) -> Proof:
        proof = self.decide(claim, limits)
        if proof.counterexample is not None and (has_intrinsic(claim) or self._has_intrinsic):
            proof = _with_true_meanings(proof, self.wrapping)
        if check and not proof.checked and proof.tier:
            proof = self._checked(proof, limits)
        if self.facts and proof.status != "refuted" and self.consistency(limits)[0]:
            reason = "the facts are contradictory, so they imply every claim"
            tier = proof.tier or "z3"
            return replace(proof, status="proved", tier=tier, reason=reason, contradictory=True)
        return proof

    @cached_property
    def _has_intrinsic(self) -> bool:
        return any(map(has_intrinsic, self.terms))

    def decide(self, claim: Term, limits: Limits) -> Proof:
        """Try the tiers, cheapest first."""
        given, args = self.terms, claim.args
        if claim.op in REFLEXIVE and args[0] is args[1]:
            if not args[0].sort.is_float and not is_mistyped(claim):
                return Proof(claim, given, "proved", "normal form", "both sides are the same term")
        if self.known.contradictory:
            return Proof(claim, given, "proved", "bounds", "the facts are contradictory")
        query = self.query(claim)
        found = run_cheap_tiers(self, query)
        if found is None and not self.wrapping and any(n.sort.is_float for n in query.claim_nodes):
            exact = without_floats(query.claim, self.shows)
            if exact is not query.claim and (proof := self.decide(exact, limits)):
                return replace(proof, claim=claim, checked=proof.tier == "z3")
        if found is None:
            return self._ask_z3(claim, query, limits)
        if isinstance(found, Point):
            return Proof(claim, given, "refuted", "sampling", "it is false at this sample", found)
        return Proof(claim, given, "proved", found, REASONS[found])

    def _ask_z3(self, claim: Term, query: Query, limits: Limits) -> Proof:
        if not limits.allowed:
            reason = "the cheap tiers did not decide it, and a work limit of 0 rules out Z3"
            return Proof(claim, self.terms, "unknown", None, reason)
        from .smt import decide

        holds, reason, point = decide(query, limits)
        if holds is None:
            return Proof(claim, self.terms, "unknown", None, reason)
        status: Status = "proved" if holds else "refuted"
        return Proof(claim, self.terms, status, "z3", reason, point, checked=True)

    def _checked(self, proof: Proof, limits: Limits) -> Proof:
        query = self.query(proof.claim)
        if point := proof.counterexample:  # Z3 need not search: it is told where to look.
            pins = [
                n == point[n.payload] for n in query.nodes if n.op is Op.VAR and not n.sort.is_float
            ]
            query = Query(query.claim, (*pins, *self.facts), self.wrapping, self.real_algebra)
        second = self._ask_z3(proof.claim, query, limits)
        if second.status == "unknown":
            return replace(proof, reason=f"{proof.reason}; not checked, as {second.reason}")
        if second.status != proof.status:
            raise SoundnessError(
                f"the {proof.tier} tier and Z3 disagree: {proof!r}, but Z3 says {second}. "
                "Trust neither answer, and please report this query"
            )
        return replace(proof, checked=True)


scope_of = lru_cache(maxsize=128)(Scope)


def _provable(condition: Term) -> Term:
    """Inline lets and intrinsics, and put a variable for each test on a value of unknown type."""

    def visit(node: Term, args: list[Term]) -> Term:
        is_logic = node.op is not Op.CALL and all(arg.sort is Sort.BOOL for arg in args)
        if node.sort is Sort.BOOL and is_mistyped(node) and not is_logic:
            return var(f"whether {node}", Sort.BOOL)
        return rebuild(node, args)

    condition = lower_intrinsics(inline_lets(condition))
    return fold(condition, visit) if is_mistyped(condition) else condition


def _with_true_meanings(proof: Proof, wrapping: bool) -> Proof:
    """Keep a refutation only if it does not rest on made-up values for an intrinsic."""
    nodes = postorder(*(lower_intrinsics(inline_lets(t)) for t in (proof.claim, *proof.given)))
    names = {node.payload for node in nodes if node.op is Op.CALL and is_intrinsic(node.payload)}
    point = proof.counterexample or Point()
    if names <= {IS_PRIME}:
        from sympy import isprime

        functions = point.functions | {IS_PRIME: isprime}
        overflow: Overflow = "wrap" if wrapping else "exact"
        with suppress(EvaluationError):
            if not names or all(
                evaluate(fact, point, functions=functions, overflow=overflow)
                for fact in proof.given
            ):
                values = ((key, v) for key, v in point.items() if not key.startswith(IS_PRIME))
                return replace(proof, counterexample=Point(values))
    reason = f"it depends on {min(names or ['an intrinsic'])}, whose meaning is not modelled"
    return Proof(proof.claim, proof.given, "unknown", None, reason)


def _learning_order(fact: Term) -> int:
    """Signs of variables and then equalities come first: they shape the forms of the others."""
    if fact.op is Op.NOT:
        fact = fact.args[0]
    if fact.op is not Op.NE and not any(arg.args for arg in fact.args):
        return 0 if any(arg.op is Op.CONST for arg in fact.args) else 1
    return {Op.EQ: 2, Op.NE: 4, Op.OR: 5}.get(fact.op, 3)


def run_cheap_tiers(scope: Scope, query: Query) -> Tier | Point | None:
    """Return the tier that proves the claim, or a confirmed counterexample."""
    nodes = query.claim_nodes
    if scope.parent:  # Under many facts a sample is costly, since it must satisfy them all.
        normalizer = scope.normalizer()
        if shows(normalizer.known, shift(normalizer.read(nodes), -1), patient=False):
            return "bounds"
    sampler = scope.sampler if scope.can_sample(nodes) else None
    if sampler and (point := sampler.glance(query)) is not None:
        return point
    may_scatter = sampler is not None and not scope.facts and not scope.wrapping
    if may_scatter and query.claim.op is Op.NE:  # The normal form seldom decides one.
        if (scatter := _scatter()(query, 0)) and (point := scatter.counterexample()) is not None:
            return point
    normalizer = scope.normalizer()
    known, truth = normalizer.known, normalizer.read(nodes)
    if not (goal := shift(truth, -1)):
        return "normal form"

    if may_scatter and (found := _by_scatter(scope, query, known, goal)) is not None:
        return found

    walk = None
    if sampler and Walk.is_possible(known):
        walk = Walk(known, [*scope.fact_forms, scale(truth, -1)], sampler.first or Point())
        if (point := walk.advance(_SHORT_WALK)) and query.is_refuted_by(point):
            return point
    models = walk.near_misses if walk else ()
    if shows(known, goal, patient=False, models=models):
        return "bounds"
    if walk:
        point = walk.advance(min(_LONG_WALK, _MAX_WALK_WORK // len(nodes)))
        if point and query.is_refuted_by(point):
            return point

        if models and shows(known, goal, models=models):
            return "bounds"

    winners: dict[Term, int] = {}
    if sampler:
        point, winners = sampler.refute(query)
        if point is not None:
            return point
    normalizer = scope.normalizer(winners)
    if shows(normalizer.known, shift(normalizer.read(nodes), -1)):
        return "bounds"
    if _shown_by_cases(scope, query.claim, normalizer, _MAX_SPLITS):
        return "bounds"
    if walk and sampler and len(nodes) * _LONG_WALK * _RESTARTS < _MAX_WALK_WORK:
        for start in sampler.samples(nodes, sampler.pool)[::-8][:_RESTARTS]:
            walk.jump(start)
            if (point := walk.advance(_LONG_WALK)) and query.is_refuted_by(point):
                return point
    return None


@cache
def _scatter() -> type[Scatter]:
    """NumPy loads on first use, and an import statement would be slow at each."""
    from .scatter import Scatter

    return Scatter


def _by_scatter(scope: Scope, query: Query, known: Knowledge, goal: Form) -> Tier | Point | None:
    """Try many points at once, and then the short proofs of a claim that holds at them all."""
    is_equation = query.claim.op is Op.EQ
    for attempt in range(2):
        if not (scatter := _scatter()(query, attempt)):
            return None
        if (point := scatter.counterexample()) is not None:
            return point
        if not attempt and not is_equation and shows(known, goal, patient=False):
            return "bounds"
    # An equation seldom yields to bounds until each min and max that can be is decided.
    if is_equation and (winners := scatter.winners()):
        normalizer = scope.normalizer(winners)
        if shows(normalizer.known, shift(normalizer.read(query.claim_nodes), -1), patient=False):
            return "bounds"
    return None


def _shown_by_cases(scope: Scope, claim: Term, read: Normalizer, splits: int) -> bool:
    """Prove a claim about unknown signs in cases, each of which has its own normal form."""
    if not splits or scope.wrapping or len(read.forms) + len(scope.nodes) > _MAX_SPLIT_NODES:
        return False
    nodes = (*read.forms, *scope.nodes)
    if not any(map(_depends_on_signs, nodes)):
        return False
    read.read(scope.nodes)
    alternatives = _open_alternatives(scope)
    cases = [(each, claim) for each in alternatives] or _cases(claim, read)
    for case, goal in cases:
        inner = Scope((case, *scope.facts), False, scope.real_algebra)
        if not inner.known.contradictory:
            normalizer = inner.normalizer()
            if not shows(normalizer.known, shift(normalizer.read(postorder(goal)), -1)):
                if not _shown_by_cases(inner, goal, normalizer, splits - (len(alternatives) < 2)):
                    return False
    return bool(cases)


def _depends_on_signs(node: Term) -> bool:
    return node.op in TRUNCATING or (node.op in DIVISIONS and node.args[1].op is not Op.CONST)


def _open_alternatives(scope: Scope) -> list[Term]:
    """Return the disjuncts of the one fact that is a disjunction, unless one is already known."""
    facts = conjuncts(scope.facts)
    disjunctions = [fact for fact in facts if fact.op is Op.OR]
    parts = disjunctions[:] if len(disjunctions) == 1 else []
    while any(part.op is Op.OR for part in parts) and len(parts) <= _MAX_ALTERNATIVES:
        parts = [arg for part in parts for arg in (part.args if part.op is Op.OR else (part,))]
    is_known = any(set(conjuncts([part])) <= set(facts) for part in parts)
    return [] if is_known or len(parts) > _MAX_ALTERNATIVES else parts


def _cases(claim: Term, read: Normalizer) -> list[tuple[Term, Term]]:
    """Return premises, each with a goal, that together imply the claim."""
    for divisor in read.unsigned_divisors()[:1]:
        while divisor.op is Op.MUL:  # The signs of the factors say more than that of the product.
            divisor = next((a for a in divisor.args if not read.sign(read.forms[a])), _FALSE)
        if divisor.op is not Op.CONST:
            return [(divisor > 0, claim), (divisor < 0, claim), (divisor == 0, claim)]
    for dividend in read.unsigned_dividends()[:1]:
        return [(dividend >= 0, claim), (dividend < 0, claim)]
    if claim.op is Op.EQ and claim.args[0].sort is Sort.BOOL:
        return [(claim.args[0], claim.args[1]), (claim.args[1], claim.args[0])]
    if claim.op is Op.OR:
        left, right = claim.args
        return [(left.args[0] if left.op is Op.NOT else ~left, right)]
    return [(~_FALSE, part) for part in claim.args] if claim.op is Op.AND else []


def start_limits(work_limit: int | None, time_limit: float | None) -> Limits:
    """Work is counted in Z3's resource units."""
    if work_limit is None and time_limit is None:
        return DEFAULT_LIMITS
    return Limits.start(time_limit, DEFAULT_WORK_LIMIT if work_limit is None else work_limit)
