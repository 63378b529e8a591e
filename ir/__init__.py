"""What programs are and mean. No solver is used here."""

if __name__ != "factfold.ir":
    raise ImportError("import this layer as factfold.ir, so that no class exists twice")

from .display import *
from .errors import *
from .files import *
from .funcs import *
from .graphs import *
from .options import *
from .terms import *
from .units import *
