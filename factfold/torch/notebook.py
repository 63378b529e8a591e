"""The notebook pages of a step's plans."""

from markupsafe import Markup

from factfold.ir import format_bytes

from ..display.markup import clip, stack
from ..display.pages import page
from ..display.plan_pages import plan_page
from .ranges.report import WORKSPACE_NOTE, RangePlan
from .report import StepPlan


@page.register
def _step_plan(step: StepPlan) -> Markup:
    footprint = format_bytes(sum(step.footprint.values()))
    figures = {"extra FLOPs": f"{step.extra_flops:.2%}", "footprint": footprint}
    return plan_page(step.plan, step.alive_at_peak, figures)


@page.register
def _range_plan(plans: RangePlan) -> Markup:
    return stack(*map(page, plans.trees), clip(plans.gap), WORKSPACE_NOTE)
