"""When a node's operands may be exchanged, and when one tensor may stand for another."""

from factfold.ir import Node, TensorType, Trait, Value, same_layout, same_size
from factfold.solver import AliasDb


def commutes(node: Node) -> bool:
    """Whether its two operands may be exchanged. A complex product would round differently."""
    is_complex = any(isinstance(v.type, TensorType) and "complex" in v.dtype for v in node.outputs)
    return node.has(Trait.COMMUTATIVE) and len(node.inputs) == 2 and not is_complex


def laid_out_alike(node: Node, first: Value, second: Value) -> bool:
    """Whether an operand and a result of a node have layouts that no user can tell apart."""
    a, b = first.type, second.type
    if not same_layout(a, b):
        return False
    if not (node.has(Trait.LIBRARY) and isinstance(a, TensorType) and isinstance(b, TensorType)):
        return True
    # PyTorch picks a result's memory format from all the strides, those of unit axes too.
    return all(map(same_size, a.strides or (), b.strides or ()))


def read_as_whole_storages(aliases: AliasDb) -> frozenset[str]:
    """The locations in which a node may see more than its operand, so that every byte counts."""
    nodes = (node for node in aliases.graph.walk() if node.has(Trait.WHOLE_STORAGE))
    return aliases.locations(*(node.inputs[0] for node in nodes))
