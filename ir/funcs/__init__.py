"""Funcs, their schedules and the ordered specialization tree."""

from .branching import Branching, Specialization, SpecializationFailure
from .definition import Definition, Stage, allows_races, as_box, own_reads
from .func import Func, as_pipeline
from .parser import load_funcs, parse_funcs, parse_printed_funcs, save_funcs
from .schedule import Directive, Loop, StageSchedule, reduction_origins
