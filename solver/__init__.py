"""Answers questions about programs and changes none."""

if __name__ != "factfold.solver":
    raise ImportError("import this layer as factfold.solver, so that no class exists twice")

from .alias import *
from .memory import *
from .packing import *
from .peaks import *
from .prover import *
from .search import *
