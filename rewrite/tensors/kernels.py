"""What decides the bits of a kernel's result, beside its operands' elements."""

from typing import cast

from factfold.ir import Node, TensorType, differ

_ACCUMULATING = ("matmul", "sum", "mean", "max", "softmax", "batch_norm")

SAME_IN_ANY_LAYOUT = frozenset({"add", "sub", "mul", "div", "neg", "abs", "relu"})
"""A library's other pointwise kernels round, or choose between two zeros, in one way on contiguous
runs of elements and in another on the rest."""


def depends_on_order(node: Node) -> bool:
    """Whether a node's bits depend on the order in which its kernel combines elements."""
    if node.operator.name not in _ACCUMULATING:
        return False
    return "float" in node.outputs[0].dtype or "complex" in node.outputs[0].dtype


def depends_on_sharing(node: Node) -> bool:
    """Whether it may multiply a matrix by its own transpose, for which NumPy has another kernel."""
    if node.operator.name != "matmul" or not depends_on_order(node):
        return False
    a, b = (cast("TensorType", value.type) for value in node.inputs)
    if min(len(a.shape), len(b.shape)) < 2 or (a.is_contiguous and b.is_contiguous):
        return False
    return not differ(a.shape[-2], b.shape[-1])
