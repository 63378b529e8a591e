"""Plans specialized by shape, and proved to fit at every shape of a range."""
