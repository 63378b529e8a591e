"""Modules that need care to capture or measure, and short errors for the rest."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import torch
from torch import nn
from torch.export import Dim
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from factfold.torch import CaptureError
from factfold.torch.private import warn_if_untested
from tests.torch_bridge.support import (
    Formula,
    assert_like_eager,
    batch,
    layers,
    one_step,
    peak_of,
    planned,
)


@torch.library.custom_op("factfold_tests::shuffle", mutates_args=())
def shuffle(x: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    if len(order.unique()) != len(order):
        raise ValueError("not a permutation")
    return x[order]


shuffle.register_fake(lambda x, _: torch.empty_like(x))
shuffle.register_autograd(
    lambda ctx, gradient: (shuffle(gradient, ctx.saved_tensors[0].argsort()), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)

MASK = (torch.arange(256) < 4)[:, None].expand(256, 16)
COUNTS = torch.tensor([1, 250, 5])


def penalty(self, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(self.body(x).sum(), x, create_graph=True)[0]


def checkpoint_with_a_side_effect(self, x):
    def block(x):
        self.rows = len(x)
        return self.body(x)

    return checkpoint(block, x, use_reentrant=False)


FORMULAS = {
    "masked_scatter": lambda m, x: x.masked_scatter(MASK, m.body(x[:4])),
    "repeat_interleave": lambda m, x: m.body(x[:3]).repeat_interleave(COUNTS, 0, output_size=256),
    "segment_reduce": lambda m, x: torch.segment_reduce(m.body(x), "sum", lengths=COUNTS),
    "custom operator": lambda m, x: shuffle(m.body(x), x[:, 0].argsort()),
    "a leaf inside": lambda m, x: m.body((x * 2).requires_grad_()),
    "segments": lambda m, x: checkpoint_sequential(m.body, 2, x, use_reentrant=False),
    "gradient penalty": penalty,
    "checkpoint": checkpoint_with_a_side_effect,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_it_is_captured_and_measured(name):
    def make():
        return Formula(lambda m, x: FORMULAS[name](m, x).square().mean(), body=layers(1))

    step, x = assert_like_eager(make, budget="100%"), batch()
    step.zero_grad()
    assert peak_of(lambda: step(x).backward()) <= step.plan.peak


def test_batch_norm_with_a_cumulative_average():
    def run(step, module):
        losses = [one_step(step, module) for _ in range(3)]
        module[1].momentum = 0.9
        return [*losses, one_step(step, module)]

    assert_like_eager(
        lambda: nn.Sequential(layers(), nn.BatchNorm1d(16, momentum=None)), run, "90%"
    )


def test_grouped_products_count_as_flops():
    def forward(self, x, ends):
        return nn.functional.grouped_mm(x, self.experts, offs=ends).square().mean()

    module = Formula(forward, experts=nn.Parameter(torch.randn(4, 16, 32).bfloat16()))
    x, ends = batch().bfloat16().requires_grad_(), torch.tensor([16, 64, 64, 256]).int()
    step = planned(module, "100%")
    assert step.prepare(x, ends).flops == 3 * 2 * 256 * 16 * 32
    assert peak_of(lambda: step(x, ends).backward()) <= step.plan.peak


def test_a_dim_may_have_the_name_of_an_operator():
    step = planned(nn.Linear(8, 8), "1GiB", dynamic_shapes=({0: Dim("t", min=2, max=64)},))
    assert step(torch.ones(5, 8)).shape == (5, 8)


SOURCE = torch.Generator()


@pytest.mark.parametrize(
    ("function", "way_out"),
    [
        (lambda m, x: m.body(x) if x.isfinite().all() else x, "torch.where"),
        (lambda m, x: m.body(x + torch.randn(x.shape, generator=SOURCE)), "default generator"),
        (lambda m, x: print(x) or m.body(x), "print it after"),
        (lambda m, x: m.body(x)[x > 0], "torch.where"),
        (lambda m, x: m.body(x.t()), "plain module"),
    ],
)
def test_a_refusal_is_short_and_gives_the_line_and_a_way_out(function, way_out):
    with pytest.raises(CaptureError, match=way_out) as caught:
        planned(Formula(function, body=layers(1)), "1MiB")(batch())
    text = str(caught.value)
    assert len(text.splitlines()) <= 10
    assert f'{__file__}", line {function.__code__.co_firstlineno},' in text
    assert "data-dependent shape" in text or "Dynamo" in str(type(caught.value.__cause__).mro())


def test_a_backward_hook_and_an_escaping_leaf_are_refused():
    module = layers(1)
    module[0].register_full_backward_pre_hook(lambda _, gradients: (gradients[0] * 3,))
    with pytest.raises(CaptureError, match="0 has a backward hook"):
        planned(module, "1MiB")(batch())

    def saliency(self, x):
        leaf = (x * 2).requires_grad_()
        return self.body(leaf), leaf

    with pytest.raises(CaptureError, match="requires_grad_"):
        planned(Formula(saliency, body=layers(1)), "1MiB")(batch())


def test_an_untested_version_of_pytorch_is_warned_of(recwarn):
    warn_if_untested("2.14.1+cpu")
    assert not recwarn
    with pytest.warns(UserWarning, match="not 2.15.0"):
        warn_if_untested("2.15.0")
