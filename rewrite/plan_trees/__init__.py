"""Plans specialized by shape, and proved to fit at every shape of a range."""

from .branches import PlanBranch
from .errors import RangeError
from .files import load_plan_tree
from .inverse import LargestFit, largest_fit
from .obligations import Obligation, TreeProof
from .regions import Regions
from .synthesis import highest_unplanned, plan_tree
from .tree import PlanTree, range_check

__all__ = [
    "LargestFit",
    "Obligation",
    "PlanBranch",
    "PlanTree",
    "RangeError",
    "Regions",
    "TreeProof",
    "highest_unplanned",
    "largest_fit",
    "load_plan_tree",
    "plan_tree",
    "range_check",
]
