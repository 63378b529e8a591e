"""Makes a program from a program."""

if __name__ != "factfold.rewrite":
    raise ImportError("import this layer as factfold.rewrite, so that no class exists twice")

from .parts.compiler import compile_multi_part
from .parts.executable import MultiPart, Part, PartOrderError
from .parts.pipeline import optimize
from .passes.dead_code import remove_dead_code
from .passes.in_place import reuse_in_place
from .passes.merging import merge_equal
from .passes.moving import MoveError, move_node
from .passes.mutation import remove_mutation
from .passes.report import Change, Rewritten
from .passes.simplification import simplify_graph
from .plan_trees.branches import PlanBranch
from .plan_trees.errors import RangeError
from .plan_trees.files import load_plan_tree
from .plan_trees.inverse import LargestFit, largest_fit
from .plan_trees.obligations import Obligation, TreeProof
from .plan_trees.regions import Regions
from .plan_trees.synthesis import highest_unplanned, plan_tree
from .plan_trees.tree import PlanTree, range_check
from .plans.explicit import apply_plan
from .plans.runner import PlanRun, PlanRunner, run_plan
from .rules.rule import Rule, RuleError, RuleSet, parse_rules
from .rules.shipped import shipped_rules
from .rules.verification import verify
from .simplifier.effort import Effort
from .simplifier.entry_points import ContradictionError, explain, simplify
from .simplifier.extraction import EGraphSnapshot
from .simplifier.steps import Explanation, Step
from .specialization.entry_points import explain_specializations, simplify_specializations
from .specialization.report import SpecializationChange, SpecializationReport
