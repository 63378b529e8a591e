"""What Halide's rules say beyond arithmetic: ``fold``, ``can_prove`` and tests of the IR."""

import re
from collections.abc import Mapping

from factfold.ir import (
    Op,
    Sort,
    Term,
    UsageError,
    as_facts,
    call_key,
    const,
    declared_sorts,
    postorder,
    rebuild,
)

_TESTS = ("can_prove", "is_const", "overflows")
_FOLD = re.compile(r"(?<![\w.$`])fold(?=\s*\()")
_SIMPLIFIER = re.compile(r",\s*this\s*(?=\))")
_CONNECTIVES = (Op.AND, Op.OR, Op.NOT)


def without_fold(text: str, sorts: Mapping[str, Sort]) -> str:
    """Blank each ``fold``: arithmetic on constants is computed anyway when a rule matches."""
    is_opaque = "fold" not in text or call_key("fold") in {**sorts, **declared_sorts(text)}
    return text if is_opaque else _FOLD.sub("    ", text)


def read_guard(text: str, sorts: Mapping[str, Sort]) -> Term:
    """Return what is known about values wherever the guard in ``text`` lets a rule fire."""
    taken = {**sorts, **declared_sorts(text)}
    tests = {name for name in _TESTS if name in text and call_key(name) not in taken}
    if "can_prove" in tests and "this" not in sorts:
        text = _SIMPLIFIER.sub(lambda found: " " * len(found[0]), text)
    known = {**sorts, **dict.fromkeys(map(call_key, tests), Sort.BOOL)}
    guard = as_facts(without_fold(text, sorts), sorts=known)[0]
    return _implied(guard, tests) if tests else guard


def _implied(guard: Term, tests: set[str]) -> Term:
    """A test that fails says nothing: ``!can_prove(e)`` does not mean that ``e`` is false."""
    bounds: dict[Term, tuple[Term, Term]] = {}  # What implies a node, and what it implies.
    for node in postorder(guard):
        if node.op is Op.CALL and node.payload in tests:
            is_claim = node.payload == "can_prove"
            if len(node.args) != 1 or (is_claim and node.args[0].sort is not Sort.BOOL):
                raise UsageError(f"{node.payload} takes one {'condition' if is_claim else 'term'}")
            shown = bounds.get(node.args[0], node.args * 2)[1] if is_claim else const(True)
            bounds[node] = const(False), shown
        elif any(arg in bounds for arg in node.args):
            if node.op not in _CONNECTIVES:
                raise UsageError(f"{', '.join(sorted(tests))} may stand only under &&, || and !")
            strong, weak = zip(*(bounds.get(arg, (arg, arg)) for arg in node.args), strict=True)
            if node.op is Op.NOT:
                strong, weak = weak, strong
            bounds[node] = _connected(node, strong), _connected(node, weak)
    return bounds[guard][1] if guard in bounds else guard


def _connected(node: Term, args: tuple[Term, ...]) -> Term:
    for arg, other in zip(args, args[::-1], strict=True):
        if arg.op is Op.CONST:
            if node.op is Op.NOT:
                return const(not arg.payload)
            return other if arg.payload == (node.op is Op.AND) else arg
    return rebuild(node, args)
