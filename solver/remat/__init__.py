"""Rematerialization: a graph's memory model, the planners, and their checked plans."""
