"""Building Halide's Funcs from ours: definitions first, then specializations and schedules."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import halide as hl

from factfold.ir import (
    Definition,
    Directive,
    Func,
    Op,
    Sort,
    SortError,
    Term,
    UsageError,
    const,
    free_variables,
    select,
    var,
)

from .errors import compiling
from .exporter import Exporter, halide_type
from .races import concurrent_reductions, refuse_races

_UNROLLED_STEPS = 4

Loops = dict[str, Any]
"""Halide's ``Var`` or ``RVar`` for each loop's name."""


class Lowering:
    """Converts the Funcs of a pipeline, each of which comes after those that it calls."""

    def __init__(self, pipeline: Mapping[str, Func], target: hl.Target, real_algebra: bool) -> None:
        self.funcs: dict[str, hl.Func] = {}
        self.parameters: dict[str, tuple[Sort, hl.Param]] = {}
        self.inputs: dict[str, tuple[Sort, hl.ImageParam]] = {}
        self._target, self._real_algebra = target, real_algebra
        self._names: dict[tuple[str, str], str] = {}
        self._declared = {name for func in pipeline.values() for name in func.outputs}
        self._readers: dict[str, Any] = {}
        self._loops: dict[str, Loops] = {}  # Every loop that any branch of each Func ends up with
        self._fusions: list[tuple[Any, str, Any]] = []  # The other Func may not be defined yet.
        defined = [func for func in pipeline.values() if func.stages]
        for func in defined:
            with compiling(func.name):
                self._define(func)
        for func in defined:
            for directive in func.schedule:
                with compiling(f"{func.name}.{directive}"):
                    self._place(func, directive)
        for stage, other, loop in self._fusions:
            with compiling(f"compute_with({other})"):
                stage.compute_with(self._func(other), loop)

    def _name(self, kind: str, name: str) -> str:
        """Return a name that Halide allows, and that nothing of another kind has."""
        if (kind, name) not in self._names:
            plain = re.sub(r"\W|^(?=\d|_\d*$)", "_n", name.replace(".", "_"), flags=re.ASCII)
            while plain in self._names.values():
                plain += "_"
            self._names[kind, name] = plain
        return self._names[kind, name]

    def _export(self, term: Term, loops: Loops | None = None) -> hl.Expr:
        symbol = partial(self._symbol, loops or {})
        return Exporter(symbol, self._declared, self._real_algebra)(term)

    def _index(self, term: Term, loops: Loops | None = None) -> hl.Expr:
        return hl.i32(self._export(term, loops))

    def _symbol(self, loops: Loops, term: Term) -> Any:
        name, sort, kind = term.payload, term.sort, halide_type(term.sort)
        if name in (known := loops if term.op is Op.VAR else self._readers):
            return known[name]
        table = self.parameters if term.op is Op.VAR else self.inputs
        if name not in table:
            if term.op is Op.VAR:
                table[name] = sort, hl.Param(kind, self._name("parameter", name))
            else:
                table[name] = sort, hl.ImageParam(kind, len(term.args), self._name("input", name))
        if table[name][0] is not sort:
            raise SortError(f"{name!r} is both {table[name][0]} and {sort} in this pipeline")
        return table[name][1]

    def _define(self, func: Func) -> None:
        built = self.funcs[func.name] = hl.Func(self._name("func", func.name))
        pure = {name: hl.Var(self._name("loop", name)) for name in func.variables}
        for index, name in enumerate(func.outputs):
            self._readers[name] = _Element(built, index) if len(func.outputs) > 1 else built
        scopes = [self._stage(built, tree, pure) for tree in func.stages]
        self._loops[func.name] = {}
        for index, (tree, loops) in enumerate(zip(func.stages, scopes, strict=True)):
            for path, branch in tree.paths():
                if not branch.unreachable:
                    refuse_races(branch, path)
            self._specialize(func, tree, built.update(index - 1) if index else built, loops)
        built.compute_root()

    def _stage(self, built: hl.Func, tree: Definition, pure: Loops) -> Loops:
        """Define a stage. A branch of Halide's has no body of its own, but decides a select."""
        predicate, *terms = _merged(tree)
        args, values = terms[: len(pure)], terms[len(pure) :]
        reduction = tree.schedule.reduction
        ranges = [(self._index(r.min), self._index(r.extent)) for r in reduction]
        domain = hl.RDom(ranges or [(0, 1)])
        steps = {r.name: domain[index] for index, r in enumerate(reduction)}
        loops = pure | steps
        exported = [self._export(value, loops) for value in values]
        if has_predicate := predicate is not const(True):
            domain.where(self._export(predicate, loops))
        if (steps or has_predicate) and not steps.keys() & free_variables(*args, *values).keys():
            # Halide finds an update's domain only in its terms.
            exported[0] = hl.select(domain[0] == 0, exported[0], exported[0])
        indices = [
            pure[name] if arg is var(name) else self._index(arg, loops)
            for name, arg in zip(pure, args, strict=True)
        ]
        built[tuple(indices)] = hl.Tuple(exported) if len(exported) > 1 else exported[0]
        return loops

    def _specialize(self, func: Func, tree: Definition, stage: Any, loops: Loops) -> None:
        """Branch before scheduling, since each of our branches holds its whole schedule."""
        seen = set()
        for branch in tree.specializations:
            if branch.failure is not None:
                stage.specialize_fail(branch.failure)
                return
            # Given an equal condition, Halide would return the earlier branch.
            if (text := str(condition := self._export(branch.condition))) not in seen:
                seen.add(text)
                self._specialize(func, branch.definition, stage.specialize(condition), loops)
            if text == str(hl.Expr(True)):
                return
        self._schedule(func, tree, stage, dict(loops))

    def _schedule(self, func: Func, tree: Definition, stage: Any, loops: Loops) -> None:
        directives = tree.schedule.directives
        if any(directive.name == "atomic" for directive in directives):
            stage.atomic()
        elif concurrent_reductions(tree):  # Proved free of races, which Halide may fail to do.
            stage.allow_race_conditions()
        elif tree in func.updates and not directives and not tree.specializations:
            stage.unscheduled()  # Or Halide warns that it may have been forgotten.
        # Inside a consumer's loop, only Halide knows which extents are constant.
        is_root = all(each.name != "compute_at" for each in func.schedule)
        fixed = {each.operands[0] for each in func.schedule if _fixes_extent(each)}
        fixed |= {r.name for r in tree.schedule.reduction if r.extent.op is Op.CONST}
        fixed |= set() if is_root else set(func.variables)
        order = [r.name for r in tree.schedule.reduction]
        for directive in directives:
            with compiling(f"{func.name}.{directive}"):
                _follow_reduction_order(order, directive)
                self._arrange(func, stage, directive, loops, fixed)
        self._loops[func.name] |= loops

    def _arrange(
        self, func: Func, stage: Any, directive: Directive, loops: Loops, fixed: set[str]
    ) -> None:
        def renew(name: str, *sources: Any) -> Any:
            is_reduction = any(isinstance(source, hl.RVar) for source in sources)
            loops[name] = (hl.RVar if is_reduction else hl.Var)(self._name("loop", name))
            return loops[name]

        match directive.name, directive.operands:
            case "split", (old, outer, inner, factor, *tail):
                source, was_fixed = loops.pop(old), old in fixed
                strategy = getattr(hl.TailStrategy, tail[0] if tail else "Auto")
                parts = renew(outer, source), renew(inner, source)
                stage.split(source, *parts, self._index(factor), strategy)
                fixed -= {outer, inner}
                fixed |= {inner, outer if was_fixed else inner} if factor.op is Op.CONST else set()
            case "fuse", (inner, outer, fused):
                sources = loops.pop(inner), loops.pop(outer)
                stage.fuse(*sources, renew(fused, *sources))
                (fixed.add if {inner, outer} <= fixed else fixed.discard)(fused)
            case "reorder", names if len(names) > 1:
                stage.reorder(*(loops[name] for name in names))
            case "vectorize" | "unroll" as kind, (name,) if name not in fixed:
                bits = max(8, *(sort.bits for sort in func.outputs.values()))
                lanes = self._target.natural_vector_size(hl.UInt(bits))
                factor = lanes if kind == "vectorize" else _UNROLLED_STEPS
                getattr(stage, kind)(loops[name], factor, hl.TailStrategy.GuardWithIf)
            case "parallel" | "vectorize" | "unroll" as kind, (name,):
                getattr(stage, kind)(loops[name])
            case "prefetch", (source, name, offset):
                read = self.inputs[source][1] if source in self.inputs else self._func(source)
                stage.prefetch(read, loops[name], loops[name], self._index(offset))
            case "compute_with", (other, name):
                self._fusions.append((stage, other, loops[name]))
            case "allow_race_conditions", ():
                stage.allow_race_conditions()

    def _func(self, name: str) -> hl.Func:
        if name not in self.funcs:
            raise UsageError(f"a schedule names {name}, which is no Func of this pipeline")
        return self.funcs[name]

    def _place(self, func: Func, directive: Directive) -> None:
        method = getattr(self.funcs[func.name], directive.name)
        match directive.name, directive.operands:
            case "compute_at" | "store_at", (consumer, loop):
                built, loops = self._func(consumer), self._loops[consumer]
                if loop not in loops:
                    raise UsageError(
                        f"{func.name}.{directive}: {consumer} has no loop {loop!r}, "
                        f"only {', '.join(loops)}"
                    )
                method(built, loops[loop])
            case "bound", (variable, start, extent):
                method(hl.Var(self._name("loop", variable)), *map(self._index, (start, extent)))
            case "reorder_storage", variables:
                method([hl.Var(self._name("loop", variable)) for variable in variables])
            case _:
                method()


class _Element:
    """Reads one of a Func's several values."""

    def __init__(self, func: hl.Func, index: int) -> None:
        self._func, self._index = func, index

    def __getitem__(self, args: tuple[hl.Expr, ...]) -> Any:
        return self._func[args][self._index]


def _merged(tree: Definition) -> list[Term]:
    """Return a predicate, arguments and values that select those of the branch that is taken."""
    branches = [branch for branch in tree.specializations if branch.failure is None]
    terms = [tree.predicate, *tree.args, *tree.values]
    if tree.unreachable and branches:
        terms = _merged(branches.pop().definition)
    for branch in reversed(branches):
        pairs = zip(_merged(branch.definition), terms, strict=True)
        terms = [a if a is b else select(branch.condition, a, b) for a, b in pairs]
    return terms


def _fixes_extent(directive: Directive) -> bool:
    return directive.name == "bound" and directive.operands[2].op is Op.CONST


def _follow_reduction_order(order: list[str], directive: Directive) -> None:
    """Track the reduction's loops. Halide checks that reordering them is safe, but not fusing."""
    match directive.name, directive.operands:
        case "split", (old, outer, inner, *_) if old in order:
            order[order.index(old) : order.index(old) + 1] = inner, outer
        case "reorder", names:
            moved = iter([name for name in names if name in order])
            order[:] = [next(moved) if name in names else name for name in order]
        case "fuse", (inner, outer, fused) if inner in order or outer in order:
            places = [order.index(name) for name in (inner, outer) if name in order]
            if places[-1] - places[0] != len(places) - 1:
                raise UsageError(f"{directive} changes the reduction's order: reorder them first")
            order[places[0] : places[-1] + 1] = [fused]
