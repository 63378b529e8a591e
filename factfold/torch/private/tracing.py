"""What tracing and the dispatcher know: schemas, traced values, symbolic sizes and allocations."""

from __future__ import annotations

import gc
import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental import symbolic_shapes
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._sympy.printers import PythonPrinter

FUNCTIONAL_BATCH_NORM = torch.ops.aten._native_batch_norm_legit_functional.default
UNSAFE_VIEW = torch.ops.aten._unsafe_view.default


class Parameter(NamedTuple):
    """One argument in an operator's schema."""

    name: str
    is_tensor: bool
    is_tensor_list: bool
    is_keyword_only: bool


def is_operator(target: Any) -> bool:
    """Whether this is one overload of an operator, and so has a schema."""
    return isinstance(target, torch._ops.OpOverload)


def operator_of(named: Any) -> Any:
    """The overload that an overload, an entry of ``torch.ops`` or a ``custom_op`` stands for."""
    if isinstance(named, torch._ops.OpOverloadPacket):
        return getattr(named, "default", None)
    found = getattr(named, "_opoverload", named)
    return found if is_operator(found) else None


@cache
def parameters_of(target: Any) -> tuple[Parameter, ...]:
    """The arguments that ``target`` declares; none if it has no schema."""
    tensors, lists = ("Tensor", "Optional[Tensor]"), ("List[Tensor]", "List[Optional[Tensor]]")
    return tuple(
        Parameter(a.name, str(a.type) in tensors, str(a.type) in lists, a.kwarg_only)
        for a in (target._schema.arguments if is_operator(target) else ())
    )


def in_schema_order(target: Any, args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The same arguments, with the keywords in the order in which they are declared."""
    declared = (p.name for p in parameters_of(target) if p.name in kwargs)
    return args, dict.fromkeys(declared) | dict(kwargs)


class FakeWorld:
    """A place for fake tensors, whose symbolic sizes have no example values."""

    def __init__(self) -> None:
        self._environment = symbolic_shapes.ShapeEnv()
        self._mode = FakeTensorMode(shape_env=self._environment)

    @contextmanager
    def entered(self) -> Iterator[None]:
        with (
            _disable_current_modes(),
            torch._C._DisableAutocast(),
            torch.no_grad(),
            enable_python_dispatcher(),
            self._mode,
        ):
            yield

    def new_size(self) -> torch.SymInt:
        """A size of 2 or more, as those of a trace are."""
        with self._environment.ignore_fresh_unbacked_symbols():
            size = self._environment.create_unbacked_symint()
        torch._check(size >= 2)  # type: ignore[no-untyped-call]
        return size


def observing_operators(
    observe: Callable[[Any, Any, Any, Any], None],
) -> AbstractContextManager[Any]:
    """Call ``observe(operator, args, kwargs, result)`` after each operator that runs."""

    class Observer(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            if func.namespace != "prim":
                observe(func, args, kwargs or {}, result)
            return result

    return Observer()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Schema:
    """What an operator's declaration says about one call of it."""

    arguments: Mapping[str, Any]
    written: tuple[Any, ...]
    random: bool


def schema_of(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Schema | None:
    """The declaration of ``target`` bound to these arguments, or None if it has none."""
    if not is_operator(target):
        return None
    declared = target._schema.arguments
    bound = {a.name: a.default_value for a in declared if a.has_default_value()}
    bound |= {a.name: value for a, value in zip(declared, args, strict=False)} | dict(kwargs)
    written = tuple(bound.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write)
    return Schema(bound, written, torch.Tag.nondeterministic_seeded in target.tags)


def storage_key(tensor: torch.Tensor) -> int:
    """A number that two live tensors, real or traced, share exactly if they share a storage."""
    return int(tensor.untyped_storage()._cdata)


def measuring_thread() -> ThreadPoolExecutor:
    """A thread of its own, which is free of the caller's profiler, autocast and dispatch modes.

    It is told the caller's thread count, since oneDNN allocates scratch space for each thread.
    """
    return ThreadPoolExecutor(max_workers=1, initializer=torch.init_num_threads)


def allocations_during(run: Callable[[], object], device: torch.device) -> list[int]:
    """The sizes that ``run`` allocates (positive) and frees (negative) on ``device``, in order.

    The legacy profiler belongs to one thread, so in a fresh thread it works even while the
    caller is being profiled.
    """
    state = torch._C._profiler.ProfilerState.CPU
    extras = torch._C._profiler._ExperimentalConfig()
    config = torch._C._profiler.ProfilerConfig(state, False, True, False, False, False, extras)
    was_collecting = gc.isenabled()
    gc.disable()  # Garbage freed meanwhile would hide part of the peak.
    torch._C._autograd._enable_profiler_legacy(config)
    try:
        run()
    finally:
        threads: Any = torch._C._autograd._disable_profiler_legacy()
        if was_collecting:
            gc.enable()
    return [
        event.cpu_memory_usage() if device.type == "cpu" else event.cuda_memory_usage()
        for events in threads
        for event in events
        if event.kind() == "memory_alloc"
    ]


def has_traced_values(module: fx.GraphModule) -> bool:
    """Whether tracing has noted on the nodes what they return."""
    nodes = [node for node in module.graph.nodes if node.op.startswith("call") and node.users]
    return all(node.op == "call_function" and "val" in node.meta for node in nodes)


def retrace_values(module: fx.GraphModule) -> None:
    """Note on each node what it returns, anew, after the graph has been edited."""
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    mode = detect_fake_mode(inputs)
    assert mode is not None
    with enable_python_dispatcher():
        FakeTensorProp(module, mode).propagate_dont_convert_inputs(*inputs)


def module_path(node: fx.Node) -> str:
    """The dotted path of the innermost module that gave rise to ``node``."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    paths = [path for path, _ in stack.values()] if stack else [""]
    # A module that is a global serves as a function, and has no place in the user's.
    return dotted_path(([path for path in paths if not path.startswith("G[")] or paths)[-1])


def frames_of(node: fx.Node) -> list[traceback.FrameSummary]:
    """The stack of the code that gave rise to ``node``."""
    found = re.findall(r'File "(.+)", line (\d+), in (.+)', node.meta.get("stack_trace") or "")
    return [traceback.FrameSummary(file, int(line), name) for file, line, name in found]


def dotted_path(source: str) -> str:
    """Dynamo's name for a value, as the caller would write it."""
    source = re.sub(r"\.__dict__\['(\w+)'\]", r".\1", source)
    source = re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", source)
    source = re.sub(r"^L\['(?:self|module|fn)'\]\.?", "", source)
    return re.sub(r"^L\['(\w+)'\]", r"\1", source)


def is_joint(module: fx.GraphModule) -> bool:
    """Whether a graph holds a backward pass too."""
    return any(node.meta.get("partitioner_tag") == "is_forward" for node in module.graph.nodes)


def traced_in_backward(node: fx.Node) -> bool:
    """Whether a node of a joint graph was recorded during the backward pass."""
    return node.meta.get("partitioner_tag") not in (
        "is_forward",
        "must_be_in_forward",
    )


def plain_size(size: Any) -> Any:
    """A number or a SymPy expression for a size that may be a SymInt, SymFloat or SymBool."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    expression = size.node.expr
    return expression if expression.free_symbols else size.node.pytype(expression)


def evaluate_size(size: Any, values: Mapping[str, int]) -> Any:
    """The value of a traced number, computed as PyTorch's own generated code computes it."""
    if not isinstance(size, sympy.Basic):
        return size
    return eval(_size_code(size), {"math": math, "torch": torch}, dict(values))


@lru_cache(maxsize=4096)
def _size_code(size: sympy.Basic) -> CodeType:
    return compile(str(PythonPrinter().doprint(size)), "<size>", "eval")


def depends_on_data(value: Any) -> bool:
    """Whether a traced value has a size, or is a number, that comes from a tensor's contents."""
    return bool(symbolic_shapes.free_unbacked_symbols(value))


def shape_environment(values: Sequence[Any]) -> Any:
    """The ShapeEnv under which ``values`` were traced, or None."""
    modes = (value.fake_mode for value in values if isinstance(value, FakeTensor))
    return next((mode.shape_env for mode in modes), None)


def adding_no_guards(environment: Any) -> AbstractContextManager[Any]:
    """Let code compare traced sizes without narrowing the shapes that the trace covers."""
    return nullcontext() if environment is None else environment.suppress_guards()


def shape_conditions(environment: Any, symbols: Sequence[sympy.Symbol]) -> tuple[sympy.Basic, ...]:
    """What the trace assumed about ``symbols``: their ranges, then its guards."""
    conditions = []
    for symbol in symbols:
        limits = environment.var_to_range[symbol]
        if isinstance(limits.lower, sympy.Integer):
            conditions.append(sympy.Ge(symbol, limits.lower))
        if isinstance(limits.upper, sympy.Integer):
            conditions.append(sympy.Le(symbol, limits.upper))
    if symbols:
        conditions += [environment.replace(guard.expr) for guard in environment.guards]
    known = set(symbols)
    return tuple(dict.fromkeys(c for c in conditions if known >= c.free_symbols > set()))
