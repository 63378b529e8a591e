"""What a term costs: the sum of its nodes' weights, counted as a tree."""

from collections.abc import Container, Mapping
from math import inf
from numbers import Real

from factfold.ir import Op, Term, UsageError, postorder

OperatorCosts = Mapping[Op, float] | Mapping[str, float] | Mapping[Op | str, float]

MAX_COST = 1 << 52
"""Costs stop growing here, since sharing can make a tree exponentially large."""

_UNIT_WEIGHTS: dict[Op, float] = dict.fromkeys(Op, 1)
_OPERATORS: dict[object, Op] = {key: op for op in Op for key in (op, op.value, op.name.lower())}


class Costs:
    """A cost function that remembers its answers. Every weight is 1 unless it is overridden."""

    def __init__(
        self,
        overrides: OperatorCosts | None = None,
        functions: Container[str] = (),
        *,
        allows_zero: bool = False,
    ) -> None:
        """A function is named as ``"f()"``, or bare if it is among ``functions``."""
        if not isinstance(overrides, Mapping | None):
            raise UsageError("costs maps operators to numbers, as in {'*': 3, '/': 20}")
        self.weights: dict[Op, float] = _UNIT_WEIGHTS.copy()
        self.functions: dict[str, float] = {}
        for key, weight in (overrides or {}).items():
            is_function = isinstance(key, str) and (key in functions or key.endswith("()"))
            if not is_function and key not in _OPERATORS:
                raise UsageError(
                    f"costs: {key!r} is not an operator, nor a function that occurs; use an Op, "
                    f"a function as 'f()', or one of {' '.join(op.value for op in Op)}"
                )
            is_number = isinstance(weight, Real) and 0 <= float(weight) < inf
            if not is_number or not (weight or allows_zero):
                raise UsageError(f"costs: {key!r} needs a positive, finite number, not {weight!r}")
            if is_function:
                self.functions[str(key).removesuffix("()")] = float(weight)
            else:
                self.weights[_OPERATORS[key]] = float(weight)
        self.is_uniform = not overrides
        self._known: dict[Term, float] = {}

    def weight(self, node: Term) -> float:
        """Return the cost of the top node alone."""
        if self.functions and node.op is Op.CALL and node.payload in self.functions:
            return self.functions[node.payload]
        return self.weights[node.op]

    def with_sharing(self, term: Term) -> float:
        """Return the cost with each distinct subterm counted once."""
        return sum(map(self.weight, postorder(term)))

    def __call__(self, term: Term) -> float:
        known = self._known
        if term in known:
            return known[term]
        stack, weights, functions = [term], self.weights, self.functions
        while stack:
            node = stack[-1]
            total, complete = self.weight(node) if functions else weights[node.op], True
            for arg in node.args:
                if arg in known:
                    total += known[arg]
                elif not arg.args and not functions:
                    total += weights[arg.op]
                else:
                    stack.append(arg)
                    complete = False
            if complete:
                known[stack.pop()] = total if total < MAX_COST else MAX_COST
        return known[term]


def functions_in(*terms: Term) -> set[str]:
    return {node.payload for node in postorder(*terms) if node.op is Op.CALL}
