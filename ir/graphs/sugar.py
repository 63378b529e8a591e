"""NumPy-like operators and methods on values. Each adds a node to the value's builder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

from ..terms import Term, var
from .errors import GraphError
from .sizes import ONE, ZERO, Size, known, minus, plus, quotient, size
from .types import ListType, ScalarType, TensorType, TupleType, ValueType

if TYPE_CHECKING:
    from .builder import GraphBuilder
    from .nodes import Value

Axes = int | Sequence[int] | None

IndexEntry: TypeAlias = Term | tuple[Term, Term, Term] | None
"""A position, a range ``(start, length, step)``, or None for a new axis."""


def _unary(operator: str) -> Callable[[ValueMethods], Value]:
    def method(self: ValueMethods) -> Value:
        return self._apply(operator)

    return method


def _binary(operator: str, *, reflected: bool = False) -> Callable[[ValueMethods, Any], Value]:
    def method(self: ValueMethods, other: Any) -> Value:
        builder = self._builder()
        if isinstance(other, list | tuple) or getattr(other, "ndim", 0) > 0:
            other = builder.constant(
                other, self._tensor().dtype if isinstance(other, Sequence) else None
            )
        if not isinstance(other, ValueMethods):
            return self._apply(operator, **{"left" if reflected else "right": other})
        return other._apply(operator, self) if reflected else self._apply(operator, other)

    return method


def _reduction(operator: str) -> Callable[..., Value]:
    def method(self: ValueMethods, axis: Axes = None, *, keepdims: bool = False) -> Value:
        return self._apply(operator, axis=axis, keepdims=keepdims)

    return method


def _listed(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """Accept both ``f(2, 3)`` and ``f([2, 3])``."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
    return arguments[0] if is_packed else arguments


class ValueMethods:
    """As in NumPy, except that ``==`` is identity (use ``eq``). A final ``_`` means in place."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes ``array + value`` come here.
    __iter__ = None
    name: str
    type: ValueType
    builder: GraphBuilder | None

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _binary("floor_div", reflected=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", reflected=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __and__, __or__, __invert__ = _binary("and"), _binary("or"), _unary("not")
    __neg__, __abs__ = _unary("neg"), _unary("abs")
    eq, ne = _binary("eq"), _binary("ne")
    maximum, minimum = _binary("maximum"), _binary("minimum")
    add_ = __iadd__ = _binary("add_")
    sub_ = __isub__ = _binary("sub_")
    mul_ = __imul__ = _binary("mul_")
    div_ = __itruediv__ = _binary("div_")
    copy, copy_ = _unary("copy"), _binary("copy_")
    exp, log, sqrt, tanh = _unary("exp"), _unary("log"), _unary("sqrt"), _unary("tanh")
    sigmoid, relu, relu_ = _unary("sigmoid"), _unary("relu"), _unary("relu_")
    sum, mean, max = _reduction("sum"), _reduction("mean"), _reduction("max")

    def __bool__(self) -> NoReturn:
        raise GraphError(f"{self.name!r} has no truth value until the graph runs; branch with if_")

    @property
    def shape(self) -> tuple[Term, ...]:
        return self._tensor().shape

    @property
    def dtype(self) -> str:
        return self._tensor().dtype

    @property
    def is_scalar(self) -> bool:
        """Whether it is a host scalar, as opposed to a tensor or a container."""
        return isinstance(self.type, ScalarType)

    @property
    def symbol(self) -> Term:
        """The term that stands for a host scalar."""
        if not isinstance(self.type, ScalarType):
            raise GraphError(f"({self}) is not a host scalar; .item() makes a term of a tensor")
        return var(self.name, self.type.sort)

    @property
    def T(self) -> Value:
        """A view with the last two axes swapped."""
        axes = list(range(len(self.shape)))
        return self.transpose(axes[:-2] + axes[-2:][::-1])

    def named(self, name: str) -> Value:
        """Rename the value that was just made, and its node."""
        return self._builder()._rename(cast("Value", self), name)

    def __getitem__(self, key: Any) -> Value:
        """Return a view of a tensor, or an item of a list or tuple."""
        if isinstance(self.type, TupleType | ListType):
            operator = "list_get" if isinstance(self.type, ListType) else "tuple_get"
            return self._apply(operator, index=key)
        return self._apply("slice", index=explicit_index(self.shape, key))

    def __setitem__(self, key: Any, item: Any) -> None:
        if isinstance(self.type, ListType):
            self._apply("list_set", item, index=key)
        else:
            self[key].copy_(item)

    def append(self, item: Value) -> None:
        self._apply("list_append", item)

    def reshape(self, *shape: Size | Sequence[Size] | Value) -> Value:
        """Return a view where it is known to be contiguous, else a view of a copy.

        One extent may be -1. The shape may be an integer tensor, which is read on the host.
        """
        extents = _listed(shape)
        if len(extents) == 1 and isinstance(extents[0], ValueMethods):
            extents = extents[0].items()
        source = self if self._tensor().is_contiguous else self.copy()
        return source._apply("reshape", shape=[size(extent) for extent in extents])

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        return self._apply("transpose", axes=_listed(axes) or [*range(len(self.shape))][::-1])

    def broadcast_to(self, shape: Sequence[Size]) -> Value:
        return self._apply("broadcast_to", shape=[size(extent) for extent in shape])

    def view(self, dtype: str) -> Value:
        """Return a view of the same bytes with another element type."""
        return self._apply("view", dtype=dtype)

    def as_strided(self, shape: Sequence[Size], strides: Sequence[Size], offset: Size = 0) -> Value:
        """Return any view inside a contiguous tensor, in elements from its first."""
        extents, steps = [size(term) for term in shape], [size(term) for term in strides]
        return self._apply("as_strided", shape=extents, strides=steps, offset=size(offset))

    def split(self, count: int, axis: int = 0) -> tuple[Value, ...]:
        """Return ``count`` views of equal size, from one node."""
        return self._builder().apply_all("split", cast("Value", self), count=count, axis=axis)

    def astype(self, dtype: str) -> Value:
        return self._apply("cast", dtype=dtype)

    def where(self, if_true: Value, if_false: Value) -> Value:
        return self._apply("where", if_true, if_false)

    def take(self, indices: Value) -> Value:
        """Gather rows."""
        return self._apply("take", indices)

    def softmax(self, axis: int = -1) -> Value:
        return self._apply("softmax", axis=axis)

    def dropout(self, rate: float | Term, *, training: bool | Term = True) -> tuple[Value, ...]:
        """Return the result and the scaled mask. Both are fresh, in inference too."""
        source = cast("Value", self)
        return self._builder().apply_all("dropout", source, rate=rate, training=training)

    def items(self) -> tuple[Term, ...]:
        """Read a small tensor on the host, as one term for each element."""
        scalars = self._builder().apply_all("item", cast("Value", self))
        return tuple(scalar.symbol for scalar in scalars)

    def item(self) -> Term:
        """Read a one-element tensor on the host, as a term for shapes, indices and conditions."""
        if known(self._tensor().elements) != 1:
            raise GraphError(f"item() needs a tensor of one element, not ({self})")
        return self.items()[0]

    def _tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise GraphError(f"({self}) is not a tensor")
        return self.type

    def _builder(self) -> GraphBuilder:
        if self.builder is None:
            raise GraphError(f"{self.name!r} has no builder; change its graph with GraphEditor")
        return self.builder

    def _apply(self, operator: str, *others: Any, **attributes: Any) -> Value:
        builder = self._builder()
        return cast("Value", builder.apply(operator, cast("Value", self), *others, **attributes))


def explicit_index(shape: tuple[Term, ...], key: Any) -> tuple[IndexEntry, ...]:
    """Return an entry for each axis. Only constants count from the end or are clamped."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gaps = [position for position, entry in enumerate(keys) if entry is ...]
    missing = len(shape) - sum(entry is not None and entry is not ... for entry in keys)
    if missing < 0 or len(gaps) > 1:
        raise GraphError(f"too many indices for a tensor of {len(shape)} dimensions")
    gap = gaps[0] if gaps else len(keys)
    keys[gap : gap + 1] = [slice(None)] * missing
    extents = iter(shape)
    return tuple(None if entry is None else _entry(entry, next(extents)) for entry in keys)


def _entry(key: Any, extent: Term) -> IndexEntry:
    if not isinstance(key, slice):
        return _from_start(key, extent)
    step = ONE if key.step is None else _number(key.step)
    if step is ZERO:
        raise GraphError("a slice's step cannot be zero")
    fields = [None if bound is None else _number(bound) for bound in (key.start, key.stop, step)]
    constants = [None if field is None else known(field) for field in fields]
    count = known(extent)
    if count is not None and constants.count(None) == sum(field is None for field in fields):
        span = range(*slice(*constants).indices(count))
        return size(span.start if span else 0), size(len(span)), step
    is_reversed = (known(step) or 0) < 0
    ends = (minus(extent, 1), size(-1)) if is_reversed else (ZERO, extent)
    start, stop = (
        end if bound is None else _from_start(bound, extent)
        for bound, end in zip(fields, ends, strict=False)
    )
    length = quotient(plus(minus(stop, start), plus(step, 1 if is_reversed else -1)), step)
    return start, (ZERO if (known(length) or 0) < 0 else length), step


def _from_start(key: Any, extent: Term) -> Term:
    position = _number(key)
    return plus(extent, position) if (known(position) or 0) < 0 else position


def _number(key: Any) -> Term:
    if isinstance(key, bool) or not (isinstance(key, Term | str) or hasattr(key, "__index__")):
        raise GraphError(
            f"cannot index by {key!r}: use whole numbers, terms and slices; .take() gathers by a "
            "tensor, and .item() makes a term of one"
        )
    return size(key)
