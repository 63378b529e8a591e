"""Symbolic execution of a Halide module: each access, assert and branch with the facts on its path.

A loop's body runs once, for any value of its variable, and a closure runs where it is called.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from factfold.ir import (
    LOAD_SUFFIX,
    UNTYPED,
    Allocate,
    Assert,
    Evaluate,
    FactfoldError,
    For,
    Free,
    Group,
    HalideModule,
    If,
    Let,
    LoweredFunc,
    Op,
    Sort,
    Statement,
    Store,
    Term,
    all_of,
    bits_of,
    call,
    cast,
    conjuncts,
    const,
    is_intrinsic,
    postorder,
    rebuild,
    var,
)

from .values import READ, UNKNOWN, Scalarizer

LANE, PART = var("(lane)"), var("(part)")

_GETTER = "_halide_buffer_get_"
_SHAPE = ("min", "extent", "stride")
_FIELDS = ("host", "type", "dimensions", "device_dirty", "host_dirty")
_RESHAPING = ("init", "init_from_buffer", "set_bounds", "crop")
_READ_ONLY = ("_halide_buffer_", "halide_error", "halide_trace", "halide_print", "prefetch")
_TASK_FIELDS = 9  # function, closure, name, semaphores, their number, min, extent, threads, serial


@dataclass(frozen=True, eq=False)
class Argument:
    """A buffer that the caller passes in. Its shape is read from ``name.buffer``."""

    name: str
    dimensions: set[int] = field(default_factory=set)

    def field(self, kind: str, dimension: int) -> Term:
        return var(f"{self.name}.{kind}.{dimension}")


@dataclass(frozen=True, eq=False)
class Allocation:
    extents: tuple[Term, ...]
    padding: int
    condition: Term
    bits: int
    loops: frozenset[str]  # And the tasks around it


@dataclass(frozen=True)
class Path:
    """What holds at a point. ``control`` is from loops and branches, the rest from asserts."""

    control: tuple[Term, ...] = ()
    asserted: tuple[Term, ...] = ()

    def given(self, *conditions: Term) -> Path:
        return replace(self, control=(*self.control, *conjuncts(conditions)))

    def after(self, *conditions: Term) -> Path:
        return replace(self, asserted=(*self.asserted, *conjuncts(conditions)))


@dataclass(frozen=True, eq=False)
class Access:
    """One lane of a load or a store. Without a ``memory``, ``obstacle`` says what is not known."""

    site: tuple[Statement, int]
    kind: str
    buffer: str
    written_index: Term
    index: Term
    memory: Argument | Allocation | None
    obstacle: str
    is_live: Term
    path: Path
    time: int


@dataclass(frozen=True, eq=False)
class Guard:
    """An assert or a branch. ``loop_time`` is when the outermost loop around it was entered."""

    statement: Assert | If
    condition: Term
    path: Path
    loop_time: int | None


@dataclass
class _State:
    values: dict[str, Term]
    path: Path
    loop_time: int | None = None
    variables: frozenset[str] = frozenset()

    def inside(self, *conditions: Term) -> _State:
        return replace(self, values=dict(self.values), path=self.path.given(*conditions))


class Execution:
    """Runs every entry point of a module, and keeps what it met.

    An argument is taken to keep its contents unless it is among the ``changing``.
    """

    def __init__(self, module: HalideModule, changing: Collection[str] = ()) -> None:
        self.module = module
        self.values = Scalarizer()
        self.accesses: list[Access] = []
        self.guards: list[Guard] = []
        self.requirements: list[int] = []  # From when each ``require`` may stop the pipeline
        self.parameters: set[str] = set()
        self._clock = count()
        self._functions = {f"::{function.name}": function for function in module.functions}
        self._running: list[LoweredFunc] = []
        self._called: set[LoweredFunc] = set()
        self._changing = changing
        self._taken_as_constant: set[str] = set()
        self._written: set[str] = set()
        self._memories: dict[Term, Argument | Allocation] = {}
        self._arguments: dict[str, Argument] = {}
        self._freed: dict[Term, Term] = {}  # The condition under which each allocation is gone
        # Why the loads or the stores of a memory, earlier ones too, cannot be decided
        self._doubts: dict[tuple[Argument | Allocation | None, str], str] = {}
        self._operands: dict[Term, Sequence[Term]] = {}  # Of each call that is not modelled
        self._reshaped: set[Term] = set()
        self._of_other_width: set[Term] = set()  # Loads whose sort does not give their width
        self._statuses: set[Term] = set()
        self._site: tuple[Statement, int] = (module.functions[0], 0)
        for function in sorted(module.functions, key=lambda function: function.is_internal):
            if function not in self._called:
                self._run(function, _State({}, Path()))
        self.accesses = [
            replace(access, memory=None, obstacle=doubt)
            if (doubt := self._doubts.get((access.memory, access.kind)))
            else access
            for access in self.accesses
        ]

    @classmethod
    def of(cls, module: HalideModule) -> Execution:
        """Run the module, and again if it turns out to write an argument that it reads."""
        run = cls(module)
        return cls(module, run._written) if run._written & run._taken_as_constant else run

    def _run(self, function: LoweredFunc, state: _State) -> None:
        self._called.add(function)
        self._running.append(function)
        self._block(function.body, state)
        self._running.pop()

    def _block(self, body: Sequence[Statement], state: _State) -> None:
        for statement in body:
            self._site = (statement, 0)
            try:
                self._step(statement, state)
            except FactfoldError as error:
                if str(error).startswith(f"{self.module.source}:"):
                    raise
                raise type(error)(f"{self.module.source}:{statement.line}: {error}") from None

    def _step(self, statement: Statement, state: _State) -> None:
        match statement:
            case Let():
                state.values[statement.name] = self._resolve(statement.value, state)
            case Evaluate():
                self._resolve(statement.value, state)
            case Assert():
                self._assert(statement, state)
            case Store():
                self._store(statement, state)
            case Allocate():
                self._allocate(statement, state)
            case Free() if statement.buffer in state.values:
                self._free(state.values[statement.buffer], state)
            case Group():
                inner = state.inside()
                if statement.kind == "fork":
                    inner.variables |= {f"(task at {statement.line})"}
                self._block(statement.body, inner)
                if statement.kind != "fork":  # Another task does not wait for this one's asserts.
                    state.path = inner.path
                else:
                    self._lose(inner.path.asserted[len(state.path.asserted) :], state)
            case For():
                start, extent = (self._scalar(t, state) for t in (statement.min, statement.extent))
                inner, variable = self._loop(statement.variable, start, extent, state)
                inner.values[statement.variable] = variable
                self._block(statement.body, inner)
            case If():
                self._branch(statement, state)

    def _lose(self, facts: Sequence[Term], state: _State) -> None:
        """Note that some asserts may stop the pipeline, though they are no facts from here on."""
        if facts:
            stand_in = self.values.fresh("(no task failed)", Sort.BOOL, "an assert in another task")
            state.path = state.path.after(stand_in)

    def _scalar(self, term: Term, state: _State) -> Term:
        return self.values.scalar(self._resolve(term, state))

    def _assert(self, statement: Assert, state: _State) -> None:
        condition = self._scalar(statement.condition, state)
        self._resolve(statement.message, state.inside(~condition))
        if condition.op is Op.EQ and condition.args[0] in self._statuses:
            return  # It only passes on the failure of an assert in a closure.
        self.guards.append(Guard(statement, condition, state.path, state.loop_time))
        state.path = state.path.after(condition)
        if condition.op is Op.EQ and condition.args[1].op is Op.CONST:
            for name, argument in self._arguments.items():
                if condition.args[0] is var(f"{name}.dimensions"):
                    argument.dimensions.update(range(min(condition.args[1].payload, 64)))

    def _branch(self, statement: If, state: _State) -> None:
        condition = self._scalar(statement.condition, state)
        self.guards.append(Guard(statement, condition, state.path, state.loop_time))
        learned = []
        for taken, body in ((condition, statement.body), (~condition, statement.otherwise)):
            inner = state.inside(taken)
            self._block(body, inner)
            learned += [~taken | fact for fact in inner.path.asserted[len(state.path.asserted) :]]
        state.path = state.path.after(*learned)

    def _loop(self, name: str, start: Term, extent: Term, state: _State) -> tuple[_State, Term]:
        while name in state.variables or name in self.parameters:
            name += "'"
        variable = var(name)
        end = extent if start is const(0) else start + extent
        inner = state.inside(start <= variable, variable < end)
        inner.variables |= {name}
        inner.loop_time = next(self._clock) if state.loop_time is None else state.loop_time
        return inner, variable

    def _allocate(self, statement: Allocate, state: _State) -> None:
        extents = tuple(self._scalar(extent, state) for extent in statement.extents)
        condition, element = self._scalar(statement.condition, state), statement.element
        if element.lanes > 1:  # An index counts scalars.
            extents = (const(element.lanes), *extents)
        host = self.values.fresh(f"({statement.buffer})", Sort.UINT64, "an allocation's address")
        self._memories[host] = Allocation(
            extents, statement.padding * element.lanes, condition, element.bits, state.variables
        )
        state.values[statement.buffer] = host

    def _free(self, host: Term, state: _State) -> None:
        self._freed[host] = self._freed.get(host, const(False)) | all_of(state.path.control)
        memory = self._memories.get(host)
        around = memory.loops if isinstance(memory, Allocation) else frozenset()
        if memory and state.variables != around:
            for kind in ("load", "store"):
                self._doubts[memory, kind] = "another iteration or task may have freed it"

    def _store(self, statement: Store, state: _State) -> None:
        terms = (statement.value, statement.index, statement.predicate)
        value, index, predicate = (self._resolve(term, state) for term in terms)
        is_typed = not any(t.payload == UNTYPED for t in postorder(statement.value))
        bits = bits_of(statement.value) if is_typed else None
        self._access("store", statement.buffer, statement.index, index, [predicate], state, bits)
        count_lanes = self.values.lanes.count
        if max(count_lanes(value), count_lanes(predicate)) > count_lanes(index):
            obstacle = "its index has fewer lanes than its value or predicate"
            self.accesses[-1] = replace(self.accesses[-1], memory=None, obstacle=obstacle)
        self._may_write(state.values.get(statement.buffer, const(0)))

    def _may_write(self, *pointers: Term) -> None:
        """Note each argument from whose address or ``halide_buffer_t`` a pointer may come."""
        stack, seen = list(pointers), set()
        while stack:
            term = stack.pop()
            if term.op is Op.VAR and term.payload.endswith((".host", ".buffer")):
                self._written.add(term.payload.rpartition(".")[0])
            if term not in seen and term.payload != READ:
                seen.add(term)
                stack += (*term.args, *self._operands.get(term, ()))

    def _access(
        self,
        kind: str,
        buffer: str,
        written: Term,
        index: Term,
        predicates: Sequence[Term],
        state: _State,
        bits: int | None = None,
    ) -> None:
        lanes = self.values.lanes.count(index)
        lane: Term | int = LANE if lanes > 1 else 0
        conditions = [LANE >= 0, LANE < lanes] if lanes > 1 else []  # noqa: SIM300
        conditions += [self.values.scalar(predicate, lane) for predicate in predicates]
        host = state.values.get(buffer, const(0))
        memory, obstacle = self._memories.get(host), f"the text does not give the size of {buffer}"
        element = self.module.element_types.get(
            memory.name if isinstance(memory, Argument) else buffer
        )
        held = memory.bits if isinstance(memory, Allocation) else element and element.bits
        scalar = self.values.scalar(index, lane)
        if kind == "store" and memory and bits and held and max(bits, 8) != max(held, 8):
            for doubted in ("load", "store") if bits < held else ("load",):
                self._doubts[memory, doubted] = f"{buffer} holds values of another width too"
        if kind == "load" and bits and held and max(bits, 8) < held:
            memory, obstacle = None, f"it is narrower than the elements of {buffer}"
        if bits and held and (parts := bits // max(held, 8)) > 1:
            # The index counts values of the access's type, each of which covers several elements.
            scalar, conditions = scalar * parts + PART, [*conditions, PART >= 0, parts > PART]
        is_live = memory.condition if isinstance(memory, Allocation) else const(True)
        is_live = is_live & ~self._freed[host] if host in self._freed else is_live
        path, time = state.path.given(*conditions), next(self._clock)
        self.accesses.append(
            Access(self._site, kind, buffer, written, scalar, memory, obstacle, is_live, path, time)
        )
        self._site = (self._site[0], self._site[1] + 1)

    def _resolve(self, root: Term, state: _State) -> Term:
        """Put values in the place of names, and meet each load as often as the text has it."""
        results: list[Term] = []
        stack: list[tuple[Term, dict[str, Term], _State, int]] = [(root, state.values, state, 0)]
        while stack:
            term, names, at, done = stack.pop()
            if not term.args and term.op is not Op.CALL:
                if term.op is Op.VAR and term.payload not in names:
                    self.parameters.add(term.payload)
                results.append(names.get(term.payload, term) if term.op is Op.VAR else term)
            elif term.op is Op.LET and done:
                stack.append((term.args[1], names | {term.payload: results.pop()}, at, 0))
            elif done < len(term.args):
                inner = at
                if term.payload == UNTYPED or bits_of(term) < term.sort.bits:
                    self._of_other_width.add(term.args[0])
                if done and term.payload == "if_then_else":  # Only the arm that is taken runs.
                    inner = self._guarded(at, results[-done] if done == 1 else ~results[-done])
                stack += [(term, names, at, done + 1), (term.args[done], names, inner, 0)]
            else:
                args = results[len(results) - done :]
                results[len(results) - done :] = [
                    self._call(term, args, at) if term.op is Op.CALL else rebuild(term, args)
                ]
        return results[0]

    def _guarded(self, state: _State, condition: Term) -> _State:
        if self.values.lanes.count(condition) == 1:
            return state.inside(self.values.scalar(condition))
        return state.inside(self.values.fresh("(a lane is on)", Sort.BOOL, "a vector condition"))

    def _call(self, term: Term, args: list[Term], state: _State) -> Term:
        name = term.payload
        if name.endswith(LOAD_SUFFIX):
            return self._load(term, args, state)
        if name == "require":
            self.requirements.append(
                next(self._clock) if state.loop_time is None else state.loop_time
            )
        if name == "make_struct" or is_intrinsic(name):
            pure = not name.startswith(("random", "undef"))
            return rebuild(term, args) if pure else self._unknown(term, name, args)
        if name == "load_typed_struct_member" and len(args) == 3:
            members = _members(args[0])
            if args[2].op is Op.CONST and 0 <= args[2].payload < len(members):
                return cast(term.sort, members[args[2].payload])
        if name == "halide_do_par_for" and len(args) == 4:
            if self._start(args[0], args[3], args[1], args[2], state):
                return self._status()
        if name == "halide_do_parallel_tasks" and len(args) == 4 and (fields := _members(args[2])):
            tasks = [fields[at : at + _TASK_FIELDS] for at in range(0, len(fields), _TASK_FIELDS)]
            if all(
                len(t) == _TASK_FIELDS and self._start(t[0], t[1], t[5], t[6], state) for t in tasks
            ):
                return self._status()
        if (
            name.startswith("_halide_buffer_")
            and (known := self._buffer_field(name, args)) is not None
        ):
            return cast(term.sort, known)
        if not name.startswith(_READ_ONLY):
            self._may_write(*args)
        return self._unknown(term, name, args)

    def _unknown(self, term: Term, what: str, args: Sequence[Term]) -> Term:
        line = self._site[0].line
        symbol = self.values.fresh(f"{what} at {line}", Sort.INT32, f"the value of {what}")
        self._operands[symbol] = args if term.sort is Sort.UINT64 else ()
        shape = max(args, key=self.values.lanes.count, default=const(0))
        lanes = self.values.lanes.count(shape)
        return call(UNKNOWN, symbol, call("ramp", 0, 1, lanes) if lanes > 1 else 0, sort=term.sort)

    def _load(self, term: Term, args: list[Term], state: _State) -> Term:
        buffer = term.payload.removesuffix(LOAD_SUFFIX)
        bits = None if term in self._of_other_width else term.sort.bits
        self._access("load", buffer, term.args[0], args[0], args[1:], state, bits)
        memory = self._memories.get(state.values.get(buffer, term))
        if isinstance(memory, Argument) and memory.name not in self._changing and len(args) == 1:
            self._taken_as_constant.add(memory.name)
            return call(READ, var(memory.name, Sort.UINT64), args[0], sort=term.sort)
        return self._unknown(term, f"a load from {buffer}", args)

    def _status(self) -> Term:
        status = self.values.fresh("(task status)", Sort.INT32, "a task's status")
        self._statuses.add(status)
        return status

    def _start(self, name: Term, closure: Term, start: Term, extent: Term, state: _State) -> bool:
        """Run the body of a parallel loop, or a task, which gets any part of the loop's range."""
        function = self._functions.get(name.payload)
        if function is None or function in self._running or len(function.arguments) not in (3, 5):
            return False
        site, names = self._site, function.arguments
        start, extent = self.values.scalar(start), self.values.scalar(extent)
        inner, first = self._loop(names[1], start, extent, state)
        if len(names) == 3:
            inner.values = {names[1]: first, names[2]: closure}
        else:
            left = start + extent - first
            inner, steps = self._loop(names[2], const(1), left, inner)
            inner.values = {names[1]: first, names[2]: steps, names[3]: closure}
        self._run(function, inner)
        self._site = site
        return True

    def _buffer_field(self, name: str, args: list[Term]) -> Term | None:
        """Return a field of an argument's ``halide_buffer_t``, while it is as it was passed."""
        if name.removeprefix("_halide_buffer_") in _RESHAPING:
            self._reshaped.update(args[:1])
        if not args or args[0].op is not Op.VAR or not args[0].payload.endswith(".buffer"):
            return None
        owner, kind = args[0].payload.removesuffix(".buffer"), name.removeprefix(_GETTER)
        argument = self._arguments.setdefault(owner, Argument(owner))
        if name == "_halide_buffer_is_bounds_query":
            return var(f"{owner}.is_bounds_query", Sort.BOOL)
        if args[0] in self._reshaped:
            return None
        if kind in _FIELDS:
            sort = {"host": Sort.UINT64, "type": Sort.UINT32, "dimensions": Sort.INT32}
            symbol = var(f"{owner}.{kind}", sort.get(kind, Sort.BOOL))
            if kind == "host":
                self._memories[symbol] = argument
            return symbol
        if len(args) != 2 or args[1].op is not Op.CONST or not 0 <= args[1].payload < 64:
            return None
        dimension = args[1].payload
        argument.dimensions.update(range(dimension + 1))
        if kind == "max":
            return argument.field("min", dimension) + argument.field("extent", dimension) - 1
        return argument.field(kind, dimension) if kind in _SHAPE else None


def _members(struct: Term) -> tuple[Term, ...]:
    return struct.args if struct.op is Op.CALL and struct.payload == "make_struct" else ()
