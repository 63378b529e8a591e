"""What every command shares: exit statuses and printing."""

import json
import sys
from enum import IntEnum


class Exit(IntEnum):
    """Exit statuses. A batch exits with the largest of its lines'."""

    SUCCESS = 0
    NOT_FOUND = 1  # A claim is not proved, or no plan or placement was found.
    BAD_INPUT = 2
    INTERRUPTED = 130


def show(as_json: bool, text: object, fields: object) -> None:
    """Print a result as JSON or as text."""
    print(json.dumps(fields, allow_nan=False) if as_json else text)


def complain(message: object) -> None:
    """Print an error or a note to standard error."""
    print(f"factfold: {message}", file=sys.stderr)
