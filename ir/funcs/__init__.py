"""Funcs, their schedules and the ordered specialization tree."""

from .branching import Branching, Specialization, SpecializationFailure
from .definition import Definition, Stage
from .func import Func, as_pipeline
from .parser import load_funcs, parse_funcs, parse_printed_funcs, save_funcs
from .schedule import StageSchedule
