"""Errors of the PyTorch bridge."""

from factfold.ir import FactfoldError


class CaptureError(FactfoldError):
    """A step that cannot be captured as one graph whose memory is known in advance."""
