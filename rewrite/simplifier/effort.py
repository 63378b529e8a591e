"""How hard the simplifier tries. Limits count work, so results are the same on every machine."""

from dataclasses import dataclass, fields

from factfold.ir import UsageError

_MAX_DEPTH = 4


@dataclass(frozen=True, kw_only=True)
class Effort:
    """The limits of each stage; a limit of 0 turns its stage off. The defaults are ``"normal"``.

    >>> Effort(iterations=0).nodes
    400
    """

    depth: int = 2
    """How many nested operators a summand may be moved through, up to 4."""
    polynomials: int = 8
    """How many polynomials SymPy is given."""
    failed_guesses: int = 12
    """Shrinking ends when this many of its guesses have not been proved."""
    z3_calls: int = 3
    """How many questions may reach Z3."""
    z3_work: int = 100_000
    """Z3's ``work_limit`` for each of them."""
    iterations: int = 3
    """How many times the e-graph applies the rules."""
    nodes: int = 400
    """The e-graph stops when it has, or is about to have, more nodes."""
    piece_size: int = 200
    """A larger tree is searched in pieces of at most this size."""
    pieces: int = 16
    """How many of those pieces are searched, the largest first."""

    def __post_init__(self) -> None:
        for field in fields(self):
            limit = getattr(self, field.name)
            if type(limit) is not int or limit < 0:
                raise UsageError(f"{field.name} must be a whole number, 0 or more, not {limit!r}")
        if self.depth > _MAX_DEPTH:
            raise UsageError(f"depth is at most {_MAX_DEPTH}, not {self.depth}")


_NAMED = {
    "fast": Effort(depth=0, polynomials=0, failed_guesses=0, z3_calls=0, iterations=0),
    "normal": Effort(),
    "thorough": Effort(
        depth=3,
        polynomials=32,
        failed_guesses=64,
        z3_calls=32,
        z3_work=1_000_000,
        iterations=10,
        nodes=5_000,
        piece_size=600,
        pieces=128,
    ),
}


def as_effort(effort: Effort | str) -> Effort:
    if isinstance(effort, Effort):
        return effort
    if not isinstance(effort, str) or effort not in _NAMED:
        raise UsageError(f"effort is 'fast', 'normal', 'thorough' or an Effort, not {effort!r}")
    return _NAMED[effort]
