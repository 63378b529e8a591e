"""Terms as Halide's expressions and back, and Funcs as pipelines that Halide compiles."""

from importlib.util import find_spec as _find_spec

if _find_spec("halide") is None:
    raise ImportError("factfold.halide needs Halide 21: pip install halide==21.0.0")

from .exporter import to_expr
from .importer import from_expr
from .pipeline import Pipeline, to_pipeline

__all__ = ["Pipeline", "from_expr", "to_expr", "to_pipeline"]
