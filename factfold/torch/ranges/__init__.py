"""Planning a step once for a whole range of input shapes."""
