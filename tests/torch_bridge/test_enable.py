"""`enable` keeps the object, and `disable` undoes it."""

import pytest

pytest.importorskip("torch", reason="the torch extra is not installed")

import copy
import inspect
import pickle

import torch
from torch import nn

import factfold as ff
from factfold.torch import disable, enable, step_of
from tests.torch_bridge.support import (
    EFFORT,
    Formula,
    assert_budget_holds,
    assert_identical,
    batch,
    layers,
    mlp,
    planned,
    state_after_step,
)


def test_the_module_stays_itself_and_trains_within_the_budget():
    module, x = mlp(4), batch()
    plain, before, calls = copy.deepcopy(module), set(vars(module)), []
    module.register_forward_hook(lambda *_: calls.append(1))
    assert enable(module, "80%", **EFFORT) is module and type(module) is type(plain)
    assert inspect.signature(module.forward) == inspect.signature(plain.forward)
    assert_identical(state_after_step(module, x), state_after_step(plain, x))
    assert_identical(module.state_dict(), plain.state_dict())
    assert calls == [1]
    module.zero_grad()
    step = step_of(module)
    assert_budget_holds(step, lambda: module.forward(x).backward())
    assert any(name.startswith("layers.") for name in step.plan.alive_at_peak)

    report = step.plan
    with torch.no_grad():
        assert module(batch(3)) > 0 and step.plan.plan is report.plan
    assert disable(disable(module)) is module and set(vars(module)) == before
    with pytest.raises(ff.UsageError, match="not enabled"):
        step_of(module)


def test_copies_are_enabled_with_their_own_parameters():
    module, x = enable(mlp(1), "1MiB"), batch()
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        twin(x).backward()
        assert step_of(twin).plan.budget == 2**20 and twin.layers[0].weight.grad is not None
    assert step_of(module).plan is None and module.layers[0].weight.grad is None


def test_training_that_goes_round_the_enabled_forward_is_warned_of(recwarn):
    module = enable(mlp(1), "1MiB")
    with pytest.warns(UserWarning, match="Loss is being trained without a call of its own"):
        module.layers(batch()).sum().backward()
    module(batch()).backward()
    assert not [each for each in recwarn if "being trained" in str(each.message)]


def test_a_forward_that_is_wrapped_before_or_after():
    module, x = layers(1), batch()
    inner = module.forward
    module.forward = doubled = lambda x: 2 * inner(x)
    enable(enable(module, "1kB"), "1MiB")
    assert_identical(module(x), 2 * inner(x))
    assert disable(module).forward is doubled

    module.forward = torch.autocast("cpu", dtype=torch.bfloat16)(enable(module, "1kB").forward)
    assert disable(module)(x).dtype == torch.bfloat16  # No plan would fit.


def test_assigning_the_forward_of_a_compiled_step_leaves_the_original_alone():
    module = layers(1)
    step = planned(module, "100%")
    step.forward = torch.autocast("cpu", dtype=torch.bfloat16)(step.forward)
    assert (step(batch()).dtype, module(batch()).dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.filterwarnings("ignore:.*its budget does nothing")
def test_an_outer_budget_covers_the_steps_inside():
    a, b = enable(layers(1), "1kB"), planned(layers(1), "1kB")
    step, x = planned(Formula(lambda m, x: m.b(m.a(x)).sum(), a=a, b=b), "100%"), batch()
    step.prepare(x)
    assert_budget_holds(step, lambda: step(x).backward())


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [enable, planned])
def test_torch_compile_around_or_inside_is_said_to_do_nothing(wrap):
    module, x = wrap(mlp(1), "1MiB"), batch()
    with pytest.warns(UserWarning, match="torch.compile around the module does nothing"):
        torch.compile(module, backend="eager")(x).backward()
    assert (step_of(module) if wrap is enable else module).plan is not None
    inside = nn.Sequential(torch.compile(mlp(1), backend="eager"))
    with pytest.warns(UserWarning, match="torch.compile on 0 does nothing"):
        wrap(inside, "1MiB")(x).backward()
    sine = torch.compile(lambda x: x.sin(), backend="eager")
    with pytest.warns(UserWarning, match="torch.compile on <lambda> does nothing"):
        wrap(Formula(lambda _, x: sine(x)), "1MiB")(x)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (torch.sin, "expected a torch.nn.Module"),
        (nn.ModuleList(), "no forward of its own"),
        (planned(nn.Tanh(), 100), "compiled already"),
    ],
)
def test_what_cannot_be_enabled(module, message):
    with pytest.raises(ff.UsageError, match=message):
        enable(module, "1MiB")


def test_disabling_a_shallow_copy_leaves_the_original_enabled():
    module = enable(nn.Linear(16, 16), "1MiB")
    disable(copy.copy(module))
    module(torch.ones(8, 16)).sum().backward()
    assert step_of(module).plan.budget == 2**20
