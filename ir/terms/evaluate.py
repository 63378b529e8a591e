"""The scalar evaluator: a term's exact value at one point, at a few, or as compiled Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import EvaluationError, SortError, UsageError
from .coerce import TermLike, as_term
from .intrinsics import lower_intrinsics
from .library import LIBRARY
from .ops import COMPARISONS, Op
from .polynomials import INDEX_SORTS, RING_OPS
from .scopes import inline_lets
from .semantics import MEANINGS, Overflow, apply_op
from .sorts import Sort
from .term import Scalar, Term, const
from .walk import postorder

# Looking up a member of an enum is slow, and so is the general case of ``apply_op``.
_CONST, _VAR, _CALL, _MUL = Op.CONST, Op.VAR, Op.CALL, Op.MUL
_TOTAL = {op: meaning for op, meaning in MEANINGS.items() if op not in (Op.SHL, Op.SHR)}
_BY_A_POSITIVE = {Op.DIV: "//", Op.FLOOR_DIV: "//", Op.MOD: "%", Op.FLOOR_MOD: "%"}
_LOGIC = {Op.AND: "and", Op.OR: "or"}


def evaluate(
    expr: TermLike,
    values: Mapping[str, Any] | None = None,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    overflow: Overflow = "error",
) -> Scalar:
    """Return the value of ``expr``, given ``values`` for its variables and its ``functions``.

    An int32 or int64 overflow is an error, unless ``overflow`` is ``"exact"`` or ``"wrap"``.

    >>> evaluate("x / -2", {"x": 7}), evaluate("floor_div(x, -2)", {"x": 7}), evaluate("7 / 0")
    (-3, -4, 0)
    """
    if overflow not in ("error", "exact", "wrap"):
        raise UsageError(f"overflow must be 'error', 'exact' or 'wrap', not {overflow!r}")
    if not hasattr(values, "keys") and values is not None:
        raise UsageError(f"values maps names to numbers, as in {{'x': 3}}; {values!r} does not")
    nodes = postorder(lower_intrinsics(inline_lets(as_term(expr)), functions or ()))
    point = {t.payload: checked_value(t, look_up(t, values)) for t in nodes if t.op is _VAR}

    def call(term: Term, arguments: list[Scalar]) -> Scalar:
        if term.payload in LIBRARY and term.payload not in (functions or ()):
            return apply_op(term, arguments)
        return checked_value(term, look_up(term, functions)(*arguments))

    return evaluate_nodes(nodes, point, call, overflow)


def evaluate_nodes(
    nodes: Sequence[Term],
    point: Mapping[str, Scalar],
    call: Callable[[Term, list[Scalar]], Scalar],
    overflow: Overflow,
) -> Scalar:
    """Return the value of the last of ``nodes``, which are in postorder, at a point in range."""
    return evaluate_each(nodes, point, call, overflow)[nodes[-1]]


def evaluate_each(
    nodes: Sequence[Term],
    point: Mapping[str, Scalar],
    call: Callable[[Term, list[Scalar]], Scalar],
    overflow: Overflow,
) -> dict[Term, Scalar]:
    """Like ``evaluate_nodes``, but return the value of every node."""
    values: dict[Term, Any] = {}
    for node in nodes:
        op, args, sort = node.op, node.args, node.sort
        if op is _CONST:
            value = node.payload
        elif op is _VAR:
            value = point[node.payload]
        elif op is _CALL:
            value = call(node, [values[arg] for arg in args])
        elif len(args) == 2 and op in _TOTAL and not sort.is_float:
            value = _TOTAL[op](values[args[0]], values[args[1]])
            if not sort.min <= value <= sort.max:
                value = apply_op(node, [values[arg] for arg in args], overflow)
        else:
            value = apply_op(node, [values[arg] for arg in args], overflow)
        values[node] = value
    return values


def apply_to_columns(
    node: Term,
    operands: Sequence[Sequence[Any]],
    overflow: Overflow,
    undefined: set[int],
    *,
    careful: bool = True,
) -> list[Scalar]:
    """Apply an operator at several points. One without a value gets 0, and joins ``undefined``.

    Unless ``careful``, an int32 or int64 overflow may be missed.
    """
    op, sort = node.op, node.sort
    if not sort.is_float and op in _TOTAL:
        column = list(map(_TOTAL[op], *operands))
        if not (careful or sort.wraps or (op is _MUL and node.args[1].op is not _CONST)):
            return column
        if not column or (sort.min <= min(column) and max(column) <= sort.max):
            return column
    column = []
    for row in zip(*operands, strict=False):
        try:
            column.append(apply_op(node, row, overflow))
        except EvaluationError:
            undefined.add(len(column))
            column.append(0)
    return column


def compile_terms(terms: Sequence[Term]) -> Callable[[Mapping[str, Any]], list[Any]]:
    """Return a quick function from variables' values to those of terms with library calls only.

    It neither checks the values nor lets int32 and int64 overflow. Its source holds only operators
    and names made here: the user's names and numbers are data.
    """

    def data(value: object) -> str:
        namespace[name := f"d{len(namespace)}"] = value
        return name

    namespace: dict[str, Any] = {"apply_op": apply_op}
    roots, lines, names = [inline_lets(term) for term in terms], list[str](), dict[Term, str]()
    for term in postorder(*roots):
        operands = [names[arg] for arg in term.args]
        if term.op is _CONST:
            names[term] = data(term.payload)
            continue
        if term.op is _VAR:
            source = f"values[{data(term.payload)}]"
        elif term.op is Op.NOT:
            source = f"not {operands[0]}"
        elif sign := _python_operator(term):
            source = f" {sign} ".join(operands)
        else:
            source = f"apply_op({data(term)}, [{', '.join(operands)}], 'exact')"
        names[term] = f"t{len(lines)}"
        lines.append(f"{names[term]} = {source}")
    lines.append(f"return [{', '.join(names[root] for root in roots)}]")
    exec(compile("\n    ".join(["def run(values):", *lines]), "<terms>", "exec"), namespace)
    run: Callable[[Mapping[str, Any]], list[Any]] = namespace["run"]
    return run


def _python_operator(term: Term) -> str | None:
    """Return the Python operator that means exactly what this term's does, if there is one."""
    is_exact = term.sort in INDEX_SORTS
    if term.op in COMPARISONS or (term.op in RING_OPS and is_exact):
        return str(term.op.value)
    divisor = term.args[-1]
    if is_exact and divisor.op is _CONST and divisor.payload > 0:
        return _BY_A_POSITIVE.get(term.op)
    return _LOGIC.get(term.op)


def look_up(term: Term, supplied: Mapping[str, Any] | None) -> Any:
    """Return what the caller supplied for a variable or a called function."""
    if supplied is None or term.payload not in supplied:
        kind = "value for the variable" if term.op is Op.VAR else "definition of the function"
        known = ", ".join(map(str, list(supplied or ())[:10])) or "none"
        raise EvaluationError(f"no {kind} {term.payload!r} was given (given: {known})")
    return supplied[term.payload]


def checked_value(term: Term, value: Any) -> Scalar:
    """Return ``value`` as a Python number of ``term``'s type, which it must fit."""
    sort = term.sort
    if (
        type(value) is int
        and sort is not Sort.BOOL
        and sort.is_int
        and sort.min <= value <= sort.max
    ):
        return value
    try:
        checked: Scalar = const(value, sort).payload
    except SortError:
        raise EvaluationError(f"{term.payload!r} is {sort}, which cannot hold {value!r}") from None
    return checked
