"""Applying tensor rules to a graph: saturate each run of pure nodes, and extract the cheapest."""
