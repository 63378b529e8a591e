"""The notebook page of a step's plan."""

from markupsafe import Markup

from ..display.pages import page
from ..display.plan_pages import plan_page
from .planning.report import StepPlan


@page.register
def _step_plan(step: StepPlan) -> Markup:
    return plan_page(step.plan, step.alive_at_peak, {"extra FLOPs": f"{step.extra_flops:.2%}"})
