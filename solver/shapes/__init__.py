"""A plan's peak as a function of the shape, and proofs about every shape in a range."""
