"""Proving rules."""

from functools import lru_cache

from factfold.ir import Op, Sort, Term, apply, const, reinterpret
from factfold.solver import Facts, Proof, prove

from .matching import claimed_sorts
from .rule import Rule, RuleError, RuleSet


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


def verify(
    rule: Rule | str,
    *,
    wrapping: bool = False,
    real_algebra: bool = False,
    time_limit: float | None = None,
) -> Proof:
    """Have Z3 prove a rule for every type that it claims.

    Returns the first proof that is refuted, else the first that is unknown, else the last. Its
    ``claim`` shows the type. With ``wrapping``, int32 and int64 wrap as on a machine.
    ``time_limit`` is in seconds for each type.

    >>> verify("halves: x/2*2 => x").status
    'refuted'
    >>> verify("halves: x/2*2 => x if x % 2 == 0").status
    'proved'
    """
    rules = RuleSet(rule).rules
    if len(rules) != 1:
        raise RuleError(f"verify takes one rule, not {len(rules)}: call it for each")
    proofs = []
    for sort in claimed_sorts(rules[0]):
        pattern, result, when = rules[0].parts_for(sort)
        given = () if when is const(True) else when
        claim = pattern == result if real_algebra else same_value(pattern, result)
        facts = Facts(given, wrapping=wrapping, real_algebra=real_algebra)
        proofs.append(facts.prove(claim, check=True, time_limit=time_limit))
        if proofs[-1].status == "refuted":
            return proofs[-1]
    return next((proof for proof in proofs if proof.status != "proved"), proofs[-1])


@lru_cache(maxsize=1 << 14)
def require_proof(rule: Rule, wrapping: bool = False) -> None:
    """Raise RuleError unless the rule is proved."""
    for sort in claimed_sorts(rule):
        pattern, result, when = rule.parts_for(sort)
        given = () if when is const(True) else when
        if not (proof := prove(same_value(pattern, result), given, wrapping=wrapping)):
            break
    if proof.counterexample is not None:
        values = ", ".join(f"{name} = {value}" for name, value in proof.counterexample.items())
        raise RuleError(
            f"rule {rule.name!r} is wrong: {proof.claim} fails at {values or 'every point'}; "
            "correct it or add a guard, or pass it in trusted= to use it anyway"
        )
    if proof.status != "proved":
        raise RuleError(
            f"rule {rule.name!r} is not proved ({proof.reason}); restate it, or pass it in "
            "trusted= to use it without a proof"
        )
