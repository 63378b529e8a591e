"""Proving many small claims that are expected to hold, such as a library of rules."""

from collections.abc import Sequence

from factfold.ir import Op, Sort, Term, all_of, substitute, var

from ..limits import Limits
from .elimination import shows
from .facts import Facts
from .forms import shift
from .results import Query

_CLAIMS_PER_CALL = 16  # Starting Z3 takes longer than deciding one linear claim.
_WORK_PER_CALL = 300_000


def confirm_all(claims: Sequence[tuple[Term, Facts]]) -> list[bool]:
    """Tell which claims are quickly proved under their facts. No counterexample is sought."""
    answers: list[bool] = []
    linear: dict[int, Term] = {}
    for place, (claim, facts) in enumerate(claims):
        scope, term = facts.resolve(claim)
        query, normalizer = scope.query(term), scope.normalizer()
        goal = shift(normalizer.read(query.claim_nodes), -1)
        answers.append(not goal or shows(normalizer.known, goal, patient=False))
        if not answers[-1] and _is_plain(query):
            names = {n: var(f"{n.sort} {n.payload}", n.sort) for n in query.nodes if n.op is Op.VAR}
            linear[place] = substitute(~all_of(query.facts) | query.claim, names)
    places = list(linear)
    for start in range(0, len(places), _CLAIMS_PER_CALL):
        from .smt import decide

        batch = places[start : start + _CLAIMS_PER_CALL]
        query = Query(all_of(linear[place] for place in batch), (), False, False)
        if decide(query, Limits(_WORK_PER_CALL)).holds:
            for place in batch:
                answers[place] = True
    return answers


def _is_plain(query: Query) -> bool:
    is_integral = all(
        n.sort in (Sort.INT32, Sort.BOOL) and n.op is not Op.CALL for n in query.nodes
    )
    return is_integral and not query.wrapping and not query.is_nonlinear
