"""What the entries of the table share."""

from collections.abc import Callable, Sequence
from typing import Any

from ...terms import Term
from ..annotations import Annotation
from ..errors import GraphError
from ..operators import Operator, ShapeRule, Trait, is_repeatable
from ..sizes import ONE, differ, known, size_label
from ..types import TensorType, ValueType
from .axes import AXES


def built_in(
    name: str,
    shape: ShapeRule | None,
    function: Callable[..., Any] | None,
    annotation: str = "",
    *traits: Trait,
    **fields: Any,
) -> Operator:
    parsed = Annotation.parse(annotation)
    fields.setdefault("repeatable", is_repeatable(parsed, fields.get("side_effects", False), None))
    fields |= {"traits": frozenset(traits), "declares_layout": True, "built_in": True}
    return Operator(name, parsed, shape, function, axes=AXES.get(name), **fields)


def free(_inputs: Sequence[ValueType], _outputs: Sequence[ValueType]) -> int:
    return 0


def tensor(kind: ValueType) -> TensorType:
    if not isinstance(kind, TensorType):
        raise GraphError(f"it needs a tensor, not {kind}")
    return kind


def floating(kind: ValueType) -> TensorType:
    if "float" not in tensor(kind).dtype:
        raise GraphError(f"it needs floating-point elements, not {kind}; convert with astype")
    return tensor(kind)


def axis_of(kind: TensorType, axis: int) -> int:
    rank = len(kind.shape)
    if type(axis) is not int or not -rank <= axis < rank:
        raise GraphError(f"{kind} has no axis {axis!r}")
    return axis % rank


def matching(left: Term, right: Term) -> Term:
    """Return the extent that two must share. Where that is undecided, the run checks it."""
    if differ(left, right):
        raise GraphError(f"the extents {size_label(left)} and {size_label(right)} do not match")
    return right if known(right) is not None else left


def broadcast(*shapes: Sequence[Term]) -> tuple[Term, ...]:
    """Return the common shape. Only an extent that is the constant 1 stretches."""
    result = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, start=len(result) - len(shape)):
            if extent is not ONE:
                result[axis] = extent if result[axis] is ONE else matching(result[axis], extent)
    return tuple(result)


def require_fit(source: Sequence[Term], target: Sequence[Term]) -> None:
    """Check that one shape broadcasts to another without enlarging it."""
    if len(source) > len(target):
        raise GraphError(f"{len(source)} dimensions do not fit in {len(target)}")
    for extent, room in zip(reversed(source), reversed(target), strict=False):
        if extent is not ONE:
            matching(room, extent)
