"""Training PyTorch models within a byte budget, and importing their graphs."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ImportError("factfold.torch needs PyTorch 2.13 or 2.14: pip install torch==2.13.0")

from . import definitions as _definitions  # noqa: F401 (it lets tensor rules match ATen)
from . import notebook as _notebook  # noqa: F401 (it registers its pages)
from .api import backend, compile
from .axes import register_axes
from .errors import CaptureError
from .exporter import to_fx, trace_nodes
from .importer import import_graph
from .in_place import disable, enable, step_of
from .indexing import IndexingReport, simplify_indexing
from .ranges.report import RangePlan
from .report import StepPlan
from .step import CompiledStep

__all__ = [
    "CaptureError",
    "CompiledStep",
    "IndexingReport",
    "RangePlan",
    "StepPlan",
    "backend",
    "compile",
    "disable",
    "enable",
    "import_graph",
    "register_axes",
    "simplify_indexing",
    "step_of",
    "to_fx",
    "trace_nodes",
]
