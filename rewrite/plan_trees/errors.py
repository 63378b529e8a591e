"""The error for a range of shapes that no tree was found for."""

from collections.abc import Mapping

from factfold.ir import NotFoundError


class RangeError(NotFoundError):
    """No tree was found that covers the range. ``shape`` is one that was left without a plan.

    ``proved`` says that no plan at all fits there.
    """

    def __init__(self, message: str, shape: Mapping[str, int] | None, proved: bool = False) -> None:
        super().__init__(message, shape, proved)
        self.shape, self.proved = shape, proved

    def __str__(self) -> str:
        return str(self.args[0])


def shape_text(shape: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in shape.items()) or "(no symbols)"
