"""Deciding every rule of a set at every type that it claims."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import get_args

from factfold.ir import Displayable, Sort, check_limits, postorder
from factfold.solver import Point, Proof, Status, Verdict, answer_each, holds_at_every_width

from ..rules.rule import Rule, RuleError, Rules, RuleSet, written_sort
from ..rules.verification import decisive, same_value, verify_at
from .progress import with_progress

_EVERY_WIDTH_WORK = 100_000
_RULES_SHOWN = 40


@dataclass(frozen=True, eq=False, repr=False)
class RuleVerdict(Displayable, Verdict):
    """One rule's ``proofs``, by type.

    ``every_width`` means that it is also proved for integers of any width, signed or unsigned,
    that wrap.
    """

    rule: Rule
    proofs: dict[Sort, Proof]
    every_width: bool

    @property
    def status(self) -> Status:
        """``"refuted"`` if it is so at any type, ``"proved"`` if at all, and else ``"unknown"``."""
        return decisive(self.proofs.values()).status

    @property
    def counterexample(self) -> Point | None:
        """A point at which the rule fails, at the first type at which it is refuted."""
        return decisive(self.proofs.values()).counterexample

    def sorts(self, status: Status) -> tuple[Sort, ...]:
        """Return the types at which the rule has that status."""
        return tuple(sort for sort, proof in self.proofs.items() if proof.status == status)

    @property
    def summary(self) -> str:
        """One line: each failure with its counterexample or reason, then the proved types."""
        parts = []
        for sort, proof in self.proofs.items():
            if proof.status == "refuted":
                values = ", ".join(f"{k} = {v}" for k, v in (proof.counterexample or {}).items())
                parts.append(f"refuted for {sort} at {values or 'every point'}")
            elif not proof:
                parts.append(f"unknown for {sort}: {proof.reason}")
        if proved := self.sorts("proved"):
            parts.append(f"proved for {', '.join(map(str, proved))}")
            if all(self.proofs[sort].contradictory for sort in proved):
                parts[-1] += ", but its guard cannot hold"
            elif self.every_width:
                parts[-1] += " and at every width"
        return "; ".join(parts)

    def __str__(self) -> str:
        return f"{self.rule.name}: {self.summary}"

    def __repr__(self) -> str:
        return f"<{self}>"


@dataclass(frozen=True, eq=False, repr=False)
class RuleAudit(Displayable, Verdict):
    """A verdict on each rule, in their order. ``audit[name]`` finds one. True if all are proved."""

    verdicts: tuple[RuleVerdict, ...]

    @property
    def status(self) -> Status:
        """The worst status of any rule."""
        counts = self.counts
        return "refuted" if counts["refuted"] else "unknown" if counts["unknown"] else "proved"

    @property
    def counts(self) -> dict[Status, int]:
        """How many rules are proved, refuted and unknown."""
        return _tally([verdict.status for verdict in self])

    @property
    def counts_by_sort(self) -> dict[Sort, dict[Status, int]]:
        """The same for each type that some rule claims."""
        found = {s: [v.proofs[s].status for v in self if s in v.proofs] for s in Sort}
        return {sort: _tally(statuses) for sort, statuses in found.items() if statuses}

    @property
    def failures(self) -> tuple[RuleVerdict, ...]:
        """The verdicts on the rules that are refuted, then on those that are unknown."""
        return tuple(sorted((v for v in self if not v), key=lambda v: v.status != "refuted"))

    @property
    def proved(self) -> RuleSet:
        """The rules, each with only the types at which it is proved."""
        return RuleSet(
            rule
            if verdict
            else Rule(rule.name, rule.pattern, rule.result, when=rule.when, sorts=sorts)
            for verdict in self
            for rule, sorts in [(verdict.rule, verdict.sorts("proved"))]
            if sorts
        )

    def __iter__(self) -> Iterator[RuleVerdict]:
        return iter(self.verdicts)

    def __len__(self) -> int:
        return len(self.verdicts)

    def __getitem__(self, name: str) -> RuleVerdict:
        for verdict in self:
            if verdict.rule.name == name:
                return verdict
        raise RuleError(f"no rule is named {name!r}")

    def __str__(self) -> str:
        rows = [["type", *get_args(Status)]]
        rows += [[sort, *counts.values()] for sort, counts in self.counts_by_sort.items()]
        lines = ["{!s:<8}{:>8}{:>9}{:>9}".format(*row) for row in rows]
        lines.append(f"{sum(v.every_width for v in self)} of {len(self)} hold at every width")
        lines += map(str, self.failures[:_RULES_SHOWN])
        if len(self.failures) > _RULES_SHOWN:
            lines.append(f"... and {len(self.failures) - _RULES_SHOWN} more in .failures")
        return "\n".join(lines)

    __repr__ = __str__


def _tally(statuses: list[Status]) -> dict[Status, int]:
    counts = Counter(statuses)
    return {status: counts[status] for status in get_args(Status)}


def audit_rules(
    rules: Rules,
    *,
    executor: Executor | None = None,
    wrapping: bool = False,
    real_algebra: bool = False,
    time_limit: float | None = None,
    progress: bool = False,
) -> RuleAudit:
    """``verify`` each rule at each type that it claims, and try to prove it at every width.

    With an ``executor`` (threads, processes or Dask's) the rules are spread over its workers, and
    the verdicts are the same. ``time_limit`` is in seconds for each rule and type. ``progress``
    shows a bar.

    >>> audit = audit_rules(Rule("halve", "x*2/2", "x", sorts=["int32", "uint8"]))
    >>> print(audit["halve"])
    halve: refuted for uint8 at x = 128; proved for int32
    """
    listed = RuleSet(rules).rules
    found = verdicts_on(listed, executor, wrapping, real_algebra, time_limit)
    return RuleAudit(tuple(with_progress(found, "audit", len(listed), progress)))


def verdicts_on(
    rules: tuple[Rule, ...],
    executor: Executor | None,
    wrapping: bool,
    real_algebra: bool,
    time_limit: float | None,
) -> Iterator[RuleVerdict]:
    """Yield the verdicts in order, as they are reached."""
    check_limits(time_limit)
    return answer_each(partial(_verdict, wrapping, real_algebra, time_limit), rules, executor)


def _verdict(
    wrapping: bool, real_algebra: bool, time_limit: float | None, rule: Rule
) -> RuleVerdict:
    is_generic = any(n.sort is Sort.INT32 for n in postorder(rule.pattern, rule.result, rule.when))
    stated = {sort: sort for sort in rule.sorts if is_generic} or {written_sort(rule): Sort.INT32}
    proofs = {
        shown: verify_at(rule, sort, wrapping, real_algebra, time_limit)
        for shown, sort in stated.items()
    }
    integral = [proof for sort, proof in proofs.items() if sort.is_int]
    every_width = (
        bool(integral)
        and all(integral)
        and holds_at_every_width(
            same_value(rule.pattern, rule.result), rule.when, _EVERY_WIDTH_WORK
        )
    )
    return RuleVerdict(rule, proofs, every_width)
