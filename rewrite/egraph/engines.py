"""egglog e-graphs that keep their rules from one use to the next, since loading them is slow.

egglog lets only the thread that made an e-graph touch it or drop it. So each thread owns its
engines, and a user holds no reference to one.
"""

import os
import threading
import weakref
from collections.abc import Container, Hashable, Sequence
from functools import partial
from typing import Any

from factfold.ir import const

from .eclasses import Row
from .egglog_text import NUMBER_TABLES, AnyRule, Schema, Use, Writer

_ENGINES_PER_THREAD = 6
_STEPS_PER_RULE = 8  # Loading a rule takes as long as replaying this many nodes.
# egglog never frees a rule, a table or the number of an e-class, so an engine is not kept for ever.
_MOST_SESSIONS, _MOST_RULE_SETS, _MOST_LEAVES, _MOST_TABLES = 2_000, 20_000, 200_000, 600

Match = tuple[AnyRule, Sequence[Hashable]]


class Session:
    """One e-graph's use of an engine. The engine is free again once this is dropped."""

    def __init__(self, matched: Container[Hashable]) -> None:
        self.writer = Writer(matched)
        self.steps_done = 0
        self.nodes = 0


def _run(egraph: Any, command: str) -> list[Any]:
    """Each node of a parsed program holds a copy of the whole text, so the text must be short."""
    outputs: list[Any] = egraph.run_program(*egraph.parse_program(command))
    return outputs


class Engine:
    """An egglog e-graph in which each rule is a rule set of its own, to be combined freely."""

    def __init__(self) -> None:
        from egglog.bindings import EGraph

        self._egraph = EGraph()
        self.run = partial(_run, self._egraph)
        self.schema = Schema(self.run)
        self._numbers: dict[AnyRule, int] = {}
        self._rules: list[AnyRule] = []
        self._loaded: dict[tuple[AnyRule, Use], str] = {}
        self._combined: dict[tuple[tuple[AnyRule, ...], Use], str] = {}
        self._user: weakref.ref[Session] | None = None
        self._sessions = self._ticks = 0

    @property
    def user(self) -> Session | None:
        return None if self._user is None else self._user()

    @property
    def is_worn(self) -> bool:
        return (
            self._sessions > _MOST_SESSIONS
            or len(self._loaded) + len(self._combined) > _MOST_RULE_SETS
            or len(self.schema.others) > _MOST_LEAVES
            or len(self.schema.tables) > _MOST_TABLES
        )

    def price(self, rules: tuple[AnyRule, ...]) -> int:
        """Estimate the work of loading what it lacks, and of its present user's replay."""
        is_loaded = (rules, "apply") in self._combined
        missing = 0 if is_loaded else len(set(rules).difference(self._numbers))
        return missing * _STEPS_PER_RULE + (1 + user.nodes if (user := self.user) else 0)

    def lend(self, session: Session) -> None:
        self.run("(run clear 1)")  # Ten times faster than push and pop, which copy every rule.
        self._user, self._sessions = weakref.ref(session), self._sessions + 1

    def load(self, rules: tuple[AnyRule, ...], use: Use) -> str:
        """Return the name of a rule set that holds these rules."""
        if (name := self._combined.get((rules, use))) is None:
            parts = " ".join(self._load(rule, use) for rule in rules)
            name = f"combined{len(self._combined)}"
            self.run(f"(unstable-combined-ruleset {name} {parts})")
            self._combined[rules, use] = name
        return name

    def iterate(self, rules: tuple[AnyRule, ...], use: Use) -> Any:
        """Run the rules once, and return egglog's report."""
        return self.run(f"(run {self.load(rules, use)} 1)")[0].report

    def count_matches(self, rules: tuple[AnyRule, ...]) -> dict[AnyRule, int]:
        self._ticks += 1
        self.run(f"(Tick {self._ticks}) (delete (Tick {self._ticks - 1}))")
        counts = self.iterate(rules, "count").num_matches_per_rule
        return {self._rules[int(name[len("count") :])]: n for name, n in counts.items() if n}

    def sizes(self) -> tuple[int, int]:
        """Return how many nodes there are, and how many matches were handed to Python."""
        sizes = [pair for pair in self.run("(print-size)")[0].sizes if pair[1]]
        nodes = (n for name, n in sizes if not name.startswith(("Ask", "Match", "Shared", "Tick")))
        return sum(nodes), sum(n for name, n in sizes if name.startswith("Ask"))

    def read(self, kind: str) -> tuple[list[Row], list[Match]]:
        """Return every node, and the matches in the tables ``Ask`` or ``Match``."""
        schema, integer = self.schema, self._egraph.value_to_i64
        rows: list[Row] = []
        matches: list[Match] = []
        for name, table in self._egraph.freeze().functions.items():
            if (prototype := schema.prototypes.get(name)) is not None:
                rows += [Row(row.output, prototype, row.inputs) for row in table.rows]
            elif (sort := NUMBER_TABLES.get(name)) is not None:
                rows += [Row(r.output, const(integer(r.inputs[0]), sort), ()) for r in table.rows]
            elif name.startswith(("Other", "Const", kind)):
                for row in table.rows:
                    place, *operands = row.inputs
                    if name.startswith(kind):
                        matches.append((self._rules[integer(place)], operands))
                    else:
                        rows.append(Row(row.output, schema.others[integer(place)], operands))
        return rows, matches

    def _load(self, rule: AnyRule, use: Use) -> str:
        if (rule, use) not in self._loaded:
            number = self._numbers.setdefault(rule, len(self._rules))
            if number == len(self._rules):
                self._rules.append(rule)
            text, name = self.schema.rule(rule, number, use), f"{use}{number}"
            if text is not None:
                self.run(f'(ruleset {name}) (rule {text} :ruleset {name} :name "{name}")')
            self._loaded[rule, use] = name if text else ""
        return self._loaded[rule, use]


class _Pool:
    """One thread's engines, the least recently lent first."""

    def __init__(self) -> None:
        self.engines: list[Engine] = []


_local = threading.local()
_pools: weakref.WeakSet[_Pool] = weakref.WeakSet()
_kept_in_child: list[_Pool] = []
if hasattr(os, "register_at_fork"):  # The child would drop other threads' engines in its own.
    os.register_at_fork(
        before=lambda: _kept_in_child.extend(_pools), after_in_parent=_kept_in_child.clear
    )


def _engines() -> list[Engine]:
    if not hasattr(_local, "pool"):
        _local.pool = _Pool()
        _pools.add(_local.pool)
    engines: list[Engine] = _local.pool.engines
    return engines


def engine_of(session: Session) -> Engine | None:
    """Return the engine of this thread that a session still has, if any."""
    return next((engine for engine in _engines() if engine.user is session), None)


def borrow(session: Session, rules: tuple[AnyRule, ...]) -> Engine:
    """Return an empty engine: a new one, or one that has the rules, even if it is in use."""
    engines = _engines()
    engines[:] = [engine for engine in engines if engine.user or not engine.is_worn]
    usable = (engine for engine in engines if not engine.is_worn)
    best = min(usable, key=lambda engine: engine.price(rules), default=None)
    if best is None or best.price(rules) > (len(rules) + 1) * _STEPS_PER_RULE:
        best = Engine()
    engines[:] = [engine for engine in engines if engine is not best][1 - _ENGINES_PER_THREAD :]
    best.lend(session)
    engines.append(best)
    return best


def discard(session: Session) -> None:
    """Drop a session's engine, which an interruption has left in an unknown state."""
    engines = _engines()
    engines[:] = [engine for engine in engines if engine.user is not session]
