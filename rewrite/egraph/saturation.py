"""Bounded equality saturation in egglog, with a history from which it can be made again.

Replaying the history explains an equality, undoes an iteration that grew too much, and moves the
e-graph to another thread or process.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from factfold.ir import Term
from factfold.solver import Limits, StopReason

from ..rules.matching import Binding, Instance
from .congruence import Equation
from .eclasses import EClasses
from .egglog_text import AnyRule
from .engines import Engine, Match, Session, borrow, discard, engine_of
from .relevance import matched_functions, may_match

_UNCOUNTED_NODES = 120  # An e-graph this small is rewritten without counting its matches first.
# In a small e-graph most matches find what is already there, so several are allowed for each node
# that is left. In a large one, each may add two nodes.
_MATCHES_PER_NODE = 8
_SPARE_MATCHES = 2_000
_TRIED_MATCHES_PER_NODE = 16
_MANY_RULES = 400  # With more, it pays to load and run only those that may match.

Answer: TypeAlias = Callable[[AnyRule, Binding, EClasses], Sequence[Equation] | None]
"""Says what follows from a match that egglog cannot decide, or None to be asked again later."""


class _Iteration(NamedTuple):
    rules: tuple[AnyRule, ...]


class Saturation:
    """An e-graph. Nothing reaches egglog until it is run or read."""

    def __init__(self) -> None:
        self.iterations = 0
        self._history: list[Term | Equation | _Iteration] = []
        self._rules: tuple[AnyRule, ...] = ()
        self._matched: frozenset[Hashable] = frozenset()
        self._answered: set[tuple[object, ...]] = set()
        self._session: Session | None = None
        self._reading: tuple[EClasses, list[Match]] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_session": None, "_reading": None, "_matched": frozenset()}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._use(self._rules)

    def add(self, *steps: Term | Equation) -> None:
        """Add terms, and merge the sides of equations."""
        if steps:
            self._history += steps
            self._reading = None

    def run(
        self,
        rules: tuple[AnyRule, ...],
        answer: Answer,
        limits: Limits,
        *,
        iterations: int,
        nodes: int,
        questions: float = math.inf,
    ) -> StopReason:
        """Apply the rules. ``answer`` gets at most ``questions`` matches in each iteration."""
        self._use(rules)
        for _ in range(iterations):
            if limits.stopped():
                return "time_limit"
            if self._sizes()[0] > nodes:
                return "node_limit"
            changed, is_complete = self._iterate(nodes)
            self.iterations += 1
            count, asked = self._sizes()
            if asked and count <= nodes:
                changed |= self._ask(answer, limits, questions, nodes - count)
            if not changed and count <= nodes:
                return "saturated" if is_complete else "node_limit"
        if limits.stopped():
            return "time_limit"
        return "node_limit" if self._sizes()[0] > nodes else "iteration_limit"

    def read(self) -> EClasses:
        return self._read()[0]

    def equations(self) -> list[Equation]:
        """Return equations, in the order in which they were found, that give every merge."""
        equations: list[Equation] = []
        iterations = (step for step in self._history if isinstance(step, _Iteration))
        if not any(isinstance(rule, Instance) for step in iterations for rule in step.rules):
            return [step for step in self._history if isinstance(step, Equation)]
        self._session = self._reading = None
        with self._engine(equations):
            return equations

    def _use(self, rules: tuple[AnyRule, ...]) -> None:
        self._rules, functions = rules, matched_functions(rules)
        if not functions <= self._matched:  # Their nodes must move to tables of their own.
            self._matched, self._session, self._reading = self._matched | functions, None, None

    @contextmanager
    def _engine(self, equations: list[Equation] | None = None) -> Iterator[Engine]:
        """Yield an engine that has done the whole history. Its rewrites go to ``equations``."""
        session = self._session
        if session is None or (engine := engine_of(session)) is None:
            session = self._session = Session(self._matched)
            engine = borrow(session, self._rules)
        try:
            recorded: set[tuple[object, ...]] = set()
            for step in self._history[session.steps_done :]:
                if isinstance(step, _Iteration):
                    if equations is not None:
                        equations += _record(engine, step.rules, recorded)
                    engine.iterate(step.rules, "apply")
                    continue
                if equations is not None and isinstance(step, Equation):
                    equations.append(step)
                terms = step[:2] if isinstance(step, Equation) else (step,)
                for command in session.writer.equate(terms, engine.schema):
                    engine.run(command)
            session.steps_done = len(self._history)
            yield engine
            session.steps_done = len(self._history)
        except BaseException:
            discard(session)
            raise

    def _sizes(self) -> tuple[int, int]:
        with self._engine() as engine:
            sizes = engine.sizes()
        assert self._session is not None
        self._session.nodes = sizes[0]
        return sizes

    def _read(self) -> tuple[EClasses, list[Match]]:
        if self._reading is None:
            with self._engine() as engine:
                rows, matches = engine.read("Ask")
            self._reading = EClasses(rows), matches
        return self._reading

    def _iterate(self, most_nodes: int) -> tuple[bool, bool]:
        """Run one iteration. Tell whether it changed anything, and whether every rule took part.

        egglog checks no limit and no signal while it runs, and its back-off scheduler forgets its
        bans between calls. So the matches are counted first, and the rules with most may sit out.
        """
        nodes, rules = self._sizes()[0], self._rules
        if len(rules) > _MANY_RULES:
            with self._engine() as engine:
                rules = may_match(rules, engine.read("Ask")[0])
        if nodes <= _UNCOUNTED_NODES:
            return self._apply(rules), True
        with self._engine() as engine:
            counts = engine.count_matches(rules)
        room, matches = most_nodes - nodes, sum(counts.values())
        safe = min(room * _MATCHES_PER_NODE, room // 2 + _SPARE_MATCHES)
        if matches <= max(safe, room * _TRIED_MATCHES_PER_NODE * (room > _SPARE_MATCHES)):
            changed = self._apply(rules)
            if matches <= safe or self._sizes()[0] <= most_nodes:
                return changed, True
            self._history.pop()
            self._session = None
        allowed = []
        for rule in sorted(filter(counts.__contains__, rules), key=counts.__getitem__):
            if (safe := safe - counts[rule]) >= 0:
                allowed.append(rule)
        return bool(allowed) and self._apply(tuple(allowed)), False

    def _apply(self, rules: tuple[AnyRule, ...]) -> bool:
        self._reading = None
        with self._engine() as engine:
            changed: bool = engine.iterate(rules, "apply").updated
            self._history.append(_Iteration(rules))
        return changed

    def _ask(self, answer: Answer, limits: Limits, questions: float, room: int) -> bool:
        """Add what follows from the open matches. Tell whether more may follow later."""
        classes, matches = self._read()
        for key, rule, binding in _bindings(classes, matches, self._rules, self._answered):
            if questions <= 0 or room < 0 or limits.stopped():
                return True
            questions -= 1
            if (equations := answer(rule, binding, classes)) is not None:
                new = [each for each in equations if not classes.are_equal(each.left, each.right)]
                self.add(*new)
                self._answered.add(key)
                room -= sum(classes.count_missing(each.right) for each in new)
        return self._reading is None or bool(limits.stopped())  # A guard may have been cut short.


def _bindings(
    classes: EClasses,
    matches: list[Match],
    rules: tuple[AnyRule, ...],
    seen: set[tuple[object, ...]],
) -> Iterator[tuple[tuple[object, ...], AnyRule, Binding]]:
    """Yield the matches not yet seen, smallest first. Each e-class stands as its smallest term."""
    places = dict(zip(rules, range(len(rules)), strict=True))
    ranked = (([*map(classes.number, ids)], places[r]) for r, ids in matches if r in places)
    for eclasses, place in sorted(ranked):
        rule, terms = rules[place], [*map(classes.term, eclasses)]
        if (key := (rule, *terms)) not in seen:
            yield key, rule, dict(zip(rule.variables, terms, strict=True))


def _record(
    engine: Engine, rules: tuple[AnyRule, ...], recorded: set[tuple[object, ...]]
) -> Iterator[Equation]:
    """Yield the rewrites that the next iteration will make."""
    engine.iterate(rules, "record")
    rows, matches = engine.read("Match")
    classes = EClasses(rows)
    for key, rule, binding in _bindings(classes, matches, rules, recorded):
        recorded.add(key)
        if isinstance(rule, Instance) and (result := rule.result_for(binding)) is not None:
            yield Equation(rule.matched(binding), result, rule.rule.name, rule.rule)
