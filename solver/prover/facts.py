"""A set of facts under which many questions are asked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

from factfold.ir import (
    HUGE,
    Displayable,
    Given,
    Sort,
    SortError,
    Term,
    TermLike,
    abbreviate,
    as_facts,
    as_query,
    call_key,
    const,
    inline_lets,
    is_mistyped,
    is_sympy,
    lower_intrinsics,
    postorder,
    scale,
    sorts_of,
    tokenize,
    unquote_name,
    warn_if_python_bool,
)

from ..sampling.values import Point
from .elimination import shows
from .forms import Form, shift
from .knowledge import Knowledge
from .results import Interval, Proof
from .scope import DEFAULT_LIMITS, Scope, scope_of, start_limits

_SHOWN_FACTS = 6
_MANY_NAMES = 64


class Facts(Displayable):
    """Immutable facts, analysed once, under which any number of questions can be asked.

    ``assume`` makes an inner scope and leaves this one as it is. ``wrapping`` and ``real_algebra``
    are those of ``prove``, and hold for every question and inner scope.

    >>> outer = Facts(["0 <= i", "i < n"])
    >>> inner = outer.assume("n <= 8")
    >>> inner.can_prove("i/8 == 0"), outer.can_prove("i/8 == 0")
    (True, False)
    >>> inner.bounds("2*i + 1")
    Interval(low=1, high=15)
    """

    __slots__ = ("_given", "_scope")

    def __init__(
        self, given: Given = (), *, wrapping: bool = False, real_algebra: bool = False
    ) -> None:
        if isinstance(given, Facts):
            wrapping, real_algebra = wrapping or given.wrapping, real_algebra or given.real_algebra
        # Text is kept, since a bare name in it takes the type that the name has in a question.
        self._given = tuple(map(_fact, _listed(given)))
        self._scope = scope_of(as_facts(self._given), bool(wrapping), bool(real_algebra))

    @staticmethod
    def _of(scope: Scope) -> Facts:
        facts = object.__new__(Facts)
        facts._given, facts._scope = scope.terms, scope
        return facts

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._scope.terms

    @property
    def wrapping(self) -> bool:
        return self._scope.wrapping

    @property
    def real_algebra(self) -> bool:
        return self._scope.real_algebra

    @property
    def contradictory(self) -> bool:
        """Whether it is proved that nothing satisfies the facts."""
        return self._scope.consistency(DEFAULT_LIMITS)[0]

    def example(self) -> Point | None:
        """A point that satisfies the facts; None if there is none, or Z3 could not find one."""
        point = self._scope.consistency(DEFAULT_LIMITS)[1]
        return None if point is None else Point(point)

    def samples(self, *terms: TermLike, count: int = 64) -> list[Point]:
        """Up to ``count`` (at most 64) points that satisfy the facts and give the terms values.

        The points are always the same. Facts that are hard to satisfy get few, or none.
        """
        scope, roots = self._scope, []
        for term in terms:
            scope, root = self.resolve(term)
            roots.append(inline_lets(root))
        seeds: list[Point | None] = [*scope.sampler.pool] or [scope.consistency(DEFAULT_LIMITS)[1]]
        points = scope.sampler.samples(postorder(*roots), [p for p in seeds if p is not None])
        return list({repr(point): point for point in points}.values())[:count]

    def assume(self, *more: Given) -> Facts:
        """Return these facts together with some more."""
        added = tuple(_fact(fact) for group in more for fact in _listed(group))
        # SymPy needs the one symbol table, and new text may give an old bare name its type.
        if not any(map(is_sympy, added)):
            with suppress(SortError):
                terms = as_facts(added, sorts=self._sorts_for(added))
                inner = object.__new__(Facts)
                inner._given, inner._scope = self._given + added, self._scope.extended(terms)
                return inner
        return Facts(self._given + added, wrapping=self.wrapping, real_algebra=self.real_algebra)

    def _sorts_for(self, items: Iterable[object]) -> dict[str, Sort]:
        """Return the types that the facts give to the names in some text or terms."""
        known = self._scope.sorts
        if len(known) < _MANY_NAMES:
            return known
        names: list[str] = []
        for item in items:
            if isinstance(item, str):
                names += [unquote_name(token) for token in tokenize(item)[:-1]]
            elif isinstance(item, Term):
                names += sorts_of(item)
        return {key: known[key] for name in names for key in (name, call_key(name)) if key in known}

    def prove(
        self,
        claim: TermLike,
        *,
        check: bool = False,
        work_limit: int | None = None,
        time_limit: float | None = None,
    ) -> Proof:
        """``prove`` under these facts."""
        limits = start_limits(work_limit, time_limit)
        warn_if_python_bool(claim, "claim")
        scope, term = self.resolve(claim)
        return scope.prove(boolean(term), limits, check)

    def can_prove(
        self, claim: TermLike, *, work_limit: int | None = None, time_limit: float | None = None
    ) -> bool:
        """``can_prove`` under these facts."""
        return self.prove(claim, work_limit=work_limit, time_limit=time_limit).status == "proved"

    def bounds(self, expr: TermLike) -> Interval:
        """``bounds`` under these facts."""
        scope, term = self.resolve(expr)
        if term.sort.is_float:
            raise SortError(
                f"bounds needs an integer or a boolean, but {abbreviate(term)} is {term.sort}"
            )
        return find_bounds(scope, inline_lets(term))

    def resolve(self, expr: TermLike) -> tuple[Scope, Term]:
        """Read an expression so that each name has one type in it and in the facts."""
        scope = self._scope
        if isinstance(expr, Term):
            if _agrees(expr, scope.sorts):
                return scope, expr
        elif isinstance(expr, str):
            try:
                return scope, as_query(expr, sorts=self._sorts_for([expr]))[0]
            except SortError:
                pass  # The text may give a type to a name that is bare in the facts.
        term, facts = as_query(expr, self._given)
        return scope_of(facts, scope.wrapping, scope.real_algebra), term

    def __iter__(self) -> Iterator[Term]:
        return iter(self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Facts) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[object, ...]:
        return *map(id, self.terms), self.wrapping, self.real_algebra

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._given, self.wrapping, self.real_algebra)

    def __repr__(self) -> str:
        shown = [repr(abbreviate(term)) for term in self.terms[:_SHOWN_FACTS]]
        if len(self.terms) > _SHOWN_FACTS:
            shown.append(f"... {len(self.terms) - _SHOWN_FACTS} more")
        options = [f", {name}=True" for name in ("wrapping", "real_algebra") if getattr(self, name)]
        return f"Facts([{', '.join(shown)}]{''.join(options)})"


def scope_in(facts: Facts) -> Scope:
    return facts._scope


def notes_on(facts: Facts) -> dict[object, Any]:
    """Return a place for work that depends on the facts alone. It lasts as their analysis does."""
    return facts._scope.notes


def with_facts(expr: TermLike, given: Given, wrapping: bool = False) -> tuple[Term, Facts]:
    """Read an expression with its facts, keeping what a ``Facts`` has already worked out."""
    if not isinstance(given, Facts):
        term, terms = as_query(expr, given)
        return term, Facts._of(scope_of(terms, bool(wrapping), False))
    scope, term = given.resolve(expr)
    if wrapping and not scope.wrapping:
        scope = scope_of(scope.terms, True, scope.real_algebra)
    return term, Facts._of(scope)


def _restore(given: Given, wrapping: bool, real_algebra: bool) -> Facts:
    return Facts(given, wrapping=wrapping, real_algebra=real_algebra)


def boolean(claim: Term) -> Term:
    if claim.sort is not _BOOL:
        raise SortError(
            f"a claim must be boolean, but {abbreviate(claim)} is {claim.sort}: "
            "compare it, as in x != 0"
        )
    return claim


_BOOL = Sort.BOOL


def _agrees(term: Term, sorts: dict[str, Sort]) -> bool:
    if not sorts and term.variable_sort_count < 2:
        return True
    return all(sorts.get(name, sort) is sort for name, sort in sorts_of(term).items())


def _fact(fact: Any) -> Any:
    """Warn of a Python bool once, and not again for every inner scope."""
    warn_if_python_bool(fact, "fact")
    return const(fact) if isinstance(fact, bool) else fact


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Facts):
        return list(given._given)
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [] if given is None else [given]
    return sorted(given, key=str) if isinstance(given, Set) else list(given)  # Never hash order.


def find_bounds(scope: Scope, term: Term) -> Interval:
    if is_mistyped(term := lower_intrinsics(term)):
        return Interval(None, None)
    normalizer = scope.normalizer()
    form = normalizer.read(postorder(term))
    low = _least(normalizer.known, form)
    high = _least(normalizer.known, scale(form, -1))
    return Interval(low, None if high is None else -high)


def _least(known: Knowledge, form: Form) -> int | None:
    """The greatest lower bound that the bounds tier shows."""

    def holds(bound: int) -> bool:
        return shows(known, shift(form, -bound))

    low, high = known.close_span(form)
    if low <= -HUGE and not holds(-HUGE):
        return None
    low, high = int(max(low, -HUGE)), int(min(high, HUGE))
    return _greatest(holds, low + 1, high) if low < high and holds(low + 1) else low


def _greatest(holds: Callable[[int], bool], good: int, limit: int) -> int:
    """Bisect, but gallop out from 0 first: true bounds are mostly far smaller than intervals."""
    while good < limit:
        middle = (good + limit + 1) // 2
        if good < 0 < limit:
            middle = 0
        elif good >= 0:
            middle = min(middle, 4 * good + 1)
        else:
            middle = max(middle, 4 * limit)
        if holds(middle):
            good = middle
        else:
            limit = middle - 1
    return good
