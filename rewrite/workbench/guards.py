"""Repairing a rule by finding a guard under which it holds."""

from collections.abc import Mapping
from dataclasses import dataclass

from factfold.ir import Displayable, Scalar, Term, all_of, any_of, compact, const, free_variables
from factfold.solver import Facts, Limits, Proof

from ..egraph.costs import functions_in
from ..rules.matching import claimed_sorts, is_constant_variable
from ..rules.rule import Rule, one_rule, retype
from ..rules.verification import decisive, obligation

# What a further alternative must add to a guard, for each of its nodes, as a share of the examples.
_GAIN_ON_CONSTANTS, _GAIN_ON_VARIABLES = 0.002, 0.02


@dataclass(frozen=True, eq=False, repr=False)
class InferredGuard(Displayable):
    """A ``guard``, the ``rule`` with it in the place of its own, and that rule's ``proof``.

    ``necessary`` means that it is proved that no weaker guard would do. If none is found, the guard
    is ``false``, and so is this object.
    """

    guard: Term
    rule: Rule
    proof: Proof
    necessary: bool

    def __bool__(self) -> bool:
        return self.guard is not const(False)

    @property
    def summary(self) -> str:
        """What is known of the guard, in words."""
        if not self:
            return "no guard can make it hold" if self.necessary else "no guard was found"
        return "sufficient and necessary" if self.necessary else "sufficient"

    def __str__(self) -> str:
        return f"{compact(self.guard)}  [{self.summary}]"

    def __repr__(self) -> str:
        return f"<InferredGuard for {self.rule.name}: {self}>"


def infer_guard(
    rule: Rule | str,
    *,
    constants_only: bool = False,
    wrapping: bool = False,
    real_algebra: bool = False,
    time_limit: float | None = None,
) -> InferredGuard:
    """Return the weakest short guard found under which a rule is proved for all of its types.

    The rule's own guard is ignored. With ``constants_only`` the guard mentions only ``c0``,
    ``c1``, ..., and is necessary if the rule fails somewhere for all other constants. After
    ``time_limit`` seconds, the best guard so far is returned.

    >>> print(infer_guard("scale: x*c0 < y*c0 => x < y", constants_only=True))
    c0 > 0  [sufficient and necessary]
    """
    limits = Limits.start(time_limit)
    return guard_for(one_rule(rule, "infer_guard"), constants_only, wrapping, real_algebra, limits)


def guard_for(
    rule: Rule,
    constants_only: bool,
    wrapping: bool,
    real_algebra: bool,
    limits: Limits,
    at: Mapping[str, Scalar] | None = None,
) -> InferredGuard:
    """Like ``infer_guard``. With ``at``, the guard is one conjunction that holds at that point."""
    import numpy as np

    from .examples import Arithmetic
    from .guard_search import WORK, Conjunction, GuardSearch, disjunction

    def attempt(guard: Term, work: int | None) -> tuple[Rule, Proof]:
        guarded = Rule(rule.name, rule.pattern, rule.result, when=guard, sorts=rule.sorts)
        questions = (obligation(guarded, s, wrapping, real_algebra) for s in claimed_sorts(rule))
        seconds = limits.time_limit
        return guarded, decisive(
            f.prove(c, work_limit=work, time_limit=seconds) for c, f in questions
        )

    def is_implied(clause: Conjunction, others: list[Conjunction]) -> bool:
        premise, claim = all_of(clause), any_of(map(all_of, others))
        return all(
            Facts(retype(premise, sort), wrapping=wrapping).can_prove(
                retype(claim, sort), work_limit=WORK
            )
            for sort in claimed_sorts(rule)
        )

    guarded, proof = attempt(const(True), 10 * WORK)
    if proof:
        return InferredGuard(const(True), guarded, proof, True)
    names = list(free_variables(rule.pattern).values())
    constants = sorted(filter(is_constant_variable, names), key=lambda name: name.payload)
    stages = [(constants, _GAIN_ON_CONSTANTS)] if constants else []
    if not constants_only and len(constants) < len(names):
        stages.append((names, _GAIN_ON_VARIABLES if constants else _GAIN_ON_VARIABLES / 4))
    clauses: list[Conjunction] = []
    search = None
    with np.errstate(all="ignore"):
        for chosen, least_gain in stages:
            search = GuardSearch(rule, chosen, Arithmetic(wrapping, real_algebra), limits)
            clauses = search.clauses(clauses, least_gain, at)
        for place in reversed(range(len(clauses))):
            if clauses[1:] and is_implied(clauses[place], clauses[:place] + clauses[place + 1 :]):
                del clauses[place]
        # A call is an unknown too, even where there is no name to search over.
        has_only_calls = not names and bool(functions_in(rule.pattern, rule.result))
        necessary = proof.status == "refuted" and not has_only_calls
        # Each conjunction is proved, but ``verify`` must also be able to prove them together.
        limits = Limits()
        while not (found := attempt(guard := disjunction(clauses), 30 * WORK))[1]:
            clauses.pop()
        return InferredGuard(guard, *found, search.is_necessary(guard) if search else necessary)
