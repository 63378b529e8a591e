"""Trying a claim about indices at hundreds of points of every magnitude, all at once."""

from functools import cache
from random import Random
from typing import Any

import numpy as np

from factfold.ir import COMPARISONS, DIVISIONS, INDEX_SORTS, RING_OPS, Array, Op, Term, estimate

from ..sampling.values import Point
from .results import Query

_POINTS = 1024
_BITS = 13
_POSITIONS = 61
_MAX_NODES = 2_000
_MAX_CONFIRMATIONS = 4
_CONST, _VAR, _MIN, _MAX = Op.CONST, Op.VAR, Op.MIN, Op.MAX  # Enum look-ups are slow.
_OPERATORS = {*RING_OPS, *DIVISIONS, *COMPARISONS, _MIN, _MAX, Op.AND, Op.OR, Op.NOT, Op.SELECT}


@cache
def wide_column(position: int) -> Array:
    """Magnitudes are spread evenly in their logarithm, and grow, so small points come first."""
    rolls = np.frombuffer(Random(position).randbytes(6 * _POINTS), "<u2").astype(np.int64)
    digits, length, sign = rolls.reshape(3, _POINTS)
    reach = np.sqrt(np.arange(_POINTS) / _POINTS) * _BITS
    sizes = (digits | 1 << 15) >> (15 - (length * reach / (1 << 16)).astype(np.int64))
    return np.asarray(sizes * np.select([sign % 20 < 10, sign % 20 < 17], [1, -1]))


class Scatter:
    """The values of a claim's nodes at the points; none if it has other types or operators."""

    def __init__(self, query: Query, attempt: int) -> None:
        """Each ``attempt`` has other points."""
        self._query, self._first = query, attempt * _POSITIONS
        self._variables: list[Term] = []
        self._values: dict[Term, Any] = {}
        if len(query.claim_nodes) <= _MAX_NODES:
            with np.errstate(all="ignore"):
                self._compute()

    def __bool__(self) -> bool:
        return self._query.claim in self._values

    def _compute(self) -> None:
        values = self._values
        for node in self._query.claim_nodes:
            op, args = node.op, node.args
            if op in _OPERATORS:
                if len(args) == 2:
                    values[node] = estimate(node, (values[args[0]], values[args[1]]))
                else:
                    values[node] = estimate(node, [values[arg] for arg in args])
            elif op is _CONST and (node.sort in INDEX_SORTS or node.sort.bits == 1):
                values[node] = np.array(node.payload)
            elif op is _VAR and node.sort in INDEX_SORTS:
                values[node] = wide_column(self._first + len(self._variables) % _POSITIONS)
                self._variables.append(node)
            else:
                return

    def counterexample(self) -> Point | None:
        """Return the first point at which the evaluator confirms that the claim fails."""
        values, truths = self._values, self._values[self._query.claim]
        for row in (~truths).ravel().nonzero()[0][:_MAX_CONFIRMATIONS].tolist():
            point = Point({v.payload: values[v].item(row) for v in self._variables})
            if self._query.is_refuted_by(point):
                return point
        return None

    def winners(self) -> dict[Term, int]:
        """Return the arm that wins at every point, for each min and max that has one."""
        values = self._values
        return {
            node: place
            for node, column in values.items()
            if node.op is _MIN or node.op is _MAX
            for place, arm in enumerate(node.args)
            if not np.count_nonzero(column != values[arm])
        }
