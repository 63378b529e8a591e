"""One segment in an e-graph, saturated with the rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import cast

from factfold.ir import (
    Graph,
    Node,
    TensorType,
    Term,
    Trait,
    Value,
    as_attributes,
    operator_table,
    size_conditions,
    times,
)
from factfold.solver import Facts, Limits

from ...egraph.congruence import Equation, ProofForest
from ...egraph.eclasses import EClasses
from ...egraph.egglog_text import AnyRule, Query
from ...egraph.saturation import Saturation
from ...rules.matching import Binding
from ...tensors.rule import TensorRule
from .matching import Matcher, applicable
from .operations import Encoding, Operation, is_copy
from .segments import Segment
from .sizes import extents_of, without_empty_tensors

_ITERATIONS = 16
_SPARE_NODES, _NODES_PER_NODE = 3_000, 6
_BY_DEFINITION = ""


class Saturated:
    """``leaves`` has the values that the segment reads and does not make, by their terms."""

    def __init__(
        self,
        segment: Segment,
        rules: Sequence[TensorRule],
        facts: Facts,
        real_algebra: bool,
        limits: Limits,
    ) -> None:
        self.segment, self.encoding = segment, Encoding()
        self.leaves: dict[Term, Value] = {}
        self.terms: dict[str, Term] = {}
        self._saturation = Saturation()
        for node in segment.nodes:
            self._add(node)
        # Whatever the sizes must satisfy for the segment to run may be assumed of them.
        definitions = (segment.definitions.get(node.name) for node in segment.nodes)
        nodes = [*segment.nodes, *(n for each in definitions if each for n in each.nodes)]
        needed = (condition for node in nodes for condition in size_conditions(node))
        self.facts = facts.assume([c for c in dict.fromkeys(needed) if c.variable_sort_count])
        usable = applicable(rules, (each.name for each in self.encoding.operations.values()))
        self._matcher = Matcher(usable, self.encoding, self.facts, real_algebra)
        # Sizes that agree only at 0 have endless spellings, and there is no work to save.
        extents = extents_of(value for node in segment.nodes for value in node.outputs)
        nonempty = without_empty_tensors(facts, extents)
        if not nonempty.assume(self.facts.terms).contradictory:
            most = _SPARE_NODES + _NODES_PER_NODE * len(nodes)
            queries = self._matcher.queries
            self._saturation.run(queries, self._answer, limits, iterations=_ITERATIONS, nodes=most)
        self.classes: EClasses = self._saturation.read()
        self.unproved = self._matcher.unproved

    def eclass(self, value: Value) -> int:
        return cast("int", self.classes.find(self.terms[value.name]))

    def operation(self, value: Value) -> Operation:
        return self.encoding.operations[self.terms[value.name].args[0]]

    def rules_between(self, old: Term, new: Term, done: set[tuple[Term, Term]]) -> list[str]:
        """Return the rules that show two terms equal, but not those for pairs that are ``done``."""
        reasons = (equation.reason for equation in self._forest.used(old, new, done))
        return [reason for reason in dict.fromkeys(reasons) if reason != _BY_DEFINITION]

    @cached_property
    def _forest(self) -> ProofForest:
        return ProofForest(self._saturation.equations())

    def _answer(self, rule: AnyRule, binding: Binding, _: EClasses) -> list[Equation]:
        return list(self._matcher.equations(cast("Query", rule), binding))

    def _add(self, node: Node) -> None:
        for value in node.inputs:
            if value.name not in self.terms:
                self.terms[value.name] = self.encoding.leaf(cast("TensorType", value.type))
                self.leaves[self.terms[value.name]] = value
        operands = [self.terms[value.name] for value in node.inputs]
        definition = self.segment.definitions.get(node.name)
        meanings = self._terms(definition, operands) if definition else None
        if is_copy(node):
            meanings = operands
        elif node.operator.built_in and node.operator.name == "split":
            meanings = [self.encoding.term(piece, operands) for piece in _as_slices(node)]
        for position, value in enumerate(node.outputs):
            # Rules match what a node is defined as, so the node itself is hidden from them.
            is_pointwise = None if meanings is None else False
            operation = Operation.of(node, position, is_pointwise=is_pointwise)
            term = self.terms[value.name] = self.encoding.term(operation, operands)
            self._saturation.add(
                Equation(term, meanings[position], _BY_DEFINITION) if meanings else term
            )

    def _terms(self, definition: Graph, operands: Sequence[Term]) -> list[Term]:
        terms = {value.name: term for value, term in zip(definition.inputs, operands, strict=True)}
        for node in (node for node in definition.nodes if not node.has(Trait.INPUT)):
            args = [terms[value.name] for value in node.inputs]
            terms[node.name] = (
                args[0] if is_copy(node) else self.encoding.term(Operation.of(node), args)
            )
        return [terms[value.name] for value in definition.outputs]


def _as_slices(split: Node) -> Iterator[Operation]:
    for position, piece in enumerate(split.outputs):
        own = Operation.of(split, position)
        starts = (
            times(n, position * (a == own.attributes["axis"])) for a, n in enumerate(piece.shape)
        )
        index = [(start, n, 1) for start, n in zip(starts, piece.shape, strict=True)]
        yield Operation(operator_table()["slice"], as_attributes({"index": index}), own.type)
