"""Funcs, which are defined in stages over an integer grid as in Halide, and pipelines of them."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from ..display import Displayable
from ..errors import SortError, UsageError
from ..terms import (
    Op,
    Sort,
    Term,
    TermLike,
    as_sort,
    as_term,
    call,
    call_key,
    const,
    declared_sorts,
    free_variables,
    postorder,
    sorts_of,
    var,
)
from .branching import NameScope
from .definition import (
    Definition,
    LoopName,
    LoopScheduling,
    Signature,
    Stage,
    as_name,
    as_values,
    integer,
    make_directive,
)
from .printer import format_func
from .schedule import Directive, Loop, ReductionVariable, StageSchedule


class Func(LoopScheduling, Displayable):
    """A pure definition, ordered updates, and scheduling.

    ``values`` is one expression or a list of them. Names in it that are not among the int32
    ``variables`` are parameters, and ``sorts`` may give their types. Calls read other Funcs or
    input arrays; the values of a Func ``g`` that has several are ``g.0(...)``, ``g.1(...)``.

    As in Halide, ``Func("f")`` is defined later by ``f[x, y] = ...``, a further assignment is an
    update, and ``split``, ``vectorize`` and the like schedule the pure definition.

    >>> f = Func("f", ["x"], "select(p < 4, x, 0 - x)")
    >>> _ = f.specialize("p > 9")
    >>> f.realize([3], {"p": 10}).tolist()
    [0, -1, -2]
    """

    _signature: Signature
    _sorts: dict[str, Sort]

    def __init__(
        self,
        name: str,
        variables: Sequence[str | Term] = (),
        values: TermLike | Sequence[TermLike] | None = None,
        *,
        sorts: Mapping[str, Sort | str] | None = None,
    ) -> None:
        self._declare(name, variables, sorts or {})
        self._stages: list[Definition] = []
        if values is not None:
            self._define(values)
        elif self.variables:
            raise UsageError(f"give {name} its values too, or write Func.external for an input")

    def _define(self, values: TermLike | Sequence[TermLike]) -> None:
        _note_explicit_sorts(values, self._sorts)
        terms = as_values(values, self._sorts)
        self._declare_outputs([term.sort for term in terms])
        schedule = StageSchedule(tuple(map(Loop, self.variables)))
        stage = Stage(tuple(map(var, self.variables)), terms, const(True), schedule)
        self._stages = [self._new_definition(stage, is_update=False)]

    @classmethod
    def external(cls, name: str, variables: Sequence[str | Term], *outputs: Sort | str) -> Self:
        """Return a Func without a definition; ``realize`` takes an array or a function for it."""
        func = cls.__new__(cls)
        func._declare(name, variables, {})
        func._declare_outputs([as_sort(sort) for sort in outputs or [Sort.INT32]])
        func._stages = []
        return func

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def variables(self) -> tuple[str, ...]:
        return self._signature.variables

    @property
    def outputs(self) -> dict[str, Sort]:
        """The name by which each value is called, and its type."""
        return dict(self._signature.outputs)

    @property
    def stages(self) -> tuple[Definition, ...]:
        """The pure definition, then the updates; nothing if the Func is external."""
        return tuple(self._stages)

    @property
    def definition(self) -> Definition:
        self._require_declared()
        if not self._stages:
            raise UsageError(f"{self.name} is external, so it has no definition")
        return self._stages[0]

    @property
    def updates(self) -> tuple[Definition, ...]:
        return self.stages[1:]

    @property
    def parameters(self) -> dict[str, Term]:
        """The variables, of any branch or condition, that are not loop variables."""
        return {
            name: variable
            for stage in self._stages
            for name, variable in free_variables(*terms_in(stage)).items()
            if name not in stage.scope.loop_variables
        }

    @property
    def calls(self) -> dict[str, Sort]:
        """The other Funcs, arrays and functions that any branch calls, with their types."""
        nodes = postorder(*(term for stage in self._stages for term in terms_in(stage)))
        own = self._signature.outputs
        return {t.payload: t.sort for t in nodes if t.op is Op.CALL and t.payload not in own}

    def __call__(self, *args: TermLike) -> Any:
        """Return the term that reads this Func there, or a tuple if it has several values."""
        self._require_declared()
        if len(args) != len(self.variables):
            raise SortError(f"{self.name} takes {len(self.variables)} arguments, not {len(args)}")
        terms = [as_term(arg, sorts=self._sorts) for arg in args]
        reads = tuple(call(name, *terms, sort=sort) for name, sort in self.outputs.items())
        return reads if len(reads) > 1 else reads[0]

    def __getitem__(self, args: Any) -> Any:
        return self(*_listed(args))

    def __setitem__(self, args: Any, values: TermLike | Sequence[TermLike]) -> None:
        if self._signature.outputs:
            self.update(_listed(args), values)
            return
        defined = Func(self.name, _listed(args), values, sorts=self._sorts)
        defined._signature.inlined = self._signature.inlined
        self._signature, self._sorts = defined._signature, defined._sorts
        self._stages = defined._stages

    __iter__ = None  # Python would otherwise iterate over f[0], f[1], ... for ever.

    def update(
        self,
        args: Sequence[TermLike] | int = 0,
        values: TermLike | Sequence[TermLike] | None = None,
        *,
        over: Mapping[str, tuple[TermLike, TermLike]] | None = None,
        where: TermLike = True,
    ) -> Definition:
        """Append ``f(args) = values`` and return its definition.

        It runs, ``where`` the predicate holds, at each point of ``over``, which maps reduction
        variables, innermost first, to their ``(min, extent)``. Without ``values``, ``f.update(0)``
        returns the first update, as in Halide.
        """
        _ = self.definition
        if values is None:
            if over or type(args) is not int or not 0 <= args < len(self.updates):
                raise UsageError(
                    f"{self.name} has {len(self.updates)} updates: pass the number of one, from 0, "
                    "or the arguments and values of a new one"
                )
            return self.updates[args]
        sorts = dict(self._sorts)
        _note_explicit_sorts([*_listed(args), *_listed(values), where], sorts)
        reduction = tuple(self._reduction_variable(*item, sorts) for item in (over or {}).items())
        indices = tuple(as_term(arg, sorts=sorts) for arg in _listed(args))
        loops = [r.name for r in reduction]
        loops += [v for v, index in zip(self.variables, indices, strict=False) if index is var(v)]
        stage = Stage(
            indices,
            as_values(values, sorts, list(self.outputs.values())),
            as_term(where, sorts=sorts),
            StageSchedule(tuple(map(Loop, loops)), reduction),
        )
        self._stages.append(self._new_definition(stage, is_update=True))
        return self._stages[-1]

    def specialize(self, condition: TermLike) -> Definition:
        """Specialize the pure definition, and return the branch."""
        return self.definition.specialize(condition)

    def specialize_fail(self, message: str) -> None:
        """Make the pure definition fail with ``message`` if no earlier branch is taken."""
        self.definition.specialize_fail(message)

    def realize(
        self,
        domain: Sequence[int | range],
        values: Mapping[str, Any] | None = None,
        *,
        funcs: Mapping[str, Func] | Iterable[Func] = (),
    ) -> Any:
        """Evaluate with NumPy over an extent or a range for each variable.

        ``values`` holds the parameters, and an array or a function for each input that is called.
        ``funcs`` is the rest of the pipeline; a failure in any of them fails the whole. The result
        is indexed in the order of the variables, and is a tuple if the Func has several values.
        """
        from .realize import realize

        _ = self.definition
        others = (other for other in as_pipeline(funcs).values() if other.name != self.name)
        return realize(self, domain, values or {}, as_pipeline([*others, self]))

    def compute_root(self) -> Self:
        """Compute the whole Func before its consumers. This is the default."""
        return self._schedule("compute_root")

    def compute_inline(self) -> Self:
        """Compute the Func at each use. An inlined Func cannot be specialized."""
        if any(stage.specializations for stage in self._stages):
            raise UsageError(f"{self.name} is specialized, so it cannot be inlined")
        return self._schedule("compute_inline")

    def compute_at(self, consumer: Func | str, loop: LoopName) -> Self:
        """Compute the Func as needed inside a consumer's loop."""
        return self._schedule("compute_at", consumer, loop)

    def store_root(self) -> Self:
        """Allocate the Func's storage outside all loops."""
        return self._schedule("store_root")

    def store_at(self, consumer: Func | str, loop: LoopName) -> Self:
        """Allocate the Func's storage inside a consumer's loop."""
        return self._schedule("store_at", consumer, loop)

    def reorder_storage(self, *variables: LoopName) -> Self:
        """Lay the storage out in this order, innermost first."""
        return self._schedule("reorder_storage", *map(self._own_variable, variables))

    def bound(self, variable: LoopName, start: TermLike, extent: TermLike) -> Self:
        """State the range that is computed along a variable."""
        return self._schedule("bound", self._own_variable(variable), start, extent)

    def memoize(self) -> Self:
        """Mark the Func's results as cached between runs."""
        return self._schedule("memoize")

    def rebuilt(self, stages: Iterable[Definition]) -> Self:
        """Return an independent Func with these stages and the same Func-level schedule."""
        func = copy.copy(self)
        func._signature, func._sorts = replace(self._signature), dict(self._sorts)
        func._stages = []
        for stage in stages:
            owned = stage.detached(replace(stage.scope, sorts=func._sorts))
            _hand_over(owned, func._signature)
            func._stages.append(owned)
        return func

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Func) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        self._require_declared()
        return format_func(self)

    def __repr__(self) -> str:
        branches = sum(len(list(stage.paths())) - 1 for stage in self._stages)
        head = f"{self.name}({', '.join(self.variables)})"
        return f"<Func {head}: {len(self._stages)} stages, {branches} specializations>"

    def _declare(
        self, name: str, variables: Sequence[str | Term], sorts: Mapping[str, Sort | str]
    ) -> None:
        names = tuple(map(as_name, _listed(variables)))
        if len(set(names)) < len(names):
            raise UsageError(f"the variables of {name} must differ from each other: {names}")
        self._signature = Signature(as_name(name), names, {})
        known = {key: as_sort(sort) for key, sort in sorts.items()}
        self._sorts = sorts_of(*map(var, names), known=known)
        self.schedule: tuple[Directive, ...] = ()

    def _require_declared(self) -> None:
        if not self._signature.outputs:
            raise UsageError(f"{self.name} is not defined yet: write {self.name}[x] = ... first")

    def _declare_outputs(self, sorts: Sequence[Sort]) -> None:
        for index, sort in enumerate(sorts):
            name = f"{self.name}.{index}" if len(sorts) > 1 else self.name
            self._signature.outputs[name] = self._sorts[call_key(name)] = sort

    def _new_definition(self, stage: Stage, *, is_update: bool) -> Definition:
        loops = frozenset(self.variables) | {r.name for r in stage.schedule.reduction}
        for r in stage.schedule.reduction:
            if loops & free_variables(r.min, r.extent).keys() or any(
                t.op is Op.CALL and t.payload in self.outputs for t in postorder(r.min, r.extent)
            ):
                raise UsageError(
                    f"the range of {r.name!r} cannot use a loop variable or {self.name}"
                )
        scope = NameScope(self._sorts, loop_variables=loops)
        return Definition(stage, self._signature, scope, is_update=is_update)

    def _reduction_variable(
        self, key: str, limits: tuple[TermLike, TermLike], sorts: dict[str, Sort]
    ) -> ReductionVariable:
        name = as_name(key)
        if name in self.variables or not isinstance(limits, tuple | list) or len(limits) != 2:
            raise UsageError(
                f"over must map new names to (min, extent), not {name!r} to {limits!r}"
            )
        sorts.update(sorts_of(var(name), known=sorts))
        return ReductionVariable(name, *(integer("over", limit, sorts) for limit in limits))

    def _own_variable(self, variable: LoopName) -> LoopName:
        if as_name(variable) not in self.variables:
            raise UsageError(f"{self.name} has no variable {variable!r}, only {self.variables}")
        return variable

    def _arrange(self, name: str, *operands: Any) -> Self:
        self.definition._arrange(name, *operands)
        return self

    def _schedule(self, name: str, *operands: Any) -> Self:
        self.schedule += (make_directive(name, operands, self._sorts),)
        if name.startswith("compute_"):
            self._signature.inlined = name == "compute_inline"
        return self


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _note_explicit_sorts(items: Any, sorts: dict[str, Sort]) -> None:
    """Let a type stated in any of the items hold for the bare names in all of them."""
    for item in _listed(items):
        if isinstance(item, str):
            sorts.update(declared_sorts(item) | sorts)
        else:
            sorts.update(sorts_of(as_term(item, sorts=sorts), known=sorts))


def terms_in(definition: Definition) -> list[Term]:
    trees = [tree for _, tree in definition.paths()]
    conditions = [branch.condition for tree in trees for branch in tree.specializations]
    return conditions + [term for tree in trees for term in tree.body.terms]


def _hand_over(definition: Definition, signature: Signature) -> None:
    definition.signature = signature
    for branch in definition.specializations:
        _hand_over(branch.definition, signature)


def as_pipeline(funcs: Mapping[str, Func] | Iterable[Func]) -> dict[str, Func]:
    """Return the Funcs by name, each after those it calls, having checked every such call."""
    by_name: dict[str, Func] = {}
    if isinstance(funcs, Func):
        raise UsageError(f"pass the Funcs in a list, as in [{funcs.name}]")
    for func in funcs.values() if isinstance(funcs, Mapping) else funcs:
        if not isinstance(func, Func):
            raise UsageError(f"a pipeline holds Funcs, not {type(func).__name__}")
        func._require_declared()
        if by_name.setdefault(func.name, func) is not func:
            raise UsageError(f"two different Funcs are named {func.name!r}: rename one")
    producers = {name: func for func in by_name.values() for name in func.outputs}
    callees = {func.name: _callees(func, producers) for func in by_name.values()}
    try:
        return {name: by_name[name] for name in graphlib.TopologicalSorter(callees).static_order()}
    except graphlib.CycleError as error:
        raise UsageError(
            f"Funcs call each other in a cycle: {' -> '.join(error.args[1])}"
        ) from None


def _callees(func: Func, producers: Mapping[str, Func]) -> list[str]:
    callees = []
    for term in postorder(*(term for stage in func.stages for term in terms_in(stage))):
        callee = producers.get(term.payload) if term.op is Op.CALL else None
        if callee is None or callee is func:
            continue
        sort, arity = callee.outputs[term.payload], len(callee.variables)
        if term.sort is not sort or [arg.sort.is_int for arg in term.args] != [True] * arity:
            raise SortError(
                f"{func.name} calls {term!r}, but {term.payload} takes {arity} integers and gives "
                f"{sort}: write ({sort}){term.payload}(...)"
            )
        callees.append(callee.name)
    return callees
