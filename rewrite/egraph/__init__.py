"""Equality saturation on egglog: the public e-graph, its explanations and its analyses."""
