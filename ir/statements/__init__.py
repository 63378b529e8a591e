"""Halide's lowered and conceptual statements, as its compiler prints them."""

from .nodes import (
    Allocate,
    Assert,
    Evaluate,
    For,
    Free,
    Group,
    HalideModule,
    If,
    Let,
    LoweredFunc,
    Statement,
    Store,
)
from .parser import load_statement, parse_statement
