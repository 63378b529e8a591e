"""Memory plans for graphs: the model, the planners, the frontier, arenas and plan files."""
