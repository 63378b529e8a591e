"""Schedules: how a stage's loops are arranged, and where a Func is computed and stored.

A schedule is the list of directives that made it, so it is copied, compared and printed whole.
It never changes a Func's results.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..errors import UsageError
from ..terms import Op, Term, quote_name

# The operands of each directive: "n" is a name, "e" an integer expression, "*" repeats the last.
STAGE_DIRECTIVES = {
    "split": "nnne",
    "fuse": "nnn",
    "reorder": "n*",
    "parallel": "n",
    "vectorize": "n",
    "unroll": "n",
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
        loops = _rearranged(list(self.loops), directive)
        names = [loop.name for loop in loops]
        if len(set(names)) < len(names):
            raise UsageError(f"{directive} would give two loops one name: choose another")
        return replace(self, loops=tuple(loops), directives=(*self.directives, directive))


def _rearranged(loops: list[Loop], directive: Directive) -> list[Loop]:
    names = [loop.name for loop in loops]

    def position(name: str) -> int:
        if name not in names:
            raise UsageError(f"{directive}: there is no loop {name!r}; the loops are {names}")
        return names.index(name)

    match directive.name, directive.operands:
        case "split", (old, outer, inner, factor):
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
