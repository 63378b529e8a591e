"""The facts about table operators that rewrites use. Each holds bit for bit."""

import math

from factfold.ir import Node, TensorType, is_built_in

_COMMUTATIVE = ("add", "mul", "and", "or", "eq", "ne")


def commutes(node: Node) -> bool:
    return len(node.inputs) == 2 and any(is_built_in(node, name) for name in _COMMUTATIVE)


def is_identity(node: Node) -> bool:
    """Whether a node returns a copy of its one argument, in the same layout."""
    if node.operator.opaque or len(node.inputs) != 1 or len(node.outputs) != 1:
        return False
    kind, name = node.inputs[0].type, node.operator.name
    if not isinstance(kind, TensorType) or kind is not node.outputs[0].type:
        return False
    if name in ("copy", "cast"):
        return True
    scalar = node.attributes.get("right", node.attributes.get("left"))
    if not isinstance(scalar, int | float) or kind.dtype.startswith("complex"):
        return False
    if name in ("sub", "div") and "left" in node.attributes:
        return False
    if name in ("mul", "div"):
        return scalar == 1
    # Among floats -0.0 + 0.0 is 0.0, so only adding -0.0 or subtracting 0.0 changes nothing.
    is_neutral = "float" not in kind.dtype or (math.copysign(1, scalar) < 0) == (name == "add")
    return name in ("add", "sub") and scalar == 0 and is_neutral
