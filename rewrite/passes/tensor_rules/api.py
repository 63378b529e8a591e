"""The pass that applies tensor rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from graphlib import CycleError

from factfold.ir import (
    Branching,
    Graph,
    GraphEditor,
    Sort,
    Term,
    all_of,
    global_facts,
    known,
    minus,
    total,
)
from factfold.solver import Facts, Limits

from ...specialization.api import simplify_specializations
from ...tensors.rule import TensorRule
from ...tensors.shipped import is_shipped
from ..rewritten import Change, Rewritten
from .admission import why_skipped
from .alternatives import Alternatives
from .dialects import dialect_of
from .matching import operators_in
from .programs import Program
from .recipes import Cookbook
from .saturated import Saturated
from .segments import Segmenter
from .sizes import (
    Point,
    extents_of,
    is_gain,
    is_never_negative,
    price_at,
    sample_points,
    without_empty_tensors,
)

_EXTRACTION_WORK = 1_000_000
_FEWEST_POINTS, _MOST_POINTS, _ALTERNATIVES_FOR_POINTS = 2, 24, 12_000
_MOST_SPECIALIZATIONS = 6
_MOST_TRIALS = 200


class Optimizer:
    """A graph whose segments are saturated, from which programs are extracted."""

    def __init__(
        self, graph: Graph, rules: Sequence[TensorRule], real_algebra: bool, limits: Limits
    ) -> None:
        self._graph, self._rules = graph, rules
        dialect, self._facts = dialect_of(graph), Facts(global_facts(graph))
        self._segmenter = Segmenter(graph, dialect, operators_in(rules), real_algebra)
        cookbooks = {node.device: Cookbook(dialect, node.device) for node in graph.walk()}
        self._searches = [
            _Search(
                Alternatives(
                    Saturated(segment, rules, self._facts, real_algebra, limits),
                    cookbooks[segment.nodes[0].device],
                )
            )
            for segment in self._segmenter.segments()
            if not limits.stopped()
        ]
        size = sum(len(search.alternatives.listed) for search in self._searches)
        count = min(max(_ALTERNATIVES_FOR_POINTS // max(size, 1), _FEWEST_POINTS), _MOST_POINTS)
        self._points = sample_points(graph, count)
        for search in self._searches:
            search.run(self._points, limits)

    def best(self) -> Rewritten:
        """Return the cheapest graph found that is no dearer at any size."""
        return self._written([search.safe for search in self._searches])

    def skipped(self) -> dict[str, str]:
        """Return the user's own rules that were passed over somewhere, each with the reason."""
        unproved: dict[TensorRule, set[str]] = {r: set() for r in self._rules if not is_shipped(r)}
        for search in self._searches:
            for rule, dtype in search.alternatives.saturated.unproved:
                unproved.get(rule, set()).add(dtype)
        left_alone = self._segmenter.left_alone
        reasons = {r.name: why_skipped(r, left_alone, dtypes) for r, dtypes in unproved.items()}
        return {name: reason for name, reason in reasons.items() if reason}

    def specializations(self, finish: Callable[[Rewritten], Rewritten]) -> Branching[Graph]:
        """Return a tree with the graph that is cheapest at each sample point, ``best`` last."""
        safe = [search.safe for search in self._searches]
        forms = {_gain(safe): safe}
        for place, point in enumerate(self._points):
            programs = [search.for_specialization(place) for search in self._searches]
            price, gain = price_at(point), _gain(programs)
            if len(forms) <= _MOST_SPECIALIZATIONS and price(gain) > max(map(price, forms)):
                forms[gain] = programs
        tree = Branching(finish(self.best()).graph, sorts=self._graph.symbols, default=Sort.INT64)
        values = (value for node in self._graph.nodes for value in node.outputs)
        facts, gains = without_empty_tensors(self._facts, extents_of(values)), list(forms)
        for place, gain in reversed(list(enumerate(gains))[1:]):
            beats = (is_gain(minus(gain, other), facts, strictly=True) for other in gains[:place])
            condition = all_of(dict.fromkeys(beats))
            if all(condition is not branch.condition for branch in tree.specializations):
                tree.specialize(condition, finish(self._written(forms[gain])).graph)
        return simplify_specializations(tree, self._facts.terms)

    def _written(self, programs: Iterable[Program | None]) -> Rewritten:
        editor, changes, replacements = GraphEditor(self._graph), list[Change](), dict[str, str]()
        for program in filter(None, programs):
            own, replaced = program.write(editor)
            changes += own
            replacements |= {old: replacements.get(new, new) for old, new in replaced.items()}
        return Rewritten(editor.finish() if changes else self._graph, tuple(changes), replacements)


def _gain(programs: Iterable[Program | None]) -> Term:
    return total(program.gain for program in programs if program)


class _Search:
    """The programs for one segment. ``safe`` is None if none is proved to be better."""

    def __init__(self, alternatives: Alternatives) -> None:
        self.alternatives = alternatives
        self.safe: Program | None = None
        self._at_points: list[Program | None] = []
        self._prices = [price_at({})]

    @cached_property
    def _facts(self) -> Facts:
        saturated = self.alternatives.saturated
        values = (v for node in saturated.segment.nodes for v in (*node.inputs, *node.outputs))
        return without_empty_tensors(saturated.facts, extents_of(values))

    def run(self, points: Sequence[Point], limits: Limits) -> None:
        self._prices, alternatives = list(map(price_at, points)), self.alternatives
        recipes = (each.recipe for each in alternatives.listed if each.recipe)
        is_fixed = all(known(recipe.cost) is not None for recipe in recipes)
        prices = self._prices[:1] if is_fixed else self._prices
        share = Limits(_EXTRACTION_WORK / len(prices), limits.deadline)
        found = (alternatives.cheapest(price, share) for price in prices)
        programs = [Program(alternatives, each) if each else None for each in found]
        self._at_points = programs * (len(points) // len(programs))
        distinct = list({program.gain: program for program in programs if program}.values())
        for program in distinct:
            self._offer(program)
        for program in distinct:
            if not is_never_negative(program.gain, self._facts):
                self._adopt_parts(program, limits)

    def for_specialization(self, place: int) -> Program | None:
        """A condition on the whole graph cannot mention what a block binds."""
        program, price = self._at_points[place], self._prices[place]
        if program is None or self.alternatives.saturated.segment.is_nested:
            return self.safe
        return program if price(program.gain) > price(_gain([self.safe])) else self.safe

    def _offer(self, program: Program) -> None:
        def merit(each: Program | None) -> tuple[float, int]:
            gains = (price(each.gain) for price in self._prices) if each else ()
            return sum(gains), each.nodes_saved if each else 0

        if merit(program) > merit(self.safe) and is_never_negative(program.gain, self._facts):
            self.safe = program

    def _adopt_parts(self, program: Program, limits: Limits) -> None:
        """Take, one at a time, those choices of a program that lose at no size."""
        for _, placement in zip(range(_MOST_TRIALS), self._differences(program), strict=False):
            if limits.stopped():
                return
            current = self.safe.selection if self.safe else self.alternatives.original
            trial = {**program.selection, **current, placement: program.selection[placement]}
            with suppress(CycleError, KeyError):
                self._offer(Program(self.alternatives, trial))

    def _differences(self, program: Program) -> Iterator[int]:
        for placement, chosen in program.selection.items():
            current = self.safe.selection if self.safe else self.alternatives.original
            if current.get(placement, chosen) != chosen:
                yield placement
