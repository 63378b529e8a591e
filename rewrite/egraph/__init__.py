"""Equality saturation on egglog: rules as its text, extraction and explanations."""
