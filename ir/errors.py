"""The errors that every layer shares. Each message says where, what and how to fix it."""

import sys
import warnings


class FactfoldError(Exception):
    """The base of every error that factfold raises."""


class UsageError(FactfoldError, ValueError):
    """An argument that the call cannot accept."""


class ParseError(FactfoldError, ValueError):
    """Text that is not in the expected syntax."""


class SortError(FactfoldError, TypeError):
    """Operands of the wrong type, or one name with two types."""


class EvaluationError(FactfoldError, ArithmeticError):
    """A missing input, an overflow, or an operation whose result is undefined."""


class FileError(FactfoldError):
    """A file that cannot be read or written, or whose contents are not valid."""


class LimitError(FactfoldError):
    """Input beyond a documented limit on size, nesting or constant width."""


class NotFoundError(FactfoldError):
    """The input was valid, but a search found no plan or placement for it."""


def warn(message: str) -> None:
    """Issue a ``UserWarning`` at the line that called into factfold."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("factfold."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
