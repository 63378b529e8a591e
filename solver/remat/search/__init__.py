"""Chooses what to discard and recompute, on a problem that is only numbers."""
