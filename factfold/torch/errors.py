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


class ViewError(CaptureError):
    """A kernel's result is laid out otherwise than traced, so the view ``node`` is impossible."""

    def __init__(self, node: str) -> None:
        super().__init__(node)
        self.node = node

    def __str__(self) -> str:
        return f"the view {self.node!r} does not fit its operand's real layout: add .contiguous()"
