"""Proving that the loads and stores of a Halide statement are in bounds."""
