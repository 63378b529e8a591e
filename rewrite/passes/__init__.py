"""The graph rewrites that alias analysis licenses. Each leaves its argument untouched."""
