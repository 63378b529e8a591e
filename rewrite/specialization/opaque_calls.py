"""Keeping the prover from reading a Func's calls as intrinsics.

The caller may supply an input or another Func named ``popcount`` or ``mux`` later, when the Func
is run. So the pass works on calls under other names, and its result is right either way.
"""

from collections.abc import Callable
from dataclasses import replace

from factfold.ir import Definition, Op, Term, call, define_intrinsic, fold, has_intrinsic, rebuild

_MARK = " as an opaque "


def hidden(term: Term) -> Term:
    def name(node: Term) -> str:
        return str(node.payload) + f"{_MARK}{node.sort}" * (define_intrinsic(node) is not None)

    return _renamed(term, name) if has_intrinsic(term) else term


def revealed(term: Term) -> Term:
    return _renamed(term, lambda node: str(node.payload).partition(_MARK)[0])


def with_terms(tree: Definition, change: Callable[[Term], Term]) -> Definition:
    """Return the tree with the terms that the pass reads changed."""
    args, values = (tuple(map(change, terms)) for terms in (tree.args, tree.values))
    branches = (
        replace(b, condition=change(b.condition), definition=with_terms(b.definition, change))
        for b in tree.specializations
    )
    return tree.rebuilt(replace(tree.body, args=args, values=values), branches)


def _renamed(term: Term, name: Callable[[Term], str]) -> Term:
    def visit(node: Term, args: list[Term]) -> Term:
        if node.op is Op.CALL:
            return call(name(node), *args, sort=node.sort)
        return rebuild(node, args)

    return fold(term, visit)
