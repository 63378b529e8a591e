"""Alias analysis: "may alias" can over-approximate, and "no" holds in every execution."""
