"""Python subscripts as the explicit index of the ``slice`` operator."""

from __future__ import annotations

from typing import Any, TypeAlias

from ..terms import Term
from .errors import GraphError
from .sizes import ONE, ZERO, known, minus, plus, quotient, size

IndexEntry: TypeAlias = Term | tuple[Term, Term, Term] | None
"""A position, a range ``(start, length, step)``, or None for a new axis."""


def explicit_index(shape: tuple[Term, ...], key: Any) -> tuple[IndexEntry, ...]:
    """Return an entry for each axis. Only constants count from the end or are clamped."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [position for position, entry in enumerate(keys) if entry is ...]
    missing = len(shape) - sum(entry is not None and entry is not ... for entry in keys)
    if missing < 0 or len(gaps) > 1:
        raise GraphError(f"too many indices for a tensor of {len(shape)} dimensions")
    gap = gaps[0] if gaps else len(keys)
    keys[gap : gap + 1] = [slice(None)] * missing
    extents = iter(shape)
    return tuple(None if entry is None else _entry(entry, next(extents)) for entry in keys)


def _entry(key: Any, extent: Term) -> IndexEntry:
    if not isinstance(key, slice):
        return _from_start(key, extent)
    step = ONE if key.step is None else _number(key.step)
    if step is ZERO:
        raise GraphError("a slice's step cannot be zero")
    fields = [None if bound is None else _number(bound) for bound in (key.start, key.stop, step)]
    constants = [None if field is None else known(field) for field in fields]
    count = known(extent)
    if count is not None and constants.count(None) == sum(field is None for field in fields):
        span = range(*slice(*constants).indices(count))
        return size(span.start if span else 0), size(len(span)), step
    is_reversed = (known(step) or 0) < 0
    ends = (minus(extent, 1), size(-1)) if is_reversed else (ZERO, extent)
    start, stop = (
        end if bound is None else _from_start(bound, extent)
        for bound, end in zip(fields, ends, strict=False)
    )
    length = quotient(plus(minus(stop, start), plus(step, 1 if is_reversed else -1)), step)
    return start, (ZERO if (known(length) or 0) < 0 else length), step


def _from_start(key: Any, extent: Term) -> Term:
    position = _number(key)
    return plus(extent, position) if (known(position) or 0) < 0 else position


def _number(key: Any) -> Term:
    if isinstance(key, bool) or not (isinstance(key, Term | str) or hasattr(key, "__index__")):
        raise GraphError(
            f"cannot index by {key!r}: use whole numbers, terms and slices; .take() gathers by a "
            "tensor, and .item() makes a term of one"
        )
    return size(key)
