"""Bounded equality saturation in egglog."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from factfold.ir import Term, const
from factfold.solver import Limits, StopReason

from ..rules.matching import Instance
from .congruence import Equation
from .costs import Costs
from .egglog_text import NUMBER_TABLES, RuleProgram, Writer
from .extraction import EGraphSnapshot, Extraction, Row

_ENGINES_PER_THREAD = 8
_RUNS_PER_ENGINE = 2_000  # egglog never frees the number of a class.
_UNCOUNTED_NODES = 120  # An e-graph this small is rewritten without counting its matches first.
# In a small e-graph most matches find what is already there, so several are allowed for each node
# that is left. In a large one, each may add two nodes.
_MATCHES_PER_NODE = 8
_SPARE_MATCHES = 2_000
_QUESTIONS_PER_ITERATION = 64


@dataclass
class Saturation:
    """The cheapest term found and why the search ended; the rest is filled in when tracing."""

    best: Term
    stop_reason: StopReason
    equations: list[Equation] = field(default_factory=list)
    snapshot: EGraphSnapshot | None = None


class _Engine:
    """An egglog e-graph that holds only rules. Loading them costs far more than a run does."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        from egglog.bindings import EGraph

        self.program = RuleProgram(instances)
        self.egraph = EGraph()
        self.run(self.program.declarations())
        self.runs = 0
        self._loaded = {"clear"}

    def iterate(self, rule_set: str) -> Any:
        """Run a rule set once, and return egglog's report."""
        if rule_set not in self._loaded:
            self.run(self.program.rule_set(rule_set))
            self._loaded.add(rule_set)
        return self.run(f"(run {rule_set} 1)")[0].report

    def run(self, text: str) -> list[Any]:
        return self.egraph.run_program(*self.egraph.parse_program(text))


class _Engines(threading.local):
    """Idle engines, oldest first. egglog 13 lets only the thread that made one touch it."""

    def __init__(self) -> None:
        self.idle: dict[tuple[Instance, ...], _Engine] = {}


_engines = _Engines()


def saturate(
    seeds: Sequence[Term],
    instances: tuple[Instance, ...],
    costs: Costs,
    holds: Callable[[Term], bool],
    limits: Limits,
    *,
    iterations: int,
    nodes: int,
    trace: bool = False,
) -> Saturation:
    """Apply the rules to the equal terms ``seeds`` and return the cheapest term found.

    ``holds`` must prove the guards that egglog cannot compute.
    """
    idle = _engines.idle
    # An engine is put back only after a clean run, so Ctrl-C never leaves a half-used one behind.
    engine = idle.pop(instances, None) or _Engine(instances)
    saturation = _Run(engine, costs, holds, trace).saturate(seeds, limits, iterations, nodes)
    engine.iterate("clear")  # Ten times faster than push and pop, which copy every rule.
    engine.runs += 1
    if engine.runs < _RUNS_PER_ENGINE:
        idle[instances] = engine
    if len(idle) > _ENGINES_PER_THREAD:
        del idle[next(iter(idle))]
    return saturation


class _Run:
    """One use of an engine.

    egglog checks no limit and no signal while it runs, and its back-off scheduler forgets its bans
    between calls. So each call is one iteration, whose matches are counted before it is allowed.
    """

    def __init__(
        self, engine: _Engine, costs: Costs, holds: Callable[[Term], bool], trace: bool
    ) -> None:
        self._engine = engine
        self._costs = costs
        self._holds = holds
        self._trace = trace
        self._writer = Writer(engine.program)
        self._equations: list[Equation] = []
        self._seen: set[tuple[object, ...]] = set()

    def saturate(
        self, seeds: Sequence[Term], limits: Limits, iterations: int, nodes: int
    ) -> Saturation:
        self._engine.run(self._writer.equate(seeds))
        self._equations += [Equation(seeds[0], seed, None) for seed in seeds[1:]]
        stop_reason = self._iterate(limits, iterations, nodes)
        tables, extraction = self._read()
        root = next(
            row.output
            for row in tables["Shared"].rows
            if self._engine.egraph.value_to_i64(row.inputs[0]) == 0
        )
        snapshot = extraction.snapshot(root) if self._trace else None
        return Saturation(extraction.term(root), stop_reason, self._equations, snapshot)

    def _iterate(self, limits: Limits, iterations: int, most_nodes: int) -> StopReason:
        engine = self._engine
        nodes, _ = self._sizes()
        for iteration in range(iterations):
            if limits.stopped():
                return "time_limit"
            if nodes > _UNCOUNTED_NODES:
                engine.run(f"(Tick {iteration}) (delete (Tick {iteration - 1}))")
                matches = sum(engine.iterate("count").num_matches_per_rule.values())
                room = most_nodes - nodes
                if matches > min(room * _MATCHES_PER_NODE, room // 2 + _SPARE_MATCHES):
                    return "node_limit"
            if self._trace:
                engine.iterate("record")
                self._record()
            changed = engine.iterate("apply").updated
            nodes, asked = self._sizes()
            if asked and nodes <= most_nodes:
                changed |= self._answer(limits)
            if not changed:
                return "saturated"
            if nodes > most_nodes:
                return "node_limit"
        return "iteration_limit"

    def _sizes(self) -> tuple[int, int]:
        """Return how many nodes there are, and how many matches that await a proof."""
        sizes = self._engine.run("(print-size)")[0].sizes
        nodes = sum(
            size for name, size in sizes if not name.startswith(("Ask", "Match", "Shared", "Tick"))
        )
        return nodes, sum(size for name, size in sizes if name.startswith("Ask"))

    def _record(self) -> None:
        for instance, binding in self._matches("Match"):
            result = instance.result_for(binding)
            if result is not None:
                self._equations.append(Equation(instance.matched(binding), result, instance.rule))

    def _answer(self, limits: Limits) -> bool:
        """Apply the matches whose guards are proved, and tell whether any match was new."""
        count = 0
        for count, (instance, binding) in enumerate(self._matches("Ask"), 1):
            result = instance.result_for(binding)
            if result is not None and instance.allows(binding, self._holds):
                matched = instance.matched(binding)
                self._engine.run(self._writer.equate([matched, result]))
                self._equations.append(Equation(matched, result, instance.rule))
            if count == _QUESTIONS_PER_ITERATION or limits.stopped():
                break
        return count > 0

    def _matches(self, kind: str) -> Iterator[tuple[Instance, dict[Term, Term]]]:
        """Yield the new matches in some tables, each class standing as its cheapest term."""
        tables, extraction = self._read()
        to_integer = self._engine.egraph.value_to_i64
        matches = [
            (to_integer(row.inputs[0]), row.inputs[1:])
            for name, table in tables.items()
            if name.startswith(kind)
            for row in table.rows
        ]
        matches.sort(key=lambda match: (list(map(extraction.rank, match[1])), match[0]))
        for index, classes in matches:
            instance = self._engine.program.instances[index]
            binding = dict(zip(instance.variables, map(extraction.term, classes), strict=True))
            key = (index, *binding.values())
            if key not in self._seen:
                self._seen.add(key)
                yield instance, binding

    def _read(self) -> tuple[dict[str, Any], Extraction]:
        egraph, prototypes = self._engine.egraph, self._engine.program.prototypes
        tables = egraph.freeze().functions
        rows: list[Row] = []
        for name, table in tables.items():
            if name in prototypes:
                rows += [Row(row.output, prototypes[name], row.inputs) for row in table.rows]
            elif name in NUMBER_TABLES:
                for row in table.rows:
                    number = const(egraph.value_to_i64(row.inputs[0]), NUMBER_TABLES[name])
                    rows.append(Row(row.output, number, ()))
            elif name.startswith("Other"):
                for row in table.rows:
                    place, *operands = row.inputs
                    prototype = self._writer.others[egraph.value_to_i64(place)]
                    rows.append(Row(row.output, prototype, operands))
        return tables, Extraction(rows, self._costs)
