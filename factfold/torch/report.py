"""What a user learns about the plan of a step."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from torch import nn

from factfold.ir import Displayable, Node, Term, Value, evaluate, format_bytes
from factfold.solver import GraphBudgetError, Plan

from .capture import Step
from .measuring import AtShape, library_bytes
from .tensors import tensor_type_of

_MODULES_SHOWN = 5
_WORKSPACE = "(workspace)"
_STATE = "optimizer state"


@dataclass(frozen=True, repr=False)
class StepPlan(Displayable):
    """The plan of one step at one input shape.

    ``plan`` is the planner's own result, with the graph, the schedule and the memory at each step.
    ``alive_at_peak`` gives the bytes at the peak by the module that made them, largest first. A
    gradient is listed under its parameter, as in ``"head.weight.grad"``. ``footprint`` gives all
    the bytes that training needs: the budget, and what lies outside it.
    """

    plan: Plan
    flops: int  # Of the step without recomputation.
    recomputed_flops: int
    alive_at_peak: Mapping[str, int]
    footprint: Mapping[str, int] = field(default_factory=dict)

    @property
    def peak(self) -> int:
        """The most bytes that the step will hold at once."""
        return self.plan.peak

    @property
    def budget(self) -> int:
        """The budget in bytes."""
        return self.plan.budget

    @property
    def unplanned_peak(self) -> int:
        """The peak of the traced step without recomputation or reordering."""
        return self.plan.unplanned_peak

    @property
    def overhead(self) -> float:
        """Extra compute, as a fraction of the step's cost."""
        return self.plan.overhead

    @property
    def lower_bound(self) -> float:
        """An overhead that no plan within the budget can be below."""
        return self.plan.lower_bound

    @property
    def extra_flops(self) -> float:
        """Recomputed FLOPs, as a fraction of the step's."""
        return self.recomputed_flops / self.flops if self.flops else 0.0

    def __repr__(self) -> str:
        return f"<StepPlan: peak {format_bytes(self.peak)}, {self.overhead:.1%} extra compute>"

    def __str__(self) -> str:
        largest = list(self.alive_at_peak.items())[:_MODULES_SHOWN]
        parts = " + ".join(f"{part} {format_bytes(size)}" for part, size in self.footprint.items())
        unknown = "" if _STATE in self.footprint else ", and the optimizer's state"
        tiling = self.plan.tiling
        scope = (" with this tiling" if tiling.rewritten else " without tiling") if tiling else ""
        return "\n".join(
            [
                f"peak {format_bytes(self.peak)} of {format_bytes(self.budget)} "
                f"(unplanned: {format_bytes(self.unplanned_peak)})",
                f"extra compute {self.overhead:.2%} (no plan{scope} is below "
                f"{self.lower_bound:.2%}), extra FLOPs {self.extra_flops:.2%}",
                *([str(tiling)] if tiling else []),
                f"footprint {format_bytes(sum(self.footprint.values()))}: {parts}{unknown}",
                "largest at the peak:",
                *(f"  {format_bytes(size):>11}  {module}" for module, size in largest),
            ]
        )


def describe_plan(plan: Plan, step: Step) -> StepPlan:
    """The report for a plan of a step's graph."""
    runs, labels = Counter(plan.schedule), tensor_labels(step)
    flops = {node.name: flops_of(node, plan.shape) for node in step.graph.nodes}
    alive: Counter[str] = Counter()
    for name, size in plan.alive_at_peak.items():
        alive[labels.get(name, _WORKSPACE)] += size
    alive[_WORKSPACE] += plan.peak - alive.total()
    state = {_STATE: sum(each.state for _, each in step.updates.memory)} if step.updates else {}
    # The forward and the backward pass run in a thread each, and each thread has its own.
    kept = 2 * sum(library_bytes[device] for device in {node.device for node in step.graph.nodes})
    libraries = {"kernel libraries": kept} if kept else {}
    return StepPlan(
        plan=plan,
        flops=sum(flops.values()),
        recomputed_flops=sum(count * (runs[name] - 1) for name, count in flops.items()),
        alive_at_peak=dict((+alive).most_common()),
        footprint=state | libraries | {"budget": plan.budget},
    )


def with_footprint_of(module: nn.Module, plan: StepPlan) -> StepPlan:
    """The report, with the module's own tensors in its footprint."""
    parameters = sum(parameter.nbytes for parameter in module.parameters())
    buffers = sum(buffer.nbytes for buffer in module.buffers())
    own = {"parameters": parameters} | ({"buffers": buffers} if buffers else {})
    return replace(plan, footprint={**own, **plan.footprint})


def flops_of(node: Node, shape: Mapping[str, int]) -> int:
    """The FLOPs of one run of a node, as PyTorch counts them."""
    flops = node.attributes.get("flops", 0)
    return int(evaluate(flops, shape, overflow="exact") if isinstance(flops, Term) else flops)


def tensor_labels(step: Step) -> dict[str, str]:
    """For each computed tensor, the module or the gradient that it belongs to."""
    nodes = [node for node in step.graph.nodes if not node.operator.external]
    labels = {v.name: n.attributes["module"] or "(top level)" for n in nodes for v in n.outputs}
    for name, gradient in zip(step.input_names, step.gradients, strict=False):
        if gradient is not None:
            labels[step.owners[gradient.name]] = f"{name}.grad"
    return labels


@contextmanager
def suggesting_outputs(step: Step, shape: Mapping[str, int] | None) -> Iterator[None]:
    """Add to a budget error that outputs beside the loss are to blame, if they are."""
    try:
        yield
    except GraphBudgetError as error:
        results = {n: r for n, r in enumerate(step.results) if isinstance(r, Value)}
        at = AtShape(shape or {})
        sizes = {
            n: at.size(tensor_type_of(result).nbytes) * (1 + (n in step.tangents))
            for n, result in results.items()
            if result.shape
        }
        # They may also be what keeps the largest tensors from being tiled.
        enough = min(error.smallest_peak - error.budget, error.smallest_peak // 4)
        if len(results) < 2 or not step.tangents or sum(sizes.values()) < max(enough, 1):
            raise
        largest = results[max(sizes, key=sizes.__getitem__)]
        message = (
            f"{error}.\nThe module's outputs, with room for their gradients, hold "
            f"{format_bytes(sum(sizes.values()))} until the backward pass ends; the largest comes "
            f"from {tensor_labels(step).get(largest.name, 'the inputs')}. If some are unused, name "
            'or number the others, as in outputs=["loss"]'
        )
        cause, _, *rest = error.args
        raise GraphBudgetError(cause, message, *rest) from None
