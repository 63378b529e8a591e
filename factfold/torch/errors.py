"""Errors and warnings of the PyTorch bridge."""

import warnings

from factfold.ir import FactfoldError


class CaptureError(FactfoldError):
    """A step that cannot be captured as one graph whose memory is known in advance."""


def warn_of_idle_compile(where: str) -> None:
    warnings.warn(
        f"torch.compile {where} does nothing for a planned step, which runs PyTorch's own "
        "operators one by one: remove it",
        stacklevel=2,
    )
