"""The errors of planning, which speak of nodes and values by name."""

from collections.abc import Sequence

from factfold.ir import FactfoldError

from .search.results import BudgetError


class PlanError(FactfoldError, ValueError):
    """A schedule that breaks a rule or its budget, or a graph whose sizes cannot be known."""


class GraphBudgetError(BudgetError):
    """A BudgetError that names the node (``step``) and the ``values`` that force it."""

    def __init__(self, error: BudgetError, message: str, step: str, values: Sequence[str]) -> None:
        super().__init__(*error.args)
        self.args = (error, message, step, values)
        self.step, self.values = step, tuple(values)

    @classmethod
    def naming(
        cls, error: BudgetError, task_names: Sequence[str], buffer_names: Sequence[str]
    ) -> "GraphBudgetError":
        values = [buffer_names[buffer] for buffer in error.buffers]
        return cls(error, error.describe(task_names, buffer_names), task_names[error.task], values)

    def __str__(self) -> str:
        return str(self.args[1])

    def __repr__(self) -> str:
        return f"GraphBudgetError({str(self)!r})"
