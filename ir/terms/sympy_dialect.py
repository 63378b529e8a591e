"""Terms back to SymPy in the symbols and classes that a caller used: SymPy's own, or PyTorch's.

Divisions are built unevaluated, since both libraries' constructors fold some of them wrongly.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sympy

from .names import IS_DENSE, POWER, ROUND_DECIMAL, call_key
from .ops import DIVISIONS, ROUNDINGS, Op
from .sorts import Sort
from .sympy_export import INTEGER_OPERATORS, Select, convert_node
from .sympy_import import FLOAT_FUNCTIONS, import_sympy
from .term import Term
from .walk import postorder

_QUOTIENTS = (Op.DIV, Op.FLOOR_DIV, Op.TRUNC_DIV)
_CALLED = {call: name for name, call in FLOAT_FUNCTIONS.items()}
_CALLED |= {POWER: "PowByNatural", ROUND_DECIMAL: "RoundDecimal"}
_CALLED |= {IS_DENSE: "IsNonOverlappingAndDenseIndicator"}
_TO_INTEGER = {Op.FLOOR: "FloorToInt", Op.CEIL: "CeilToInt", Op.ROUND: "RoundToInt"}
_BITWISE = (Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR)
_WITH_PRECONDITIONS = ("ModularIndexing", "Mod", "CleanDiv")


class _NoClass(Exception):
    """The dialect has no class that is known to be right for a term."""


class SympyDialect:
    """What some SymPy expressions are made of. ``sorts`` has the types of their untyped symbols."""

    def __init__(self, sources: Sequence[Any], sorts: Mapping[str, Sort]) -> None:
        self._symbols: dict[str, Any] = {}
        self._origins: dict[Term, Any] = {}
        for source in sources:
            import_sympy(
                source, sorts, integers_are_int64=True, symbols=self._symbols, origins=self._origins
            )
        self._nodes = {node for source in sources for node in sympy.preorder_traversal(source)}
        self._used = set(map(type, self._nodes))
        modules = (kind.__module__ or "" for kind in self._used)
        self._torch = next((sys.modules[m] for m in modules if m.startswith("torch.")), None)
        self._classes = {kind.__name__: kind for kind in sorted(self._used, key=_is_torchs)}

    @property
    def divides_by_zero(self) -> bool:
        """Whether the sources have operators that give a value to a division by 0."""
        return not self._used.isdisjoint({Select, *INTEGER_OPERATORS.values()})

    def dividends_of_c(self) -> list[Term]:
        """Return the dividends of the sources' remainders that PyTorch computes as C does."""
        kinds = [
            k for k in self._used if _is_torchs(k) and k.__name__ in ("ModularIndexing", "Mod")
        ]
        tops = {node.args[0] for node in self._nodes if type(node) in kinds}
        return [import_sympy(top, {}, integers_are_int64=True)[0] for top in sympy.ordered(tops)]

    def write(self, root: Term, holds: Callable[[Term], bool]) -> Any:
        """Return the term in this dialect, or None. ``holds`` proves a class's preconditions."""
        done: dict[Term, Any] = {}
        for term in postorder(root):
            origin, args = self._origins.get(term), [done[arg] for arg in term.args]
            if origin is not None and not _has_preconditions(origin):
                done[term] = origin
                continue
            done[term] = None
            if all(arg is not None for arg in args):
                with suppress(_NoClass):
                    done[term] = self._node(term, args, done, holds)
        return done[root]

    def _class(self, name: str) -> Any:
        found = self._classes.get(name) or getattr(self._torch or sympy, name, None)
        if found is None:
            raise _NoClass
        return found

    def _node(
        self, term: Term, args: list[Any], done: Mapping[Term, Any], holds: Callable[[Term], bool]
    ) -> Any:
        op = term.op
        if op is Op.CALL and call_key(term.payload) in self._symbols:
            return self._symbols[call_key(term.payload)](*args)
        if op is Op.CALL:
            return self._class(_CALLED.get(term.payload, ""))(*args)
        if op is Op.MIN or op is Op.MAX:
            return self._class(op.name.title())(*args, evaluate=False)
        if op is Op.SELECT and term.sort is not Sort.BOOL and Select not in self._used:
            if self._torch and sympy.Piecewise not in self._used:
                return self._class("Where")(*args)
            return sympy.Piecewise((args[1], args[0]), (args[2], True))
        if term.sort.is_float or (op is Op.CAST and term.args[0].sort.is_float):
            return self._on_floats(term, args, done)
        if op in DIVISIONS and INTEGER_OPERATORS[op] not in self._used:
            return self._division(term, args, done, holds)
        if op in _BITWISE and self._torch:
            return self._class(f"BitwiseFn_{op.value}")(*args)
        if op is Op.SHL and INTEGER_OPERATORS[op] not in self._used and holds(term.args[1] >= 0):
            return args[0] * (self._class("PowByNatural") if self._torch else sympy.Pow)(2, args[1])
        if op is Op.CAST and term.args[0].sort is Sort.BOOL and Select not in self._used:
            raise _NoClass
        result = convert_node(term, args)
        if type(result).__module__ == Select.__module__ and type(result) not in self._used:
            raise _NoClass
        return result

    def _division(
        self, term: Term, args: list[Any], done: Mapping[Term, Any], holds: Callable[[Term], bool]
    ) -> Any:
        op, (top, bottom), (a, b) = term.op, term.args, args
        is_positive = holds(bottom > 0)
        if op in (Op.FLOOR_DIV, Op.FLOOR_MOD):
            is_floor = is_positive or holds(bottom != 0)
        else:
            is_floor = is_positive and (op in (Op.DIV, Op.MOD) or holds(top >= 0))
        if not is_floor:
            raise _NoClass
        if not self._torch:
            quotient = sympy.floor(a / b, evaluate=False)
            if op in _QUOTIENTS:
                return quotient
            # SymPy folds a Mod inside a Mod wrongly, whenever it rebuilds them.
            return a - b * quotient if a.has(sympy.Mod) else sympy.Mod(a, b, evaluate=False)
        if op in _QUOTIENTS:
            return self._torch.FloorDiv(a, b, evaluate=False)
        # All but PythonMod become C's remainder, which differs for negative operands.
        kinds = (getattr(self._torch, name) for name in ("ModularIndexing", "Mod", "PythonMod"))
        kind = next((kind for kind in kinds if kind in self._used), self._torch.ModularIndexing)
        if kind is self._torch.PythonMod or not (is_positive and holds(top >= 0)):
            return self._torch.PythonMod(a, b, evaluate=False)
        if kind is self._torch.Mod:
            return kind(a, b, evaluate=False)
        if top.op in (Op.DIV, Op.FLOOR_DIV) and holds(top.args[1] > 0):
            return kind(*(done[arg] for arg in top.args), b, evaluate=False)
        return kind(a, sympy.S.One, b, evaluate=False)

    def _on_floats(self, term: Term, args: list[Any], done: Mapping[Term, Any]) -> Any:
        op, first = term.op, term.args[0] if term.args else term
        if op is Op.CONST:
            return sympy.Float(term.payload)
        if op in (Op.ADD, Op.SUB, Op.MUL, Op.ABS):
            return convert_node(term, args)
        if op is Op.CAST and term.sort is Sort.INT64:
            rounded = done[first.args[0]] if first.op in ROUNDINGS else args[0]
            return self._class(_TO_INTEGER.get(first.op, "TruncToInt"))(rounded)
        if op is Op.CAST and first.sort is Sort.INT64:
            return self._class("ToFloat")(*args)
        if op is Op.DIV and all(arg.op is Op.CAST for arg in term.args):
            return self._class("IntTrueDiv")(*(done[arg.args[0]] for arg in term.args))
        if op in _TO_INTEGER:
            return self._class("ToFloat")(self._class(_TO_INTEGER[op])(*args))
        return self._class({Op.DIV: "FloatTrueDiv", Op.TRUNC: "TruncToFloat"}.get(op, ""))(*args)


def _is_torchs(kind: type) -> bool:
    return (kind.__module__ or "").startswith("torch.")


def _has_preconditions(expr: Any) -> bool:
    kinds = map(type, sympy.preorder_traversal(expr))
    return any(kind.__name__ in _WITH_PRECONDITIONS and _is_torchs(kind) for kind in kinds)
