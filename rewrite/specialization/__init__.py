"""The pass that prunes, promotes and folds specializations."""

from .entry_points import explain_specializations, simplify_specializations
from .report import SpecializationChange, SpecializationReport

__all__ = [
    "SpecializationChange",
    "SpecializationReport",
    "explain_specializations",
    "simplify_specializations",
]
