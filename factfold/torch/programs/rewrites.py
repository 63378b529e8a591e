"""Rewrites that make a traced step safe to recompute, and its memory foreseeable."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..private.modes import real_tensors
from ..private.operators import FUNCTIONAL_BATCH_NORM
from . import runtime
from .program import Call, Layout, Program, Ref, references
from .reader import layout_of

aten = torch.ops.aten


def drop_needless_copies(program: Program, results: Sequence[Any]) -> Program:
    """Read the original instead of a ``detach``, or of a ``clone`` that changes no layout.

    Tracing turns ``dropout(p=0)`` into such a clone. Copies of inputs and copies among
    ``results`` stay, since the caller may write to either side.
    """
    visible = {program.owner(name) for name in references(results)}
    originals: dict[str, str] = {}
    for call in program.calls:
        if call.target in (aten.detach.default, aten.alias.default) or (
            call.target is aten.clone.default
            and call.name not in visible
            and program.owner(call.inputs[0]) in program.producers
            and program.layouts[call.name].matches(program.layouts[call.inputs[0]])
        ):
            originals[call.name] = originals.get(call.inputs[0], call.inputs[0])
    calls = [_reading(call, originals) for call in program.calls if call.name not in originals]
    return replace(
        program,
        calls=tuple(calls),
        outputs=tuple(_renamed(output, originals) for output in program.outputs),
        bases={name: originals.get(base, base) for name, base in program.bases.items()},
    )


def update_statistics_once(program: Program) -> Program:
    """Let batch norm update its running statistics in place, on its first run only.

    In training they affect nothing else, so a repeat and the backward pass go without them.
    """
    calls = [_without_unused_statistics(call) for call in program.calls]
    readers = Counter([name for call in calls for name in call.inputs])
    readers.update(references(program.outputs))
    stores = {call.args[:2]: call.name for call in calls if call.target is aten.copy_.default}
    absorbed: set[str] = set()
    for position, call in enumerate(calls):
        if call.target is not FUNCTIONAL_BATCH_NORM or not call.args[5]:
            continue
        updates = list(zip(call.args[3:5], map(Ref, call.results[3:]), strict=True))
        if all(
            (old, new) in stores and (readers[old.name], readers[new.name]) == (2, 1)
            for old, new in updates
        ) and not any(readers[stores[update]] for update in updates):
            absorbed.update(stores[update] for update in updates)
            calls[position] = replace(
                call,
                target=aten.native_batch_norm.default,
                outputs=call.outputs[:3],
                first_run_only=frozenset(references(call.args[3:5])),
            )
    return replace(program, calls=tuple(call for call in calls if call.name not in absorbed))


def _without_unused_statistics(call: Call) -> Call:
    if call.target is aten.native_batch_norm_backward.default and call.args[7]:
        return replace(call, args=(*call.args[:3], None, None, *call.args[5:]))
    return call


def isolate_writes(program: Program) -> Program:
    """Read a copy of each input that the step overwrites, so that a repeat sees the old value.

    No call can then observe a write, which becomes a plain side effect.
    """
    snapshots = {name: f"{name}.old" for name in _read_beyond_update(program)}
    layouts, bases, calls = dict(program.layouts), dict(program.bases), []
    for name, old in snapshots.items():
        layouts[old] = layouts[name]
        calls.append(Call(old, runtime.copy_storage, (Ref(name),), {}, (old,), repeatable=False))
    for call in program.calls:
        others = {name: old for name, old in snapshots.items() if name not in call.writes}
        bases |= {name: others[bases[name]] for name in call.results if bases.get(name) in others}
        call = _reading(call, others)
        if call.writes:
            after = tuple(snapshots[name] for name in call.writes if name in snapshots)
            call = replace(call, writes=(), side_effect=True, after=after)
        calls.append(call)
    return replace(program, calls=tuple(calls), layouts=layouts, bases=bases)


def _read_beyond_update(program: Program) -> list[str]:
    """The written inputs whose old value serves for more than computing their new one."""
    readers: dict[str, list[Call]] = {}
    for call in program.calls:
        for name in call.inputs:
            readers.setdefault(name, []).append(call)
    returned = set(references(program.outputs))

    def only_updates(call: Call, name: str) -> bool:
        later = [reader for result in call.results for reader in readers.get(result, ())]
        feeds_write = bool(later) and all(name in reader.writes for reader in later)
        return name in call.writes or (feeds_write and returned.isdisjoint(call.results))

    written = dict.fromkeys(name for call in program.calls for name in call.writes)
    return [name for name in written if not all(only_updates(c, name) for c in readers[name])]


def save_generator_states(program: Program) -> Program:
    """Put before each random call one that saves the generator's state, to be replayed from."""
    layouts, calls = dict(program.layouts), []
    previous: tuple[str, ...] = ()
    for call in program.calls:
        if call.random:
            device, state = call.device(layouts), f"{call.name}.state"
            layouts[state] = _state_layout(device)
            save = Call(state, runtime.generator_state, (device,), {}, (state,), after=previous)
            calls.append(
                replace(
                    save,
                    module=call.module,
                    repeatable=False,
                    traced_in_backward=call.traced_in_backward,
                )
            )
            call, previous = replace(call, generator_state=state), (call.name,)
        calls.append(call)
    return replace(program, calls=tuple(calls), layouts=layouts)


def _state_layout(device: torch.device) -> Layout:
    with real_tensors():
        return layout_of(runtime.generator_state(device))


def copy_outputs(program: Program, wanted: Mapping[int, Layout]) -> Program:
    """Return, at each position of ``wanted``, a copy in that layout of what was returned."""
    layouts, outputs = dict(program.layouts), list(program.outputs)
    following: dict[str | None, list[Call]] = {}
    for position, layout in wanted.items():
        source = outputs[position]
        name = f"{source.name}.copy{position}"
        producer = program.producers.get(source.name)
        args, module = (source, layout.order), producer.module if producer else ""
        copy = Call(name, runtime.copy_in_order, args, {}, (name,), module=module)
        following.setdefault(producer.name if producer else None, []).append(copy)
        layouts[name], outputs[position] = layout, Ref(name)
    calls = [each for call in program.calls for each in (call, *following.get(call.name, ()))]
    calls += following.get(None, ())
    return replace(program, calls=tuple(calls), outputs=tuple(outputs), layouts=layouts)


def scalar_results(program: Program, result_count: int) -> dict[int, Layout]:
    """The results to copy because a kernel such as ``mse_loss`` leaves them in a large buffer."""
    return {
        position: program.layouts[result.name].packed()
        for position, result in enumerate(program.outputs[:result_count])
        if isinstance(result, Ref)
        and result.name in program.producers
        and result.name not in program.bases
        and not program.layouts[result.name].shape
    }


def unfit_gradients(program: Program, result_count: int) -> dict[int, Layout]:
    """The gradients that autograd would copy, outside the plan, on storing them in ``.grad``.

    It takes over only a tensor that nothing else refers to, laid out like the parameter.
    """
    taken = {program.owner(name) for name in references(program.outputs[:result_count])}
    unfit = {}
    for position, gradient in enumerate(program.outputs[result_count:], result_count):
        if gradient is None:
            continue
        layout = _gradient_layout(program.layouts[program.inputs[position - result_count].name])
        owner = program.owner(gradient.name)
        is_free = owner in program.producers and owner not in taken
        if is_free and layout.matches(program.layouts[gradient.name]):
            taken.add(owner)
        else:
            unfit[position] = layout
    return unfit


def _gradient_layout(parameter: Layout) -> Layout:
    packed = parameter.packed()
    if packed.has_strides_of(parameter):
        return packed
    return replace(parameter, order=tuple(range(len(parameter.shape)))).packed()


def _renamed(argument: Any, names: Mapping[str, str]) -> Any:
    is_renamed = isinstance(argument, Ref) and argument.name in names
    return Ref(names[argument.name]) if is_renamed else argument


def _reading(call: Call, names: Mapping[str, str]) -> Call:
    if names.keys().isdisjoint(call.inputs):
        return call
    return call.map_arguments(lambda argument: _renamed(argument, names))
