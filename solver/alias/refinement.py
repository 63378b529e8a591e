"""What the prover adds to the points-to graph: path conditions and byte ranges."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from factfold.ir import (
    Node,
    Op,
    Sort,
    TensorType,
    Term,
    Trait,
    UsageError,
    Value,
    all_of,
    as_size,
    const,
    free_variables,
    global_facts,
    substitute,
    var,
)

from ..prover.facts import Facts
from .flow import BlockScope, Flow, enclosing
from .intersection import OverlapConstraint, decide, overlap_constraint
from .views import Overlap, View

_MOST_PROOFS = 64

_MOST_ORIGINS = 32
_MOST_CONDITIONS = 96
_MOST_STEPS = 20_000
_EXACT_CROSSINGS = 3
"""How often one path may step back in one loop before it forgets which iteration it is in."""


class Refinement:
    """Compares the origins of two tensors, pair by pair."""

    def __init__(self, flow: Flow, given: tuple[Term, ...], work_limit: int | None) -> None:
        self._flow, self._work_limit = flow, work_limit
        self._facts = Facts([*global_facts(flow.graph), *given])
        if self._facts.prove(const(False), work_limit=work_limit).status == "proved":
            raise UsageError(f"no run of {flow.graph.name!r} satisfies {self._facts}; drop a fact")
        self._written = flow.writes(flow.writers, lambda node: node.written)
        self._sides = (
            PointsToPaths(flow, "a", self._is_written),
            PointsToPaths(flow, "b", self._is_written),
        )

    def are_disjoint(self, a: Value, b: Value) -> bool:
        cases = self._cases(a, b)
        return cases is not None and all(self._never(constraint) for constraint, _ in cases)

    def overlap(self, a: Value, b: Value) -> Overlap:
        cases = self._cases(a, b)
        if cases is None:
            return Overlap("unknown", "they have too many possible origins to compare")
        answer = Overlap("disjoint", "no path leads both to the same bytes")
        for constraint, doubt in cases:
            if not doubt:
                found = decide(constraint, self._facts, work_limit=self._work_limit)
                if found.status == "overlap":
                    return found
                answer = found if found.status == "unknown" else answer
            elif not self._never(constraint):
                answer = Overlap("unknown", doubt)
        return answer

    def never_holds(self, condition: Term, node: Node) -> bool:
        """Whether a condition is false whenever a node runs."""
        guards = self._sides[0].guards(self._flow.scopes.get(node.name))
        return self._facts.can_prove(~all_of([*guards, condition]), work_limit=self._work_limit)

    def _never(self, constraint: OverlapConstraint) -> bool:
        is_certain = constraint.condition is const(True)
        return not is_certain and bool(constraint.refute(self._facts, work_limit=self._work_limit))

    def _cases(self, a: Value, b: Value) -> list[tuple[OverlapConstraint, str]] | None:
        """Each way in which two tensors might meet, and why it may not be a real one."""
        first, second = self._sides[0].of(a), self._sides[1].of(b)
        if first is None or second is None:
            return None
        cases = [case for pair in product(first, second) for case in self._compare(*pair)]
        return cases if len(cases) <= _MOST_PROOFS else None

    def _compare(self, a: Pointee, b: Pointee) -> Iterator[tuple[OverlapConstraint, str]]:
        flow, conditions = self._flow, [*a.conditions, *b.conditions]
        if a.base == b.base:
            conditions += (i == j for i, j in zip(a.iteration, b.iteration, strict=True))
            doubt = "" if a.exact and b.exact else "the layout of one is not known exactly"
        elif flow.escapes(a.base) and flow.escapes(b.base):
            doubt = "both have escaped"
        else:
            return
        if a.base == b.base and a.view is not None and b.view is not None:
            constraint = overlap_constraint(a.view, b.view)
        else:  # Offsets say nothing, but an empty view still overlaps nothing.
            extents = [extent for view in (a.view, b.view) if view for extent in view.shape]
            filled = all_of(extent > 0 for extent in extents if not _is_positive(extent))
            constraint = OverlapConstraint(filled, ([], []), as_size(0))
        if constraint is not None:
            yield constraint.under(conditions), doubt

    def _is_written(self, value: Value) -> bool:
        return self._flow.locations(value.name).intersect(self._written)


def _is_positive(extent: Term) -> bool:
    return extent.op is Op.CONST and extent.payload > 0


class Pointee(NamedTuple):
    """One way in which a value can refer to the storage of ``base``."""

    base: str
    conditions: tuple[Term, ...]
    view: View | None
    """Bytes that include the value's, or None if it may lie anywhere in the storage."""
    iteration: tuple[Term, ...]
    """The counters of the loops around an allocation, each trip of which makes a new storage."""
    exact: bool
    """Under the conditions, the value is just ``view``."""


class _Path(NamedTuple):
    value: Value
    conditions: tuple[Term, ...] = ()
    crossed: tuple[str, ...] = ()
    """The loops in which it has stepped to another iteration, once per step, sorted."""
    view: View | None = None
    placed: bool = False
    """``view`` is settled: a layout further back would say less, or could not be relied on."""
    exact: bool = True


class PointsToPaths:
    """Enumerates points-to paths.

    Behind a loop's back edge lies another iteration, so each symbol that is bound in that loop gets
    a new name there. ``side`` is part of that name, which keeps the two values of a query apart.
    """

    def __init__(self, flow: Flow, side: str, is_written: Callable[[Value], bool]) -> None:
        self._flow, self._side, self._is_written = flow, side, is_written
        self._known: dict[str, tuple[Pointee, ...] | None] = {}
        self._renamed: set[str] = set()

    def of(self, value: Value) -> tuple[Pointee, ...] | None:
        """Every origin of a value, or None if there are too many to list."""
        if value.name not in self._known:
            self._known[value.name] = self._search(value)
        return self._known[value.name]

    def guards(self, scope: BlockScope | None) -> tuple[Term, ...]:
        """What holds whenever a block runs."""
        guards: list[Term] = []
        for node, branch, _ in enclosing(scope):
            if node.has(Trait.LOOP):
                counter = node.attributes["counter"]
                guards += (counter >= 0, counter < as_size(node.attributes["count"]))
            else:
                guards.append(self._taken(node, branch))
        return tuple(guards)

    def _search(self, value: Value) -> tuple[Pointee, ...] | None:
        origins: dict[Pointee, None] = {}
        pending = [_Path(value, self.guards(self._scope_of(value)))]
        seen: set[_Path] = set()
        for _ in range(_MOST_STEPS):
            if not pending:
                return tuple(origins)
            path = pending.pop()
            if path in seen:
                continue
            seen.add(path)
            name, path = path.value.name, self._place(path)
            if name in self._flow.may_alias_wildcard or name not in self._flow.sources:
                origins[self._arrive(path)] = None
            if name in self._flow.sources:
                pending += self._steps(path)
            if len(origins) > _MOST_ORIGINS or len(pending) > _MOST_ORIGINS * _EXACT_CROSSINGS:
                break
        return None

    def _place(self, path: _Path) -> _Path:
        value, node = path.value, self._flow.graph.producer(path.value)
        if not self._has_reliable_layout(value, node):
            return path._replace(view=None, placed=True, exact=False)
        kind = value.type
        if path.placed or not isinstance(kind, TensorType) or kind.offset is None:
            return path
        offset, *sizes = self._rename(path, kind.offset, *kind.shape, *kind.strides or ())
        rank = len(kind.shape)
        view = View(offset, sizes[:rank], sizes[rank:], item_size=kind.item_size)
        return path._replace(view=view, placed=True)

    def _has_reliable_layout(self, value: Value, node: Node) -> bool:
        if node.operator.external or node.blocks:
            return True
        if value.name in self._flow.may_alias_wildcard:
            return False
        # An opaque view that states another storage than its source's was given a default layout.
        return not node.operator.opaque or all(
            _storage_bytes(value) is not None and _storage_bytes(value) is _storage_bytes(source)
            for source in self._flow.sources.get(value.name, ())
        )

    def _arrive(self, path: _Path) -> Pointee:
        base = path.value
        loops = [] if base.name in self._flow.may_alias_wildcard else _loops(self._scope_of(base))
        iteration = self._rename(path, *(loop.attributes["counter"] for loop in loops))
        return Pointee(base.name, path.conditions, path.view, iteration, path.exact and path.placed)

    def _steps(self, path: _Path) -> Iterator[_Path]:
        node, sources = self._flow.graph.producer(path.value), self._flow.sources[path.value.name]
        if node.has(Trait.LOOP):
            yield from self._loop_steps(path, node, *sources)
        elif node.blocks:
            for branch, source in enumerate(sources):
                yield _go(path, source, *self._rename(path, self._taken(node, branch)))
        else:
            is_sure = len(sources) == 1 and path.value.name not in self._flow.may_alias_wildcard
            exact = path.exact and is_sure and (path.placed or bool(node.written))
            bounds = self._rename(path, *_index_bounds(node))
            yield from (_go(path._replace(exact=exact), source, *bounds) for source in sources)

    def _loop_steps(self, path: _Path, loop: Node, first: Value, next_: Value) -> Iterator[_Path]:
        counter, count = loop.attributes["counter"], as_size(loop.attributes["count"])
        # A loop's result is what the carried variable would be in one more iteration.
        is_carried = not _is_output(path.value, loop)
        (now,) = self._rename(path, counter if is_carried else count)
        yield _go(path, first, now <= 0)
        if path.crossed.count(loop.name) < _EXACT_CROSSINGS:
            path = path._replace(crossed=tuple(sorted((*path.crossed, loop.name))))
            (before,) = self._rename(path, counter)
            yield _go(path, next_, before >= 0, before == now - 1)
            return
        # The last names are used again, so whatever was said about them must be forgotten.
        kept = tuple(c for c in path.conditions if self._renamed.isdisjoint(free_variables(c)))
        path = path._replace(conditions=kept, view=None, exact=False)
        before, count = self._rename(path, counter, count)
        yield _go(path, next_, before >= 0, before < count)

    def _taken(self, node: Node, branch: int) -> Term:
        if node.inputs:
            # A tensor that nothing writes decides alike wherever it is tested.
            tested = node if self._is_written(node.inputs[0]) else node.inputs[0]
            condition = var(f"{tested.name}?", Sort.BOOL)
        else:
            condition = node.attributes["condition"]
        return ~condition if branch else condition

    def _rename(self, path: _Path, *terms: Term) -> tuple[Term, ...]:
        if not path.crossed:
            return terms
        new: dict[str, Term] = {}
        for name, symbol in free_variables(*terms).items():
            steps = [path.crossed.count(loop.name) for loop in _loops(self._binders.get(name))]
            if any(steps):
                renamed = f"{name}@{self._side}{'.'.join(map(str, steps))}"
                self._renamed.add(renamed)
                new[name] = var(renamed, symbol.sort)
        return tuple(substitute(term, new) for term in terms)

    def _scope_of(self, value: Value) -> BlockScope | None:
        node = self._flow.graph.producer(value)
        outer = self._flow.scopes.get(node.name)
        return outer if _is_output(value, node) else BlockScope(node, 0, outer)

    @cached_property
    def _binders(self) -> dict[str, BlockScope | None]:
        """The block in which each symbol takes its value, unless it has one for the whole run."""
        binders: dict[str, BlockScope | None] = {}
        for node in self._flow.graph.walk():
            scope = self._flow.scopes.get(node.name)
            binders.update((value.name, scope) for value in node.outputs if value.is_scalar)
            if node.has(Trait.LOOP):
                binders[node.attributes["counter"].payload] = BlockScope(node, 0, scope)
            elif node.blocks and node.inputs:
                binders[f"{node.name}?"] = scope
                binders[f"{node.inputs[0].name}?"] = self._scope_of(node.inputs[0])
        return binders


def _go(path: _Path, source: Value, *conditions: Term) -> _Path:
    known = tuple(dict.fromkeys(path.conditions + conditions)) if conditions else path.conditions
    exact = path.exact and len(known) <= _MOST_CONDITIONS
    return path._replace(value=source, conditions=known[:_MOST_CONDITIONS], exact=exact)


def _is_output(value: Value, node: Node) -> bool:
    return any(output.name == value.name for output in node.outputs)


def _loops(scope: BlockScope | None) -> list[Node]:
    return [each.node for each in enclosing(scope) if each.node.has(Trait.LOOP)]


def _storage_bytes(value: Value) -> Term | None:
    return value.type.storage_bytes if isinstance(value.type, TensorType) else None


def _index_bounds(node: Node) -> Iterator[Term]:
    """What a symbolic slice checks when it runs, and so what holds wherever its result exists."""
    if not node.has(Trait.SLICE):
        return
    entries: list[Any] = [entry for entry in node.attributes["index"] if entry is not None]
    for entry, extent in zip(entries, node.inputs[0].shape, strict=True):
        start, length, step = map(as_size, entry if isinstance(entry, tuple) else (entry, 1, 1))
        is_whole = length is extent and start is as_size(0) and step is as_size(1)
        if is_whole or all(term.op is Op.CONST for term in (start, length, step, extent)):
            continue
        last = start + (length - 1) * step
        inside = (start >= 0) & (start < extent) & (last >= 0) & (last < extent)
        yield (length == 0) | ((length > 0) & inside)
