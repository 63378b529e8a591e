"""``verify``, for rules on terms and on tensors."""

from typing import overload

from factfold.solver import Proof

from .rules import verification as on_terms
from .rules.rule import Rule
from .tensors.rule import TensorRule
from .tensors.verification import TensorProof, verify_tensor_rule


@overload
def verify(
    rule: Rule | str,
    *,
    wrapping: bool = ...,
    real_algebra: bool = ...,
    time_limit: float | None = ...,
) -> Proof: ...


@overload
def verify(
    rule: TensorRule, *, real_algebra: bool = ..., time_limit: float | None = ...
) -> TensorProof: ...


def verify(
    rule: Rule | str | TensorRule,
    *,
    wrapping: bool = False,
    real_algebra: bool = False,
    time_limit: float | None = None,
) -> Proof | TensorProof:
    """Prove a rule on terms for every type that it claims, or a ``TensorRule`` for every size.

    Returns the first proof that is refuted, else the first that is unknown, else the last. A
    ``Proof``'s ``claim`` shows the type. With ``wrapping``, int32 and int64 wrap as on a machine,
    as the elements of tensors always do. With ``real_algebra``, floats are real numbers.
    ``time_limit`` is in seconds for each type or instance.

    >>> verify("halves: x/2*2 => x").status
    'refuted'
    >>> rule = TensorRule("factor", lambda a, b: a @ b + a @ b, lambda a, b: a @ (2 * b),
    ...                   shapes=[["m", "k"], ["k", "n"]])
    >>> verify(rule, real_algebra=True).status
    'proved'
    """
    if isinstance(rule, TensorRule):
        return verify_tensor_rule(rule, real_algebra, time_limit)
    return on_terms.verify(
        rule, wrapping=wrapping, real_algebra=real_algebra, time_limit=time_limit
    )
