"""Iterative walks that visit a shared node once. They treat ``let`` as an ordinary node."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import TYPE_CHECKING, Any, TypeVar

from .ops import Op
from .sorts import Sort

if TYPE_CHECKING:
    from .term import Term

Folded = TypeVar("Folded")
Row = tuple[Op, tuple[int, ...], Sort, Any]

_HUGE = 1 << 62

Path = tuple[int, ...]
"""The places of the operands that lead from a term down to one of its subterms."""


def postorder(*roots: Term) -> list[Term]:
    """Return every distinct subterm, left to right, each after its arguments."""
    done: dict[Term, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            for arg in stack[-1].args:
                if arg not in done:
                    if arg.args:
                        stack.append(arg)
                        break
                    done[arg] = None
            else:
                done[stack.pop()] = None
    return list(done)


def unseen(root: Term, seen: Container[Term]) -> list[Term]:
    """Like ``postorder``, but without the operands that are in ``seen``, or what is below them."""
    done: dict[Term, None] = {}
    stack = [root]
    while stack:
        for arg in stack[-1].args:
            if arg not in seen and arg not in done:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)


def fold(root: Term, visit: Callable[[Term, list[Folded]], Folded]) -> Folded:
    """Compute ``visit(term, results for its arguments)`` bottom up, and return the root's.

    >>> from factfold.ir import parse
    >>> fold(parse("x*2 + 1"), lambda term, depths: 1 + max(depths, default=0))
    3
    """
    results: dict[Term, Folded] = {}
    for term in postorder(root):
        results[term] = visit(term, [results[arg] for arg in term.args])
    return results[root]


def tree_size(root: Term) -> int:
    """Count nodes as if nothing were shared. The count stops growing at 2**62."""
    return fold(root, lambda _, sizes: min(1 + sum(sizes), _HUGE))


def to_rows(root: Term) -> list[Row]:
    """Flatten a term to rows that refer to earlier rows by position."""
    position = {term: index for index, term in enumerate(postorder(root))}
    return [(t.op, tuple(position[arg] for arg in t.args), t.sort, t.payload) for t in position]
