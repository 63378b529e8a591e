"""Choosing the plan for each call."""
