"""What the prover adds to the points-to graph: path conditions and byte ranges."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from factfold.ir import Node, Op, Term, UsageError, Value, all_of, as_size, const, global_facts

from ..prover.facts import Facts
from .flow import Flow
from .intersection import Meeting, decide, meeting_of
from .origins import Origin, Origins
from .views import Overlap

_MOST_PROOFS = 64


class Refinement:
    """Compares the origins of two tensors, pair by pair."""

    def __init__(self, flow: Flow, given: tuple[Term, ...], work_limit: int | None) -> None:
        self._flow, self._work_limit = flow, work_limit
        self._facts = Facts([*global_facts(flow.graph), *given])
        if self._facts.prove(const(False), work_limit=work_limit).status == "proved":
            raise UsageError(f"no run of {flow.graph.name!r} satisfies {self._facts}; drop a fact")
        self._written = flow.writes(flow.writers, lambda node: node.written)
        self._sides = Origins(flow, "a", self._is_written), Origins(flow, "b", self._is_written)

    def are_disjoint(self, a: Value, b: Value) -> bool:
        cases = self._cases(a, b)
        return cases is not None and all(self._never(meeting) for meeting, _ in cases)

    def overlap(self, a: Value, b: Value) -> Overlap:
        cases = self._cases(a, b)
        if cases is None:
            return Overlap("unknown", "they have too many possible origins to compare")
        answer = Overlap("disjoint", "no path leads both to the same bytes")
        for meeting, doubt in cases:
            if not doubt:
                found = decide(meeting, self._facts, work_limit=self._work_limit)
                if found.status == "overlap":
                    return found
                answer = found if found.status == "unknown" else answer
            elif not self._never(meeting):
                answer = Overlap("unknown", doubt)
        return answer

    def never_holds(self, condition: Term, node: Node) -> bool:
        """Whether a condition is false whenever a node runs."""
        guards = self._sides[0].guards(self._flow.scopes.get(node.name))
        return self._facts.can_prove(~all_of([*guards, condition]), work_limit=self._work_limit)

    def _never(self, meeting: Meeting) -> bool:
        is_certain = meeting.condition is const(True)
        return not is_certain and bool(meeting.refute(self._facts, work_limit=self._work_limit))

    def _cases(self, a: Value, b: Value) -> list[tuple[Meeting, str]] | None:
        """Each way in which two tensors might meet, and why it may not be a real one."""
        first, second = self._sides[0].of(a), self._sides[1].of(b)
        if first is None or second is None:
            return None
        cases = [case for pair in product(first, second) for case in self._compare(*pair)]
        return cases if len(cases) <= _MOST_PROOFS else None

    def _compare(self, a: Origin, b: Origin) -> Iterator[tuple[Meeting, str]]:
        flow, conditions = self._flow, [*a.conditions, *b.conditions]
        if a.base == b.base:
            conditions += (i == j for i, j in zip(a.iteration, b.iteration, strict=True))
            doubt = "" if a.exact and b.exact else "the layout of one is not known exactly"
        elif flow.escapes(a.base) and flow.escapes(b.base):
            doubt = "both have escaped"
        else:
            return
        if a.base == b.base and a.view is not None and b.view is not None:
            meeting = meeting_of(a.view, b.view)
        else:  # Offsets say nothing, but an empty view still overlaps nothing.
            extents = [extent for view in (a.view, b.view) if view for extent in view.shape]
            filled = all_of(extent > 0 for extent in extents if not _is_positive(extent))
            meeting = Meeting(filled, ([], []), as_size(0))
        if meeting is not None:
            yield meeting.under(conditions), doubt

    def _is_written(self, value: Value) -> bool:
        return self._flow.locations(value.name).intersect(self._written)


def _is_positive(extent: Term) -> bool:
    return extent.op is Op.CONST and extent.payload > 0
