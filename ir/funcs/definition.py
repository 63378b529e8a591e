"""One stage of a Func: its pure definition or an update, with its specializations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, TypeAlias

from ..errors import SortError, UsageError, warn
from ..terms import (
    Op,
    Sort,
    Term,
    TermLike,
    abbreviate,
    as_term,
    const,
    free_variables,
    inline_lets,
    postorder,
    sorts_of,
)
from .branching import Branching, NameScope
from .schedule import TAIL_STRATEGIES, Directive, StageSchedule, operand_kinds, reduction_origins

LoopName: TypeAlias = str | Term


@dataclass(frozen=True, eq=False)
class Stage:
    """The body of a definition: ``f(args) = values`` wherever ``predicate`` holds."""

    args: tuple[Term, ...]
    values: tuple[Term, ...]
    predicate: Term
    schedule: StageSchedule

    @property
    def terms(self) -> list[Term]:
        """Every expression that running the stage evaluates."""
        limits = [limit for r in self.schedule.reduction for limit in (r.min, r.extent)]
        return [*self.args, *self.values, self.predicate, *limits]


@dataclass
class Signature:
    """What a Func's definitions must agree on. ``outputs`` maps each value's name to its type."""

    name: str
    variables: tuple[str, ...]
    outputs: dict[str, Sort]
    inlined: bool = False


class LoopScheduling(ABC):
    """The calls that arrange a stage's loops. A loop is given as a name or as a variable.

    ``tail`` is one of Halide's strategies for an extent that the factor does not divide, such as
    ``"GuardWithIf"``, ``"RoundUp"`` or ``"ShiftInwards"``.
    """

    def split(
        self, loop: LoopName, outer: LoopName, inner: LoopName, factor: TermLike, tail: Any = None
    ) -> Self:
        """Split a loop in two, the inner one of ``factor`` steps."""
        return self._arrange("split", loop, outer, inner, factor, tail)

    def tile(self, x: LoopName, y: LoopName, *loops_and_factors: Any, tail: Any = None) -> Self:
        """``tile(x, y, xo, yo, xi, yi, 32, 8)``, or ``tile(x, y, xi, yi, 32, 8)``."""
        return self._arrange("tile", x, y, *loops_and_factors, tail)

    def fuse(self, inner: LoopName, outer: LoopName, fused: LoopName) -> Self:
        """Join two loops into one."""
        return self._arrange("fuse", inner, outer, fused)

    def reorder(self, *loops: LoopName) -> Self:
        """Nest the named loops in this order, innermost first."""
        return self._arrange("reorder", *loops)

    def parallel(self, loop: LoopName, factor: TermLike | None = None, tail: Any = None) -> Self:
        """Run a loop in parallel, in tasks of ``factor`` steps if that is given."""
        return self._arrange("parallel", loop, factor, tail)

    def vectorize(self, loop: LoopName, factor: TermLike | None = None, tail: Any = None) -> Self:
        """Vectorize a loop, or split off and vectorize ``factor`` steps of it."""
        return self._arrange("vectorize", loop, factor, tail)

    def unroll(self, loop: LoopName, factor: TermLike | None = None, tail: Any = None) -> Self:
        """Unroll a loop, or split off and unroll ``factor`` steps of it."""
        return self._arrange("unroll", loop, factor, tail)

    @abstractmethod
    def _arrange(self, name: str, *operands: Any) -> Self: ...


class Definition(LoopScheduling, Branching[Stage]):
    """A stage and its specializations. Scheduling calls return the definition, so they chain."""

    def __init__(
        self, body: Stage, signature: Signature, scope: NameScope, *, is_update: bool
    ) -> None:
        super().__init__(body)
        self.scope, self.signature, self.is_update = scope, signature, is_update
        self._adopt(body)

    @property
    def args(self) -> tuple[Term, ...]:
        return self.body.args

    @property
    def values(self) -> tuple[Term, ...]:
        return self.body.values

    @property
    def predicate(self) -> Term:
        return self.body.predicate

    @property
    def schedule(self) -> StageSchedule:
        return self.body.schedule

    def define(
        self,
        values: TermLike | Sequence[TermLike],
        *,
        args: Sequence[TermLike] | None = None,
        where: TermLike | None = None,
    ) -> Self:
        """Replace this branch's values and, in an update, its arguments or predicate."""
        sorts = self.scope.sorts
        self._adopt(
            Stage(
                self.args if args is None else tuple(as_term(arg, sorts=sorts) for arg in args),
                as_values(values, sorts, list(self.signature.outputs.values())),
                self.predicate if where is None else as_term(where, sorts=sorts),
                self.schedule,
            )
        )
        return self

    def prefetch(self, source: Any, loop: LoopName, offset: TermLike = 1) -> Self:
        """Prefetch what ``loop`` will read of ``source``, ``offset`` steps ahead."""
        return self._schedule("prefetch", source, loop, offset)

    def compute_with(self, func: Any, loop: LoopName) -> Self:
        """Fuse this stage's loops with another Func's, from the outermost to ``loop``."""
        return self._schedule("compute_with", func, loop)

    def atomic(self) -> Self:
        """Mark the stage's writes as atomic."""
        return self._schedule("atomic")

    def allow_race_conditions(self) -> Self:
        """Mark races between the stage's writes as acceptable."""
        return self._schedule("allow_race_conditions")

    def _schedule(self, name: str, *operands: TermLike) -> Self:
        directive = make_directive(name, operands, self.scope.sorts)
        self.body = replace(self.body, schedule=self.schedule.then(directive))
        if name in ("parallel", "vectorize") and self._looks_racy(directive.operands[0]):
            # Not an error: schedules that race could always be written, and saved.
            warn(
                f"{self.signature.name}: {directive} may race, as its steps use each other's "
                "points. factfold.halide refuses it unless it proves otherwise; for a sum or "
                "another associative update, call atomic() first"
            )
        return self

    def _looks_racy(self, loop: str) -> bool:
        """Tell whether a reduction variable lacks an argument in which all accesses agree."""
        reads = own_reads(self.body.terms, self.signature.outputs)
        agreed = (a for k, a in enumerate(self.args) if all(read[k] is a for read in reads))
        variables = reduction_origins(self.schedule).get(loop, frozenset())
        return not allows_races(self.schedule) and not variables <= free_variables(*agreed).keys()

    _arrange = _schedule

    def _append(self, condition: Term, body: Stage, failure: str | None) -> Self:
        if self.signature.inlined:
            raise UsageError(
                f"{self.signature.name} is inlined, so it has no loops of its own to specialize: "
                "call compute_root() or compute_at(...) first"
            )
        if any(
            t.op is Op.CALL and t.payload in self.signature.outputs for t in postorder(condition)
        ):
            raise UsageError(f"a condition of {self.signature.name} cannot call it")
        _check_stage(body, self.signature, self.is_update)
        return super()._append(condition, body, failure)

    def _adopt(self, body: Stage) -> None:
        _check_stage(body, self.signature, self.is_update)
        self.scope.sorts.update(sorts_of(*body.terms, known=self.scope.sorts))
        self.body = body


def as_values(
    values: TermLike | Sequence[TermLike], sorts: dict[str, Sort], expected: Sequence[Sort] = ()
) -> tuple[Term, ...]:
    """Return one value or several as terms. A bare number takes the ``expected`` type."""
    listed = list(values) if isinstance(values, list | tuple) else [values]
    if not listed or (expected and len(listed) != len(expected)):
        raise UsageError(f"expected {len(expected) or 'one or more'} values, not {len(listed)}")
    terms = [as_term(value, sorts=sorts) for value in listed]
    for index, (term, sort) in enumerate(zip(terms, expected, strict=False)):
        if term.op is Op.CONST and term.sort in (Sort.INT32, Sort.FLOAT64):
            terms[index] = const(term.payload, sort)
    return tuple(terms)


def as_box(name: str, dimensions: int, domain: Sequence[int | range]) -> list[range]:
    """Return the range along each variable of the domain over which a Func is realized."""
    if not isinstance(domain, list | tuple) or len(domain) != dimensions:
        raise UsageError(f"{name} needs a list of {dimensions} extents or ranges")
    for each in domain:
        if not isinstance(each, range) and (not isinstance(each, Integral) or each < 0):
            raise UsageError(f"an extent must be a range or a whole number from 0 up, not {each!r}")
    return [each if isinstance(each, range) else range(each) for each in domain]


def own_reads(terms: Sequence[Term], outputs: Container[str]) -> list[tuple[Term, ...]]:
    """Return the arguments of each call that a Func's terms make of its own ``outputs``."""
    nodes = postorder(*map(inline_lets, terms))
    return [t.args for t in nodes if t.op is Op.CALL and t.payload in outputs]


def allows_races(schedule: StageSchedule) -> bool:
    return any(each.name in ("atomic", "allow_race_conditions") for each in schedule.directives)


def make_directive(name: str, operands: Sequence[Any], sorts: dict[str, Sort]) -> Directive:
    """Return a directive with checked operands. The last ones are left out if they are None."""
    while operands and operands[-1] is None:
        operands = operands[:-1]
    checked = [
        as_name(each) if kind == "n" else _tail(each) if kind == "t" else integer(name, each, sorts)
        for kind, each in zip(operand_kinds(name, len(operands)), operands, strict=True)
    ]
    return Directive(name, tuple(checked))


def integer(purpose: str, value: TermLike, sorts: dict[str, Sort]) -> Term:
    """Return an integer term, and record the types of its names."""
    term = as_term(value, sorts=sorts)
    if not term.sort.is_int:
        raise SortError(f"{purpose} needs an integer, but {abbreviate(term)} is {term.sort}")
    sorts.update(sorts_of(term, known=sorts))
    return term


def _tail(value: object) -> str:
    spelled = str(getattr(value, "name", value)).replace("_", "").lower()
    for strategy in TAIL_STRATEGIES:
        if strategy.lower() == spelled:
            return strategy
    raise UsageError(f"{value!r} is no tail strategy: use one of {', '.join(TAIL_STRATEGIES)}")


def as_name(value: object) -> str:
    """Return the name that ``value``, which is text, a variable or a Func, stands for."""
    name = getattr(value, "name", value)
    name = value.payload if isinstance(value, Term) and value.op is Op.VAR else name
    if not isinstance(name, str) or not name or not name.isprintable():
        raise UsageError(f"expected a name or a variable, not {value!r}")
    return name


def _check_stage(stage: Stage, signature: Signature, is_update: bool) -> None:
    name, variables = signature.name, signature.variables
    found, expected = [value.sort for value in stage.values], list(signature.outputs.values())
    if found != expected:
        shown, needed = (", ".join(map(str, sorts)) for sorts in (found, expected))
        raise SortError(f"{name} holds {needed}, but this definition gives {shown}: cast it")
    if stage.predicate.sort is not Sort.BOOL:
        raise SortError(f"a predicate must be boolean, not {stage.predicate.sort}")
    own_calls = own_reads(stage.terms, signature.outputs)
    if not is_update and (own_calls or stage.predicate.payload is not True):
        raise UsageError(
            f"the pure definition of {name} cannot call it or have a predicate: use update"
        )
    used = free_variables(*stage.terms) if is_update else variables
    for args in [stage.args, *own_calls]:
        if len(args) != len(variables) or not all(arg.sort.is_int for arg in args):
            raise SortError(f"{name} takes {len(variables)} integer arguments")
        for variable, arg in zip(variables, args, strict=True):
            # This is what makes the points along a pure variable independent of each other.
            if variable in used and (arg.op is not Op.VAR or arg.payload != variable):
                raise UsageError(
                    f"{name}: a definition that uses {variable!r} must pass it unchanged, in its "
                    f"own position, wherever it writes or reads {name}; found {abbreviate(arg)}"
                )
