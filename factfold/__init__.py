"""A rewriting engine for compiler research in which every step is proved."""

from pathlib import Path as _Path

# In a checkout the layers lie beside this folder; in a wheel they lie inside it.
if (_Path(__file__).parent / "ir.py").exists():
    __path__.insert(0, str(_Path(__file__).parent.parent))
