"""The compiled part of annealing. Importing `compiled` loads numba, so do it on first use."""
