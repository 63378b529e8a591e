"""Matching tensor rules. egglog finds the operators; shapes and attributes are unified here."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from factfold.ir import (
    FactfoldError,
    Graph,
    Node,
    Op,
    Sort,
    TensorType,
    Term,
    Trait,
    as_attributes,
    as_size,
    call,
    change_terms,
    const,
    evaluate,
    exact_quotient,
    minus,
    postorder,
    same_size,
    substitute,
    symbols_in,
    tensor_type,
    var,
)
from factfold.solver import Facts

from ...egraph.congruence import Equation
from ...egraph.egglog_text import Query
from ...rules.matching import Binding
from ...tensors.indices import canonical
from ...tensors.rule import ANY_POINTWISE, TensorInstance, TensorRule
from ...tensors.shipped import is_shipped
from ...tensors.verification import is_proved
from .operations import POINTWISE, Encoding, Operation, is_copy, tensor_term

_GUARD_WORK = 100_000

Ranks = tuple[int, ...]
_indexes: WeakKeyDictionary[TensorRule, dict[Query, dict[Ranks, list[int]]]] = WeakKeyDictionary()
_operations: WeakKeyDictionary[TensorInstance, list[Operation]] = WeakKeyDictionary()


class _Rewrite(NamedTuple):
    """A rule's result at known sizes. A place is that of an input, or else of an earlier step."""

    name: str
    steps: list[tuple[Operation, list[int]]]
    outputs: list[int]


def _operators(side: Graph) -> list[Node]:
    return [node for node in side.nodes if not node.has(Trait.INPUT) and not is_copy(node)]


def _names(side: Graph) -> set[str]:
    return {node.operator.name for node in _operators(side)} - {ANY_POINTWISE}


def applicable(rules: Sequence[TensorRule], present: Iterable[str]) -> list[TensorRule]:
    """Return the rules whose operators are present, or may come from other rules."""
    names, chosen = set(present), dict[TensorRule, None]()
    samples = {rule: _sample(rule) for rule in rules}
    needs = {rule: [_names(each.pattern) for each in samples[rule]] for rule in rules}
    while new := [r for r in rules if r not in chosen and any(n <= names for n in needs[r])]:
        chosen |= dict.fromkeys(new)
        names.update(*(_names(each.result) for rule in new for each in samples[rule]))
    return [rule for rule in rules if rule in chosen]


def operators_in(rules: Iterable[TensorRule]) -> set[str]:
    return set().union(*(_names(each.pattern) for rule in rules for each in _sample(rule)))


def _sample(rule: TensorRule) -> Sequence[TensorInstance]:
    """Tracing is slow, and all the instances of a shipped rule have the same operators."""
    return rule.instances()[:1] if is_shipped(rule) else rule.instances()


def unsolved_symbols(instance: TensorInstance) -> set[str]:
    """Return the symbols whose values do not follow even when the pattern matches itself."""
    shapes = [value.shape for value in instance.pattern.inputs]
    pairs = _pairs(instance, shapes, _operations_of(instance))
    return set() if pairs is None else instance.symbols.keys() - _solved(pairs).keys()


def _index(rule: TensorRule) -> dict[Query, dict[Ranks, list[int]]]:
    """Return the places of a rule's instances, by their patterns' operators and inputs' ranks."""
    if rule not in _indexes:
        index: dict[Query, dict[Ranks, list[int]]] = {}
        for place, instance in enumerate(rule.instances()):
            if (query := query_of(instance.pattern)) is not None:
                ranks = tuple(len(value.shape) for value in instance.pattern.inputs)
                index.setdefault(query, {}).setdefault(ranks, []).append(place)
        _indexes[rule] = index
    return _indexes[rule]


def _tagged(pattern: Graph) -> list[tuple[Node, int]]:
    """Return each result of an operator on which the pattern's outputs depend."""
    needed, results = {value.name for value in pattern.outputs}, []
    for node in reversed(pattern.nodes):
        for position, value in enumerate(node.outputs):
            if value.name in needed and not node.has(Trait.INPUT):
                needed.update(operand.name for operand in node.inputs)
                results.append((node, position))
    return results[::-1]


def query_of(pattern: Graph) -> Query | None:
    """The variables are the inputs, and then a tag for each operator."""
    terms = {value.name: var(f"input{n}") for n, value in enumerate(pattern.inputs)}
    variables = list(terms.values())
    for node, position in _tagged(pattern):
        operands, name = [terms[value.name] for value in node.inputs], node.operator.name
        if is_copy(node):
            term = operands[0]
        else:
            variables.append(tag := var(f"tag{len(variables)}"))
            term = tensor_term(name, node.has(Trait.POINTWISE), tag, operands)
            term = call(POINTWISE, tag, *operands) if name == ANY_POINTWISE else term
        terms[node.outputs[position].name] = term
    roots = tuple(terms[value.name] for value in pattern.outputs)
    if not all(root.args for root in roots) or not set(variables) <= set(postorder(*roots)):
        return None
    return _interned(roots, tuple(variables))


_interned = cache(Query)


class Matcher:
    """Applies rules within one e-graph, under the facts about its sizes.

    ``unproved`` has each rule that matched at an element type for which it is not proved.
    """

    def __init__(
        self, rules: Sequence[TensorRule], encoding: Encoding, facts: Facts, real_algebra: bool
    ) -> None:
        self._encoding, self._facts, self._real_algebra = encoding, facts, real_algebra
        self._rules: dict[Query, list[TensorRule]] = defaultdict(list)
        for rule in rules:
            for query in _index(rule):
                self._rules[query].append(rule)
        self.queries = tuple(self._rules)
        self._rewrites: dict[Hashable, list[_Rewrite]] = {}
        self._truths: dict[Term, bool] = {}
        self.unproved: set[tuple[TensorRule, str]] = set()

    def equations(self, query: Query, binding: Binding) -> Iterator[Equation]:
        encoding, bound = self._encoding, [binding[variable] for variable in query.variables]
        inputs = [term for term in bound if term not in encoding.operations]
        types, tags = tuple(map(encoding.type_of, inputs)), tuple(bound[len(inputs) :])
        if (rewrites := self._rewrites.get((query, types, tags))) is None:
            operations = [encoding.operations[tag] for tag in tags]
            rewrites = self._rewrites[query, types, tags] = [*self._find(query, types, operations)]
        for name, steps, outputs in rewrites:
            terms = list(inputs)
            for operation, operands in steps:
                terms.append(encoding.term(operation, [terms[place] for place in operands]))
            for pattern, place in zip(query.patterns, outputs, strict=True):
                yield Equation(substitute(pattern, binding), terms[place], name)

    def _find(
        self, query: Query, types: Sequence[TensorType], operations: Sequence[Operation]
    ) -> Iterator[_Rewrite]:
        ranks = tuple(len(kind.shape) for kind in types)
        for rule in self._rules[query]:
            stated = rule.dtypes if isinstance(rule.dtypes, list | tuple) else [None] * len(types)
            free = (kind.dtype for kind, own in zip(types, stated, strict=False) if own is None)
            dtype = next(free, types[0].dtype)
            for place in _index(rule)[query].get(ranks, ()):
                # Sizes are unified first, since tracing the rule at another type is slow.
                sizes = self._unify(rule.instances()[place], types, operations)
                instance = rule.instances(dtype)[place]
                if sizes is None or not self._applies(instance, types, operations, sizes):
                    continue
                if not self._is_proved(instance):
                    self.unproved.add((rule, dtype))
                elif (rewrite := _instantiated(instance, operations, sizes)) is not None:
                    yield rewrite

    def _unify(
        self, instance: TensorInstance, types: Sequence[TensorType], operations: Sequence[Operation]
    ) -> dict[str, Term] | None:
        """Return values of the rule's symbols that make its pattern the match."""
        if (pairs := _pairs(instance, [kind.shape for kind in types], operations)) is None:
            return None
        sizes = _solved(pairs)
        if sizes.keys() != instance.symbols.keys():
            return None
        return sizes if all(self._same(_at(a, sizes), b) for a, b in pairs) else None

    def _applies(
        self,
        instance: TensorInstance,
        types: Sequence[TensorType],
        operations: Sequence[Operation],
        sizes: Mapping[str, Term],
    ) -> bool:
        try:
            wanted = _operations_of(instance)
            dtypes = [*(v.dtype for v in instance.pattern.inputs), *(o.type.dtype for o in wanted)]
            if dtypes != [kind.dtype for kind in (*types, *(each.type for each in operations))]:
                return False
            functions: dict[int, Hashable] = {}
            for (node, _), own, found in zip(_uncopied(instance), wanted, operations, strict=True):
                if own.name == ANY_POINTWISE:
                    if functions.setdefault(len(node.inputs), found.function) != found.function:
                        return False
                elif own.name != found.name:
                    return False
            return all(self._holds(_at(condition, sizes)) for condition in instance.domain)
        except FactfoldError:  # The pattern cannot be stated at this type, or a size overflows.
            return False

    def _is_proved(self, instance: TensorInstance) -> bool:
        try:
            return (self._real_algebra and is_proved(instance, True)) or is_proved(instance, False)
        except FactfoldError:  # The result cannot be stated at this type.
            return False

    def _same(self, left: Term, right: Term) -> bool:
        if left is right or left.sort is not Sort.INT64 or right.sort is not Sort.INT64:
            return left is right
        return same_size(left, right) or self._holds(left == right)

    def _holds(self, claim: Term) -> bool:
        if claim not in self._truths:
            self._truths[claim] = (
                self._facts.can_prove(claim, work_limit=_GUARD_WORK)
                if symbols_in(claim)
                else bool(evaluate(claim, {}))
            )
        return self._truths[claim]


def _uncopied(instance: TensorInstance) -> list[tuple[Node, int]]:
    return [pair for pair in _tagged(instance.pattern) if not is_copy(pair[0])]


def _operations_of(instance: TensorInstance) -> list[Operation]:
    if instance not in _operations:
        _operations[instance] = [Operation.of(*pair) for pair in _uncopied(instance)]
    return _operations[instance]


def _pairs(
    instance: TensorInstance, shapes: Sequence[Sequence[Term]], operations: Sequence[Operation]
) -> list[tuple[Term, Term]] | None:
    """Return the pattern's terms, each with the match's that it must equal, if the rest agrees."""
    pairs: list[tuple[Term, Term]] = []
    for wanted, found in zip(_operations_of(instance), operations, strict=True):
        if wanted.name != ANY_POINTWISE and not (
            wanted.head == found.head
            and wanted.attributes.keys() == found.attributes.keys()
            and all(_pair(e, found.attributes[k], pairs) for k, e in wanted.attributes.items())
        ):
            return None
    for value, shape in zip(instance.pattern.inputs, shapes, strict=True):
        pairs += zip(value.shape, shape, strict=True)
    return pairs


def _pair(wanted: Any, found: Any, pairs: list[tuple[Term, Term]]) -> bool:
    """Tell whether two attributes may agree, and list the terms that then must be equal."""
    if isinstance(wanted, tuple) or isinstance(found, tuple):
        is_alike = type(wanted) is type(found) and len(wanted) == len(found)
        return is_alike and all(_pair(*pair, pairs) for pair in zip(wanted, found, strict=True))
    if isinstance(wanted, Term) or (isinstance(found, Term) and type(wanted) is int):
        pattern = wanted if isinstance(wanted, Term) else as_size(wanted)
        if isinstance(found, int | float) and _is_exactly(found, pattern.sort):
            found = const(found, pattern.sort)
        pairs.append((pattern, found))
        return isinstance(found, Term) and found.sort is pattern.sort
    if {type(wanted), type(found)} <= {int, float}:
        return bool(wanted == found) and math.copysign(1, wanted) == math.copysign(1, found)
    return type(wanted) is type(found) and isinstance(wanted, str | bool | None) and wanted == found


def _is_exactly(number: float, sort: Sort) -> bool:
    if isinstance(number, bool) or sort is Sort.BOOL:
        return isinstance(number, bool) and sort is Sort.BOOL
    if sort.is_float:
        return math.isfinite(number) and sort.round(number) == number
    return isinstance(number, int) and sort.min <= number <= sort.max


def _solved(pairs: Sequence[tuple[Term, Term]]) -> dict[str, Term]:
    """Guess each symbol from a pair in which it is the only unknown. The caller checks them all."""
    sizes = {wanted.payload: found for wanted, found in pairs[::-1] if wanted.op is Op.VAR}
    count = -1
    while count < len(sizes):
        count = len(sizes)
        for wanted, found in pairs:
            unknown = [name for name, _ in symbols_in(wanted) if name not in sizes]
            if len(unknown) == 1 and wanted.sort is Sort.INT64:
                rest, one = (_at(wanted, sizes | {unknown[0]: as_size(n)}) for n in (0, 1))
                if (value := exact_quotient(minus(found, rest), minus(one, rest))) is not None:
                    sizes[unknown[0]] = value
    return sizes


def _at(term: Term, sizes: Mapping[str, Term]) -> Term:
    if term.op is Op.VAR:
        return sizes[term.payload]
    replaced = substitute(term, sizes) if term.args else term
    if replaced.args and not symbols_in(replaced):
        return const(evaluate(replaced, {}), replaced.sort)
    return canonical(replaced)


def _instantiated(
    instance: TensorInstance, matched: Sequence[Operation], sizes: Mapping[str, Term]
) -> _Rewrite | None:
    result = instance.result
    pairs = zip(_uncopied(instance), matched, strict=True)
    functions = {
        len(n.inputs): found for (n, _), found in pairs if n.operator.name == ANY_POINTWISE
    }
    places = {value.name: place for place, value in enumerate(result.inputs)}
    steps: list[tuple[Operation, list[int]]] = []
    for node, position in _tagged(result):
        value, operands = node.outputs[position], [places[each.name] for each in node.inputs]
        if is_copy(node):
            places[value.name] = operands[0]
            continue
        kind = tensor_type([_at(extent, sizes) for extent in value.shape], value.dtype)
        if node.operator.name == ANY_POINTWISE:
            found = functions.get(len(node.inputs))
            if found is None or not (_broadcasts(found) or _are_alike(node)):
                return None
            operation = found.giving(kind)
        else:
            operation = Operation.of(node, position)
            stated = operation.attributes.items()
            options = {k: change_terms(entry, lambda t: _at(t, sizes)) for k, entry in stated}
            if any(isinstance(e, Term) and not _is_finite(e) for e in options.values()):
                return None
            operation = replace(operation, attributes=as_attributes(options), type=kind)
        places[value.name] = len(result.inputs) + len(steps)
        steps.append((operation, operands))
    return _Rewrite(instance.rule.name, steps, [places[value.name] for value in result.outputs])


def _broadcasts(operation: Operation) -> bool:
    """A registered operator is not known to take operands of different shapes."""
    return operation.operator.built_in or Trait.LIBRARY in operation.operator.traits


def _are_alike(node: Node) -> bool:
    return len({tuple(map(id, value.shape)) for value in node.inputs}) == 1


def _is_finite(term: Term) -> bool:
    return term.op is not Op.CONST or math.isfinite(term.payload)
