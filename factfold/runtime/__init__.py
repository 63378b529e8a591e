"""Runs programs in NumPy: plans, parts and plan trees."""

from .parts import MultiPart, Part, PartOrderError, compile_multi_part
from .plan_trees.branches import Obligation, PlanBranch, RangeError, TreeProof
from .plan_trees.inverse import LargestFit, largest_fit
from .plan_trees.regions import Regions
from .plan_trees.synthesis import highest_unplanned, plan_tree
from .plan_trees.tree import PlanTree, load_plan_tree, range_check
from .runner import PlanRun, PlanRunner, run_plan
