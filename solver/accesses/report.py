"""What checking a Halide statement found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from factfold.ir import Displayable, Scalar

from ..verdicts import Status, Verdict

ASSUMPTIONS = (
    "int32 and int64 arithmetic does not overflow, as Halide assumes",
    "an argument's memory runs from its lowest to its highest address, by its extents and strides",
    "allocations succeed, buffers do not overlap, and an unmarked load has its buffer's type",
    "floats are not NaN, and their constants are as printed",
    "only loads and stores are checked: not external calls, prefetches or alignment",
)


@dataclass(frozen=True, eq=False)
class AccessCheck(Verdict):
    """One load or store. It is true only if it is proved to be in bounds.

    A ``counterexample`` satisfies every assert, loop and branch before the access. There, the
    access is at ``offset`` elements from the start of its buffer.
    """

    line: int
    kind: str
    buffer: str
    index: str
    status: Status
    reason: str
    counterexample: dict[str, Scalar] | None = None
    offset: int | None = None

    def __str__(self) -> str:
        text = f"{self.status}: the {self.kind} {self.buffer}[{self.index}]: {self.reason}"
        values = ", ".join(f"{name} = {value}" for name, value in self.sizes().items())
        return f"{text}, at {values}" if values else text

    def sizes(self) -> dict[str, Scalar]:
        """The counterexample, without the buffers' addresses, types and flags."""
        hidden = ("buffer", "host", "type", "dimensions", "device_dirty", "is_bounds_query")
        point = self.counterexample or {}
        return {
            k: v for k, v in point.items() if "." not in k or k.rpartition(".")[2] not in hidden
        }


@dataclass(frozen=True)
class DeadCode:
    """An assert that cannot fail, or a branch that cannot be taken."""

    line: int
    kind: Literal["assert", "branch", "else"]
    condition: str

    def __str__(self) -> str:
        if self.kind == "branch":
            return f"the branch is never taken: {self.condition}"
        what = "the assert never fails" if self.kind == "assert" else "the else is never taken"
        return f"{what}: {self.condition}"


@dataclass(frozen=True, eq=False, repr=False)
class StatementReport(Displayable, Verdict):
    """Every access of a statement, and the ``dead`` code. It is true only if all are proved."""

    source: str
    accesses: tuple[AccessCheck, ...]
    dead: tuple[DeadCode, ...]
    assumptions: tuple[str, ...] = ASSUMPTIONS

    @property
    def counts(self) -> dict[str, int]:
        """How many accesses are proved, refuted and unknown."""
        statuses = [access.status for access in self.accesses]
        return {status: statuses.count(status) for status in ("proved", "refuted", "unknown")}

    @property
    def status(self) -> Status:
        counts = self.counts
        return "refuted" if counts["refuted"] else "unknown" if counts["unknown"] else "proved"

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{number} {status}" for status, number in self.counts.items())
        return f"{len(self.accesses)} accesses: {counts}"

    def as_dict(self) -> dict[str, Any]:
        """Return what ``factfold check --json`` prints."""
        return {
            "results": [dict(vars(access)) for access in self.accesses],
            "counts": self.counts,
            "dead": [dict(vars(code)) for code in self.dead],
            "assumptions": list(self.assumptions),
        }

    def __str__(self) -> str:
        findings: list[AccessCheck | DeadCode] = [*self.dead, *(a for a in self.accesses if not a)]
        lines = [f"{self.source}:{finding.line}: {finding}" for finding in findings]
        assumed = [f"  {assumption}" for assumption in self.assumptions]
        return "\n".join([*lines, "assuming that", *assumed, self.summary])

    def __repr__(self) -> str:
        return f"<StatementReport of {self.source}: {self.summary}>"
