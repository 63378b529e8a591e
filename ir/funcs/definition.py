"""One stage of a Func: its pure definition or an update, with its specializations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ..errors import SortError, UsageError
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
from .schedule import STAGE_DIRECTIVES, Directive, StageSchedule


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


class Definition(Branching[Stage]):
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

    def split(self, loop: str, outer: str, inner: str, factor: TermLike) -> Self:
        """Split a loop in two, the inner one of ``factor`` steps."""
        return self._schedule("split", loop, outer, inner, factor)

    def fuse(self, inner: str, outer: str, fused: str) -> Self:
        """Join two loops into one."""
        return self._schedule("fuse", inner, outer, fused)

    def reorder(self, *loops: str) -> Self:
        """Nest the named loops in this order, innermost first."""
        return self._schedule("reorder", *loops)

    def parallel(self, loop: str) -> Self:
        """Mark a loop as parallel."""
        return self._schedule("parallel", loop)

    def vectorize(self, loop: str) -> Self:
        """Mark a loop as vectorized."""
        return self._schedule("vectorize", loop)

    def unroll(self, loop: str) -> Self:
        """Mark a loop as unrolled."""
        return self._schedule("unroll", loop)

    def prefetch(self, source: str, loop: str, offset: TermLike = 1) -> Self:
        """Prefetch what ``loop`` will read of ``source``, ``offset`` steps ahead."""
        return self._schedule("prefetch", source, loop, offset)

    def compute_with(self, func: str, loop: str) -> Self:
        """Fuse this stage's loops with another Func's, from the outermost to ``loop``."""
        return self._schedule("compute_with", func, loop)

    def atomic(self) -> Self:
        """Mark the stage's writes as atomic."""
        return self._schedule("atomic")

    def allow_race_conditions(self) -> Self:
        """Mark races between the stage's writes as acceptable."""
        return self._schedule("allow_race_conditions")

    def _schedule(self, name: str, *operands: TermLike) -> Self:
        directive = make_directive(name, STAGE_DIRECTIVES[name], operands, self.scope.sorts)
        self.body = replace(self.body, schedule=self.schedule.then(directive))
        return self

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


def make_directive(
    name: str, kinds: str, operands: Sequence[TermLike], sorts: dict[str, Sort]
) -> Directive:
    """Return a directive whose operands are the names and terms that ``kinds`` asks for."""
    if kinds.endswith("*"):
        kinds = kinds[0] * len(operands)
    checked: list[str | Term] = []
    for kind, operand in zip(kinds, operands, strict=True):
        if kind == "n":
            checked.append(as_name(operand))
        elif (term := as_term(operand, sorts=sorts)).sort.is_int:
            checked.append(term)
        else:
            raise SortError(f"{name} needs an integer, but {abbreviate(term)} is {term.sort}")
    sorts.update(sorts_of(*(term for term in checked if isinstance(term, Term)), known=sorts))
    return Directive(name, tuple(checked))


def as_name(value: object) -> str:
    """Return the name that ``value``, text or a variable, stands for."""
    name = value.payload if isinstance(value, Term) and value.op is Op.VAR else value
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
    nodes = postorder(*map(inline_lets, stage.terms))
    own_calls = [t.args for t in nodes if t.op is Op.CALL and t.payload in signature.outputs]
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
