"""Strided views of one storage, and the answer to whether two of them meet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from factfold.ir import (
    Displayable,
    Op,
    Sort,
    Term,
    TermLike,
    UsageError,
    as_query,
    as_size,
    format_term,
    sorts_of,
    tensor_type,
)


@dataclass(frozen=True, init=False, repr=False)
class View(Displayable):
    """The elements ``offset + sum(index * stride)`` of a storage, for every index within ``shape``.

    Each entry is a number or an expression whose bare names are int64. Strides may be zero or
    negative, and are row-major by default. All count elements of ``item_size`` bytes.

    >>> View(offset="k", shape=["n", 4])
    View(offset=k, shape=[n, 4], strides=[4, 1])
    """

    offset: Term
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    item_size: int
    facts: tuple[Term, ...]
    """What the assumptions of its SymPy symbols say."""

    def __init__(
        self,
        offset: TermLike = 0,
        shape: Iterable[TermLike] = (),
        strides: Iterable[TermLike] | None = None,
        *,
        item_size: int = 1,
    ) -> None:
        extents = _listed("shape", shape)
        steps = [] if strides is None else _listed("strides", strides)
        if strides is not None and len(steps) != len(extents):
            raise UsageError(f"a view with {len(extents)} extents needs as many strides: {steps}")
        if type(item_size) is not int or item_size < 1:
            raise UsageError(f"item_size must be a positive number of bytes, not {item_size!r}")
        (start, *sizes), facts = _as_sizes([offset, *extents, *steps])
        sized = tuple(sizes[: len(extents)])
        if any(extent.op is Op.CONST and extent.payload < 0 for extent in sized):
            raise UsageError(f"the extents of a view cannot be negative: {extents}")
        vars(self).update(
            offset=start,
            shape=sized,
            strides=_row_major(sized) if strides is None else tuple(sizes[len(extents) :]),
            item_size=item_size,
            facts=facts,
        )

    def __repr__(self) -> str:
        def text(*terms: Term) -> str:
            return ", ".join(format_term(term, default=Sort.INT64) for term in terms)

        layout = f"shape=[{text(*self.shape)}], strides=[{text(*self.strides)}]"
        items = "" if self.item_size == 1 else f", item_size={self.item_size}"
        return f"View(offset={text(self.offset)}, {layout}{items})"

    @property
    def terms(self) -> tuple[Term, ...]:
        """The offset, then the extents, then the strides."""
        return (self.offset, *self.shape, *self.strides)


@dataclass(frozen=True)
class Overlap(Displayable):
    """Whether two views share a byte. "unknown" must be read as "they may".

    An overlap has a ``witness``, a value for each symbol. There, the views' elements at
    ``indices`` meet; ``element`` is the first view's, counted from the start of the storage.
    """

    status: Literal["disjoint", "overlap", "unknown"]
    reason: str = ""
    witness: Mapping[str, Any] | None = field(default=None, hash=False)
    element: int | None = None
    indices: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    def __bool__(self) -> bool:
        raise UsageError("an Overlap has three outcomes; test its .status, as in == 'disjoint'")

    def __str__(self) -> str:
        if self.status != "overlap":
            return f"{self.status}: {self.reason}"
        values = ", ".join(f"{name} = {value}" for name, value in (self.witness or {}).items())
        return f"overlap at element {self.element}" + (f" when {values}" if values else "")


def _listed(what: str, entries: Iterable[TermLike]) -> list[TermLike]:
    if isinstance(entries, str | Term) or not isinstance(entries, Iterable):
        raise UsageError(f"a view's {what} must be a list with an entry per axis, not {entries!r}")
    return list(entries)


def _as_sizes(entries: list[TermLike]) -> tuple[list[Term], tuple[Term, ...]]:
    sorts = sorts_of(*(entry for entry in entries if isinstance(entry, Term)))
    sizes: list[Term] = []
    facts: dict[Term, None] = {}
    for entry in entries:
        if not isinstance(entry, int | Term):
            entry, assumed = as_query(entry, sorts=sorts, default=Sort.INT64)
            facts |= dict.fromkeys(assumed)
        sizes.append(as_size(entry))
    return sizes, tuple(facts)


def _row_major(shape: tuple[Term, ...]) -> tuple[Term, ...]:
    return tensor_type(shape).strides or ()
