"""What a term costs: the sum of its nodes' weights, counted as a tree."""

from collections.abc import Mapping
from math import inf
from numbers import Real

from factfold.ir import Op, Term, UsageError

OperatorCosts = Mapping[Op, float] | Mapping[str, float] | Mapping[Op | str, float]

MAX_COST = 1 << 52
"""Costs stop growing here, since sharing can make a tree exponentially large."""

_OPERATORS: dict[object, Op] = {key: op for op in Op for key in (op, op.value, op.name.lower())}


class Costs:
    """A cost function that remembers its answers. Every weight is 1 unless it is overridden."""

    def __init__(self, overrides: OperatorCosts | None = None) -> None:
        if not isinstance(overrides, Mapping | None):
            raise UsageError("costs maps operators to numbers, as in {'*': 3, '/': 20}")
        self.weights: dict[Op, float] = dict.fromkeys(Op, 1)
        for key, weight in (overrides or {}).items():
            if key not in _OPERATORS:
                names = " ".join(op.value for op in Op)
                raise UsageError(f"costs: {key!r} is not an operator; use an Op or one of {names}")
            if not isinstance(weight, Real) or not 0 < float(weight) < inf:
                raise UsageError(f"costs: {key!r} needs a positive, finite number, not {weight!r}")
            self.weights[_OPERATORS[key]] = float(weight)
        self._known: dict[Term, float] = {}

    def __call__(self, term: Term) -> float:
        known = self._known
        if term in known:
            return known[term]
        stack = [term]
        while stack:
            node = stack[-1]
            total, complete = self.weights[node.op], True
            for arg in node.args:
                if arg in known:
                    total += known[arg]
                else:
                    stack.append(arg)
                    complete = False
            if complete:
                known[stack.pop()] = min(total, MAX_COST)
        return known[term]
