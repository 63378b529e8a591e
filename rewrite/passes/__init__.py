"""The graph rewrites that alias analysis licenses. Each leaves its argument untouched."""

from .dead_code import remove_dead_code
from .in_place import reuse_in_place
from .merging import merge_equal
from .moving import MoveError, move_node
from .mutation import remove_mutation
from .report import Change, Rewritten
from .simplification import simplify_graph

__all__ = [
    "Change",
    "MoveError",
    "Rewritten",
    "merge_equal",
    "move_node",
    "remove_dead_code",
    "remove_mutation",
    "reuse_in_place",
    "simplify_graph",
]
