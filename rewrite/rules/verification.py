"""Proving rules."""

from collections.abc import Iterable
from weakref import WeakSet

from factfold.ir import FactfoldError, Op, Sort, Term, abbreviate, apply, const, reinterpret
from factfold.solver import Facts, Limits, Proof, confirm_all, minimize

from .matching import claimed_sorts
from .rule import Rule, RuleError, one_rule

_CONFIRMATION_WORK = 200_000  # Z3 often cannot follow a nonlinear proof, however long it takes.

_proved = {wrapping: WeakSet[Rule]() for wrapping in (False, True)}


class ContradictionError(FactfoldError, ValueError):
    """Nothing satisfies the facts, so every term would equal every other under them."""


def require_consistent(facts: Facts) -> Facts:
    if facts.terms and facts.contradictory:
        shown = ", ".join(map(abbreviate, facts.terms[:8])) + ", ..." * (len(facts.terms) > 8)
        raise ContradictionError(f"the facts are contradictory, so correct or drop one: {shown}")
    return facts


def same_value(left: Term, right: Term) -> Term:
    """Return the claim that two terms are interchangeable: NaN equals NaN, and 0.0 is not -0.0."""
    if not left.sort.is_float:
        return apply(Op.EQ, left, right)
    bits = Sort.UINT32 if left.sort is Sort.FLOAT32 else Sort.UINT64
    is_nan = [apply(Op.NE, side, side) for side in (left, right)]
    # The bits of a NaN are unspecified, so they are never read.
    numbers = [apply(Op.SELECT, is_nan[0] | is_nan[1], 0, side) for side in (left, right)]
    same_bits = apply(Op.EQ, *(reinterpret(bits, number) for number in numbers))
    return apply(Op.EQ, *is_nan) & same_bits


def equality(left: Term, right: Term, real_algebra: bool) -> Term:
    return apply(Op.EQ, left, right) if real_algebra else same_value(left, right)


def obligation(
    rule: Rule, sort: Sort, wrapping: bool = False, real_algebra: bool = False
) -> tuple[Term, Facts]:
    """Return what a rule claims at one type, and its guard as the facts."""
    pattern, result, when = rule.parts_for(sort)
    claim = equality(pattern, result, real_algebra)
    given = () if when is const(True) else when
    return claim, Facts(given, wrapping=wrapping, real_algebra=real_algebra)


def verify_at(
    rule: Rule, sort: Sort, wrapping: bool, real_algebra: bool, time_limit: float | None
) -> Proof:
    """Decide a rule at one type. Z3 checks a cheap tier's proof, and a counterexample is shrunk."""
    claim, facts = obligation(rule, sort, wrapping, real_algebra)
    limits = Limits.start(time_limit)
    proof = facts.prove(claim, work_limit=0)
    if proof.status != "refuted":
        work = _CONFIRMATION_WORK if proof else None
        proof = facts.prove(claim, check=True, work_limit=work, time_limit=limits.time_limit)
    return minimize(proof, facts) if proof.counterexample else proof


def decisive(proofs: Iterable[Proof]) -> Proof:
    """Return the first proof that is refuted, else the first that is unknown, else the last."""
    seen = []
    for proof in proofs:
        if proof.status == "refuted":
            return proof
        seen.append(proof)
    return next((proof for proof in seen if not proof), seen[-1])


def verify(
    rule: Rule | str,
    *,
    wrapping: bool = False,
    real_algebra: bool = False,
    time_limit: float | None = None,
) -> Proof:
    """Prove a rule for every type that it claims, and return the ``decisive`` proof.

    >>> verify("halves: x/2*2 => x").counterexample
    {'x': 1}
    >>> verify("halves: x/2*2 => x if x % 2 == 0").status
    'proved'
    """
    rule = one_rule(rule, "verify", "audit_rules takes several")
    options = wrapping, real_algebra, time_limit
    return decisive(verify_at(rule, sort, *options) for sort in claimed_sorts(rule))


def require_proofs(rules: Iterable[Rule], wrapping: bool = False) -> None:
    """Raise RuleError unless each rule is proved."""
    proved = _proved[wrapping]
    cases = [(rule, sort) for rule in rules if rule not in proved for sort in claimed_sorts(rule)]
    answers = confirm_all([obligation(rule, sort, wrapping) for rule, sort in cases])
    for (rule, sort), is_confirmed in zip(cases, answers, strict=True):
        if not is_confirmed:
            _require_proof(rule, sort, wrapping)
    proved.update(rule for rule, _ in cases)


def _require_proof(rule: Rule, sort: Sort, wrapping: bool) -> None:
    claim, facts = obligation(rule, sort, wrapping)
    proof = facts.prove(claim)
    if (point := minimize(proof, facts).counterexample if not proof else None) is not None:
        values = ", ".join(f"{name} = {value}" for name, value in point.items())
        raise RuleError(
            f"rule {rule.name!r} is wrong: {proof.claim} fails at {values or 'every point'}; "
            "correct it or add a guard, or pass it in trusted= to use it anyway"
        )
    if proof.status != "proved":
        raise RuleError(
            f"rule {rule.name!r} is not proved ({proof.reason}); restate it, or pass it in "
            "trusted= to use it without a proof"
        )
