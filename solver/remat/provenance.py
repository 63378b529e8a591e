"""What a plan says of its own search, as text and in its file."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from factfold.ir import json_field

from .errors import PlanError
from .search.results import Improvement

_WISHES_SHOWN = 6


def describe_search(
    improvements: Sequence[Improvement], wishes: Sequence[str], covered: Sequence[str]
) -> dict[str, str]:
    """Return a line on each of these that is not empty, by its topic."""
    lines = {}
    if wishes:
        more = len(wishes) - _WISHES_SHOWN
        lines["given"] = ", ".join(wishes[:_WISHES_SHOWN]) + (f" and {more} more" * (more > 0))
    if improvements:
        counts = Counter(each.stage for each in improvements)
        stages = ", ".join(f"{count} by {stage}" for stage, count in counts.items())
        lines["found by"] = f"{improvements[-1].stage} (improvements: {stages})"
    if covered:
        lines["the cheapest of"] = "; and of ".join(covered)
    return lines


def read_search(document: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a plan that its file has from version 2 on."""
    rows = json_field(document, "improvements", list, [])
    if not all(isinstance(row, list) and list(map(type, row)) == [str, int, float] for row in rows):
        raise PlanError("each of the 'improvements' must be [stage, peak, overhead]")
    return {
        "improvements": tuple(Improvement(*row) for row in rows),
        "wishes": tuple(map(str, json_field(document, "wishes", list, []))),
        "covered": tuple(map(str, json_field(document, "covered", list, []))),
    }
