"""Halide's expressions to terms.

Python cannot walk one, so its text is read. A pipeline around it tells what the text omits.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import halide as hl

from factfold.ir import (
    Op,
    Sort,
    Term,
    UsageError,
    call,
    define_intrinsic,
    fold,
    parse,
    postorder,
    rebuild,
)

from .errors import compiling

_EXPRESSIONS = (hl.Expr, hl.Var, hl.RVar, hl.RDom, hl.Param, hl.FuncRef, hl.FuncTupleElementRef)
_FLOAT = re.compile(r"(?<![\w.$])-?[0-9]+\.[0-9]{6}(?:e[+-][0-9]+)?(?=([fh]?)(?![\w.$]))")


def from_expr(expr: Any) -> Term:
    """Return the term for an ``Expr``, or for whatever Halide makes one of, such as ``f[x]``.

    >>> import halide as hl
    >>> print(from_expr(hl.max(hl.Var("x") * 2, 0)))
    max(x*2, 0)
    """
    if not isinstance(expr, _EXPRESSIONS):
        raise UsageError(f"expected one of Halide's expressions, not {type(expr).__name__}")
    with compiling("this expression"):
        expr = expr if isinstance(expr, hl.Expr) else hl.Expr(expr)
    if not expr.defined():
        raise UsageError("this expression of Halide's is undefined")
    text = str(expr).partition(": ")[2].removesuffix(">")
    term, images = parse(text), set[str]()
    if _FLOAT.search(text) or any(node.op is Op.CALL for node in postorder(term)):
        with compiling("this expression"):
            pipeline = _pipeline_around(expr, term)
            term = parse(_with_exact_floats(text, pipeline))
            images = {each.name for each in pipeline.infer_arguments()}
        called = {node.payload for node in postorder(term) if node.op is Op.CALL}
        for func in _funcs_of(pipeline):
            if func.name() in called and func.outputs() > 1:
                raise UsageError(f"Halide does not print which value of {func.name()} is read")

    def visit(node: Term, args: list[Term]) -> Term:
        node = rebuild(node, args)
        if node.op is not Op.CALL:
            return node
        if (image := re.sub(r"_im(\$[0-9]+)?$", "", node.payload)) in images:
            return call(image, *args, sort=node.sort)
        meaning = define_intrinsic(node) if node.payload.startswith("strict_") else None
        return node if meaning is None else meaning

    return fold(term, visit)


def _pipeline_around(expr: hl.Expr, term: Term) -> hl.Pipeline:
    names = {n.payload for n in postorder(term) if n.op is Op.VAR and n.sort is Sort.INT32}
    holder, variables = hl.Func(), tuple(map(hl.Var, sorted(names)))
    holder[variables] = hl.undef(expr.type())
    holder[variables] = expr  # Only an update may hold reduction variables.
    return hl.Pipeline(holder)


def _funcs_of(pipeline: hl.Pipeline) -> Iterator[hl.Func]:
    with suppress(hl.HalideError):  # It tells how many there are in no other way.
        yield from map(pipeline.get_func, count())


def _with_exact_floats(text: str, pipeline: hl.Pipeline) -> str:
    """Halide prints six decimals, but a serialized pipeline holds each constant as a double."""
    if not _FLOAT.search(text):
        return text
    data = hl.serialize_pipeline(pipeline)
    doubles = {raw for (raw,) in struct.iter_unpack("8s", data[: len(data) // 8 * 8])}
    values = [struct.unpack("<d", raw)[0] for raw in doubles]

    def exact(match: re.Match[str]) -> str:
        style, sort = (
            ".6e" if "e" in match[0] else ".6f",
            Sort.FLOAT32 if match[1] else Sort.FLOAT64,
        )
        if not float(match[0]):  # Halide gives any other small number an exponent.
            return match[0]
        found = [v for v in values if format(v, style) == match[0] and sort.round(v) == v]
        if len(found) != 1:
            raise UsageError(
                f"Halide prints several constants as {match[0]}: convert the parts one by one"
            )
        return repr(found[0])

    return _FLOAT.sub(exact, text)
