"""Which of a user's rules the pass refuses, and why it passes over others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from weakref import WeakSet

from factfold.ir import Graph, Trait

from ...rules.rule import RuleError
from ...tensors.rule import TensorInstance, TensorRule
from ...tensors.shipped import is_shipped
from ...tensors.verification import verify_tensor_rule
from .matching import operators_in, query_of, unsolved_symbols

_admitted: WeakSet[TensorRule] = WeakSet()


def as_tensor_rules(rules: TensorRule | Iterable[TensorRule]) -> list[TensorRule]:
    """Return the rules, or raise ``RuleError`` unless each is proved, if only of real numbers."""
    listed = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    for rule in listed:
        if not isinstance(rule, TensorRule):
            raise RuleError(f"rules for a graph are TensorRules, not {rule!r}: see tensor_rules()")
        if rule not in _admitted and not is_shipped(rule):
            for instance in rule.instances():
                instance.check()
                if fault := next(_faults(instance), None):
                    raise RuleError(f"rule {rule.name!r} cannot be applied: {fault}")
            if not (proof := verify_tensor_rule(rule, real_algebra=True)):
                raise RuleError(f"rule {rule.name!r} is not proved, but {proof}")
            _admitted.add(rule)
    return list(dict.fromkeys(listed))


def why_skipped(rule: TensorRule, left_alone: Set[str], unproved: Set[str]) -> str | None:
    """Say why a rule was not tried wherever its pattern stands, if it was not.

    ``left_alone`` has operators that stayed out of the e-graph, and ``unproved`` the element types
    at which the rule matched and was not proved.
    """
    if unproved:
        return f"it is not proved for {', '.join(sorted(unproved))}"
    if names := operators_in([rule]) & left_alone:
        return f"without real_algebra no match includes {min(names)}, whose bits depend on layouts"
    return next((reason for each in rule.instances() for reason in _obstacles(each)), None)


def _faults(instance: TensorInstance) -> Iterator[str]:
    """Yield why a match of the pattern would not say what the result is."""
    pattern, result = instance.pattern, instance.result
    used = set[str]().union(*_inputs_read(pattern))
    yield from (
        f"its pattern does not use {v.name!r}" for v in pattern.inputs if v.name not in used
    )
    yield from (
        f"its pattern does not bind {n!r}" for n in result.symbols if n not in pattern.symbols
    )
    if any(node.has(Trait.CONSTANT) for node in (*pattern.nodes, *result.nodes)):
        yield "it holds a constant tensor; use a scalar, builder.full or another argument"


def _obstacles(instance: TensorInstance) -> Iterator[str]:
    if query_of(instance.pattern) is None:
        yield "its pattern gives an argument or a copy of one, so there is nothing to match"
    elif names := unsolved_symbols(instance):
        yield f"no match of its pattern tells the value of {min(names)!r}"
    sides = zip(_inputs_read(instance.pattern), _inputs_read(instance.result), strict=True)
    for old, new in sides:
        if new - old:
            yield f"it would make a value depend on {min(new - old)!r}, which it did not"


def _inputs_read(side: Graph) -> list[set[str]]:
    """Return for each output the inputs that it depends on."""
    read = {value.name: {value.name} for value in side.inputs}
    for node in (node for node in side.nodes if not node.has(Trait.INPUT)):
        union = set[str]().union(*(read[value.name] for value in node.inputs))
        read |= {value.name: union for value in node.outputs}
    return [read[value.name] for value in side.outputs]
