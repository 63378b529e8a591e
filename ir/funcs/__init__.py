"""Funcs, their schedules and the ordered specialization tree."""

from .branching import Branching, Specialization, SpecializationFailure
from .definition import Definition, Stage
from .func import Func
from .parser import load_funcs, parse_funcs, save_funcs
from .pipeline import as_pipeline

__all__ = [
    "Branching",
    "Definition",
    "Func",
    "Specialization",
    "SpecializationFailure",
    "Stage",
    "as_pipeline",
    "load_funcs",
    "parse_funcs",
    "save_funcs",
]
