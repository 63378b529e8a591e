"""Exporting names whose modules import NumPy, without making the package's import slow."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module


def lazy_exports(package: str, modules: Mapping[str, Collection[str]]) -> Callable[[str], object]:
    """Return a package's ``__getattr__``, which imports a module when one of its names is used."""

    def find(name: str) -> object:
        for module, names in modules.items():
            if name in names:
                return getattr(import_module(module, package), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
