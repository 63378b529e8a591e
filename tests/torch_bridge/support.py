"""Small models and independent measurements for the tests of the PyTorch bridge."""

import copy
import gc
from itertools import accumulate

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile

import factfold.torch

EFFORT = {"work_limit": 100_000}


def planned(module, budget, **options):
    return factfold.torch.compile(module, budget=budget, **EFFORT | options)


def with_twin(module, budget, **options):
    """A planned step, and a plain copy of the module to compare it with."""
    return planned(module, budget, **options), copy.deepcopy(module)


def peak_of(run):
    """The most bytes that the CPU allocator holds for ``run``, by PyTorch's own profiler."""
    gc.disable()
    try:
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            run()
    finally:
        gc.enable()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def assert_budget_holds(step, run):
    peak = peak_of(run)
    assert peak <= step.plan.peak <= step.plan.budget
    assert step.plan.peak <= 1.005 * peak


def state_after_step(module, *inputs, seed=1):
    """The loss, the gradients, the buffers and the generator after one step."""
    torch.manual_seed(seed)
    module.zero_grad()
    loss = module(*inputs)
    loss.backward()
    gradients = [parameter.grad for parameter in module.parameters()]
    return loss.detach(), gradients, list(module.buffers()), torch.get_rng_state()


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def recomputed(step):
    """The operators that the latest plan runs more than once, views aside."""
    plan = step.plan.plan
    nodes = (plan.graph.node(plan.schedule[position]) for position in plan.repeats)
    return {node.operator.name for node in nodes if node.cost.payload}


class Loss(nn.Module):
    """The mean square of what the layers return."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x).square().mean()


class Formula(nn.Module):
    """A function of a module, which holds the given members, and of the inputs."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if type(member) is torch.Tensor:
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def stack(*kinds, depth=4, width=16):
    """``depth`` times a linear layer followed by one layer of each kind."""
    makers = [lambda: nn.Linear(width, width), *kinds]
    return [make() for _ in range(depth) for make in makers]


def mlp(depth=6):
    return Loss(*stack(nn.Tanh, depth=depth))


def batch(rows=256):
    return torch.randn(rows, 16)


def one_step(step, _):
    loss = step(batch()).square().mean()
    loss.backward()
    return loss.detach()


def assert_like_eager(make, run=one_step, budget="80%", **options):
    """What ``run(step, module)`` returns, the gradients and the buffers are those of eager mode."""
    seen = []
    for wrap in (lambda module: module, lambda module: planned(module, budget, **options)):
        torch.manual_seed(0)
        module = make()
        step = wrap(module)
        result = run(step, module)
        gradients = {f"{name}.grad": p.grad for name, p in module.named_parameters()}
        seen.append({"result": result} | gradients | dict(module.named_buffers()))
    torch.testing.assert_close(seen[1], seen[0], rtol=1e-4, atol=1e-5)
    return step


def layers(depth=2, width=16):
    return nn.Sequential(*stack(nn.Tanh, depth=depth, width=width))
