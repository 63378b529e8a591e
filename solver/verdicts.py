"""What every answer to "does this hold?" has in common."""

from typing import TYPE_CHECKING, Literal, TypeAlias

Status: TypeAlias = Literal["proved", "refuted", "unknown"]


class Verdict:
    """An answer whose ``status`` is proved, refuted or unknown. It is true only if proved."""

    __slots__ = ()

    if TYPE_CHECKING:  # Subclasses have it as a field or as a property.

        @property
        def status(self) -> Status: ...

    def __bool__(self) -> bool:
        return self.status == "proved"
