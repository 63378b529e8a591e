"""Do these facts imply that claim? Four tiers: normal form, bounds, sampling and Z3."""

from .entry_points import bounds, can_prove, prove, prove_all, to_smtlib
from .facts import Facts
from .results import Interval, Point, Proof, SoundnessError

__all__ = [
    "Facts",
    "Interval",
    "Point",
    "Proof",
    "SoundnessError",
    "bounds",
    "can_prove",
    "prove",
    "prove_all",
    "to_smtlib",
]
