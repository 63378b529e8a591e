"""The types of terms."""

import enum
import math
import struct


class Sort(enum.Enum):
    """A term's type. ``min`` and ``max`` bound its integer values; bool counts as uint1."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __init__(self, label: str) -> None:
        self.is_int = "int" in label
        self.is_float = label.startswith("float")
        self.is_signed = label.startswith("int")
        self.bits = 1 if label == "bool" else int(label.lstrip("uintfloa"))
        # As in Halide, int32 and int64 are assumed never to overflow.
        self.wraps = self.is_int and not (self.is_signed and self.bits >= 32)
        self.min: int = -(1 << (self.bits - 1)) if self.is_signed else 0
        self.max: int = self.min + (1 << self.bits) - 1

    __hash__ = object.__hash__  # Enum's own is written in Python, and sorts key every term.

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"Sort.{self.name}"

    def wrap(self, value: int) -> int:
        """Return the integer of this type that has the low bits of ``value``."""
        return (value - self.min) % (1 << self.bits) + self.min

    def round(self, value: float) -> float:
        """Return the float of this type that is nearest to ``value``."""
        if isinstance(value, int) and self.bits == 32 and value.bit_length() > 53:
            # Going through float64 would round twice; a sticky low bit keeps ties honest.
            dropped = value.bit_length() - 53
            value = ((value >> dropped) | (value % (1 << dropped) != 0)) << dropped
        try:
            if self.bits == 64:
                return float(value)
            return float(struct.unpack("f", struct.pack("f", float(value)))[0])
        except OverflowError:
            return math.inf if value > 0 else -math.inf


SORT_NAMES = {sort.value: sort for sort in Sort} | {"uint1": Sort.BOOL}


def integer_sort(bits: int, *, signed: bool) -> Sort:
    """Return the integer type of that width and signedness."""
    return SORT_NAMES[f"int{bits}" if signed else f"uint{bits}"]


def common_sort(a: Sort, b: Sort) -> Sort:
    """Return the type of mixed operands: a float wins, else the wider, signed if either is."""
    if a.is_float or b.is_float:
        return max(a, b, key=lambda sort: (sort.is_float, sort.bits))
    return integer_sort(max(a.bits, b.bits), signed=a.is_signed or b.is_signed)
