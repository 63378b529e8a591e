"""Text to terms."""

from collections.abc import Mapping

from ..errors import FactfoldError, UsageError
from .halide_text import is_foreign, parse_halide
from .names import call_key, unquote_name
from .operator_parser import OperatorParser
from .sorts import Sort
from .term import Term, as_sort
from .tokens import Origin, declared_sorts, point_at, tokenize


def parse(
    text: str,
    *,
    sorts: Mapping[str, Sort | str] | None = None,
    default: Sort | str = Sort.INT32,
    origin: Origin | None = None,
) -> Term:
    """Read an expression in Halide's syntax.

    A bare name has the type that ``sorts`` or a prefix elsewhere in the text gives it, and else
    the ``default`` one. ``sorts["f()"]`` is the result type of a function ``f``.

    >>> print(parse("(uint8)a + 1 < a*2"))
    (((uint8)a + (uint8)1) < ((uint8)a*(uint8)2))
    """
    if not isinstance(text, str):
        raise UsageError(f"parse needs text, not {type(text).__name__}")
    tokens, sorts = tokenize(text), sorts or {}
    if len(sorts) > 4 * len(tokens):  # Many short facts must not each copy every name.
        keys = (key for t in tokens if t for key in (unquote_name(t), call_key(unquote_name(t))))
        sorts = {key: sorts[key] for key in keys if key in sorts}
    known = declared_sorts(text) | {name: as_sort(s) for name, s in sorts.items()}
    if is_foreign(text, known, default):
        return parse_halide(text, known, origin or Origin(), default=as_sort(default))
    parser = OperatorParser(tokens, known, as_sort(default))
    try:
        return parser.run()
    except FactfoldError as error:
        raise type(error)(point_at(text, parser.blamed, origin or Origin(), str(error))) from None
