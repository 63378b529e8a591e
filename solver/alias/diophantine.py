"""Bounded linear equations in integers, which is what overlap of concrete views comes to."""

from collections.abc import Iterator, Sequence
from math import gcd

from factfold.ir import LimitError


def solve_bounded(terms: Sequence[tuple[int, int]], total: int, steps: int) -> list[int] | None:
    """Integers ``0 <= x <= limit``, one per ``(coefficient, limit)``, that weigh ``total``.

    Returns None if there are none, and raises LimitError after ``steps`` trial values.
    """
    # Counting down from the limit makes a coefficient positive; equal ones then act as one.
    merged: dict[int, int] = {}
    for coefficient, limit in terms:
        total -= min(coefficient, 0) * limit
        if coefficient and limit:
            merged[abs(coefficient)] = merged.get(abs(coefficient), 0) + limit
    shares = _solve_positive(sorted(merged.items(), reverse=True), total, steps)
    if shares is None:
        return None
    solution = []
    for coefficient, limit in terms:
        share = min(shares.get(abs(coefficient), 0), limit)
        if share:
            shares[abs(coefficient)] -= share
        solution.append(limit - share if coefficient < 0 else share)
    return solution


def _solve_positive(terms: list[tuple[int, int]], total: int, steps: int) -> dict[int, int] | None:
    """Depth-first search from the largest coefficient, pruned by range and divisibility."""
    if not terms:
        return None if total else {}
    spans, divisors = [0], [0]  # Of the terms after each one.
    for coefficient, limit in reversed(terms[1:]):
        spans.insert(0, spans[0] + coefficient * limit)
        divisors.insert(0, gcd(divisors[0], coefficient))

    def level(depth: int, rest: int) -> tuple[int, Iterator[int]]:
        return rest, iter(_candidates(*terms[depth], rest, spans[depth], divisors[depth]))

    chosen = [0] * len(terms)
    levels = [level(0, total)]
    for _ in range(steps):
        depth = len(levels) - 1
        rest, candidates = levels[depth]
        value = next(candidates, None)
        if value is None:
            levels.pop()
            if not levels:
                return None
            continue
        chosen[depth] = value
        if len(levels) == len(terms):
            return {term[0]: share for term, share in zip(terms, chosen, strict=True)}
        levels.append(level(depth + 1, rest - terms[depth][0] * value))
    raise LimitError(f"no answer within {steps} steps")


def _candidates(coefficient: int, limit: int, total: int, span: int, divisor: int) -> range:
    """The values that leave a remainder in ``[0, span]`` which ``divisor`` divides."""
    lowest = max(0, -((span - total) // coefficient))
    highest = min(limit, total // coefficient)
    common = gcd(coefficient, divisor)
    if total % common:
        return range(0)
    period = divisor // common or 1
    residue = total // common * pow(coefficient // common, -1, period)
    return range(lowest + (residue - lowest) % period, highest + 1, period)
