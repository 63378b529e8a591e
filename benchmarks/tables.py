"""What the benchmarks share: the data folder, its checker, and Markdown tables."""

import argparse
import runpy
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

Target = tuple[str, object, bool | None]
"""What is asked, what was measured, and whether that meets it; None is for information."""

_VERDICTS = {True: "met", False: "missed", None: "for information"}


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))


def schedule_checker(data: Path) -> Callable[..., dict[str, Any]]:
    """The independent simulator that comes with the data."""
    return runpy.run_path(str(data.parent / "tools/check_schedule.py"))["simulate"]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:,}" if type(cell) is int else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def print_targets(targets: Iterable[Target]) -> None:
    rows = [(target, measured, _VERDICTS[met]) for target, measured, met in targets]
    print_table("Targets", ["Target", "Measured", "Verdict"], rows)
