"""What the specialization pass changed, and by which facts."""

from dataclasses import dataclass
from typing import Any, Literal

from factfold.ir import Displayable, Term, abbreviate, const
from factfold.solver import Facts

from .opaque_calls import revealed

Kind = Literal["pruned", "promoted", "unreachable", "substituted", "folded", "simplified"]

_SHOWN_CHANGES = 200


@dataclass(frozen=True, eq=False)
class SpecializationChange:
    """One change. ``where`` names the definition and the conditions that lead to the branch.

    A branch was ``pruned`` or ``promoted``, a default is ``unreachable``, or ``before`` became
    ``after``. The change follows from ``facts`` alone.
    """

    kind: Kind
    where: str
    before: Term
    after: Term | None
    facts: tuple[Term, ...]

    @property
    def what(self) -> str:
        if self.kind == "unreachable":
            return "the default, behind a failure"
        before = abbreviate(self.before)
        if self.after is not None:
            return f"{before} -> {abbreviate(self.after)}"
        return (
            "the branch that always holds" if self.before is const(True) else f"the branch {before}"
        )

    def __str__(self) -> str:
        reason = f", by {' and '.join(map(abbreviate, self.facts))}" if self.facts else ""
        return f"{self.where}: {self.kind}: {self.what}{reason}"


@dataclass(frozen=True, eq=False)
class SpecializationReport(Displayable):
    """The pass's input and result, each a Func, a mapping of Funcs or a tree, and its changes."""

    before: Any
    after: Any
    changes: tuple[SpecializationChange, ...]

    def __str__(self) -> str:
        lines = [str(change) for change in self.changes[:_SHOWN_CHANGES]]
        if len(self.changes) > len(lines):
            lines.append(f"... and {len(self.changes) - len(lines)} more")
        return "\n".join(lines) or "nothing changed"

    def __repr__(self) -> str:
        return f"<SpecializationReport: {len(self.changes)} changes>"


class Log:
    """Collects changes. Finding the facts behind one costs proofs, so it can be switched off."""

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled
        self.changes: list[SpecializationChange] = []

    def add(
        self, kind: Kind, where: str, before: Term, after: Term | None, facts: Facts, claim: Term
    ) -> None:
        """Record a change that is right because ``facts`` imply ``claim``."""
        if self.enabled:
            needed = tuple(map(revealed, _needed(facts, claim)))
            after = None if after is None else revealed(after)
            self.changes.append(SpecializationChange(kind, where, revealed(before), after, needed))


def _needed(facts: Facts, claim: Term) -> tuple[Term, ...]:
    """Drop each fact without which the claim is still proved."""
    needed = facts.terms
    for fact in facts.terms:
        rest = tuple(other for other in needed if other is not fact)
        if Facts(rest).can_prove(claim, work_limit=200_000):
            needed = rest
    return needed
