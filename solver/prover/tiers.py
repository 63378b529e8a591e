"""The order in which the cheap tiers are tried.

Proving and sampling alternate, with growing effort, because each is slow where the other succeeds.
"""

from typing import TYPE_CHECKING

from factfold.ir import Term

from .elimination import shows
from .forms import scale, shift
from .query import Query
from .results import Point, Tier
from .walk import Walk

if TYPE_CHECKING:
    from .scope import Scope

_SHORT_WALK = 5
_LONG_WALK = 20
_RESTARTS = 6
_MAX_WALK_WORK = 100_000


def run_cheap_tiers(scope: "Scope", query: Query) -> Tier | Point | None:
    """Return the tier that proves the claim, or a confirmed counterexample."""
    nodes = query.claim_nodes
    if scope.parent:  # Under many facts a sample is costly, since it must satisfy them all.
        normalizer = scope.normalizer()
        if shows(normalizer.known, shift(normalizer.read(nodes), -1), patient=False):
            return "bounds"
    sampler = scope.sampler if scope.can_sample(nodes) else None
    if sampler and (point := sampler.glance(query)) is not None:
        return point
    normalizer = scope.normalizer()
    known, truth = normalizer.known, normalizer.read(nodes)
    if not (goal := shift(truth, -1)):
        return "normal form"

    walk = None
    if sampler and Walk.is_possible(known):
        walk = Walk(known, [*scope.fact_forms, scale(truth, -1)], sampler.first or Point())
        if (point := walk.advance(_SHORT_WALK)) and query.is_refuted_by(point):
            return point
    if shows(known, goal, patient=False):
        return "bounds"
    if walk:
        point = walk.advance(min(_LONG_WALK, _MAX_WALK_WORK // len(nodes)))
        if point and query.is_refuted_by(point):
            return point

    winners: dict[Term, int] = {}
    if sampler:
        point, winners = sampler.refute(query)
        if point is not None:
            return point
    normalizer = scope.normalizer(winners)
    if shows(normalizer.known, shift(normalizer.read(nodes), -1)):
        return "bounds"
    if walk and sampler and len(nodes) * _LONG_WALK * _RESTARTS < _MAX_WALK_WORK:
        for start in sampler.samples(nodes, sampler.pool)[::-8][:_RESTARTS]:
            walk.jump(start)
            if (point := walk.advance(_LONG_WALK)) and query.is_refuted_by(point):
                return point
    return None
