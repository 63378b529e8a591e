"""Halide's vectors. A vector is a term of its element type; this module reads its lanes."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from ..errors import SortError
from .coerce import TermLike, as_term
from .intrinsics import define_intrinsic
from .names import BROADCAST, REGROUPED, VECTOR, takes_operand_type
from .ops import Op
from .printer import abbreviate
from .scopes import inline_lets
from .term import Term, apply, call, cast, const, maximum, minimum, rebuild, select

Lane = Term | int

_REDUCE = "vector_reduce_"
_REDUCTIONS: dict[str, Callable[[Term, Term], Term | None]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": minimum,
    "max": maximum,
    "and": operator.and_,
    "or": operator.or_,
    "saturating_add": lambda a, b: define_intrinsic(call("saturating_add", a, b, sort=a.sort)),
}


def split_lanes(expr: TermLike) -> list[Term]:
    """Return a scalar term for each lane of one of Halide's vector expressions.

    >>> from factfold.ir import evaluate
    >>> [evaluate(lane, {"x": 5}) for lane in split_lanes("min(ramp(x, 2, 4), x4(10))")]
    [5, 7, 9, 10]
    """
    term, lanes = inline_lets(as_term(expr)), Lanes()
    return [lanes.at(term, lane) for lane in range(lanes.count(term))]


class Lanes:
    """Counts and selects the lanes of terms without ``let``, and remembers its answers."""

    def __init__(self) -> None:
        self._counts: dict[Term, int] = {}
        self._is_plain: dict[Term, bool] = {}  # Whether nothing in the term is a vector
        self._selected: dict[tuple[Term, Term], Term] = {}

    def count(self, root: Term) -> int:
        counts, stack = self._counts, [root]
        while stack:
            term = stack[-1]
            if waiting := [arg for arg in term.args if arg not in counts]:
                stack += waiting
            elif stack.pop() not in counts:
                counts[term] = _count(term, [counts[arg] for arg in term.args])
                plain = (self._is_plain[arg] for arg in term.args)
                self._is_plain[term] = counts[term] == 1 and not _moves_lanes(term) and all(plain)
        return counts[root]

    def at(self, root: Term, lane: Lane) -> Term:
        """Return one lane, whose number may be an int32 term that is in range."""
        self.count(root)
        key, done, stack = _term(lane), self._selected, [root]
        while stack:
            term = stack[-1]
            if (term, key) in done:
                stack.pop()
            elif self._is_plain[term]:
                done[term, key] = term
            elif _moves_lanes(term):
                done[term, key] = self._moved(term, lane if self._counts[term] > 1 else 0)
            elif waiting := [arg for arg in term.args if (arg, key) not in done]:
                stack += waiting
            else:
                done[term, key] = rebuild(term, [done[arg, key] for arg in term.args])
        return done[root, key]

    def _moved(self, term: Term, lane: Lane) -> Term:
        name, args = term.payload, term.args
        width = self._counts[args[0]]
        if name == "ramp":
            base, stride = (self.at(arg, _within(lane, width)) for arg in args[:2])
            step = cast(term.sort, _term(_quotient(lane, width)))
            return base + (step if stride is const(1) else stride * step)
        if BROADCAST.fullmatch(name):
            return self.at(args[0], _within(lane, width))
        if name == "interleave_vectors":
            parts = [self.at(arg, _quotient(lane, len(args))) for arg in args]
            return _pick(parts, _within(lane, len(args)))
        if name == "concat_vectors":
            return self._joined(args, lane)
        if name == "slice_vectors":
            return self._joined(args[:-3], lane * args[-2].payload + args[-3].payload)
        if name in ("shuffle", "extract_element"):
            split = len(args) - self._counts[term]
            return _pick([self._joined(args[:split], at.payload) for at in args[split:]], lane)
        if name == VECTOR:
            return call(f"{args[0].payload}[]", lane, sort=term.sort)
        if name.removeprefix(_REDUCE) in _REDUCTIONS:
            factor = width // self._counts[term]
            parts = [self.at(args[0], lane * factor + offset) for offset in range(factor)]
            combine = _REDUCTIONS[name.removeprefix(_REDUCE)]
            return reduce(lambda a, b: _known(combine(a, b), term), parts)
        return call(
            REGROUPED, *(self.at(args[0], n) for n in range(width)), lane, 1, sort=term.sort
        )

    def _joined(self, vectors: Sequence[Term], lane: Lane) -> Term:
        """Return a lane of the vectors laid end to end."""
        start = sum(self._counts[vector] for vector in vectors)
        result = None
        for vector in reversed(vectors):
            end, start = start, start - self._counts[vector]
            if isinstance(lane, Term):
                part = self.at(vector, lane - start if start else lane)
                result = part if result is None else select(lane < end, part, result)
            elif start <= lane < end:
                return self.at(vector, lane - start)
        return _known(result, vectors[0])


def _moves_lanes(term: Term) -> bool:
    if term.op is not Op.CALL:
        return False
    name, count = term.payload, len(term.args)
    is_ours = name in (VECTOR, REGROUPED) or name.startswith(_REDUCE)
    return takes_operand_type(name, count) or (is_ours and count == 2)


def _count(term: Term, counts: list[int]) -> int:
    if term.op is Op.CALL and term.payload == "make_struct":  # A handle, whatever it holds
        return 1
    if not _moves_lanes(term):
        if len({*counts} - {1}) > 1:
            raise SortError(f"the operands of {abbreviate(term)} differ in their numbers of lanes")
        return max(counts, default=1)
    name = term.payload
    if repeats := BROADCAST.fullmatch(name):
        return counts[0] * int(repeats[1])
    if name in ("concat_vectors", "interleave_vectors"):
        return sum(counts)
    numbers = [arg.payload for arg in term.args if arg.op is Op.CONST and arg.sort.is_int]
    needed = 3 if name == "slice_vectors" else 1
    if any(arg.op is not Op.CONST or not arg.sort.is_int for arg in term.args[-needed:]):
        raise SortError(f"the lanes of {abbreviate(term)} must be given as whole numbers")
    if name in ("shuffle", "extract_element"):
        return min(len(numbers), len(counts) - 1)
    if numbers[-1] < 1:
        raise SortError(f"{abbreviate(term)} must have at least one lane")
    return int(numbers[-1]) * (counts[0] if name == "ramp" else 1)


def _known(lane: Term | None, vector: Term) -> Term:
    if lane is None:
        raise SortError(f"{abbreviate(vector)} has no such lane")
    return lane


def _term(lane: Lane) -> Term:
    return lane if isinstance(lane, Term) else const(lane)


def _within(lane: Lane, width: int) -> Lane:
    if width == 1:
        return 0
    return apply(Op.MOD, lane, width) if isinstance(lane, Term) else lane % width


def _quotient(lane: Lane, width: int) -> Lane:
    if width == 1:
        return lane
    return lane / width if isinstance(lane, Term) else lane // width


def _pick(parts: Sequence[Term], index: Lane) -> Term:
    if isinstance(index, int):
        return parts[index]
    result = parts[-1]
    for place in reversed(range(len(parts) - 1)):
        result = select(index == place, parts[place], result)
    return result
