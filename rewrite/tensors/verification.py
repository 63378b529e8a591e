"""Proving a tensor rule for all sizes: both sides give the same element at a symbolic index."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

from factfold.ir import (
    Graph,
    Node,
    SymbolicTensor,
    TensorType,
    Term,
    Trait,
    Value,
    as_size,
    define,
    index_variable,
    known,
    plus,
    size_conditions,
    size_label,
    stretched,
    substitute,
)
from factfold.ir import elements as formulas
from factfold.solver import Facts, Limits, Status, Verdict

from .comparison import Comparison
from .indices import Context, GiveUp, linear_in, variables_in
from .kernels import depends_on_order, depends_on_sharing
from .normal_form import Cuts, Form, HasDigits, Normalizer, Undecided
from .rule import ANY_POINTWISE, TensorInstance, TensorRule

_WORK = 50_000
_MOST_CASES = 200

_proved: WeakKeyDictionary[TensorInstance, dict[bool, bool]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class TensorProof(Verdict):
    """The answer to "does this tensor rule hold at every size?". It is true only if proved.

    A refutation has the ``instance`` that fails, the ``sizes``, and a ``counterexample``: arrays
    and other symbols on which ``run`` tells ``instance.pattern`` and ``instance.result`` apart.
    """

    rule: TensorRule
    status: Status
    reason: str
    instance: TensorInstance | None = None
    counterexample: dict[str, Any] | None = None
    sizes: dict[str, Any] | None = None

    def __str__(self) -> str:
        if self.counterexample is None:
            return f"{self.status}: {self.reason}"
        values = (
            f"{name} = {data.tolist() if data.size <= 16 else f'an array {list(data.shape)}'}"
            if hasattr(data, "shape")
            else f"{name} = {data}"
            for name, data in {**(self.sizes or {}), **self.counterexample}.items()
        )
        return f"{self.status} at {', '.join(values)}: {self.reason}"

    def __repr__(self) -> str:
        return f"<TensorProof of {self.rule.name}: {self}>"


def verify_tensor_rule(
    rule: TensorRule, real_algebra: bool = False, time_limit: float | None = None
) -> TensorProof:
    """Return the first refutation of an instance, else the first unknown, else the proof."""
    from .refutation import is_partial, refute

    unknown = None
    for instance in rule.instances():
        instance.check()
        limits = Limits.start(time_limit, _WORK)
        attempt = _Attempt(instance, real_algebra, limits)
        obstacle = attempt.obstacle()
        if obstacle and real_algebra and is_proved(instance, False):
            continue
        if obstacle is None and not (real_algebra and any(map(is_partial, instance.result.nodes))):
            continue
        found = refute(instance, real_algebra, limits, attempt.doubts, only_undefined=not obstacle)
        if obstacle and not real_algebra and is_proved(instance, True):
            obstacle = "it holds for real numbers only; pass real_algebra=True"
            found = found and found._replace(reason=f"{found.reason}; {obstacle}")
        if found:
            return TensorProof(rule, "refuted", found.reason, instance, found.inputs, found.sizes)
        if obstacle and unknown is None:
            unknown = TensorProof(rule, "unknown", obstacle, instance)
    if unknown is not None:
        return unknown
    if all(Facts(instance.domain).contradictory for instance in rule.instances()):
        return TensorProof(
            rule, "proved", "no sizes fit its guard and pattern, so it claims nothing"
        )
    equal = "equal as real numbers" if real_algebra else "equal bit for bit"
    nodes = (node for instance in rule.instances() for node in instance.result.nodes)
    where = ", wherever both are defined" if real_algebra and any(map(is_partial, nodes)) else ""
    return TensorProof(rule, "proved", f"every element is {equal}, at all sizes{where}")


def is_proved(instance: TensorInstance, real_algebra: bool) -> bool:
    """Tell whether one instance holds, remembering the answer."""
    answers = _proved.setdefault(instance, {})
    if real_algebra not in answers:
        attempt = _Attempt(instance, real_algebra, Limits.start(None, _WORK))
        answers[real_algebra] = attempt.obstacle() is None
    return answers[real_algebra]


class _Attempt:
    def __init__(self, instance: TensorInstance, real_algebra: bool, limits: Limits) -> None:
        self._instance, self._real_algebra = instance, real_algebra
        self._context = Context(instance.domain, limits)
        self._comparison = Comparison(real_algebra)
        self.doubts: list[tuple[Term, ...]] = []

    def obstacle(self) -> str | None:
        """Return why the instance is not proved, or None if it is."""
        sides = self._instance.pattern, self._instance.result
        try:
            for node in self._instance.result.nodes:
                for condition in size_conditions(node):
                    self._require(condition, f"{node.operator.name} in the result needs")
                if not self._refuses_only_with_pattern(node):
                    raise GiveUp(f"{node.operator.name} in the result may refuse an element")
            for left, right in zip(*map(self._outputs, sides), strict=True):
                self._compare(left, right)
        except GiveUp as reason:
            self.doubts += reversed(self._comparison.doubts)
            return str(reason)
        except RecursionError:
            return "the sides are too large"
        return None

    def _require(self, claim: Term, need: str) -> None:
        if not self._context.holds(claim):
            self.doubts.append((*self._context.conditions, ~claim))
            raise GiveUp(f"{need} {size_label(claim)}, which is not proved")

    def _refuses_only_with_pattern(self, node: Node) -> bool:
        """Whether the pattern checks the elements that the node does, or more, in the same way."""
        if (own := _range_check(node)) is None:
            return True
        pattern, result = self._instance.pattern, self._instance.result
        wholes = {_spelled(result, value) for value in _with_viewed(result, own.operand)}
        return any(
            check.operator == own.operator
            and _spelled(pattern, check.operand) in wholes
            and self._context.same(check.bound, own.bound)
            for check in filter(None, map(_range_check, pattern.nodes))
        )

    def _outputs(self, graph: Graph) -> list[SymbolicTensor]:
        tensors: dict[str, SymbolicTensor] = {}
        for node in graph.nodes:
            operands = [tensors[value.name] for value in node.inputs]
            is_opaque = not self._real_algebra and depends_on_order(node)
            results = None if is_opaque else define(node, operands)
            for position, value in enumerate(node.outputs):
                kind = cast("TensorType", value.type)
                at = partial(self._unknown_element, graph, node, operands, position)
                tensors[value.name] = results[position] if results else SymbolicTensor(kind, at)
        return [tensors[value.name] for value in graph.outputs]

    def _unknown_element(
        self,
        graph: Graph,
        node: Node,
        operands: Sequence[SymbolicTensor],
        position: int,
        index: formulas.Index,
    ) -> formulas.Formula:
        """An element of what has no definition: a function of its operands and their layouts."""
        kind = cast("TensorType", node.outputs[position].type)
        if node.has(Trait.INPUT):
            return formulas.Load(kind.dtype, node.name, index)
        data = node.attributes["value"] if node.has(Trait.CONSTANT) else None
        if data is not None and data.size and data.dtype.kind != "c":
            if data.tobytes() == data.flat[:1].tobytes() * data.size:
                return formulas.Number(kind.dtype, data.flat[0].item())
        name = f"{_call_text(node)}[{position}]"
        if node.has(Trait.POINTWISE) or node.operator.name == ANY_POINTWISE:
            site = formulas.Site(kind, index)
            elements = tuple(stretched(site, x) for x in operands)
            for condition in site.conditions:
                self._require(condition, f"{node.operator.name} needs")
            return formulas.Apply(kind.dtype, name, elements)
        wholes = (formulas.reduce_over("each", x.shape, x.at) for x in operands)
        layouts = [(x.type.shape, x.type.strides) for x in operands]
        if any(strides is None for _, strides in layouts) or not self._real_algebra:
            name += repr(layouts)
        if depends_on_sharing(node):
            name += _sharing(graph, node)
        place = (formulas.Number("int64", i) for i in index)
        return formulas.Apply(kind.dtype, name, (*wholes, *place))

    def _compare(self, left: SymbolicTensor, right: SymbolicTensor) -> None:
        if (left.type.dtype, len(left.shape)) != (right.type.dtype, len(right.shape)):
            raise GiveUp(f"the pattern gives {left.type} and the result {right.type}")
        for mine, theirs in zip(left.shape, right.shape, strict=True):
            if mine is not theirs:
                self._require(mine == theirs, "equal shapes need")
        index = tuple(index_variable() for _ in left.shape)
        sides = left.at(index), right.at(index)
        whole = self._context.within(zip(index, left.shape, strict=True))
        if self._is_rearrangement():
            if self._failing_case(sides, replace(whole, divides=False), {}) is None:
                return
        failure = self._failing_case(sides, whole, {})
        if failure is not None and (cuts := _cuts(failure[0], set(whole.extents))):
            failure = self._failing_case(sides, whole, cuts)
        if failure is not None:
            self.doubts.append(failure[1].conditions)
            raise GiveUp("the two sides' elements have different normal forms")

    def _is_rearrangement(self) -> bool:
        """Whether reshapes alone move elements, so that their digits may cancel as they stand."""
        nodes = (*self._instance.pattern.nodes, *self._instance.result.nodes)
        moving = {n.operator.name for n in nodes if not n.has(Trait.POINTWISE)}
        return moving - {"input", ANY_POINTWISE} == {"reshape"}

    def _failing_case(
        self, sides: Sequence[formulas.Formula], whole: Context, cuts: Cuts
    ) -> tuple[list[Form], Context] | None:
        cases = [(whole, {variable: variable for variable in whole.extents})]
        for _ in range(_MOST_CASES):
            if not cases:
                return None
            context, values = cases.pop()
            normalizer = Normalizer(self._real_algebra, cuts)
            try:
                left, right = (normalizer.form(side, context, values) for side in sides)
            except Undecided as request:
                for claim in (request.condition, ~request.condition):
                    cases.append((replace(context, given=(*context.given, claim)), values))
            except HasDigits as request:
                change = {request.variable: request.value}
                kept = {v: n for v, n in context.extents.items() if v is not request.variable}
                given = tuple(substitute(fact, change) for fact in context.given)
                inner = Context(given, context.limits, kept).within(request.digits)
                cases.append((inner, {v: substitute(t, change) for v, t in values.items()}))
            else:
                if not self._comparison.equal(left, right, context):
                    if not context.divides or not context.facts.contradictory:
                        return [left, right], context
        raise GiveUp("there are too many cases")


class _RangeCheck(NamedTuple):
    """An operator that fails unless the elements of ``operand`` lie in a range set by ``bound``."""

    operator: str
    operand: Value
    bound: Term


def _range_check(node: Node) -> _RangeCheck | None:
    match node.operator.name:
        case "take":
            return _RangeCheck("take", node.inputs[1], node.inputs[0].shape[0])
        case "one_hot":
            return _RangeCheck("one_hot", node.inputs[0], node.outputs[0].shape[-1])
        case "pow" if node.outputs[0].dtype.startswith("int") and "right" not in node.attributes:
            return _RangeCheck("pow", node.inputs[-1], as_size(0))
    return None


def _with_viewed(graph: Graph, value: Value) -> list[Value]:
    """Return a value, the one that it is a view of, and so on."""
    chain = [value]
    while (node := graph.producer(chain[-1])).has(Trait.VIEW):
        chain.append(node.inputs[0])
    return chain


def _sharing(graph: Graph, node: Node) -> str:
    """Say when a node's two operands lie in one memory. Two inputs may."""
    a, b = (_with_viewed(graph, operand)[-1] for operand in node.inputs)
    if a is b:
        return "always"
    return f"as {a.name} and {b.name} do" if {a, b} <= set(graph.inputs) else "never"


def _cuts(forms: Iterable[Form], free: set[Term]) -> Cuts:
    """Return where the ranges that the forms read begin and end, along each axis of each input."""
    atoms = [atom for form in forms for atom in form.walk()]
    extents = {variable: extent for atom in atoms for variable, extent in atom.binders}
    cuts: dict[tuple[str, int], dict[Term, None]] = defaultdict(dict)
    for atom in (atom for atom in atoms if atom.function == "load" and extents):
        for axis, term in enumerate(atom.terms):
            ends = [term, plus(term, 1)]
            for variable in variables_in(term) & extents.keys():
                if (line := linear_in(term, variable)) and line[0] == 1:
                    ends = [line[1], plus(line[1], extents[variable])]
            fixed = (end for end in ends if variables_in(end).isdisjoint([*free, *extents]))
            cuts[atom.label, axis] |= dict.fromkeys(end for end in fixed if known(end) != 0)
    return {key: ends for key, ends in cuts.items() if len(ends) > 1}


def _call_text(node: Node) -> str:
    """Return text that is the same for two nodes only if they apply the same function."""

    def spell(entry: Any) -> str:
        if isinstance(entry, tuple):
            return f"({', '.join(map(spell, entry))})"
        if isinstance(entry, Term | int | float | str | None):
            return f"{type(entry).__name__} {entry!s}"
        if hasattr(entry, "tobytes"):
            return f"{entry.dtype}{entry.shape} {hashlib.sha256(entry.tobytes()).hexdigest()}"
        return f"object {id(entry)}"

    options = spell(tuple(sorted(node.attributes.items(), key=lambda item: item[0])))
    return f"{node.operator.name} {id(node.operator)} {options}"


def _spelled(graph: Graph, value: Value) -> str:
    node = graph.producer(value)
    if node.has(Trait.INPUT):
        return node.name
    operands = [_spelled(graph, operand) for operand in node.inputs]
    return f"{_call_text(node)} {operands} {node.outputs.index(value)}"
