"""What the demo saw."""

from dataclasses import asdict, dataclass
from textwrap import indent
from typing import Any

from factfold.ir import format_bytes


@dataclass(frozen=True)
class DemoStage:
    """What one stage did: in words, and as plain data."""

    name: str
    headline: str
    lines: list[str]
    data: dict[str, Any]


@dataclass(frozen=True)
class DemoReport:
    """The stages in order. ``peak_after`` is measured on the arrays of the planned run."""

    stages: list[DemoStage]
    peak_before: int
    peak_after: int
    results_equal: bool

    def as_dict(self) -> dict[str, Any]:
        """Return it as data that ``json`` can write."""
        stages = {stage.name: stage.data for stage in self.stages}
        return asdict(self) | {"stages": stages}

    def __str__(self) -> str:
        sections = [
            f"{number}. {stage.name}: {stage.headline}\n" + indent("\n".join(stage.lines), "   ")
            for number, stage in enumerate(self.stages, start=1)
        ]
        verdict = "equal" if self.results_equal else "DIFFER FROM"
        summary = (
            f"Peak memory: {format_bytes(self.peak_before)} before, "
            f"{format_bytes(self.peak_after)} after.\n"
            f"The results {verdict} the unoptimized run's, bit for bit where nothing is tiled."
        )
        return "\n\n".join([*sections, summary])
