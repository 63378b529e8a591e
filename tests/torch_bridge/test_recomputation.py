"""Recomputation changes nothing."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy
import random

import torch
from torch import nn

from factfold.torch import CompiledStep
from factfold.torch.executable import Executable
from factfold.torch.frontend import Choice
from tests.torch_bridge.support import (
    Formula,
    Loss,
    assert_identical,
    batch,
    planned,
    recomputed,
    stack,
    state_after_step,
)


class Wasteful:
    """A planner that, before each call, repeats a share of the earlier calls that may repeat."""

    def __init__(self, share=1.0):
        self.share = share
        self.random = random.Random(0)

    def __call__(self, capture):
        def choose(inputs):
            step = capture.at(capture.sizes(inputs))
            return Choice(lambda: None, Executable(step, self.schedule(step.graph)))

        return choose

    def schedule(self, graph):
        schedule, repeatable = [], []
        for node in graph.nodes:
            schedule += [name for name in repeatable if self.random.random() < self.share]
            schedule.append(node.name)
            repeatable += [node.name] * node.operator.repeatable
        return schedule


def noisy_model():
    return Loss(*stack(lambda: nn.BatchNorm1d(16), nn.GELU, lambda: nn.Dropout(0.3), depth=3))


def test_plans_are_bit_equal_to_the_traced_graph():
    module, x = noisy_model(), batch(1024)
    traced = torch.compile(copy.deepcopy(module), backend="aot_eager", isolate_recompiles=True)
    wasteful = CompiledStep(copy.deepcopy(module), Wasteful(0.2))
    step = planned(module, "50%")
    for seed in range(3):
        expected = state_after_step(traced, x, seed=seed)
        assert_identical(state_after_step(step, x, seed=seed), expected)
        assert_identical(state_after_step(wasteful, x, seed=seed), expected)
    assert {"aten.native_dropout.default", "aten.native_batch_norm.default"} <= recomputed(step)


def test_batch_norm_statistics_update_once():
    norm = nn.BatchNorm1d(1, momentum=0.5)
    CompiledStep(Loss(norm), Wasteful())(torch.tensor([[6.0], [10.0]])).backward()
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == (4, 1)


def test_a_discarded_mask_is_drawn_again_alike():
    step = CompiledStep(nn.Dropout(0.5), Wasteful())
    x = torch.ones(64, requires_grad=True)
    torch.manual_seed(3)
    y = step(x)
    between = torch.rand(1)
    y.sum().backward()
    state = torch.get_rng_state()
    torch.manual_seed(3)
    assert_identical((x.grad, between), (nn.Dropout(0.5)(x).detach(), torch.rand(1)))
    assert_identical(state, torch.get_rng_state())


def test_a_write_is_repeated_with_the_tensor_that_it_changed():
    def forward(_, x):
        t = x.clone()
        t.add_(3)
        return t * t

    x = torch.tensor(4.0, requires_grad=True)
    loss = CompiledStep(Formula(forward), Wasteful())(x)
    loss.backward()
    assert (loss.item(), x.grad.item()) == (49, 14)


def test_repeats_see_buffers_as_they_were_before_the_step_wrote_them():
    def forward(self, x):
        y = (self.linear(x) + self.average[1:]).sin()
        self.average[1:].lerp_(y.detach().mean(0), 0.5)
        self.steps += 1
        return self.norm(self.norm(self.spectral(y)).cos() + self.average[:-1]).sin().sum()

    module = Formula(
        forward,
        linear=nn.Linear(16, 16),
        norm=nn.BatchNorm1d(16),
        spectral=nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)),
        average=torch.randn(17),
        steps=torch.zeros(()),
    )
    plain, step, x = copy.deepcopy(module), CompiledStep(module, Wasteful(0.3)), batch(8)
    for _ in range(2):
        torch.testing.assert_close(state_after_step(step, x), state_after_step(plain, x))


def test_a_clone_that_changes_nothing_is_dropped():
    plan = planned(Loss(*stack(nn.Tanh, lambda: nn.Dropout(0.0), depth=2)), "100%").prepare(batch())
    assert not any("clone" in node.operator.name for node in plan.plan.graph.nodes)
