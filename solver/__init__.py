"""Answers questions about programs and changes none."""

if __name__ != "factfold.solver":
    raise ImportError("import this layer as factfold.solver, so that no class exists twice")

from .alias.dag import Element, MemoryDAG, MemoryDAGBuilder, PointsToGraph
from .alias.db import AliasDb
from .alias.intersection import overlap
from .alias.moves import Move
from .alias.views import Overlap, View
from .memory.errors import GraphBudgetError, PlanError
from .memory.frontiers import Frontier, frontier
from .memory.model import MemoryModel
from .memory.plan_files import load_plan
from .memory.planner import plan
from .memory.plans import Plan, check_plan
from .memory.sublinear import Sublinear
from .packing.api import pack
from .packing.buffer import Buffer
from .packing.csv_file import load_buffers
from .packing.placement import NoPlacementError, Placement
from .peaks.peak import FitProof, SymbolicPeak
from .peaks.plans import prove_fits, shape_range, symbolic_peak
from .peaks.ranges import ShapeRange
from .prover.entry_points import bounds, can_prove, prove, prove_all, to_smtlib
from .prover.facts import Facts
from .prover.results import Interval, Point, Proof, SoundnessError
from .search.api import lower_bound, minimize_peak, search
from .search.problem import Problem, Task
from .search.results import Bound, BudgetError, SearchProgress, Solution
from .search.simulator import Lifetime, ScheduleError, Usage, lifetimes, simulate
