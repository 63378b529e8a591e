"""The pipeline over a graph, and executables that run it a part at a time."""
