"""The ordered specialization tree, generic in what its leaves hold."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from ..display import Displayable
from ..errors import FactfoldError, LimitError, SortError, UsageError
from ..terms import (
    Sort,
    Term,
    TermLike,
    abbreviate,
    as_query,
    const,
    evaluate,
    free_variables,
    sorts_of,
)

Leaf = TypeVar("Leaf")
Tree_co = TypeVar("Tree_co", covariant=True)

MAX_NESTING = 64


class SpecializationFailure(FactfoldError):
    """A ``specialize_fail`` branch was reached. The message is that branch's."""


@dataclass(frozen=True, eq=False)
class Specialization(Generic[Tree_co]):
    """A condition and the tree that runs if it is the first to hold, or the failure raised."""

    condition: Term
    definition: Tree_co
    failure: str | None = None


@dataclass
class NameScope:
    """What all branches of a tree know about names."""

    sorts: dict[str, Sort]
    default: Sort = Sort.INT32
    loop_variables: frozenset[str] = frozenset()


class Branching(Displayable, Generic[Leaf]):
    """A default ``body`` and ordered ``specializations``; the first true condition wins.

    >>> tree = Branching("long")
    >>> _ = tree.specialize("n < 128", "short")
    >>> tree.dispatch({"n": 16}), tree.dispatch({"n": 512})
    ('short', 'long')
    """

    def __init__(
        self, body: Leaf, *, sorts: Mapping[str, Sort] | None = None, default: Sort = Sort.INT32
    ) -> None:
        """Bare names in conditions have their type in ``sorts``, else the ``default`` one."""
        self.body = body
        self.scope = NameScope(dict(sorts or {}), default)
        self._specializations: tuple[Specialization[Any], ...] = ()
        self._depth = 0

    @property
    def specializations(self) -> tuple[Specialization[Self], ...]:
        return self._specializations

    @property
    def unreachable(self) -> bool:
        """Whether the default body stands behind a failure, and so never runs."""
        return bool(self._specializations) and self._specializations[-1].failure is not None

    def specialize(self, condition: TermLike, body: Leaf | None = None) -> Self:
        """Append a branch that holds ``body``, by default the present one, and return it.

        Repeating a condition returns the branch that it already has.
        """
        term = as_query(condition, sorts=self.scope.sorts, default=self.scope.default)[0]
        if term.sort is not Sort.BOOL:
            raise SortError(
                f"a specialization needs a boolean condition, but {abbreviate(term)} is "
                f"{term.sort}: compare it first, as in x != 0"
            )
        if varying := sorted(self.scope.loop_variables & free_variables(term).keys()):
            raise UsageError(
                f"the condition {abbreviate(term)} uses the loop variable {varying[0]!r}: "
                "it is tested once, before the loops, so use select for this"
            )
        for existing in self.specializations:
            if existing.condition is term and existing.failure is None:
                if body is not None and body is not existing.definition.body:
                    raise UsageError(f"{abbreviate(term)} already has a branch, with another body")
                return existing.definition
        branch = self._append(term, self.body if body is None else body, None)
        self.scope.sorts.update(sorts_of(term))
        return branch

    def specialize_fail(self, message: str) -> None:
        """Append a last branch that raises ``SpecializationFailure(message)``."""
        if not isinstance(message, str) or not message:
            raise UsageError("specialize_fail needs a message that is not empty")
        self._append(const(True), self.body, message)

    def dispatch(
        self,
        values: Mapping[str, Any],
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Leaf:
        """Return the body that runs for these values, or raise the failure that they reach."""
        for branch in self.specializations:
            if branch.failure is not None:
                raise SpecializationFailure(branch.failure)
            if evaluate(branch.condition, values, functions=functions):
                return branch.definition.dispatch(values, functions=functions)
        return self.body

    def paths(self) -> Iterator[tuple[tuple[Term, ...], Self]]:
        """Yield every subtree, in the order tried, with the facts under which its default runs.

        Where the subtree is ``unreachable``, those facts lead to its failure instead.
        """
        missed: list[Term] = []
        for branch in self.specializations:
            if branch.failure is None:
                for facts, tree in branch.definition.paths():
                    yield (*missed, branch.condition, *facts), tree
                missed.append(~branch.condition)
        yield tuple(missed), self

    def rebuilt(self, body: Leaf, specializations: Iterable[Specialization[Self]]) -> Self:
        """Return a tree like this one with other contents, for passes. Subtrees are not copied."""
        tree = copy.copy(self)
        tree.body, tree._specializations = body, tuple(specializations)
        return tree

    def detached(self, scope: NameScope | None = None, depth: int = 0) -> Self:
        """Return a copy, bodies shared, such that changing either leaves the other alone."""
        scope = scope or NameScope(
            dict(self.scope.sorts), self.scope.default, self.scope.loop_variables
        )
        tree = self.rebuilt(
            self.body,
            (
                Specialization(
                    old.condition, old.definition.detached(scope, depth + 1), old.failure
                )
                for old in self.specializations
            ),
        )
        tree.scope, tree._depth = scope, depth
        return tree

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self.specializations)} specializations>"

    def _append(self, condition: Term, body: Leaf, failure: str | None) -> Self:
        if self.unreachable:
            raise UsageError("nothing may follow specialize_fail: add the other branches before it")
        if self._depth >= MAX_NESTING:
            raise LimitError(f"specializations may nest at most {MAX_NESTING} deep")
        branch = self.rebuilt(body, ())
        branch._depth += 1
        self._specializations += (Specialization(condition, branch, failure),)
        return branch
