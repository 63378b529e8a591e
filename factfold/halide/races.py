"""Proving that the steps of a parallel or vectorized reduction loop are independent."""

from collections.abc import Sequence

from factfold.ir import (
    Definition,
    Op,
    Term,
    UsageError,
    all_of,
    allows_races,
    any_of,
    call,
    fold,
    inline_lets,
    own_reads,
    rebuild,
    reduction_origins,
    var,
)
from factfold.solver import prove


def concurrent_reductions(tree: Definition) -> list[str]:
    """Return the parallel and vectorized loops over reduction variables. Pure ones cannot race."""
    origins, loops = reduction_origins(tree.schedule), tree.schedule.loops
    return [e.name for e in loops if e.kind in ("parallel", "vectorize") and e.name in origins]


def refuse_races(tree: Definition, path: Sequence[Term]) -> None:
    """Raise unless no step of the tree's own body writes a point that a concurrent one uses."""
    for loop in () if allows_races(tree.schedule) else concurrent_reductions(tree):
        origins, names = reduction_origins(tree.schedule), [e.name for e in tree.schedule.loops]
        # A variable whose loops all lie outside this one is the same in both steps.
        varying = {r for name in names[: names.index(loop) + 1] for r in origins.get(name, ())}
        steps = [_Step(tree, varying, mark) for mark in ("", "'")]
        first, second = steps
        facts = [*map(first, path), *(step(fact) for step in steps for fact in _domain(tree))]
        facts.append(any_of(first(var(r)) != second(var(r)) for r in sorted(origins[loop])))
        are_apart = all_of(
            any_of(first(a) != second(b) for a, b in zip(tree.args, used, strict=True))
            for used in (tree.args, *own_reads(tree.body.terms, tree.signature.outputs))
        )
        if proof := prove(are_apart, facts):
            continue
        detail = "its steps could not be proved independent"
        if (point := proof.counterexample) is not None:
            one, other = (
                ", ".join(f"{r} = {point[r + step.mark]}" for r in sorted(varying))
                for step in steps
            )
            detail = f"the step at {one} can write a point that the step at {other} uses"
        raise UsageError(
            f"{tree.signature.name}: the loop {loop} may race: {detail}. Keep it serial, or call "
            "atomic() if the update is associative, or allow_race_conditions()"
        )


def _domain(tree: Definition) -> list[Term]:
    steps = [(var(r.name), r) for r in tree.schedule.reduction]
    return [tree.predicate, *((r.min <= v) & (v < r.min + r.extent) for v, r in steps)]


class _Step:
    """Puts terms at one step of the loop, with its own variables and view of the Func."""

    def __init__(self, tree: Definition, varying: set[str], mark: str) -> None:
        self.mark, self._varying, self._own = mark, varying, tree.signature.outputs

    def __call__(self, term: Term) -> Term:
        return fold(inline_lets(term), self._visit)

    def _visit(self, node: Term, args: list[Term]) -> Term:
        if node.op is Op.VAR and node.payload in self._varying:
            return var(node.payload + self.mark)
        if node.op is Op.CALL:  # Renamed, since an input may have an intrinsic's name.
            mark = self.mark * (node.payload in self._own)
            return call(f"{node.payload}{mark} as {node.sort}", *args, sort=node.sort)
        return rebuild(node, args)
