"""What every command shares: exit statuses and printing."""

import json
import math
import sys
from collections.abc import Mapping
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


def point_for_json(point: Mapping[str, float] | None) -> dict[str, float | str] | None:
    """JSON has no NaN or infinity, so those become text."""
    if point is None:
        return None
    return {name: value if math.isfinite(value) else str(value) for name, value in point.items()}


def complain(message: object) -> None:
    """Print an error or a note to standard error."""
    print(f"factfold: {message}", file=sys.stderr)
