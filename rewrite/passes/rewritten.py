"""What a graph rewrite returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from factfold.ir import Branching, Displayable, Graph, UsageError, Value, ValueRef

Pass: TypeAlias = "Callable[[Graph], Rewritten | Graph]"

_SHOWN_CHANGES = 12


class Change(NamedTuple):
    """What happened to a node of the original graph, and why it was allowed."""

    action: str
    node: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Rewritten(Displayable):
    """A new graph with the same outputs, in the same positions, and the same effects.

    ``replacements`` names the value that stands for each replaced one. All others kept their names,
    or were removed. ``specializations`` is what ``optimize(..., specialize=True)`` adds: a tree
    whose ``dispatch(sizes)`` gives the graph for those sizes. ``skipped`` says, by name, why
    ``optimize`` passed over some of your own tensor rules.
    """

    graph: Graph
    changes: tuple[Change, ...] = ()
    replacements: Mapping[str, str] = field(default_factory=dict)
    specializations: Branching[Graph] | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)

    def value(self, old: ValueRef) -> Value:
        """The value of the new graph that stands for one of the original."""
        name = old.name if isinstance(old, Value) else old
        return self.graph.value(self.replacements.get(name, name))

    def then(self, rewrite: Pass) -> Rewritten:
        """Apply another pass, and report both as one."""
        later = rewrite(self.graph)
        if isinstance(later, Graph):
            later = Rewritten(later)
        if not isinstance(later, Rewritten):
            name = getattr(rewrite, "__name__", repr(rewrite))
            raise UsageError(f"the pass {name} returned {later!r}: return a Graph or a Rewritten")
        chained = {old: later.replacements.get(new, new) for old, new in self.replacements.items()}
        replacements = {**later.replacements, **chained}
        changes, skipped = self.changes + later.changes, {**self.skipped, **later.skipped}
        return Rewritten(later.graph, changes, replacements, skipped=skipped)

    def __repr__(self) -> str:
        counts = Counter(change.action for change in self.changes)
        summary = ", ".join(f"{count} {action}" for action, count in counts.items())
        skipped = f"; skipped {', '.join(self.skipped)}" if self.skipped else ""
        return f"<Rewritten {self.graph.name}: {summary or 'unchanged'}{skipped}>"

    def __str__(self) -> str:
        shown = self.changes[:_SHOWN_CHANGES]
        lines = [f"{node} {action}: {reason}" for action, node, reason in shown]
        if len(self.changes) > len(shown):
            lines.append(f"... and {len(self.changes) - len(shown)} more")
        lines += [f"the rule {name} was skipped: {why}" for name, why in self.skipped.items()]
        return "\n".join(lines) or "nothing changed"
