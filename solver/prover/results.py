"""What the prover returns: plain data that pickles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from factfold.ir import Displayable, FactfoldError, Scalar, Term, abbreviate

Status: TypeAlias = Literal["proved", "refuted", "unknown"]
Tier: TypeAlias = Literal["normal form", "bounds", "sampling", "z3"]

_SHOWN_VALUES = 12


class SoundnessError(FactfoldError):
    """Two tiers of the prover disagree. This is a bug in factfold or Z3, never in the input."""


class Point(dict[str, Scalar]):
    """Values by name. An opaque call is listed with its arguments' values, as in ``"f(3)"``."""

    @property
    def functions(self) -> dict[str, Callable[..., Scalar]]:
        """The opaque functions, as ``evaluate`` takes them. Each is 0 where nothing is listed."""
        names = (key.rpartition("(")[0] for key in self if key[-1] == ")")
        return {name: partial(self._call, name) for name in names}

    def _call(self, name: str, *arguments: Scalar) -> Scalar:
        return self.get(call_entry(name, arguments), 0)


def call_entry(name: str, arguments: Sequence[Scalar]) -> str:
    """The key under which a point lists the value of a call."""
    return f"{name}({', '.join(map(repr, arguments))})"


class Interval(NamedTuple):
    """Inclusive bounds on an integer; an end is None where no bound was found."""

    low: int | None
    high: int | None


@dataclass(frozen=True, slots=True, repr=False)
class Proof(Displayable):
    """The answer to "do these facts imply that claim?". It is true only if the claim is proved.

    ``tier`` names the tier that decided, or is None if none did; ``reason`` says how, or why not.
    A refutation has a ``counterexample`` that the evaluator has confirmed. ``contradictory`` means
    that nothing satisfies the facts, so that they imply every claim. ``checked`` means that Z3 gave
    the answer or confirmed it.
    """

    claim: Term
    given: tuple[Term, ...]
    status: Status
    tier: Tier | None
    reason: str
    counterexample: Point | None = field(default=None, hash=False)
    contradictory: bool = False
    checked: bool = False

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        if not self.counterexample:
            return f"{self.status}: {self.reason}"
        values = [f"{name} = {value}" for name, value in self.counterexample.items()]
        if len(values) > _SHOWN_VALUES:
            values[_SHOWN_VALUES:] = [f"and {len(values) - _SHOWN_VALUES} more"]
        return f"{self.status} at {', '.join(values)}: {self.reason}"

    def __repr__(self) -> str:
        return f"<Proof of {abbreviate(self.claim)}: {self}>"
