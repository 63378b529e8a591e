"""A problem in Booleans, written once for any solver, and its SMT-LIB text."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

# A literal is a variable's number, or minus that for its negation.
TRUE, FALSE = 1, -1


@dataclass
class Model:
    """Clauses and weighted sums over literals, and a weighted sum to minimize."""

    variables: int = TRUE
    clauses: list[list[int]] = field(default_factory=lambda: [[TRUE]])
    sums: list[tuple[dict[int, int], int]] = field(default_factory=list)
    objective: dict[int, int] = field(default_factory=dict)
    assumptions: list[int] = field(default_factory=list)
    """Literals that must hold, and that an unsat core is made of."""
    hint: list[int] = field(default_factory=list)
    """Literals to try first."""

    def new(self) -> int:
        self.variables += 1
        return self.variables

    def assume(self) -> int:
        """A new assumption, to guard constraints with."""
        self.assumptions.append(self.new())
        return self.variables

    def require_any(self, *literals: int) -> None:
        if TRUE not in literals:
            self.clauses.append([x for x in literals if x != FALSE] or [FALSE])

    def implied_by_any(self, a: int, b: int) -> int:
        """A literal that is true whenever either is."""
        if TRUE in (a, b):
            return TRUE
        if FALSE in (a, b):
            return a if b == FALSE else b
        result = self.new()
        self.clauses += [-a, result], [-b, result]
        return result

    def implied_by_both(self, a: int, b: int) -> int:
        """A literal that is true whenever both are."""
        if FALSE in (a, b):
            return FALSE
        if TRUE in (a, b):
            return a if b == TRUE else b
        result = self.new()
        self.require_any(-a, -b, result)
        return result

    def either(self, a: int, b: int) -> int:
        """A literal that is true exactly when either is."""
        result = self.implied_by_any(a, b)
        if result not in (a, b):
            self.require_any(-result, a, b)
        return result

    def both(self, a: int, b: int) -> int:
        """A literal that is true exactly when both are."""
        result = self.implied_by_both(a, b)
        if result not in (a, b):
            self.clauses += [-result, a], [-result, b]
        return result

    def require_at_most(
        self, terms: Iterable[tuple[int, int]], limit: int, guard: int = TRUE
    ) -> None:
        """Where ``guard`` holds, the weights of the true literals add up to at most ``limit``."""
        weights: dict[int, int] = {}
        for literal, weight in terms:
            if weight < 0:
                literal, weight, limit = -literal, -weight, limit - weight
            if weight and literal != FALSE:
                weights[literal] = weights.get(literal, 0) + weight
        room = limit - weights.pop(TRUE, 0)
        excess = sum(weights.values()) - room
        if room < 0:
            self.require_any(-guard)
        elif excess > 0 and guard == TRUE:
            self.sums.append((weights, room))
        elif excess > 0:
            self.require_at_most([*weights.items(), (guard, excess)], room + excess)

    def cost_of(self, true: set[int]) -> int:
        """The objective, given the variables that are true."""
        return sum(cost for x, cost in self.objective.items() if holds(x, true))

    @property
    def size(self) -> int:
        return sum(map(len, self.clauses)) + sum(len(weights) for weights, _ in self.sums)

    def reduced_sums(self) -> Iterator[tuple[dict[int, int], int]]:
        """The sums, each divided by the greatest common divisor of its weights."""
        for weights, limit in self.sums:
            unit = math.gcd(*weights.values())
            yield {x: weight // unit for x, weight in weights.items()}, limit // unit


def holds(literal: int, true: set[int]) -> bool:
    return (abs(literal) in true) == (literal > 0)


def whole_costs(costs: Sequence[float]) -> tuple[list[int], Fraction]:
    """Costs as whole multiples of one unit, exactly if that is possible and else rounded down."""
    total = sum(costs)
    if total < 2**46 and all(cost == int(cost) for cost in costs):
        divisor = math.gcd(*map(int, costs)) or 1
        return [int(cost) // divisor for cost in costs], Fraction(divisor)
    unit = Fraction(2) ** (math.frexp(total)[1] - 40)
    return [Fraction(cost) // unit for cost in costs], unit


class SmtText:
    """Writes a model as SMT-LIB. A variable with no name is ``x`` and its number."""

    def __init__(self, model: Model, names: Mapping[int, str] | None = None) -> None:
        self._model, self._names = model, {TRUE: "true", FALSE: "false", **(names or {})}

    def literal(self, x: int) -> str:
        return self._names.get(x) or (f"x{x}" if x > 0 else f"(not {self.literal(-x)})")

    def total(self, weights: Mapping[int, int]) -> str:
        terms = [f"(ite {self.literal(x)} {weight} 0)" for x, weight in weights.items() if weight]
        return f"(+ {' '.join(terms)})" if len(terms) > 1 else "".join(terms) or "0"

    def lines(self, sums: Iterable[tuple[Mapping[int, int], int]]) -> Iterator[str]:
        """The declarations, the clauses and these sums."""
        for x in range(TRUE + 1, self._model.variables + 1):
            yield f"(declare-const {self.literal(x)} Bool)"
        for clause in self._model.clauses[1:]:
            text = " ".join(map(self.literal, clause))
            yield f"(assert (or {text}))" if len(clause) > 1 else f"(assert {text})"
        for weights, limit in sums:
            yield f"(assert (<= {self.total(weights)} {limit}))"
