"""The hook through which objects of every layer show themselves in a notebook."""

from collections.abc import Callable
from typing import ClassVar


class Displayable:
    """Shown in notebooks by a renderer that the facade installs, so layers need no plotting."""

    __slots__ = ()
    renderer: ClassVar[Callable[[object], dict[str, object]]]

    def _repr_mimebundle_(self, **_options: object) -> dict[str, object]:
        return Displayable.renderer(self)
