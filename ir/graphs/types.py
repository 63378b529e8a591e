"""The types of graph values. All are immutable, hashable and compared with ``==``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ..interning import InternTable
from ..terms import Sort, Term
from .errors import GraphError
from .sizes import ONE, Size, known, product, same_size, size, size_label, times

_DTYPES_BY_SIZE = {
    1: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32 complex32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
ITEM_SIZES = {name: count for count, names in _DTYPES_BY_SIZE.items() for name in names.split()}

_interned: InternTable[TensorType] = InternTable()


@dataclass(frozen=True, slots=True, eq=False, init=False, repr=False, weakref_slot=True)
class TensorType:
    """A tensor's element type, shape and place in its storage, as int64 terms.

    ``strides`` and ``offset`` count elements of ``dtype`` from the start of a storage of
    ``storage_bytes``. The three are None together where the layout is only known at run time, as
    for a loop-carried value. Equal types are one object.
    """

    dtype: str
    shape: tuple[Term, ...]
    strides: tuple[Term, ...] | None
    offset: Term | None
    storage_bytes: Term | None
    device: str

    def __new__(
        cls,
        dtype: str,
        shape: Iterable[Size],
        strides: Iterable[Size] | None = None,
        offset: Size | None = None,
        storage_bytes: Size | None = None,
        device: str = "cpu",
    ) -> TensorType:
        fields = (
            dtype,
            tuple(map(size, shape)),
            None if strides is None else tuple(map(size, strides)),
            None if offset is None else size(offset),
            None if storage_bytes is None else size(storage_bytes),
            device,
        )
        if (found := _interned.get(fields)) is not None:
            return found
        made = object.__new__(cls)
        for name, field in zip(cls.__match_args__, fields, strict=True):
            object.__setattr__(made, name, field)
        made._validate()
        return _interned.add(fields, made)

    def _validate(self) -> None:
        item_size(self.dtype)
        if len({self.strides is None, self.offset is None, self.storage_bytes is None}) > 1:
            raise GraphError("give a tensor's strides, offset and storage bytes, or none of them")
        if self.strides is not None and len(self.strides) != len(self.shape):
            raise GraphError(f"{self} needs {len(self.shape)} strides, not {len(self.strides)}")
        sizes = self.shape if self.storage_bytes is None else (*self.shape, self.storage_bytes)
        if any((known(term) or 0) < 0 for term in sizes):
            raise GraphError(f"{self} has a negative size")

    def __reduce__(self) -> tuple[object, ...]:
        return TensorType, tuple(getattr(self, name) for name in self.__match_args__)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(size_label, self.shape))}]"

    @property
    def item_size(self) -> int:
        return ITEM_SIZES[self.dtype]

    @property
    def elements(self) -> Term:
        return product(self.shape)

    @property
    def nbytes(self) -> Term:
        """The bytes of its own elements; a view's storage may be larger or smaller."""
        return times(self.elements, self.item_size)

    @property
    def is_contiguous(self) -> bool:
        """Whether its elements are known to be adjacent and in row-major order."""
        return self.strides is not None and all(
            extent is ONE or same_size(stride, dense)
            for extent, stride, dense in zip(
                self.shape, self.strides, dense_strides(self.shape), strict=True
            )
        )

    def without_layout(self) -> TensorType:
        return TensorType(self.dtype, self.shape, device=self.device)

    def on(self, device: str) -> TensorType:
        """The same type on another device."""
        layout = self.strides, self.offset, self.storage_bytes
        return TensorType(self.dtype, self.shape, *layout, device)


def same_strides(a: TensorType, b: TensorType) -> bool:
    """Whether two types certainly have the same strides, on the axes where they matter."""
    if a.strides is None or b.strides is None:
        return False
    rows = zip(a.shape, a.strides, b.strides, strict=False)
    return all(extent is ONE or same_size(mine, theirs) for extent, mine, theirs in rows)


def same_shape(a: TensorType, b: TensorType) -> bool:
    """Whether two types have the same elements and extents, however those are spelled."""
    alike = a.dtype == b.dtype and len(a.shape) == len(b.shape)
    return alike and all(map(same_size, a.shape, b.shape))


def same_layout(a: ValueType, b: ValueType) -> bool:
    """Whether two types certainly place each element alike, in storages of one size."""
    if a == b or not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return a == b
    places = zip((a.offset, a.storage_bytes), (b.offset, b.storage_bytes), strict=True)
    return (
        a.device == b.device
        and same_shape(a, b)
        and same_strides(a, b)
        and all(x is not None and y is not None and same_size(x, y) for x, y in places)
    )


@dataclass(frozen=True, slots=True)
class ScalarType:
    """A host number computed at run time. Terms mention it as a symbol with the value's name."""

    sort: Sort

    def __repr__(self) -> str:
        return str(self.sort)


@dataclass(frozen=True, slots=True)
class ListType:
    """A mutable list. Tensors in it may differ in shape from ``item``, which is the default."""

    item: ValueType

    def __repr__(self) -> str:
        return f"list[{self.item}]"


@dataclass(frozen=True, slots=True)
class TupleType:
    items: tuple[ValueType, ...]

    def __repr__(self) -> str:
        return f"tuple[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True, slots=True)
class ObjectType:
    """Any other mutable object, such as a dict. It may hold values of every type."""

    name: str = "object"

    def __repr__(self) -> str:
        return self.name


ValueType: TypeAlias = TensorType | ScalarType | ListType | TupleType | ObjectType


def item_size(dtype: str) -> int:
    if dtype not in ITEM_SIZES:
        raise GraphError(f"unknown element type {dtype!r}; use one of {', '.join(ITEM_SIZES)}")
    return ITEM_SIZES[dtype]


def dense_strides(shape: tuple[Term, ...]) -> tuple[Term, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def tensor_type(shape: Iterable[Size], dtype: str = "float32") -> TensorType:
    """Return the type of a row-major tensor that fills a storage of its own.

    >>> tensor_type(["n", 3], "float64")
    float64[n, 3]
    """
    extents = tuple(map(size, shape))
    nbytes = times(product(extents), item_size(dtype))
    return TensorType(dtype, extents, dense_strides(extents), 0, nbytes)


def map_tensors(kind: ValueType, change: Callable[[TensorType], TensorType]) -> ValueType:
    """Return ``kind`` with ``change`` applied to each tensor type in it."""
    if isinstance(kind, TensorType):
        return change(kind)
    if isinstance(kind, ListType):
        return ListType(map_tensors(kind.item, change))
    if isinstance(kind, TupleType):
        return TupleType(tuple(map_tensors(item, change) for item in kind.items))
    return kind


def without_layout(kind: ValueType) -> ValueType:
    return map_tensors(kind, TensorType.without_layout)


def terms_of_type(kind: ValueType) -> Iterator[Term]:
    if isinstance(kind, TensorType):
        yield from kind.shape
        yield from kind.strides or ()
        yield from (term for term in (kind.offset, kind.storage_bytes) if term is not None)
    elif isinstance(kind, ListType):
        yield from terms_of_type(kind.item)
    elif isinstance(kind, TupleType):
        for item in kind.items:
            yield from terms_of_type(item)
