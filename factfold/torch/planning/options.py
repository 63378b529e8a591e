"""The options of planning, and the folder that keeps plans between runs."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeVar

from factfold.ir import FactfoldError, FileError, UsageError, parse_budget
from factfold.rewrite import PlanTree
from factfold.solver import Plan

from ..programs.capture import Capture

Saved = TypeVar("Saved", Plan, PlanTree)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to plan; `compile` describes each field."""

    budget: int | str
    costs: Literal["model", "measured"] = "model"
    time_limit: float | None = None
    work_limit: int | None = None
    seed: int = 0
    cache: str | PathLike[str] | None = None
    progress: Any = None

    def __post_init__(self) -> None:
        parse_budget(self.budget, 0)
        if self.costs not in ("model", "measured"):
            raise UsageError(f"costs must be 'model' or 'measured', not {self.costs!r}")
        if not isinstance(self.cache, str | PathLike | None):
            raise UsageError(f"cache must be the path of a folder, not {self.cache!r}")

    @property
    def budget_bytes(self) -> int | None:
        """The budget, unless it is a share and so depends on the step."""
        is_share = isinstance(self.budget, str) and "%" in self.budget
        return None if is_share else parse_budget(self.budget, 0)

    def cache_file(self, name: str) -> Path:
        """The path of a file in the cache folder, which is made if need be."""
        assert self.cache is not None
        folder = Path(self.cache).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(
                f"{folder}: cannot use it as the cache folder: {error.strerror}"
            ) from error
        return folder / name

    def budget_for(self, capture: Capture) -> int | str:
        """A share limits training only: a lone forward pass keeps nothing that it could drop."""
        return "100%" if self.budget_bytes is None and not capture.tangents else self.budget

    def cached(
        self,
        key: tuple[object, ...],
        load: Callable[[Path], Saved | None],
        make: Callable[[], Saved],
    ) -> Saved:
        """Load what was saved for ``key``, whose first item names its kind; or make and save it."""
        if self.cache is None:
            return make()
        text = repr((key, self.time_limit, self.work_limit, self.seed))
        path = self.cache_file(f"{key[0]}-{hashlib.sha256(text.encode()).hexdigest()[:24]}.json")
        # What is missing, damaged or fails its check is simply made again.
        with suppress(FactfoldError):
            if (saved := load(path)) is not None:
                return saved
        made = make()
        if made.stop_reason != "interrupted":
            made.save(path)
        return made
