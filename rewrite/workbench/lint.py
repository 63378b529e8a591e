"""The hygiene of a rule set: rules that it can do without, and whether rewriting ends."""

from dataclasses import dataclass

from factfold.ir import Displayable, abbreviate, const
from factfold.solver import Facts, Status

from ..egraph.costs import functions_in
from ..egraph.explanations import Step
from ..rules.matching import claimed_sorts
from ..rules.rule import Rule, Rules, RuleSet
from .derivation import SymbolicRules
from .loops import find_loop
from .orders import Order, as_order
from .progress import with_progress

_SHOWN = 40
_STEPS = 24


@dataclass(frozen=True, eq=False, repr=False)
class RuleLint(Displayable):
    """What ``lint_rules`` found, by the rules' names. True if it found nothing.

    ``impossible`` rules have a guard that cannot hold. Each ``subsumed`` rule is a special case of
    one other, and each ``derived`` rule follows from several. ``unordered`` rules are not shown to
    go down in the order. The steps of ``loop`` lead from a term to one that holds it again.
    """

    rules: RuleSet
    impossible: tuple[str, ...]
    subsumed: dict[str, str]
    derived: dict[str, tuple[str, ...]]
    unordered: tuple[str, ...]
    loop: tuple[Step, ...]

    @property
    def termination(self) -> Status:
        """``"proved"`` by the order, ``"refuted"`` by a loop, or else ``"unknown"``."""
        return "refuted" if self.loop else "unknown" if self.unordered else "proved"

    @property
    def needed(self) -> RuleSet:
        """The rules without the impossible, subsumed and derived ones, which follow from these."""
        spare = {*self.impossible, *self.subsumed, *self.derived}
        return RuleSet(rule for rule in self.rules if rule.name not in spare)

    @property
    def findings(self) -> list[tuple[str, str]]:
        """Each finding in words, after its rule's name."""
        return [
            *((name, "its guard cannot hold") for name in self.impossible),
            *((name, f"subsumed by {other}") for name, other in self.subsumed.items()),
            *((name, f"derived from {', '.join(by)}") for name, by in self.derived.items()),
            *((name, "not shown to go down in the order") for name in self.unordered),
        ]

    def __bool__(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        lines = [f"{name}: {finding}" for name, finding in self.findings]
        if len(lines) > _SHOWN:
            lines[_SHOWN:] = [f"... and {len(lines) - _SHOWN} more in .findings"]
        lines.append(f"termination: {self.termination}")
        lines += [f"  {abbreviate(s.old)} => {abbreviate(s.new)}  [{s.reason}]" for s in self.loop]
        return "\n".join(lines)

    __repr__ = __str__


def lint_rules(rules: Rules, *, order: Order = "size", progress: bool = False) -> RuleLint:
    """Find rules that a set can do without, and decide whether rewriting with it ends.

    ``order`` is a measure, or a list of which the first that changes decides. A measure is
    ``"size"``, an operator or a set of them to count, weights as in ``costs``, or (last) a
    precedence such as ``"* > +"`` for the recursive path order. The rules need not be correct.

    >>> print(lint_rules(["twice: x*2 => x + x", "double: x + x => x*2"]))
    twice: not shown to go down in the order
    double: not shown to go down in the order
    termination: refuted
      x*2 => x + x  [twice]
      x + x => x*2  [double]
    """
    listed = RuleSet(rules)
    is_above = as_order(order, functions_in(*(t for r in listed for t in (r.pattern, r.result))))
    impossible = [rule for rule in listed if _cannot_fire(rule)]
    dead = set(impossible)
    live = [rule for rule in listed if rule not in dead]
    symbolic = SymbolicRules(live)
    # Each rule that is found leaves the set, so that all of them can be dropped together.
    spare: set[Rule] = set()
    subsumed, derived = {}, {}
    for rule in with_progress(live[::-1], "subsumption", len(live), progress):
        spare.add(rule)
        if other := symbolic.subsuming(rule, spare):
            subsumed[rule.name] = other.name
        else:
            spare.remove(rule)
    for rule in with_progress(live[::-1], "derivation", len(live), progress):
        if rule not in spare:
            spare.add(rule)
            if used := symbolic.derivation(rule, spare, _STEPS):
                derived[rule.name] = tuple(each.name for each in used)
            else:
                spare.remove(rule)
    unordered = [
        rule
        for rule in live
        if not all(is_above(*rule.parts_for(sort)[:2]) for sort in claimed_sorts(rule))
    ]
    searched = with_progress(unordered, "loops", len(unordered), progress)
    return RuleLint(
        listed,
        tuple(rule.name for rule in impossible),
        dict(reversed(subsumed.items())),
        dict(reversed(derived.items())),
        tuple(rule.name for rule in unordered),
        next(filter(None, (find_loop(rule, symbolic) for rule in searched)), ()),
    )


def _cannot_fire(rule: Rule) -> bool:
    guards = (rule.parts_for(sort)[2] for sort in claimed_sorts(rule))
    return rule.when is not const(True) and all(Facts(guard).contradictory for guard in guards)
