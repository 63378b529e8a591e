"""Halide's errors as ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import halide as hl

from factfold.ir import EvaluationError, SpecializationFailure, UsageError

_FAILURE = "A schedule specialized with specialize_fail() was chosen: "


@contextmanager
def compiling(what: object) -> Iterator[None]:
    try:
        yield
    except hl.HalideError as error:
        raise UsageError(f"Halide refuses {what}: {_message(error)}") from None


@contextmanager
def running(name: str) -> Iterator[None]:
    try:
        yield
    except hl.HalideError as error:
        if _FAILURE in (message := _message(error)):
            raise SpecializationFailure(message.partition(_FAILURE)[2]) from None
        raise EvaluationError(f"Halide stopped {name}: {message}") from None


def _message(error: Exception) -> str:
    return str(error).removeprefix("Error: ").strip()
