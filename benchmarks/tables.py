"""What the benchmarks share: the data folders, and Markdown tables."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

Target = tuple[str, object, bool | None]
"""What is asked, what was measured, and whether that meets it; None is for information."""

_VERDICTS = {True: "met", False: "missed", None: "for information"}


OWN_DATA = Path(__file__).parent / "data"
"""The inputs that this project generated or traced."""


def third_party_data() -> Path | None:
    """The folder that ``FACTFOLD_DATA`` names, as ``scripts/lay_out_data.py`` writes it."""
    named = os.environ.get("FACTFOLD_DATA")
    return Path(named) if named else None


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=third_party_data() or Path("data"),
        help="the folder of third-party data (default: $FACTFOLD_DATA, or else ./data)",
    )


def graph_files(data: Path) -> dict[str, Path]:
    """The project's own graphs and those in ``data``, by name."""
    paths = (path for folder in (data, OWN_DATA) for path in folder.glob("graphs/*.json"))
    return dict(sorted({path.stem: path for path in paths}.items()))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:,}" if type(cell) is int else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def print_targets(targets: Iterable[Target]) -> None:
    rows = [(target, measured, _VERDICTS[met]) for target, measured, met in targets]
    print_table("Targets", ["Target", "Measured", "Verdict"], rows)
