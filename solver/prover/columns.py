"""The values of terms at many points at once, in plain lists."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from factfold.ir import MEANINGS, EvaluationError, Op, Overflow, Scalar, Term, apply_op

from .results import Point, call_entry

_CONST, _VAR, _CALL, _MUL = Op.CONST, Op.VAR, Op.CALL, Op.MUL  # Enum look-ups are slow.
_TOTAL = {op: meaning for op, meaning in MEANINGS.items() if op not in (Op.SHL, Op.SHR)}


class Columns:
    """Extends ``points`` with what ``choose`` offers for the variables and calls that they lack."""

    def __init__(
        self,
        points: Sequence[dict[str, Scalar]],
        choose: Callable[[Term], Sequence[Scalar]],
        overflow: Overflow,
    ) -> None:
        self.values: dict[Term, Sequence[Any]] = {}
        self.spoiled: set[int] = set()  # Points at which some term has no value.
        self._points = points
        self._choose = choose
        self._overflow = overflow
        self._chosen: list[Term] = []
        self._calls: list[dict[str, Scalar]] = []

    def point(self, index: int) -> Point:
        point = Point(self._points[index])
        for variable in self._chosen:
            point[variable.payload] = self.values[variable][index]
        if self._calls:
            point.update(self._calls[index])
        return point

    def compute(self, nodes: Iterable[Term], *, careful: bool) -> None:
        """Evaluate nodes in order. Unless ``careful``, an int32 or int64 overflow may be missed."""
        values, points = self.values, self._points
        careful = careful or self._overflow == "wrap"
        for node in nodes:
            op, sort = node.op, node.sort
            if op is _CONST:
                values[node] = [node.payload] * len(points)
            elif op is _VAR:
                values[node] = self._variable(node)
            elif op is _CALL:
                values[node] = self._call(node)
            elif sort.is_float or op not in _TOTAL:
                values[node] = self._one_by_one(node)
            else:
                values[node] = column = list(map(_TOTAL[op], *[values[arg] for arg in node.args]))
                if (careful or sort.wraps or (op is _MUL and node.args[1].op is not _CONST)) and (
                    min(column) < sort.min or max(column) > sort.max
                ):
                    values[node] = self._one_by_one(node)

    def _variable(self, node: Term) -> Sequence[Scalar]:
        name = node.payload
        if name in self._points[0]:
            return [point[name] for point in self._points]
        self._chosen.append(node)
        return self._choose(node)[: len(self._points)]

    def _call(self, node: Term) -> list[Scalar]:
        self._calls = self._calls or [{} for _ in self._points]
        offered = self._choose(node)
        column = []
        for index, (point, calls) in enumerate(zip(self._points, self._calls, strict=True)):
            entry = call_entry(node.payload, [self.values[arg][index] for arg in node.args])
            column.append(
                point[entry] if entry in point else calls.setdefault(entry, offered[index])
            )
        return column

    def _one_by_one(self, node: Term) -> list[Scalar]:
        column: list[Scalar] = []
        for operands in zip(*[self.values[arg] for arg in node.args], strict=True):
            try:
                column.append(apply_op(node, operands, self._overflow))
            except EvaluationError:
                self.spoiled.add(len(column))
                column.append(0)
        return column
