"""The errors of planning, which speak of nodes and values by name."""

from collections.abc import Sequence

from factfold.ir import FactfoldError

from .search.results import BudgetError, NoScheduleError, exact_bytes


class PlanError(FactfoldError, ValueError):
    """A schedule that breaks a rule or its budget, or a graph whose sizes cannot be known."""


class GraphBudgetError(BudgetError):
    """A BudgetError that names the node (``step``) and the ``values`` that force it.

    If wishes are to blame, ``conflict`` names a set of them that is enough to leave no plan.
    """

    def __init__(
        self,
        error: BudgetError,
        message: str,
        step: str,
        values: Sequence[str],
        conflict: Sequence[str] = (),
    ) -> None:
        super().__init__(*error.args)
        self.args = (error, message, step, values, conflict)
        self.step, self.values, self.conflict = step, tuple(values), tuple(conflict)

    def blaming(
        self, conflict: Sequence[str], proved: bool, minimal: bool | None
    ) -> "GraphBudgetError":
        """Return this error with some wishes as its cause. ``minimal`` is None after tiling."""
        error, wishes = self.args[0], " and ".join(conflict)
        is_any_budget = isinstance(error, NoScheduleError)
        room = "any budget" if is_any_budget else exact_bytes(self.budget)
        if proved:
            message = f"no plan fits in {room} with {wishes}, and this is proved."
        else:
            message = f"found no plan that fits in {room} with {wishes}, though it is not proved."
        if minimal is None:
            message += " Under another tiling, fewer wishes or none may be to blame: drop some"
        elif not minimal:
            message += " The search ended before it showed that all of that is to blame: drop some"
        elif len(conflict) == 1:
            message += " That wish alone is enough: drop it"
        else:
            message += " Any fewer of these wishes can be kept: drop one"
        if not is_any_budget:
            message += f", or raise the budget to {exact_bytes(self.smallest_peak)}"
        return GraphBudgetError(error, message, self.step, self.values, conflict)

    def blaming_none(self) -> "GraphBudgetError":
        message = f"{self}. That is with the wishes, but no plan was found without them either"
        return GraphBudgetError(self.args[0], message, self.step, self.values)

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
