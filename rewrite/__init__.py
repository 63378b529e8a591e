"""Makes a program from a program."""

if __name__ != "factfold.rewrite":
    raise ImportError("import this layer as factfold.rewrite, so that no class exists twice")

from .parts import *
from .passes import *
from .plan_trees import *
from .plans import *
from .rules import *
from .simplifier import *
from .specialization import *
