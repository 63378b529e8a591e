"""Makes a program from a program."""

if __name__ != "factfold.rewrite":
    raise ImportError("import this layer as factfold.rewrite, so that no class exists twice")

from .egraph.analyses import Analysis
from .egraph.api import EGraph
from .egraph.eclasses import EGraphSnapshot
from .egraph.explanations import Explanation, Step
from .egraph.language import Language
from .indexing.api import simplify_for_kernel, simplify_sympy
from .indexing.divisions import count_divisions
from .passes.cse import merge_equal
from .passes.dce import remove_dead_code
from .passes.functionalize import remove_mutation
from .passes.in_place import reuse_in_place
from .passes.move import MoveError, move_node
from .passes.pipeline import as_passes, assuming, default_passes, optimize
from .passes.rematerialize import apply_plan
from .passes.rewritten import Change, Pass, Rewritten
from .passes.simplify import simplify_graph
from .passes.tensor_rules.dialects import Dialect, register_dialect
from .passes.tile import tile
from .rules.files import RuleEntry, load_rules, read_entries
from .rules.rule import Rule, RuleError, RuleSet, parse_rules
from .rules.shipped import shipped_rules
from .rules.verification import ContradictionError
from .simplifier.api import explain, simplify
from .simplifier.effort import Effort
from .specialization.api import explain_specializations, simplify_specializations
from .specialization.report import SpecializationChange, SpecializationReport
from .tensors.rule import TensorInstance, TensorRule
from .tensors.shipped import tensor_rules
from .tensors.verification import TensorProof
from .tiling.candidates import Candidate, Candidates
from .tiling.planning import frontier, load_plan, may_tile, plan
from .tiling.regions import TileIndex, TileRegion
from .tiling.search import plan_tiled
from .tiling.tiler import TileableModel, Tiler, plan_again
from .tiling.writer import NodeList, TileWriter, summing_dtype
from .verification import verify
from .workbench.audit import RuleAudit, RuleVerdict, audit_rules, verdicts_on
from .workbench.guards import InferredGuard, infer_guard
from .workbench.lint import RuleLint, lint_rules
from .workbench.progress import with_progress
from .workbench.synthesis import synthesize_rules
