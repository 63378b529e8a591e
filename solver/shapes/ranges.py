"""A set of shapes, given by facts, and questions about all its members."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from factfold.ir import (
    Given,
    Sort,
    SortError,
    Term,
    UsageError,
    all_of,
    as_facts,
    as_size,
    cast,
    conjuncts,
    evaluate,
    format_term,
    free_variables,
    inline_lets,
    var,
)

from ..prover.api import prove
from ..verdicts import Status, Verdict

if TYPE_CHECKING:
    from factfold.ir import Array

BOXES, Z3 = "branch and bound", "z3"


@dataclass(frozen=True)
class ShapeAnswer(Verdict):
    """A shape, or None. Only a ``certain`` None means that there is no such shape."""

    shape: dict[str, int] | None
    certain: bool
    tier: str
    reason: str = ""

    @property
    def status(self) -> Status:
        """The status of the claim that there is no such shape."""
        return "refuted" if self.shape is not None else "proved" if self.certain else "unknown"


@dataclass(frozen=True, eq=False)
class ShapeRange:
    """The shapes that meet some facts. A shape gives a whole number to each of ``symbols``.

    Questions go to branch and bound first, which is exact and quick where sizes grow with their
    symbols, and to Z3 if the range is unbounded or that gives up.

    >>> shapes = ShapeRange.of(["1 <= b", "b <= 8", "1 <= n", "b*n <= 100"])
    >>> shapes.highest(as_size("b*b + n")).shape
    {'b': 1, 'n': 100}
    """

    facts: tuple[Term, ...]
    symbols: Mapping[str, Sort]
    box: Mapping[str, tuple[int, int]] = field(repr=False)
    """For each symbol, bounds that every shape respects."""

    def __str__(self) -> str:
        return ", ".join(format_term(fact, default=Sort.INT64) for fact in self.facts) or "(none)"

    @staticmethod
    def read(given: Given, symbols: Mapping[str, Sort] | None = None) -> tuple[Term, ...]:
        """Return facts about shapes as terms. A bare name not among ``symbols`` is int64."""
        return conjuncts(as_facts(given, sorts=symbols, default=Sort.INT64))

    @staticmethod
    def of(given: Given, symbols: Mapping[str, Sort] | None = None) -> ShapeRange:
        """Return the range of these facts, over their names and ``symbols``."""
        from .boxes import enclosing_box

        facts = ShapeRange.read(given, symbols)
        used = {name: symbol.sort for name, symbol in free_variables(*facts).items()}
        sorts = dict(sorted({**(symbols or {}), **used}.items()))
        for name, sort in sorts.items():
            if sort.is_float:
                raise SortError(f"{name!r} is {sort}, but the symbols of a shape are integers")
        return ShapeRange(facts, sorts, enclosing_box(facts, sorts))

    def assume(self, *facts: Term) -> ShapeRange:
        """Return the part of the range that also meets ``facts``, which use its symbols."""
        return ShapeRange(conjuncts([*self.facts, *facts]), self.symbols, self.box)

    @property
    def unbounded(self) -> list[str]:
        """The symbols that the facts leave without a lower or an upper bound."""
        return [
            name
            for name, sort in self.symbols.items()
            if sort.bits >= 32 and max(map(abs, self.box[name])) >= 1 << (sort.bits - 2)
        ]

    def find(self, *conditions: Term) -> ShapeAnswer:
        """Look for a shape of the range that meets the conditions."""
        shapes = self.assume(*conditions)
        found = shapes._by_boxes(as_size(0))
        return found if found.certain or found.shape is not None else shapes._by_z3()

    def highest(self, size: Term) -> ShapeAnswer:
        """Look for the shape at which ``size`` is highest; ``certain`` says that it is."""
        found = self._by_boxes(size)
        if found.certain:
            return found
        found = self._by_z3() if found.shape is None else found
        stride = 1
        while found.shape is not None:
            goal = min(int(evaluate(size, found.shape)) + stride, Sort.INT64.max)
            higher = self.assume(size >= goal)._by_z3()
            if higher.shape is not None and goal < Sort.INT64.max // 2:
                found, stride = higher, stride * 2
            elif stride > 1 and higher.shape is None:
                stride //= 2
            else:
                is_highest = higher.certain and higher.shape is None
                return ShapeAnswer(found.shape, is_highest, Z3, higher.reason)
        return found

    def extent(self, name: str) -> tuple[int, int]:
        """Return the least and the greatest value of a symbol, or else bounds on them."""
        size = cast(Sort.INT64, var(name, self.symbols[name]))
        ends = zip((self.highest(-size), self.highest(size)), self.box[name], strict=True)
        low, high = (f.shape[name] if f.certain and f.shape else edge for f, edge in ends)
        return low, high

    def sample(self, count: int, seed: int = 0) -> list[dict[str, int]]:
        """Return up to ``count`` uniformly drawn shapes; all of them, if there are few."""
        from ..sampling.vectors import uniform_points

        self.require_bounds()
        points = uniform_points(all_of(self.facts), self.box, count, seed)
        return [dict(zip(self.box, point, strict=True)) for point in points.tolist()]

    def values(self, terms: Sequence[Term], shapes: Sequence[Mapping[str, int]]) -> list[Array]:
        """Return, for each term, an array of its values at shapes within the range's box."""
        import numpy as np

        from factfold.ir import BoxBounds

        rows = [[shape[name] for name in self.box] for shape in shapes]
        points = np.array(rows, object).reshape(len(shapes), len(self.box))
        return [span.low for span in BoxBounds(terms, self.box)(points, points)]

    def require_shapes(self) -> None:
        """Raise ``UsageError`` if the facts are proved to leave no shape."""
        if self.find().status == "proved":
            raise UsageError(f"no shape meets the facts {self}: they contradict each other")

    def require_bounds(self) -> None:
        """Raise ``UsageError`` unless every symbol has both bounds."""
        for name in self.unbounded:
            raise UsageError(
                f"nothing bounds {name!r} on both sides: add facts such as "
                f"'{name} >= 1' and '{name} <= 512'"
            )

    def _by_boxes(self, objective: Term) -> ShapeAnswer:
        from factfold.ir import BoxBounds

        from .boxes import highest_point

        # A fact that holds throughout the box would only bring in symbols to split in vain.
        overall = BoxBounds(self.facts, self.box).overall
        condition = all_of(
            f for f, span in zip(self.facts, overall, strict=True) if not span.low[0]
        )
        if not all(span.high[0] for span in overall):
            return ShapeAnswer(None, True, BOXES)
        names = free_variables(condition, objective).keys()
        if not names.isdisjoint(self.unbounded):
            return ShapeAnswer(None, False, BOXES)
        box = {name: edges for name, edges in self.box.items() if name in names}
        point, complete = highest_point(inline_lets(objective), condition, box)
        return ShapeAnswer(None if point is None else self._completed(point), complete, BOXES)

    def _by_z3(self) -> ShapeAnswer:
        proof = prove(~all_of(self.facts))
        if proof.status != "refuted":
            return ShapeAnswer(None, proof.status == "proved", Z3, proof.reason or "")
        return ShapeAnswer(self._completed(proof.counterexample or {}), True, Z3)

    def _completed(self, point: Mapping[str, object]) -> dict[str, int]:
        """Give each symbol that did not matter the allowed value nearest to 0."""
        nearest = {name: min(max(low, 0), high) for name, (low, high) in self.box.items()}
        return {name: int(point.get(name, value)) for name, value in nearest.items()}  # type: ignore[call-overload]
