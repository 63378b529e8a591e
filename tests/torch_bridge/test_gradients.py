"""Gradients are those of eager mode, or there is an error: never a silent difference."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import itertools

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import factfold as ff
import factfold.torch
from tests.torch_bridge.support import (
    Formula,
    assert_like_eager,
    batch,
    layers,
    one_step,
    peak_of,
    planned,
    recomputed,
    with_twin,
)


def flops_of(run):
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


def test_an_unused_output_costs_no_compute_memory_or_nan():
    def forward(self, x):
        h = self.body(x)
        distances = (h[:8, None] - h[None, :8]).square().sum(-1).sqrt()  # Infinitely steep at 0.
        return h.square().mean(), distances, self.head(h)

    step, plain = with_twin(Formula(forward, body=layers(), head=nn.Linear(16, 256)), "100%")
    x = batch()
    step.prepare(x)
    runs = [lambda model=model: model(x)[0].backward() for model in (step, plain)]
    ours, eager = map(peak_of, runs)
    assert ours <= eager
    assert flops_of(runs[0]) == flops_of(runs[1])
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (step, plain)))
    assert step.head.weight.grad is None


def test_any_choice_of_outputs_gets_eagers_gradients_within_the_budget():
    def forward(self, x):
        h = self.body(x)
        left, right = h.chunk(2, dim=1)
        return left.sin().sum(), right.t().exp(), self.head(h * self.scale) + self.scale

    scale = nn.Parameter(torch.randn(16))
    module = Formula(forward, body=layers(4), head=nn.Linear(16, 16), scale=scale)
    step, plain = with_twin(module, "75%")
    x = batch()
    tangents = [torch.randn_like(output) for output in plain(x)]
    step.prepare(x)
    assert recomputed(step)
    for used in filter(any, itertools.product((0, 1), repeat=3)):

        def train(model, used=used):
            model.zero_grad()
            chosen = (list(itertools.compress(each, used)) for each in (model(x), tangents))
            torch.autograd.backward(*chosen)

        step.zero_grad()
        assert peak_of(lambda: train(step)) <= step.plan.peak
        train(plain)
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (step, plain)))


@pytest.fixture(scope="module")
def chained():
    """A step whose second output is computed from its first, and the plain module."""

    def forward(self, x):
        feature = self.a(x)
        return feature, self.b(feature)

    return with_twin(Formula(forward, a=layers(1), b=layers(1)), "100%")


@pytest.mark.parametrize(
    ("run", "wish"),
    [
        (lambda f, y, _: (f.register_hook(torch.neg), y.sum().backward()), "a hook"),
        (lambda f, y, _: (f.retain_grad(), (y.sum() + f.sum()).backward()), "retain_grad"),
        (lambda f, y, _: y.sum().backward(inputs=[f]), "retain_grad"),
        (lambda f, y, _: torch.autograd.grad(y.sum(), f), "autograd.grad"),
        (lambda f, y, _: torch.autograd.grad(y.sum() + f.sum(), f), "autograd.grad"),
        (lambda f, y, w: torch.autograd.grad(y.sum(), [w, f], allow_unused=True), "autograd.grad"),
    ],
)
def test_the_gradient_between_two_outputs_is_never_shown_in_part(chained, run, wish):
    step, _ = chained
    with pytest.raises(ff.UsageError, match=f"{wish} on the output of shape .256, 16."):
        run(*step(batch()), step.a[0].weight)


def test_a_hook_is_noticed_after_its_tensor_is_gone(chained):
    feature, out = chained[0](batch())
    feature.register_hook(torch.neg)
    del feature
    with pytest.raises(ff.UsageError, match="a hook"):
        out.sum().backward()


@pytest.mark.parametrize(
    "run",
    [
        lambda f, y, _: (f.register_hook(torch.neg), f.square().sum().backward())[1],
        lambda f, y, _: (y.register_hook(torch.neg), (y.sum() + f.sum()).backward())[1],
        lambda f, y, w: torch.autograd.grad(y.sum(), [w, y]),
        lambda f, y, w: torch.autograd.grad(y.sum() + f.square().sum(), w),
        lambda f, y, _: torch.autograd.grad(f.square().sum(), f),
        lambda f, y, w: y.sum().backward(inputs=[w]),
    ],
)
def test_what_needs_no_inner_gradient_works(chained, run):
    x, seen = batch(), []
    for model in chained:
        model.zero_grad()
        seen.append((run(*model(x), model.a[0].weight), [p.grad for p in model.parameters()]))
    torch.testing.assert_close(*seen)


def test_an_activation_that_a_forward_hook_keeps_is_an_output_too():
    module, kept = layers(), []
    module[1].register_forward_hook(lambda _module, _inputs, output: kept.append(output))
    out = planned(module, "100%")(batch())
    kept[0].retain_grad()
    with pytest.raises(ff.UsageError, match="retain_grad"):
        out.sum().backward()


def test_global_hooks_that_come_and_go():
    def triple(module, _, output):
        return output * 3 if isinstance(module, nn.Tanh) else None

    def run(step, module):
        losses = [one_step(step, module)]
        with nn.modules.module.register_module_forward_hook(triple):
            losses.append(one_step(step, module))
        with nn.modules.module.register_module_forward_hook(lambda *args: 2 * args[2]):
            losses.append(one_step(step, module))
        return [*losses, one_step(step, module)]

    assert_like_eager(lambda: layers(1), run, "100%")


@pytest.mark.parametrize(
    ("rows", "change"),
    [(1, lambda shift: shift.data.add_(1)), (1000, lambda shift: shift.add_(1))],
    ids=["copied", "too large to copy"],
)
def test_a_buffer_changed_between_forward_and_backward(rows, change):
    def make():
        return Formula(
            lambda self, x: self.body(x + self.shift[:256]),
            body=layers(6),
            shift=torch.ones(rows, 16),
        )

    def run(step, module):
        loss = step(torch.randn(256, 1)).sum()
        change(module.shift)
        loss.backward()

    step = assert_like_eager(make, run, "min", tile=False)
    assert ("aten.add.Tensor" in recomputed(step)) == (rows == 1)


def test_an_argument_and_a_frozen_parameter_changed_between_forward_and_backward():
    def make():
        shift = nn.Parameter(torch.ones(16), requires_grad=False)
        return Formula(lambda m, x: m.body(x + m.shift), body=layers(6), shift=shift)

    def run(step, module):
        loss = step(x := torch.randn(256, 1)).sum()
        x.data.add_(1)
        module.shift.data.add_(1)
        loss.backward()

    assert "aten.add.Tensor" in recomputed(assert_like_eager(make, run, "65%"))


def test_batch_norm_is_rematerialized_after_a_later_call_has_updated_it():
    def run(step, _):
        for loss in [step(batch()).sum() for _ in range(2)]:
            loss.backward()

    step = assert_like_eager(
        lambda: nn.Sequential(layers(), nn.BatchNorm1d(16), layers(4)), run, "75%"
    )
    assert "aten.native_batch_norm.default" in recomputed(step)


def test_accumulating_needs_no_more_than_eager():
    step, plain = with_twin(layers(4, 256), "100%")
    x = torch.randn(32, 256)
    runs = [lambda model=model: model(x).square().mean().backward() for model in (step, plain)]
    for run in runs:
        run()
    ours, eager = map(peak_of, runs)
    assert ours <= 1.1 * eager < step.plan.peak / 2


def test_hooks_fire_as_gradients_are_finished_and_may_update_their_weight():
    def run(step, module):
        def update(parameter):
            waiting.append(sum(p.grad is None for p in module.parameters()))
            parameter.detach().sub_(parameter.grad, alpha=10)

        waiting = []
        for parameter in module.parameters():
            parameter.register_post_accumulate_grad_hook(update)
        one_step(step, module)
        return waiting, [parameter.detach() for parameter in module.parameters()]

    step = assert_like_eager(lambda: layers(6), run, "62%")
    assert "aten.addmm.default" in recomputed(step)


def test_a_hook_that_changes_another_weight_too_early_is_an_error():
    module = layers()
    module[2].weight.register_hook(lambda g: (module[0].weight.detach().zero_(), g)[1])
    with pytest.raises(ff.UsageError, match=r"0\.weight was changed in place"):
        planned(module, "100%")(batch().requires_grad_()).sum().backward()


def test_named_outputs_keep_their_container_and_an_error_suggests_them():
    def forward(self, x):
        logits = self.head(x)
        return {"loss": logits.square().mean(), "logits": logits.exp()}

    module, x = Formula(forward, head=nn.Linear(16, 256)), batch()
    step = planned(module, "100%", outputs=["loss"])
    assert list(step(x)) == ["loss"]
    with pytest.raises(ff.BudgetError, match=r'outputs=\["loss"\]'):
        planned(module, step.plan.peak, tile=False)(x)
    with pytest.raises(ff.UsageError, match=r"has only \['loss', 'logits'\]"):
        planned(module, "100%", outputs=["los"])(x)
    with pytest.raises(ff.UsageError, match="cannot take outputs="):
        factfold.torch.backend("100%", outputs=["loss"])
