"""Offsets for buffers with known lifetimes, inside one arena."""
