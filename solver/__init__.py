"""Answers questions about programs and changes none."""

if __name__ != "factfold.solver":
    raise ImportError("import this layer as factfold.solver, so that no class exists twice")

from typing import TYPE_CHECKING

from factfold.ir import lazy_exports

from .accesses.api import check_statement
from .accesses.report import AccessCheck, DeadCode, StatementReport
from .alias.dag import Element, MemoryDAG, MemoryDAGBuilder, PointsToGraph
from .alias.db import AliasDb
from .alias.intersection import overlap
from .alias.moves import Move
from .alias.views import Overlap, View
from .extraction.api import Extraction, extract
from .extraction.problem import ExtractionProblem, load_egraph
from .limits import Limits, StopReason
from .packing.api import pack
from .packing.buffer import Buffer, Gap, Rectangle
from .packing.csv_file import load_buffers
from .packing.placement import NoPlacementError, Placement
from .parallel import answer_each
from .prover.api import bounds, can_prove, holds_at_every_width, prove, prove_all, to_smtlib
from .prover.batches import confirm_all
from .prover.facts import Facts, notes_on, with_facts
from .prover.incremental import IncrementalProver
from .prover.minimize import minimize
from .prover.readback import Writer
from .prover.results import Interval, Proof, SoundnessError
from .remat.allocations import run_time_symbols
from .remat.constraints import PlanConstraints, UnsatisfiableError, plan_constraints
from .remat.errors import GraphBudgetError, PlanError
from .remat.frontier import Frontier, frontier, frontier_budgets, frontier_of
from .remat.methods import DEFAULT_SECONDS
from .remat.model import MemoryModel, MemoryTrace, as_model
from .remat.plan import Plan, check_plan, load_plan
from .remat.planner import plan
from .remat.provenance import describe_search
from .remat.search.api import lower_bound, minimize_peak, search
from .remat.search.problem import Problem, Task
from .remat.search.restrictions import Wish, granting
from .remat.search.results import Bound, BudgetError, Improvement, SearchProgress, Solution
from .remat.search.simulator import Lifetime, ScheduleError, Usage, lifetimes, simulate
from .remat.sublinear import Sublinear
from .remat.tiling import TiledRegion, Tiling
from .remat.wishes import WishReader, check_cap, with_wishes_listed
from .sampling.values import Point, near_value
from .shapes.peak import FitProof, SymbolicPeak, prove_fits, shape_range, symbolic_peak
from .shapes.ranges import ShapeRange
from .verdicts import Status, Verdict

if TYPE_CHECKING:
    from .prover.tables import draw
    from .sampling.vectors import SampleTable
else:
    __getattr__ = lazy_exports(
        __name__, {".sampling.vectors": ("SampleTable",), ".prover.tables": ("draw",)}
    )
