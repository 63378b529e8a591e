"""Asking the prover about a path, with as few of its facts as will do.

A proof from some of the facts is a proof. A counterexample must satisfy them all.
"""

from collections.abc import Iterable, Iterator, Sequence

from factfold.ir import EvaluationError, Op, Scalar, Sort, Term, const, evaluate, postorder

from ..prover.facts import Facts
from ..sampling.values import Point
from .execution import Path

_BOXES = ((0, 40), (-40, 40), (-1000, 1000))  # Small counterexamples are easier to find and read.


class PathProver:
    """Answers questions about paths, and remembers the answers."""

    def __init__(self, work_limit: int) -> None:
        self.work_limit = work_limit
        self._variables: dict[Term, frozenset[Term]] = {}
        self._is_linear: dict[Term, bool] = {}
        self._answers: dict[tuple[Term, tuple[Term, ...]], tuple[str, int]] = {}
        self._examples: dict[tuple[Term, ...], Point | None] = {}

    def variables(self, *terms: Term) -> frozenset[Term]:
        for term in terms:
            if term not in self._variables:
                nodes = postorder(term)
                self._variables[term] = frozenset(t for t in nodes if t.op is Op.VAR)
                self._is_linear[term] = not any(map(_is_wide_product, nodes))
        return frozenset().union(*(self._variables[term] for term in terms))

    def proves(self, claim: Term, path: Path, *, share: float = 1) -> bool:
        """Tell whether the claim is shown to hold on the path, with a ``share`` of the work."""
        work = int(self.work_limit * share)
        return any(
            self._ask(claim, facts, work) == "proved" for facts in self._selections(claim, path)
        )

    def counterexample(self, claim: Term, facts: Sequence[Term]) -> Point | None:
        """Return a point, without overflow, at which every fact holds and the claim does not."""
        related = self._connected(self.variables(claim), facts)
        point = self._solve(claim, related)
        rest = [fact for fact in facts if fact not in set(related)]
        while point is not None and rest:
            group = self._connected(self.variables(rest[0]), rest) or [rest[0]]
            rest = [fact for fact in rest if fact not in set(group)]
            if (key := tuple(group)) not in self._examples:
                self._examples[key] = self._solve(const(False), group)
            part = self._examples[key]
            point = None if part is None else Point({**point, **part})
        return point

    def _solve(self, claim: Term, facts: Sequence[Term]) -> Point | None:
        sizes = [v for v in self.variables(claim, *facts) if v.sort is Sort.INT32]
        sizes.sort(key=lambda variable: variable.payload)
        linear = [fact for fact in facts if self._is_linear[fact]]
        for box in (*_BOXES, None):
            bounds = [(v >= box[0]) & (v <= box[1]) for v in sizes] if box else []
            # In a small box, the limits on products of sizes mostly hold by themselves.
            proof = Facts([*(linear if box else facts), *bounds]).prove(
                claim, work_limit=self.work_limit
            )
            if proof.counterexample is not None:
                unused = {v.payload: _one(v) for v in self.variables(claim, *facts)}
                if _refutes(point := Point(unused | proof.counterexample), claim, facts):
                    return Point(sorted(point.items()))
        return None

    def _ask(self, claim: Term, facts: tuple[Term, ...], work: int) -> str:
        status, spent = self._answers.get((claim, facts), ("unknown", -1))
        if status == "unknown" and work > spent:
            status = Facts(facts).prove(claim, work_limit=work).status
            self._answers[claim, facts] = status, work
        return status

    def _selections(self, claim: Term, path: Path) -> Iterator[tuple[Term, ...]]:
        """Yield the facts about the claim's own loops and sizes, then all that are linked to it."""
        own = self.variables(claim)
        self.variables(*path.control, *path.asserted)
        asserted = [f for f in path.asserted if self._is_linear[f] or not self._is_linear[claim]]
        control = self._connected(own, path.control)
        near = own | self.variables(*control)
        few = (*(fact for fact in asserted if self._variables[fact] <= near), *control)
        yield few
        if len(linked := tuple(self._connected(own, [*asserted, *path.control]))) > len(few):
            yield linked

    def _connected(self, seeds: frozenset[Term], facts: Iterable[Term]) -> list[Term]:
        """Return, in order, the facts that a chain of shared variables links to the seeds."""
        listed, reached, size = list(dict.fromkeys(facts)), set(seeds), -1
        while size < len(reached):
            size = len(reached)
            for fact in listed:
                if not reached.isdisjoint(own := self.variables(fact)):
                    reached |= own
        return [fact for fact in listed if self._variables[fact] <= reached]


def _is_wide_product(term: Term) -> bool:
    """Halide's limits on a buffer's size are such products, which no bound on an index needs."""
    return (
        term.op is Op.MUL and term.sort.bits == 64 and all(a.op is not Op.CONST for a in term.args)
    )


def _one(variable: Term) -> Scalar:
    return True if variable.sort is Sort.BOOL else 1.0 if variable.sort.is_float else 1


def _refutes(point: Point, claim: Term, facts: Sequence[Term]) -> bool:
    try:
        return not evaluate(claim, point) and all(evaluate(fact, point) for fact in facts)
    except EvaluationError:
        return False
