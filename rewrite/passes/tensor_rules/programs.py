"""A selection of alternatives as steps that can stand for a segment, and writing those in."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from factfold.ir import (
    GraphEditor,
    Link,
    Need,
    Node,
    Op,
    Term,
    Trait,
    Value,
    as_attributes,
    symbols_in,
    terms_in,
    times,
    total,
)

from ..rewritten import Change
from .alternatives import Alternatives, Selection, copying
from .recipes import Recipe


@dataclass(frozen=True, eq=False)
class _Step:
    """A recipe on the results of other steps, or else the operand ``leaf`` of the segment."""

    term: Term
    recipe: Recipe | None = None
    operands: tuple[_Step, ...] = ()
    is_original: bool = False
    leaf: Value | None = None

    @property
    def allocation(self) -> _Step:
        step = self
        while step.recipe is not None and step.recipe.source is not None:
            step = step.operands[step.recipe.source]
        return step


class Program:
    """Raises ``CycleError`` or ``KeyError`` if the selection is not whole and acyclic."""

    def __init__(self, alternatives: Alternatives, selection: Selection) -> None:
        self._alternatives, self.saturated = alternatives, alternatives.saturated
        self.selection = alternatives.needed(selection)
        steps: dict[int, _Step] = {}
        for placement, number in self.selection.items():
            _, operands, recipe, operation, is_original = alternatives.listed[number]
            below = tuple(steps[operand] for operand in operands)
            if recipe is not None and operation is not None:
                terms = [step.term for step in below]
                is_copy = operation.name == "copy"
                term = terms[0] if is_copy else self.saturated.encoding.term(operation, terms)
                steps[placement] = _Step(term, recipe, below, is_original)
            elif below:
                steps[placement] = below[0]
            else:
                term = self.saturated.terms[alternatives.placements[placement].base or ""]
                steps[placement] = _Step(term, leaf=self.saturated.leaves[term])
        roots = self.saturated.segment.roots
        self.results = {root.value.name: steps[-1 - n] for n, root in enumerate(roots)}
        self._separate()

    def _separate(self) -> None:
        """Give memory of its own to each root that must not share the memory that it would."""
        sharing = defaultdict(list)
        for root in self.saturated.segment.roots:
            if (allocation := self.results[root.value.name].allocation).leaf is None:
                sharing[allocation].append(root)
        for roots in sharing.values():
            keeper = min(roots, key=lambda root: (root.is_written, not root.is_exposed))
            for root in (root for root in roots if root.is_exposed and root is not keeper):
                self.results[root.value.name] = self._private(self.results[root.value.name])

    def _private(self, step: _Step) -> _Step:
        assert step.recipe is not None
        if step.recipe.source is not None:
            operands = list(step.operands)
            operands[step.recipe.source] = self._private(operands[step.recipe.source])
            return replace(step, operands=tuple(operands), is_original=False)
        kind = step.recipe.type
        copy = self._alternatives.cookbook.recipe(copying(kind), (kind,))
        if copy is not None and copy.type is kind and step.operands:
            return _Step(step.term, copy, (step,))
        return replace(step, is_original=False)

    @cached_property
    def steps(self) -> list[_Step]:
        return list(_in_order([*self.results.values()], set()))

    @cached_property
    def gain(self) -> Term:
        """The segment's cost less its own."""
        counts = Counter(node.cost for node in self.saturated.segment.nodes)
        counts.subtract(step.recipe.cost for step in self.steps if step.recipe)
        return total(times(cost, count) for cost, count in counts.items() if count)

    @property
    def nodes_saved(self) -> int:
        before = sum(len(node.outputs) for node in self.saturated.segment.nodes)
        return before - sum(len(step.recipe.nodes) for step in self.steps if step.recipe)

    def write(self, editor: GraphEditor) -> tuple[list[Change], dict[str, str]]:
        """Put it in the segment's place. Return what changed, and the values that were replaced."""
        writer, segment = _Writer(self, editor), self.saturated.segment
        own = {s.recipe.result.name: s for s in self.steps if s.is_original and s.recipe}
        for node in segment.nodes:
            names = [value.name for value in node.outputs]
            wanted = [
                found[name] for found in (own, self.results) for name in names if name in found
            ]
            editor.remove(node)
            editor.insert_before(node, *writer.nodes(wanted, node))
        replacements = {}
        for root in segment.roots:
            if (new := writer.values[self.results[root.value.name]]).name != root.value.name:
                editor.replace_value(root.value, new)
                replacements[root.value.name] = new.name
        return list(self._changes(writer)), replacements

    def _changes(self, writer: _Writer) -> Iterator[Change]:
        saturated, done = self.saturated, set[tuple[Term, Term]]()
        by_class = {saturated.classes.find(step.term): step for step in reversed(self.steps)}
        for node in saturated.segment.nodes:
            if node.name in writer.kept:
                continue
            value = node.outputs[0]
            step = self.results.get(value.name) or by_class.get(saturated.eclass(value))
            if step is None:
                yield Change("removed", node.name, "the rewritten nodes do without it")
                continue
            rules = saturated.rules_between(saturated.terms[value.name], step.term, done)
            new = writer.values[step]
            outcome = f"it is now ({writer.made[new.name]})" if new.name in writer.made else ""
            why = f"by {', '.join(rules)}, " if rules else ""
            yield Change("rewritten", node.name, why + (outcome or f"it equals {new.name}"))


def _in_order(wanted: list[_Step], done: set[_Step]) -> Iterator[_Step]:
    """Yield the steps that these need and that are not yet done, operands first."""
    stack = wanted[::-1]
    while stack:
        if missing := [step for step in stack[-1].operands if step not in done]:
            stack += missing[::-1]
        elif (step := stack.pop()) not in done:
            done.add(step)
            yield step


class _Writer:
    """Makes the nodes of steps. An original node keeps its name unless a root now means another."""

    def __init__(self, program: Program, editor: GraphEditor) -> None:
        self._results, self._editor = program.results, editor
        self.values: dict[_Step, Value] = {}
        self.kept: set[str] = set()
        self.made: dict[str, Node] = {}
        self._done: set[_Step] = set()
        self._views: dict[Hashable, Node] = {}
        extents = ((n, value) for value in editor.graph.inputs[::-1] for n in _extents(value))
        self._binders = {extent.payload: value for extent, value in extents}

    def nodes(self, wanted: list[_Step], anchor: Node) -> Iterator[Node]:
        for step in _in_order(wanted, self._done):
            if step.recipe is None:
                assert step.leaf is not None
                self.values[step] = step.leaf
                continue
            operands = (self.values[operand] for operand in step.operands)
            known = dict(zip((v.name for v in step.recipe.inputs), operands, strict=True))
            for model in step.recipe.nodes:
                inputs = tuple(known[value.name] for value in model.inputs)
                if step.is_original:  # One operand in two places may now be two values.
                    inputs = tuple(self.values[operand] for operand in step.operands)
                key = model, *inputs
                if len(model.outputs) == 1 or key not in self._views:
                    self._views[key] = self._node(step, model, inputs, anchor)
                    yield self._views[key]
                known |= zip((v.name for v in model.outputs), self._views[key].outputs, strict=True)
            self.values[step] = known[step.recipe.result.name]

    def _node(self, step: _Step, model: Node, inputs: tuple[Value, ...], anchor: Node) -> Node:
        stand_ins = ((v, self._results[v.name]) for v in model.outputs if v.name in self._results)
        if step.is_original and model.name not in self.kept:
            if all(
                other.is_original
                and other.operands == step.operands
                and other.recipe is not None
                and other.recipe.result is value
                for value, other in stand_ins
            ):
                self.kept.add(model.name)
                return replace(model, inputs=inputs)
        node = self._editor.copy(replace(model, links=()))
        builder, attributes = anchor.outputs[0].builder, node.attributes
        if node.has(Trait.LIBRARY) and "module" in anchor.attributes:
            attributes = as_attributes({**attributes, "module": anchor.attributes["module"]})
        node = replace(
            node,
            inputs=inputs,
            outputs=tuple(replace(value, builder=builder) for value in node.outputs),
            attributes=attributes,
            links=() if node.has(Trait.LIBRARY) else self._links(node, inputs),
            priority=anchor.priority,
            device=anchor.device,
        )
        self.made |= {value.name: node for value in node.outputs}
        return node

    def _links(self, node: Node, inputs: tuple[Value, ...]) -> tuple[Link, ...]:
        """Link to the input that tells each size which no operand does, as the builder would."""
        at_hand = {extent.payload for value in inputs for extent in _extents(value)}
        names = (n for term in terms_in(node.attributes.values()) for n, _ in symbols_in(term))
        binders = (self._binders[n] for n in names if n in self._binders and n not in at_hand)
        return tuple(Link(value, Need.SHAPE) for value in dict.fromkeys(binders))


def _extents(value: Value) -> list[Term]:
    return [extent for extent in getattr(value.type, "shape", ()) if extent.op is Op.VAR]
