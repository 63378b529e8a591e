"""Carrying out memory plans: running them in NumPy, and writing them out as graphs."""
