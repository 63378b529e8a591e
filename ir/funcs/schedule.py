"""Schedules: how a stage's loops are arranged, and where a Func is computed and stored.

A schedule is the list of directives that made it, so it is copied, compared and printed whole.
It never changes a Func's results.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..errors import UsageError
from ..terms import Op, Term, quote_name

# The forms of each directive's operands: "n" is a name, "e" an integer expression, "t" a tail
# strategy, and "*" repeats the last.
STAGE_DIRECTIVES = {
    "split": "nnne nnnet",
    "tile": "nnnnee nnnneet nnnnnnee nnnnnneet",
    "fuse": "nnn",
    "reorder": "n*",
    "parallel": "n ne net",
    "vectorize": "n ne net",
    "unroll": "n ne net",
    "prefetch": "nne",
    "compute_with": "nn",
    "atomic": "",
    "allow_race_conditions": "",
}
FUNC_DIRECTIVES = {
    "compute_root": "",
    "compute_inline": "",
    "compute_at": "nn",
    "store_root": "",
    "store_at": "nn",
    "reorder_storage": "n*",
    "bound": "nee",
    "memoize": "",
}
TAIL_STRATEGIES = (
    *("Auto", "GuardWithIf", "Predicate", "PredicateLoads", "PredicateStores"),
    *("RoundUp", "RoundUpAndBlend", "ShiftInwards", "ShiftInwardsAndBlend"),
)


def operand_kinds(name: str, count: int) -> str:
    """Return a letter for each of a directive's ``count`` operands."""
    forms = (STAGE_DIRECTIVES | FUNC_DIRECTIVES)[name].split(" ")
    for form in forms:
        if form.endswith("*") or len(form) == count:
            return form[0] * count if form.endswith("*") else form
    counts = " or ".join(str(len(form)) for form in forms)
    raise UsageError(f"{name} takes {counts} operands, not {count}")


@dataclass(frozen=True)
class Directive:
    """One scheduling call, such as ``split(x, xo, xi, 8)``. Operands are names or terms."""

    name: str
    operands: tuple[Any, ...] = ()

    def __str__(self) -> str:
        shown = (quote_name(o) if isinstance(o, str) else str(o) for o in self.operands)
        return f"{self.name}({', '.join(shown)})"


@dataclass(frozen=True)
class ReductionVariable:
    """A variable that an update runs over, from ``min`` for ``extent`` steps."""

    name: str
    min: Term
    extent: Term


@dataclass(frozen=True)
class Loop:
    """One loop of a stage; ``kind`` is "serial", "parallel", "vectorize" or "unroll"."""

    name: str
    kind: str = "serial"


@dataclass(frozen=True)
class StageSchedule:
    """The schedule of one definition. ``loops`` and ``reduction`` go from innermost outward."""

    loops: tuple[Loop, ...] = ()
    reduction: tuple[ReductionVariable, ...] = ()
    directives: tuple[Directive, ...] = ()

    def then(self, directive: Directive) -> StageSchedule:
        """Return this schedule with one more directive, which must suit its loops."""
        loops, steps = list(self.loops), _primitives(directive, self.loops)
        for step in steps:
            names = [loop.name for loop in _rearranged(loops, step)]
            if len(set(names)) < len(names):
                raise UsageError(f"{directive} would give two loops one name: choose another")
        return replace(self, loops=tuple(loops), directives=(*self.directives, *steps))


def reduction_origins(schedule: StageSchedule) -> dict[str, frozenset[str]]:
    """Return the reduction variables that each loop steps through. Pure loops are left out."""
    origins = {r.name: frozenset({r.name}) for r in schedule.reduction}
    for directive in schedule.directives:
        match directive.name, directive.operands:
            case "split", (old, outer, inner, *_) if old in origins:
                origins[outer] = origins[inner] = origins.pop(old)
            case "fuse", (inner, outer, fused) if inner in origins or outer in origins:
                origins[fused] = origins.pop(inner, frozenset()) | origins.pop(outer, frozenset())
    return origins


def _primitives(directive: Directive, loops: tuple[Loop, ...]) -> list[Directive]:
    """Write a tile, or a marking with a factor, as the splits that it stands for."""
    name, operands = directive.name, directive.operands
    if name == "tile":
        count = 6 if len(operands) >= 8 else 4
        x, y, *outers, xi, yi = operands[:count]
        (xo, yo), (width, height, *tail) = outers or (x, y), operands[count:]
        return [
            Directive("split", (x, xo, xi, width, *tail)),
            Directive("split", (y, yo, yi, height, *tail)),
            Directive("reorder", (xi, yi, xo, yo)),
        ]
    if name in ("parallel", "vectorize", "unroll") and len(operands) > 1:
        outer = inner = operands[0]
        while inner == outer or any(loop.name == inner for loop in loops):
            inner += f".{name[0]}"
        marked = outer if name == "parallel" else inner
        split = Directive("split", (outer, outer, inner, *operands[1:]))
        return [split, Directive(name, (marked,))]
    return [directive]


def _rearranged(loops: list[Loop], directive: Directive) -> list[Loop]:
    names = [loop.name for loop in loops]

    def position(name: str) -> int:
        if name not in names:
            raise UsageError(f"{directive}: there is no loop {name!r}; the loops are {names}")
        return names.index(name)

    match directive.name, directive.operands:
        case "split", (old, outer, inner, factor, *_):
            if factor.op is Op.CONST and factor.payload < 1:
                raise UsageError(f"{directive}: the factor must be at least 1")
            at = position(old)
            loops[at : at + 1] = Loop(inner, loops[at].kind), Loop(outer, loops[at].kind)
        case "fuse", (inner, outer, fused):
            if inner == outer:
                raise UsageError(f"{directive}: a loop cannot be fused with itself")
            loops[position(inner)] = Loop(fused)
            del loops[position(outer)]
        case "reorder", order:
            if len(set(order)) < len(order):
                raise UsageError(f"{directive}: name each loop once")
            moved = [loops[position(name)] for name in order]
            for at, loop in zip(sorted(map(position, order)), moved, strict=True):
                loops[at] = loop
        case "parallel" | "vectorize" | "unroll", (name,):
            loops[position(name)] = Loop(name, directive.name)
        case "prefetch" | "compute_with", (_, name, *_):
            position(name)
    return loops
