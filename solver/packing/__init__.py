"""Offsets for buffers with known lifetimes, inside one arena."""

from .api import pack
from .buffer import Buffer
from .csv_file import load_buffers
from .placement import NoPlacementError, Placement

__all__ = ["Buffer", "NoPlacementError", "Placement", "load_buffers", "pack"]
